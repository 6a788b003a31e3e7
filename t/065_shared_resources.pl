# Use of resources shared with other backends (lock table, shared memory), and concurrent DDL.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server(
	'shared_resources',
	'max_prepared_transactions = 2',
	'max_locks_per_transaction = 32',
	'autovacuum = off',
	'jit = off');
my $db = Freshet::Database->new($node);

# The lock table consumes all spare shared memory before it overflows.
$node->restart;
$db->assert_error(
	'the lock table overflows',
	'SELECT count(pg_advisory_lock(g)) FROM generate_series(1, 1000000) g',
	'out of shared memory');
$db->run_sql('CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 1)');
$db->start_applier->create_stream_table('total', 'SELECT sum(n) FROM item');
$db->assert_matches_query('Freshet starts after spare shared memory is exhausted',
	'INSERT INTO item VALUES (2, 2)');

$db->run_sql(q{CREATE FUNCTION get_factor() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1'});
my $scaled_query = 'SELECT n * get_factor() FROM item';
$db->run_sql('BEGIN;'
	  . Freshet::Database::build_create_statement('scaled', $scaled_query, 'auto')
	  . q{PREPARE TRANSACTION 'a'; COMMIT PREPARED 'a'});
$db->set_expected_query('scaled', $scaled_query);
$db->assert_matches_query('a prepared transaction can create a stream table');
$db->assert_matches_query(
	'a prepared transaction can replace a function that a stream table uses',
	q{BEGIN; CREATE OR REPLACE FUNCTION get_factor() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2';
	ALTER TABLE item ADD m int; PREPARE TRANSACTION 'b'; SELECT freshet.sync(); COMMIT PREPARED 'b'});

$db->run_sql(
	q{CREATE FUNCTION callee() RETURNS int LANGUAGE sql AS 'SELECT 1';
	SELECT format('CREATE FUNCTION caller_%s() RETURNS int LANGUAGE sql AS %L', g, 'SELECT callee()')
	  FROM generate_series(1, 200) g \gexec});
cmp_ok(
	$db->run_sql(
		q{BEGIN; CREATE OR REPLACE FUNCTION callee() RETURNS int LANGUAGE sql AS 'SELECT 2';
		SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_sys_tables WHERE relname = 'pg_proc'; COMMIT}
	),
	'<',
	200,
	'replacing a function does not read the pg_proc rows of its callers');

# A trigger samples the applier's lock count at the end of each refresh. Each mode counts once.
$db->run_sql(
	q{CREATE TABLE sample (pid int, lock_count bigint);
	CREATE FUNCTION count_locks() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO sample SELECT pg_backend_pid(), count(*) FROM pg_locks JOIN pg_stat_get_activity(NULL) USING (pid)
		 WHERE application_name = 'freshet' AND NOT fastpath;
		RETURN NULL; END $$});
my $aggregates = join ', ', map { "count(DISTINCT n % $_) AS c$_" } 2 .. 9;
my @table_names = map { "distinct_$_" } 1 .. 60;
$db->run_sql(
	join '',
	map {
		Freshet::Database::build_create_statement($_, "SELECT $aggregates FROM item", 'auto')
		  . "CREATE TRIGGER count_locks AFTER INSERT OR UPDATE ON $_ FOR EACH ROW EXECUTE FUNCTION count_locks();"
	} @table_names);
$db->set_expected_query($_, "SELECT $aggregates FROM item") for @table_names;
$db->assert_matches_query('60 stream tables with many stateful operators are initialized');
for my $id (3 .. 5)
{
	$db->wait_until(q{SELECT tables_in_pool = 0 FROM freshet.applier_status});
	$db->assert_matches_query("the 60 stream tables apply the insert of row $id",
		"INSERT INTO item VALUES ($id, $id)");
}
my $lock_table_size = $db->run_sql(
	q{SELECT current_setting('max_locks_per_transaction')::int * sum(setting::int) FROM pg_settings
	WHERE name IN ('max_connections', 'max_worker_processes', 'max_wal_senders', 'max_prepared_transactions')}
);
cmp_ok(
	$db->run_sql('SELECT max(lock_count) FROM sample'),
	'<=',
	$lock_table_size / 4,
	'the applier holds at most a quarter of the lock table');

$db->create_stream_table('wide',
	'SELECT ' . join(', ', map { "count(DISTINCT n % $_) AS c$_" } 1 .. 256) . ' FROM item',
	'auto');
like($db->get_table_status('wide', 'fallback_reason'),
	qr/max_locks_per_transaction/, 'a plan that needs too many locks falls back to full refresh');
$db->assert_matches_query('the table with the fallback is maintained',
	'DELETE FROM item WHERE id = 3');

$db->stop_applier;
$node->command_ok(
	[ qw(freshet teardown --yes -d), $db->connstr ],
	'teardown succeeds with many private tables');
is( $db->run_sql(
		q{SELECT count(*) FROM pg_class WHERE relnamespace = 'freshet_state'::regnamespace}),
	0,
	'teardown drops all private tables');
$db->drop_stream_table(@table_names, 'wide');

# The recursion terminates only if n is positive. It sleeps to limit the rows that it produces.
$db->run_sql(
	q{CREATE FUNCTION delay(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n FROM pg_sleep(0.01)'}
);
$db->start_applier;
for my $command (q{DROP TABLE endless},
	q{SELECT freshet.alter_stream_table('endless', 'SELECT 1 AS n')})
{
	$db->run_sql(
		q{UPDATE item SET n = 1; SELECT freshet.create_stream_table('endless',
		'WITH RECURSIVE r (n) AS (SELECT min(n) FROM item UNION ALL SELECT delay(n - 1) FROM r WHERE n <> 0) TABLE r');
		SELECT freshet.sync(); UPDATE item SET n = -1});
	$db->wait_until(
		q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query ~ 'CALL'}
	);
	$db->assert_matches_query(
		"a nonterminating refresh does not block: $command",
		"SET statement_timeout = '60 s'; $command");
}

done_testing();
