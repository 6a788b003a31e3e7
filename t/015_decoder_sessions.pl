# Tests that the plugin's output is independent of session settings, and is UTF-8 for any database
# encoding.
use strict;
use warnings;
use utf8;

use Freshet::Server;
use Freshet::Slot;
use Test::More;

my $node = start_server('source');
my $slot = Freshet::Slot->new($node);

$slot->run_sql(
	q{CREATE TABLE t (timestamps timestamptz[], dates date[], intervals interval[], reals float8[],
		blobs bytea[], tables regclass[], note text);
	INSERT INTO t VALUES ('{2020-03-04 05:06+00}', '{2020-03-04}', '{-1 day +2 hours}',
		'{0.30000000000000004}', ARRAY['\xff'::bytea], '{t}', 'é')});

my $peek_query = $slot->build_changes_query('peek');
my $default_sql_output = $slot->run_sql($peek_query);
my $default_recvlogical_output = $slot->read_recvlogical_output;

my %nondefault_settings = (
	DateStyle => 'German, DMY',
	IntervalStyle => 'sql_standard',
	TimeZone => 'Asia/Tokyo',
	bytea_output => 'escape',
	client_encoding => 'LATIN1',
	extra_float_digits => '-5',
	quote_all_identifiers => 'on',
	search_path => 'public');
my @names = sort keys %nondefault_settings;
my $set_nondefault = join '', map { "SET $_ = '$nondefault_settings{$_}';" } @names;
my $show_settings = 'SELECT ' . join ', ', map { "current_setting('$_')" } @names;

is($slot->run_sql("$set_nondefault $peek_query"),
	$default_sql_output, 'session settings do not affect the output of the SQL function');
is( $slot->run_sql("$set_nondefault BEGIN; $peek_query OFFSET 1000; $show_settings"),
	$slot->run_sql("$set_nondefault $show_settings"),
	'session settings are restored after decoding');
{
	local $ENV{PGOPTIONS} = join ' ', map { "-c $_=" . $nondefault_settings{$_} =~ s/ //r } @names;
	is($slot->read_recvlogical_output,
		$default_recvlogical_output, 'walsender settings do not affect the output');
}

is( (grep { /^I t / } $slot->consume_events(''))[0],
	q{I t (timestamps={"2020-03-04 05:06:00+00"} dates={2020-03-04} intervals={"-1 days +02:00:00"}}
	  . q{ reals={0.30000000000000004} blobs={"\\\\xff"} tables={public.t} note=é)},
	'text output uses the fixed settings of the plugin');

for my $case ([ latin1 => 'é' ], [ euc_jp => '川' ], [ sql_ascii => 'é' ])
{
	my ($encoding, $character) = @$case;

	$slot->run_sql("CREATE DATABASE $encoding TEMPLATE template0 ENCODING '$encoding'");
	my $encoded_slot = Freshet::Slot->new($node, $encoding);
	$encoded_slot->run_sql(
		qq{CREATE TYPE label AS ENUM ('$character');
		CREATE TABLE "t$character" ("c$character" text, empty text, list text[], label label, doc jsonb);
		INSERT INTO "t$character" VALUES ('a$character', '', '{$character}', '$character', '"$character"')}
	);
	$encoded_slot->assert_data_events(
		"$encoding: names and values are sent in UTF-8",
		'',
		qq{I t$character (c$character=a$character empty= list={$character} label=$character doc="$character")}
	);
	next if $encoding eq 'sql_ascii';
	$encoded_slot->assert_data_events(
		"$encoding: char(n) padding counts characters, not bytes",
		"CREATE TABLE padded AS SELECT '$character'::char(3) AS code",
		"I padded (code=$character  )");
}

$slot->run_sql(q{CREATE DATABASE win1252 TEMPLATE template0 ENCODING 'win1252'});
my $win1252_slot = Freshet::Slot->new($node, 'win1252');
$win1252_slot->run_sql(q{CREATE TABLE t AS SELECT 1 AS id, E'\x81' AS unassigned});
like(
	($node->psql('win1252', $win1252_slot->build_changes_query('get')))[2],
	qr/0x81 in encoding "WIN1252" has no equivalent in encoding "UTF8"/,
	'a character with no UTF-8 equivalent raises an error');
$win1252_slot->assert_data_events(
	'decoding succeeds if a column filter excludes the unconvertible value',
	'', 'I t (id=1)', columns => 'public.t(id)');

done_testing();
