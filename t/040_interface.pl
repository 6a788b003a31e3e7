# Tests create_stream_table, drop_stream_table and sync, and which commands are allowed on a stream
# table.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server('interface');
my $db = Freshet::Database->new($node)->start_applier;
my $object_counts =
  'SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM freshet.stream_tables),
	(SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_replication_slots)';

# Returns SQL that creates a differential stream table for $query, which is expected to fail.
sub build_invalid_create_statement
{
	my ($query) = @_;

	return Freshet::Database::build_create_statement('bad', $query, 'differential');
}

$db->run_sql(
	q{CREATE TABLE item (id int PRIMARY KEY, n int);
	INSERT INTO item SELECT i, i FROM generate_series(1, 9) i;
	CREATE UNLOGGED TABLE scratch (n int)});

my $counts_before = $db->run_sql($object_counts);
for my $query (
	'SELEC 1',
	'TABLE missing',
	'SELECT missing_column FROM item',
	'SELECT 1 / (n - 1) FROM item')
{
	my ($message) = $db->get_error($query) =~ /ERROR: (.*)/;

	$db->assert_error(
		"$query: creation fails with PostgreSQL's error for the query",
		build_invalid_create_statement($query),
		quotemeta $message);
}
my %invalid_queries = (
	'' => 'must be one SELECT',
	'SELECT 1; SELECT 2' => 'must be one SELECT',
	'DELETE FROM item RETURNING *' => 'must be one SELECT',
	'SELECT 1 INTO other' => 'must be one SELECT',
	'WITH d AS (DELETE FROM item RETURNING *) TABLE d' => 'must be one SELECT',
	'SELECT $1' => 'there is no parameter',
	'SELECT n, n FROM item' => 'specified more than once',
	'SELECT random() FROM item' => 'cannot maintain a stream table that uses function random',
	'TABLE scratch' => 'cannot maintain a stream table that uses unlogged table',
	'WITH RECURSIVE r AS (SELECT n FROM item UNION SELECT DISTINCT n / 2 FROM r) TABLE r' =>
	  'no delta rule');
$db->assert_error("query is rejected: $_", build_invalid_create_statement($_), $invalid_queries{$_})
  for sort keys %invalid_queries;
my %invalid_arguments = (
	q{NULL, 'SELECT 1'} => '"name" must not be null',
	q{'item', 'SELECT 1'} => 'already exists',
	q{'nowhere.t', 'SELECT 1'} => 'schema "nowhere" does not exist',
	q{'', 'SELECT 1'} => 'invalid name syntax',
	q{'pg_temp.t', 'SELECT 1'} => 'cannot be temporary',
	q{'t', 'SELECT 1', refresh_mode => 'fast'} => 'invalid refresh_mode');
$db->assert_error(
	"arguments are rejected: $_",
	"SELECT freshet.create_stream_table($_)",
	$invalid_arguments{$_}) for sort keys %invalid_arguments;
$db->assert_error(
	'a query on a temporary view is rejected',
	'CREATE TEMP VIEW transient AS TABLE item;' . build_invalid_create_statement('TABLE transient'),
	'cannot depend on view pg_temp');
$db->assert_error(
	'a query that calls a temporary function is rejected',
	'CREATE FUNCTION pg_temp.f(int) RETURNS int IMMUTABLE RETURN $1;'
	  . build_invalid_create_statement('SELECT pg_temp.f(n) FROM item'),
	'cannot depend on function pg_temp');
$db->wait_until("SELECT NOT EXISTS (SELECT FROM pg_class WHERE relpersistence = 't')");
is($db->run_sql($object_counts),
	$counts_before, 'failed creations leave no relation, publication or slot');

my $quoted_name = '"My Schema"."Odd; ""name"""';
is( $db->run_sql(
		qq{CREATE SCHEMA "My Schema";
		SELECT freshet.create_stream_table(' $quoted_name ',
			E'-- why\\n/* how */ select N from ITEM ; -- end', ' Continuous ', 'FULL')}),
	$quoted_name,
	'arguments may have quoted names, whitespace, comments, a semicolon and mixed case');
$db->set_expected_query($quoted_name, 'SELECT n FROM item');
is($db->get_table_status($quoted_name, 'schedule, refresh_mode, strategy'),
	'continuous|full|full', 'schedule and refresh_mode are stored normalized');
$db->create_stream_table('constant', 'SELECT 1 AS one');
$db->create_stream_table('no_columns', 'SELECT FROM item');
$db->create_stream_table('copy', 'TABLE item');
$db->assert_matches_query(
	'stream tables with a quoted name, no source or no columns match their queries');
