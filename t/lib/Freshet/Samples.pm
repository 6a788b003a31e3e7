# Edge-case values of every built-in type and of each kind of user-defined type.
package Freshet::Samples;

use strict;
use warnings;
use utf8;

use Exporter qw(import);

our @EXPORT = qw($type_setup %samples);

my @texts = ('', ' padded  ', qq{"quoted", \\ {é}\n\t😀}, 'NULL');
my @floats = qw(0 -0 0.1 NaN Infinity -Infinity);
my @timestamps = ('infinity', '-infinity', '4713-01-01 BC', '1999-12-31 23:59:59.999999');
my %built_in_samples = (
	aclitem => ['pg_monitor=r*w/pg_monitor'],
	bit => ['1'],
	bool => [qw(true false)],
	box => ['(0.1,1e300),(-0,-1e-300)'],
	bpchar => \@texts,
	bytea => [ '', '\x00ff0a' ],
	char => [ '', 'a', '\377' ],
	cid => [qw(0 4294967295)],
	cidr => [qw(10.0.0.0/8 2001:db8::/32)],
	circle => ['<(0.1,2),3>'],
	date => [ @timestamps, '5874897-12-31' ],
	datemultirange => [ '{}', '{[2020-01-02,2020-03-04),[2021-01-01,)}' ],
	daterange => [ 'empty', '[2020-01-02,infinity]' ],
	float4 => [ @floats, qw(1e-45 3.4028235e38) ],
	float8 => [ @floats, qw(5e-324 1.7976931348623157e308 0.30000000000000004) ],
	inet => [qw(192.0.2.1/24 ::1)],
	int2 => [qw(-32768 0 32767)],
	int2vector => [ '', '1 -2' ],
	int4 => [qw(-2147483648 0 2147483647)],
	int4multirange => ['{[1,2),[5,9)}'],
	int4range => ['(,5]'],
	int8 => [qw(-9223372036854775808 0 9223372036854775807)],
	int8multirange => ['{(,)}'],
	int8range => ['[1,9223372036854775807)'],
	interval => [ '1 day', '24 hours', '-1 year 2 mons -3 days 00:00:00.000001' ],
	json => [ '{ "a":1,  "a": "é" }', 'null' ],
	jsonb => [ '{"a": [1.50, "é"]}', 'null' ],
	jsonpath => ['strict $.a[*] ? (@ > 1)'],
	line => ['{0.1,-1,3}'],
	lseg => ['[(0.1,2),(3,4)]'],
	macaddr => ['08:00:2b:01:02:ff'],
	macaddr8 => ['08:00:2b:01:02:03:04:ff'],
	money => [qw(-92233720368547758.08 0.01 92233720368547758.07)],
	name => \@texts,
	numeric => [ @floats, qw(1.00 -1e-300 1e300) ],
	nummultirange => ['{[1.0,2.00]}'],
	numrange => ['(1.0,2.00]'],
	oid => [qw(0 4294967295)],
	oidvector => [ '', '1 4294967295' ],
	path => [ '[(0.1,2),(3,4)]', '((1,2),(3,4))' ],
	pg_lsn => ['FFFFFFFF/FFFFFFFF'],
	pg_snapshot => ['10:20:10,14'],
	point => [ '(0.1,-0)', '(NaN,Infinity)' ],
	polygon => ['((0,0),(0.1,1),(1,0))'],
	refcursor => \@texts,
	regclass => [qw(pg_class information_schema.tables 4294967295)],
	regcollation => ['"C"'],
	regconfig => ['english'],
	regdictionary => ['simple'],
	regnamespace => ['public'],
	regoper => ['||/'],
	regoperator => ['+(int4,int4)'],
	regproc => ['now'],
	regprocedure => ['abs(int4)'],
	regrole => ['pg_monitor'],
	regtype => ['int4'],
	text => \@texts,
	tid => ['(4294967295,65535)'],
	time => [qw(00:00 12:34:56.000001 24:00)],
	timestamp => [ @timestamps, '294276-12-31 23:59:59.999999' ],
	timestamptz => [ @timestamps, '2020-06-01 12:00+05:45' ],
	timetz => ['12:34:56.000001-03:30'],
	tsmultirange => ['{[2020-01-02 03:04,2020-02-01)}'],
	tsquery => [q{'é':*A & !(b <2> c)}],
	tsrange => ['[2020-01-02 03:04:05.000006,)'],
	tstzmultirange => ['{[2020-01-02 03:04+02,)}'],
	tstzrange => ['[2020-01-02 03:04+02,)'],
	tsvector => [ '', q{'a b':1A,2 é} ],
	txid_snapshot => ['10:20:10,14'],
	uuid => ['a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'],
	varbit => [ '', '101010101' ],
	varchar => \@texts,
	xid => [qw(3 4294967295)],
	xid8 => ['18446744073709551615'],
	xml => [ '<a b="é">c</a>', 'mere content' ]);

