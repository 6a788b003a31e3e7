# Wide tables, wide rows and large values. bench/limits.pl tests the maximum sizes.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('limits', 'jit = off'))->start_applier;

# Returns a comma-separated list of $column_count copies of $pattern, with "#" replaced by 1, 2, ...
sub build_column_list
{
	my ($pattern, $column_count) = @_;

	return join ', ', map { $pattern =~ s/#/$_/gr } 1 .. $column_count;
}

# The 1,017 bigint columns fill a heap page with values that cannot be TOASTed.
my %tables = (
	'1,600 columns' => [ 1600, 'int', 'ALTER TABLE wide ADD PRIMARY KEY (a1)' ],
	'1,600 columns and no key' => [ 1600, 'text', 'ALTER TABLE wide REPLICA IDENTITY FULL' ],
	'a row as large as a page' => [ 1017, 'bigint', 'ALTER TABLE wide ADD PRIMARY KEY (a1)' ]);
for my $name (sort keys %tables)
{
	my ($column_count, $type, $identity_ddl) = @{ $tables{$name} };
	my $insert_prefix =
		'INSERT INTO wide SELECT g, '
	  . build_column_list('g % 3', $column_count - 1)
	  . ' FROM generate_series';

	$db->run_sql('CREATE TABLE wide ('
		  . build_column_list("a# $type", $column_count)
		  . "); $identity_ddl; $insert_prefix(1, 20) g");
	$db->create_stream_table('copy', 'TABLE wide');
	$db->create_stream_table('self_join',
		"SELECT a.a1, count(*) FROM wide a JOIN wide b ON a.a$column_count = b.a$column_count GROUP BY 1"
	);
	$db->assert_matches_query("$name: the source is loaded");
	$db->assert_matches_query("$name: changes are applied",
		"$insert_prefix(21, 22) g; UPDATE wide SET a$column_count = a1 WHERE a2 = '1'");
	$db->alter_stream_table($_, q{status => 'suspended'}) for qw(copy self_join);
	$db->run_sql(
		qq{DELETE FROM wide WHERE a2 = '0'; UPDATE wide SET a$column_count = '2' WHERE a1 = '1'; SELECT freshet.sync()}
	);
	$db->alter_stream_table($_, q{status => 'active'}) for qw(copy self_join);
	$db->assert_matches_query("$name: buffered changes are applied");
	is($db->run_sql('SELECT sum(full_refreshes) FROM freshet.stream_tables'),
		0, "$name: no full refresh was needed");
	$db->drop_stream_table(qw(copy self_join));
	$db->run_sql('DROP TABLE wide');
}
$db->wait_until(
	q{SELECT count(*) = 0 FROM pg_class WHERE relnamespace = 'freshet_state'::regnamespace});

$db->run_sql('CREATE TABLE document (id int PRIMARY KEY, body text)');
$db->create_stream_table('digests', 'SELECT id, md5(body) FROM document');
$db->assert_matches_query('a stream table for large values is initialized');
$db->assert_matches_query(
	'values that span many message fragments are applied',
	q{BEGIN; INSERT INTO document VALUES (1, 'a'), (2, repeat('abc', 4000000));
	INSERT INTO document VALUES (3, repeat('d', 1048576)); COMMIT; UPDATE document SET id = 4 WHERE id = 2}
);
unlike($db->read_applier_log, qr/reloading|error/,
	'the large values are streamed without a reload or an error');

done_testing();