$db->assert_matches_query('the same stream tables match their queries after a DELETE',
	'DELETE FROM item WHERE id = 9');
$db->drop_stream_table($quoted_name, 'constant', 'no_columns');

$db->assert_error("write to a stream table is rejected: $_", $_, 'cannot change stream table')
  for 'INSERT INTO copy VALUES (0, 0)', 'UPDATE copy SET n = 0', 'DELETE FROM copy',
  'TRUNCATE copy', 'COPY copy FROM stdin',
  'SET session_replication_role = replica; DELETE FROM copy';
$db->assert_error(
	'MERGE into a stream table is rejected',
	'MERGE INTO copy USING item ON false WHEN NOT MATCHED THEN INSERT VALUES (0, 0)',
	'cannot (change stream table|execute MERGE on relation) "copy"');
$db->assert_error(
	"ALTER TABLE on a stream table is rejected: $_",
	"ALTER TABLE copy $_",
	'cannot alter stream table'
) for 'ADD extra int', 'DROP n', 'ALTER n TYPE bigint', 'SET UNLOGGED';
$db->assert_matches_query('a stream table is rebuilt after ALTER TYPE USING changes its rows',
	'ALTER TABLE copy ALTER n TYPE int USING 0');
$db->assert_matches_query('a stream table is rebuilt after a write with its triggers disabled',
	'ALTER TABLE copy DISABLE TRIGGER ALL; DELETE FROM copy; ALTER TABLE copy ENABLE TRIGGER ALL');
$db->assert_error(
	'refresh fails after trigger freshet_refuse_write is dropped',
	'BEGIN; DROP TRIGGER freshet_refuse_write ON copy; COMMIT; SELECT freshet.sync()',
	'copy is failing: .*freshet_refuse_write');
$db->drop_stream_table('copy');

$db->create_stream_table('copy', 'TABLE item');
$db->run_sql(
	q{SELECT freshet.sync();
	CREATE UNIQUE INDEX ON copy (n);
	CREATE TABLE audit (id serial PRIMARY KEY, event text);
	CREATE FUNCTION log_event() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO audit (event) VALUES (TG_OP); RETURN NULL; END';
	CREATE TRIGGER log_event AFTER INSERT OR UPDATE OR DELETE ON copy
		FOR EACH ROW EXECUTE FUNCTION log_event()});
$db->create_stream_table('events', 'SELECT event, count(*) FROM audit GROUP BY 1');
$db->run_sql(
	'DELETE FROM item WHERE id = 8; INSERT INTO item VALUES (20, 20); SELECT freshet.sync()');
$db->assert_matches_query('rows that a trigger on a stream table writes to a source are applied');
is($db->run_sql('SELECT event FROM audit ORDER BY 1'),
	"DELETE\nINSERT", 'row-level AFTER triggers on a stream table fire');
$db->drop_stream_table('events');
$db->assert_error(
	'a row-level BEFORE trigger on a stream table is rejected',
	'CREATE TRIGGER skip BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION log_event()',
	'cannot have row-level BEFORE');
$db->assert_matches_query('swapping values does not violate a unique index on the stream table',
	'UPDATE item SET n = 8 - n WHERE n < 8');
$db->assert_error(
	'refresh fails on a unique violation',
	'UPDATE item SET n = 1 WHERE id = 20; SELECT freshet.sync()',
	'copy is failing: duplicate key');
$db->assert_matches_query('refresh succeeds once the duplicate is removed',
	'UPDATE item SET n = 20 WHERE id = 20');
$db->assert_matches_query(
	'a stream table is still maintained after its internal index is dropped',
	'DROP INDEX '
	  . $db->run_sql(q{SELECT format('copy_%s_freshet', 'copy'::regclass::oid)})
	  . '; DELETE FROM item WHERE n = 1');

$db->assert_error(
	'sync is rejected at isolation level REPEATABLE READ',
	'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT freshet.sync()',
	'above READ COMMITTED');
$db->assert_error(
	'sync is rejected in a transaction that has written',
	'BEGIN; DELETE FROM item; SELECT freshet.sync()',
	'a write');
$db->assert_error(
	'sync rejects an ordinary table',
	q{SELECT freshet.sync(name => 'item')},
	'not a stream table');
$db->assert_error(
	'drop_stream_table rejects an ordinary table',
	q{SELECT freshet.drop_stream_table('item')},
	'not a stream');
is($db->run_sql('SELECT pg_current_wal_lsn() <= freshet.sync(NULL)'),
	't', 'sync returns an LSN no earlier than the WAL position at the call');

