# Stream table definitions are dumped with the schema, and their owner can restore them.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('dumps');
my $db = Freshet::Database->new($node)->start_applier;
my $directory = PostgreSQL::Test::Utils::tempdir();
my $options_query =
  q{SELECT name::text, schedule, refresh_mode, status = 'suspended' FROM freshet.stream_tables ORDER BY 1};
my $insert_sql =
  q{INSERT INTO new SELECT coalesce(max(id), 0) + 1, 'a', '2020-01-01 23:00Z' FROM new};
my $set_time_zone = q{SET TimeZone = 'Asia/Tokyo';};
my %queries = (
	by_key => 'SELECT id, name, count(*) FROM new GROUP BY id',
	days =>
	  'WITH old AS (SELECT at::date AS day FROM new) SELECT day FROM old UNION SELECT NULL ORDER BY 1 LIMIT 5',
	stacked => 'SELECT sum(count) AS "Total" FROM by_key');

$db->run_sql(
	qq{CREATE ROLE ann LOGIN; GRANT CREATE ON SCHEMA public TO ann; SET ROLE ann; $set_time_zone
	CREATE TABLE new (id int PRIMARY KEY, name text, at timestamptz); $insert_sql;}
	  . join('',
		map { Freshet::Database::build_create_statement($_, $queries{$_}, 'differential') }
		sort keys %queries)
	  . q{SELECT freshet.create_stream_table('paused', 'TABLE new', '1 hour', 'full');
	SELECT freshet.alter_stream_table('paused', status => 'suspended'); ALTER TABLE new RENAME name TO label;
	ALTER TABLE new RENAME label TO name});
$db->run_sql('SELECT freshet.sync()');

for my $dump_option ('--schema-only', '--no-comments')
{
	my $name = 'restored' . $dump_option =~ s/-+/_/gr;
	my $restored = Freshet::Database->new($node, $name, 'OWNER ann');

	$node->command_ok(
		[
			qw(pg_dump -U ann -Fc --table=public.*),
			$dump_option, '-f', "$directory/dump", $db->connstr
		],
		"$dump_option: the owner can run pg_dump");
	$node->command_ok(
		[ qw(pg_restore -U ann --exit-on-error -j 2 -d), $restored->connstr, "$directory/dump" ],
		"$dump_option: the owner can run pg_restore");
	is( $restored->run_sql($options_query),
		$db->run_sql($options_query),
		"$dump_option: stream table options are restored");
	$restored->assert_finding("$dump_option: health_check reports the missing applier",
		'applier.error');
	$restored->set_expected_query($_, $queries{$_}) for keys %queries;
	$restored->start_applier;
	is( $restored->get_differences(
			"$set_time_zone SELECT freshet.sync(); $insert_sql; SELECT freshet.sync()"),
		'',
		"$dump_option: restored tables are maintained with their saved settings");
	$node->command_ok(
		[ qw(pg_restore -U ann --clean --exit-on-error -d), $restored->connstr, "$directory/dump" ],
		"$dump_option: pg_restore --clean replaces existing stream tables");
	is($restored->get_differences("$set_time_zone $insert_sql; SELECT freshet.sync()"),
		'', "$dump_option: the tables are maintained after pg_restore --clean");
	$restored->stop_applier;
}

$db->run_sql(
	q{CREATE EXTENSION postgres_fdw; CREATE SERVER main FOREIGN DATA WRAPPER postgres_fdw;
	CREATE SERVER copy FOREIGN DATA WRAPPER postgres_fdw; SELECT freshet.set_replica('main', 'copy')});
my $full_restore = Freshet::Database->new_without_extension($node, 'full_restore');
$node->command_ok([ qw(pg_dump --schema-only -f), "$directory/schema.sql", $db->connstr ],
	'pg_dump dumps the schema of the whole database');
$node->command_ok(
	[
		qw(psql -Xq -v ON_ERROR_STOP=1 -c), 'SET session_replication_role = replica',
		'-f', "$directory/schema.sql",
		$full_restore->connstr
	],
	'the dump restores with session_replication_role = replica');
is( $full_restore->run_sql("$options_query; TABLE freshet.server_replica"),
	$db->run_sql($options_query) . "\nmain|copy",
	'stream table options and server replicas are restored');

$db->run_sql('CREATE TABLE plain (n int)');
my $options_call =
  q{freshet.stream_table_options(schedule => 'manual', refresh_mode => 'auto', is_suspended => false, source_access => 'auto', replicas => '{}', settings => %s)};
my $settings =
  $db->run_sql(q{SELECT quote_literal(settings) FROM freshet.table_definition LIMIT 1});
my %expected_errors = (
	'NOTHING' => 'not a stream table definition',
	'SELECT 1' => 'not a stream table definition',
	sprintf("SELECT $options_call FROM (SELECT 1) query", q{'{role=postgres}'}) =>
	  'not a stream table definition',
	sprintf("SELECT $options_call FROM (SELECT 'a') query", $settings) =>
	  'must keep its query\'s columns');
$db->assert_error(
	'a malformed definition rule is rejected',
	"CREATE RULE freshet_definition AS ON UPDATE TO plain DO $_",
	$expected_errors{$_}) for sort keys %expected_errors;
$db->assert_error(
	'the definition rule cannot be renamed',
	'ALTER RULE freshet_definition ON days RENAME TO other',
	'cannot alter stream table');

$db->set_expected_query('stacked', $queries{stacked});
$db->assert_matches_query(
	'DROP RULE converts a stream table to an ordinary table, and its dependents are still maintained',
	'DROP RULE freshet_definition ON by_key; INSERT INTO by_key VALUES (9, NULL, 9); SELECT freshet.sync(); UPDATE by_key SET count = 4'
);

done_testing();