# Types whose input function rejects all values. The sample is read from a system catalog if one has
# a column of the type, and is otherwise NULL.
my %catalog_samples = (
	gtsvector => 'NULL',
	pg_brin_bloom_summary => 'NULL',
	pg_brin_minmax_multi_summary => 'NULL',
	pg_dependencies => '(SELECT stxddependencies FROM pg_statistic_ext_data)',
	pg_mcv_list => '(SELECT stxdmcv FROM pg_statistic_ext_data)',
	pg_ndistinct => '(SELECT stxdndistinct FROM pg_statistic_ext_data)',
	pg_node_tree => '(SELECT ev_action FROM pg_rewrite ORDER BY oid LIMIT 1)');

my %derived_samples = (
	'char(5)' => [ '', ' a', 'é é', 'fully' ],
	'bit(9)' => ['101010101'],
	'numeric(6, 3)' => ['1.5'],
	'interval day to minute' => ['1 day 02:03'],
	mood => [ 'sad', 'so "so", é' ],
	positive => ['7'],
	small_positive => ['7'],
	code => ['é'],
	grid => [ '{}', '{{1,NULL},{3,4}}', '[-1:0]={1,2}' ],
	pair => [ '(,)', '(1,"")', '(1,"a ""b"", é")' ],
	nest => ['("(1,x)","{sad,NULL}","2020-01-02 03:04+05",0.1,"\\\\x00","1 day",1.5)'],
	sampled => ['(1,2)'],
	mood_range => ['[sad,)']);

# Creates the user-defined types, and the extended statistics that %catalog_samples reads.
our $type_setup = q{CREATE TYPE mood AS ENUM ('sad', 'so "so", é');
	CREATE DOMAIN positive AS int8 CHECK (VALUE > 0);
	CREATE DOMAIN small_positive AS positive CHECK (VALUE < 10);
	CREATE DOMAIN code AS char(4);
	CREATE DOMAIN grid AS int[];
	CREATE TYPE pair AS (n int, s text);
	CREATE TYPE nest AS (p pair, m mood[], t timestamptz, f float8, b bytea, i interval, c money);
	CREATE TYPE mood_range AS RANGE (subtype = mood);
	CREATE TABLE sampled AS SELECT n % 3 AS a, n % 3 AS b FROM generate_series(1, 100) n;
	CREATE STATISTICS correlated ON a, b FROM sampled;
	ANALYZE sampled};

# Returns a reference to an array of @$samples as dollar-quoted SQL literals.
sub _quote_literals
{
	my ($samples) = @_;

	return [ map { "\$sample\$$_\$sample\$" } @$samples ];
}

# Maps each type name to an array of SQL expressions.
our %samples = (
	(   map { (qq{pg_catalog."$_"} => _quote_literals($built_in_samples{$_})) }
		  keys %built_in_samples),
	(map { (qq{pg_catalog."$_"} => [ $catalog_samples{$_} ]) } keys %catalog_samples),
	(map { ($_ => _quote_literals($derived_samples{$_})) } keys %derived_samples));

1;