$db->create_stream_table('second', 'SELECT n % 2 AS parity, sum(n) FROM copy GROUP BY 1');
$db->create_stream_table('third', 'SELECT sum(sum) FROM second');
$db->assert_matches_query('a chain of stream tables matches its queries');
is($db->get_differences(q{UPDATE item SET n = n + 100; SELECT freshet.sync(name => 'third')}),
	'', 'sync on the last stream table of a chain waits for all upstream tables');

my $blocking_session = $db->open_session;
$blocking_session->query_safe('BEGIN; LOCK copy IN SHARE MODE');
$db->assert_error(
	'sync times out while an upstream stream table is locked',
	q{UPDATE item SET n = n + 100; SELECT freshet.sync('1s', 'third')},
	'timed out: stream table public.copy has not caught up');
$blocking_session->quit;
$db->assert_matches_query('the chain catches up after the lock is released');

$db->assert_error(
	'DROP TABLE fails on a stream table that another one reads',
	'DROP TABLE copy',
	'depend on it');
$db->assert_error('DROP TABLE fails on a source table', 'DROP TABLE item', 'depend on it');
my %drops = (
	'drop_stream_table' => q{SELECT freshet.drop_stream_table('s.first', cascade => true)},
	'DROP TABLE' => 'DROP TABLE s.next; DROP TABLE s.first',
	'dropping the source' => 'DROP TABLE s.source CASCADE',
	'dropping a column' => 'ALTER TABLE s.source DROP n CASCADE',
	'DROP SCHEMA' => 'DROP SCHEMA s CASCADE');

for my $name (sort keys %drops)
{
	$db->run_sql(
		'DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; CREATE TABLE s.source (n int);'
		  . Freshet::Database::build_create_statement('s.first', 'SELECT sum(n) FROM s.source',
			'auto')
		  . Freshet::Database::build_create_statement('s.next', 'TABLE s.first', 'auto')
		  . 'SELECT freshet.sync()');
	$db->assert_matches_query(
		"$name: the remaining stream tables are maintained",
		"$drops{$name}; UPDATE item SET n = n + 100");
	$db->wait_until(
		q{SELECT count(*) = 0 FROM pg_class WHERE relname ~ '^(first|next|source_\d+_mirror)'});
	is($db->run_sql('SELECT count(*) FROM freshet.stream_tables'),
		3, "$name: the dropped tables are removed from stream_tables");
}

my $snapshot_session = $db->open_session;
$snapshot_session->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$db->run_sql(Freshet::Database::build_create_statement('transient', 'TABLE item', 'auto')
	  . 'SELECT freshet.sync()');
my $sync_session = $db->open_session;
$sync_session->query_safe(q{SELECT freshet.sync(name => 'transient')});
$snapshot_session->query_safe('DROP TABLE transient; COMMIT');
$snapshot_session->quit;
$db->assert_matches_query(
	'maintenance continues after a stream table is dropped under a snapshot that predates it',
	'UPDATE item SET n = n + 100');
$db->run_sql('UPDATE item SET n = n + 1');
is($sync_session->query_safe(q{SELECT freshet.sync('30 s') IS NOT NULL}),
	't', 'sync skips that table in a session that has cached its definition');
$sync_session->quit;

my $concurrent_session = $db->open_session;
$db->run_sql('CREATE SCHEMA east; CREATE SCHEMA west');
$concurrent_session->query_safe(
	'BEGIN;' . Freshet::Database::build_create_statement('east.same_name', 'TABLE item', 'auto'));
$db->run_sql(q{SET lock_timeout = '10s';}
	  . Freshet::Database::build_create_statement('west.same_name', 'TABLE item', 'auto'));
$concurrent_session->query_safe('COMMIT');
$concurrent_session->quit;
$db->set_expected_query("$_.same_name", 'TABLE item') for qw(east west);
$db->assert_matches_query(
	'stream tables of the same name can be created concurrently in two schemas',
	'UPDATE item SET n = n + 100');

$db->run_sql('CREATE TABLE blocked_source (n int); INSERT INTO blocked_source VALUES (1)');
$blocking_session = $db->open_session;
$blocking_session->query_safe('BEGIN; INSERT INTO blocked_source VALUES (2)');
$db->create_uninitialized_table('unpopulated', 'TABLE blocked_source');
$db->create_uninitialized_table('over_unpopulated', 'SELECT count(*) FROM unpopulated');
$db->get_error(q{SELECT freshet.sync('1s', 'over_unpopulated')});
$db->assert_error(
	'a stream table is not populated while its upstream table is unpopulated',
	'TABLE over_unpopulated',
	'not been populated');
$blocking_session->quit;
$db->assert_matches_query('both tables are populated after the blocking transaction ends');

done_testing();
