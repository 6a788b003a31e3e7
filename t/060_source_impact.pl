# Impact on the source server: WAL retention, timeouts, load limits, DDL, shutdown and teardown.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('source_impact', 'max_slot_wal_keep_size = -1', 'autovacuum = off');
my $db = Freshet::Database->new($node)->start_applier(q{options='-c work_mem=5MB'});
my $definitions_query = q{SELECT relname, relreplident, relnatts, relhastriggers,
	(SELECT count(*) FROM pg_index WHERE indrelid = c.oid) FROM pg_class c
	WHERE relname IN ('item', 'log') ORDER BY 1};

# Syncs, and returns the number of rows read so far from event, its partitions and its mirror.
sub get_mirror_rows_read
{
	$db->run_sql('SELECT freshet.sync()');
	return $db->query_final_statistics(
		q{SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables WHERE relname ~ '^(event|part_)'}
	);
}

$db->run_sql(<<~'SQL');
	CREATE TABLE item (id int PRIMARY KEY, n int, alternate_id int);
	INSERT INTO item SELECT g, g, g FROM generate_series(1, 5000) g;
	CREATE TABLE log (n int);
	CREATE FUNCTION get_settings(int) RETURNS text IMMUTABLE LANGUAGE sql AS $$
	    SELECT string_agg(concat(name, ' ', source, ' ', setting <> '0'), ', ' ORDER BY name) FROM pg_settings
	     WHERE name IN ('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'work_mem') $$;
	SQL
my $definitions_before = $db->run_sql($definitions_query);
$db->create_stream_table('total', 'SELECT sum(n) FROM item');
$db->assert_error(
	'sync fails while max_slot_wal_keep_size is unlimited',
	'SELECT freshet.sync()',
	'could fill the disk');
is($db->run_sql('SELECT count(*) FROM pg_replication_slots'), 0, 'no replication slot is created');
$db->stop_applier;
$db->start_applier(q{options='-c work_mem=5MB'}, '--allow-unlimited-wal')
  ->assert_matches_query('--allow-unlimited-wal overrides the check');
$db->assert_finding('health_check still warns about unlimited WAL retention', 'wal_limit\|warning');
$db->set_config('max_slot_wal_keep_size', '1GB');

$db->run_sql(
	q{SELECT freshet.create_stream_table('session_settings', 'SELECT get_settings(id) FROM item WHERE id = 1',
	initialize => false); SELECT freshet.sync()});
is( $db->run_sql('TABLE session_settings'),
	join(', ',
		map { "$_ client t" }
		  qw(idle_in_transaction_session_timeout lock_timeout statement_timeout work_mem)),
	'the applier sets timeouts in its connection string, and keeps user-supplied options');
$db->run_sql('DROP TABLE session_settings');

$db->create_stream_table('logged', 'SELECT sum(n) FROM log');
$db->assert_matches_query('a source without a replica identity is maintained',
	'INSERT INTO log VALUES (1)');
like(
	$db->get_source_status('log', 'status, advice'),
	qr/^streaming\|.*ALTER TABLE public.log REPLICA IDENTITY FULL/,
	'source_status advises REPLICA IDENTITY FULL to avoid reloads');
my $start_time = time;
$db->run_sql('UPDATE log SET n = n + 1; SELECT freshet.sync();' x 3);
cmp_ok(time - $start_time, '>=', 2, 'reloads of that source are rate-limited');
is($db->run_sql($definitions_query),
	$definitions_before, 'the source table definitions are unchanged');

local $Freshet::Database::source_access = 'mirror';
$db->run_sql('ANALYZE item');
$db->set_config('freshet.max_load_rate', 3000);
$db->create_uninitialized_table('throttled', 'SELECT sum(alternate_id) FROM item');
$db->wait_for_source('item', 'load_progress BETWEEN 0.1 AND 0.9');
my $rows_loaded = $db->run_sql(
	'SELECT min(rows_loaded) FROM freshet.leaf JOIN freshet.mirror USING (storage) WHERE NOT is_consistent'
);
$db->stop_applier('KILL');
$db->start_applier;
$db->wait_for_source('item', 'slot_active');
cmp_ok(
	$db->run_sql(
		q{SELECT min(rows_loaded) FROM freshet.leaf JOIN freshet.mirror USING (storage)
		WHERE leaf = 'item'::regclass AND NOT is_in_place}),
	'>=',
	$rows_loaded,
	'a rate-limited load keeps its progress after the applier is killed');
$db->assert_matches_query('the resumed load completes');
$db->set_config('freshet.max_load_rate');

$db->run_sql('CREATE TABLE keyless AS SELECT g % 1000 AS n FROM generate_series(1, 200000) g');
$db->set_config('freshet.max_snapshot_age', '1ms');
$db->create_uninitialized_table('keyless_counts', 'SELECT n, count(*) FROM keyless GROUP BY n');
$db->assert_error(
	'the load of a source without a key fails when it exceeds max_snapshot_age',
	'SELECT freshet.sync()',
	'max_snapshot_age.*primary key');
$db->set_config('freshet.max_snapshot_age');
$db->wait_for_source('keyless', q{status = 'streaming'});
$db->assert_matches_query('the load succeeds with the default max_snapshot_age');
$db->drop_stream_table(qw(keyless_counts throttled logged));

$db->run_sql(<<~'SQL');
	CREATE TABLE event (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
	CREATE TABLE part_large PARTITION OF event FOR VALUES FROM (1000) TO (MAXVALUE);
	INSERT INTO event SELECT g, g FROM generate_series(1000, 50000) g;
	SQL
$db->create_stream_table('events', 'SELECT n % 5 AS kind, count(*) FROM event GROUP BY 1');
$db->remove_expected_query('events');
my $rows_read_before = get_mirror_rows_read();
$db->run_sql(join ' SELECT freshet.sync();', split /\n/, <<~'SQL');
	CREATE TABLE part_1 PARTITION OF event FOR VALUES FROM (0) TO (10); INSERT INTO event VALUES (1, 1);
	CREATE TABLE part_2 (LIKE event INCLUDING ALL); INSERT INTO part_2 VALUES (11, 2), (12, 3);
	ALTER TABLE event ATTACH PARTITION part_2 FOR VALUES FROM (10) TO (20);
	TRUNCATE part_1; INSERT INTO event VALUES (2, 2);
	ALTER TABLE event DETACH PARTITION part_1 CONCURRENTLY;
	DROP TABLE part_2;
	SQL
cmp_ok(get_mirror_rows_read() - $rows_read_before,
	'<', 200, 'partition DDL does not scan the other partitions');
$db->set_expected_query('events', 'SELECT n % 5 AS kind, count(*) FROM event GROUP BY 1');
$db->assert_matches_query('the result is correct after partition DDL');
is($db->get_table_status('events', 'full_refreshes'), 0, 'partition DDL causes no full refresh');

$db->assert_matches_query(
	'the type of a referenced column can be changed between two query changes', <<~'SQL');
	BEGIN;
	SELECT freshet.alter_stream_table('total', 'SELECT NULL::bigint AS sum');
	ALTER TABLE item ALTER n TYPE smallint USING n % 7;
	SELECT freshet.alter_stream_table('total', 'SELECT sum(n) FROM item');
	COMMIT;
	UPDATE item SET n = 9 WHERE id = 1
	SQL
$db->assert_matches_query(
	'the primary key of a source can be replaced',
	'ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (alternate_id);
	UPDATE item SET n = 8, id = 0 WHERE alternate_id < 5');
$db->assert_matches_query(
	'a DELETE under a temporary REPLICA IDENTITY NOTHING is applied', 'BEGIN;
	ALTER TABLE item REPLICA IDENTITY NOTHING; DELETE FROM item WHERE alternate_id = 6;
	ALTER TABLE item REPLICA IDENTITY DEFAULT; COMMIT');

$node->command_ok(
	[ qw(pg_ctl stop -m smart -t 20 -D), $node->data_dir ],
	'the applier does not block a smart shutdown');
$node->stop('fast', fail_ok => 1);
$node->start;
$db->assert_matches_query('the applier reconnects after the restart',
	'DELETE FROM item WHERE alternate_id = 7');

command_checks_all([ qw(freshet teardown -d), $db->connstr ],
	1, [qr/This removes/], [qr/--yes/], 'teardown requires --yes');
command_checks_all([ qw(freshet teardown --yes -d), $db->connstr ],
	1, [qr/^$/], [qr/applier is running/], 'teardown fails while an applier is running');
$db->stop_applier;
command_ok([ qw(freshet teardown --yes -d), $db->connstr ],
	'teardown succeeds after the applier stops');
is( $db->run_sql(
		q{SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication), count(*)
		FROM pg_class WHERE relnamespace = 'freshet_state'::regnamespace AND relkind = 'm'}),
	'0|0|0',
	'teardown removes the slot, the publication and the private tables');
is($db->get_differences, '', 'stream tables keep their rows after teardown');
$db->start_applier->assert_matches_query(
	'a new applier resumes maintenance after teardown',
	'DELETE FROM item WHERE alternate_id = 8');

$db->stop_applier;
$db->wait_until(
	'SELECT NOT active AND NOT is_running FROM pg_replication_slots, freshet.applier_status');
$db->run_sql('DROP SCHEMA freshet CASCADE');
is($db->run_sql('SELECT count(*) FROM pg_replication_slots'),
	0, 'dropping schema freshet drops the replication slot');

for my $conninfo (
	'postgres://ann:hunter2@[oops/db',
	'password=hunter 2 hunter2=x',
	'host=/nowhere password=hunter2')
{
	my ($output, $error) = run_command([ qw(freshet check -d), $conninfo ]);

	like("$output$error", qr/\A(?!.*hunter).*error/s,
		'a connection error does not contain the password');
}

done_testing();
