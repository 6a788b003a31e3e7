# Work that is proportional to the size of a source runs in short batches or outside the main lane.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

local $Freshet::Database::source_access = 'mirror';

my $node = start_server('large_sources', 'log_min_messages = debug1');
my $db = Freshet::Database->new($node)->start_applier;
my $walsender_pid_query = 'SELECT active_pid FROM pg_replication_slots';
my $mirror_count_query =
  q{SELECT count(*) FROM pg_matviews WHERE matviewname ~ '^event.*_mirror[0-9]*$'};

# Returns the number of entries read so far from the indexes of the mirror of event.
sub get_index_entries_read
{
	return $db->query_final_statistics(
		q{SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname ~ '^event_.*_mirror$'});
}

$db->run_sql(<<~'SQL');
	CREATE TABLE item (id int PRIMARY KEY, a int, b int, c int);
	INSERT INTO item VALUES (1, 1, 1, 1);
	CREATE TABLE event (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
	CREATE TABLE negative_ids PARTITION OF event FOR VALUES FROM (MINVALUE) TO (0);
	CREATE TABLE nonnegative_ids PARTITION OF event FOR VALUES FROM (0) TO (MAXVALUE);
	INSERT INTO event SELECT g, g FROM generate_series(-400000, 400000) g;
	SQL

# Slot creation waits for this transaction, so streaming starts only after the second stream table
# has added column c to the mirror.
my $writer = $db->open_session;
$writer->query_safe('BEGIN; SELECT pg_current_xact_id()');
$db->create_stream_table('narrow', 'SELECT sum(a) FROM item');
$db->wait_until('SELECT count(*) = 1 FROM pg_replication_slots');
$db->create_stream_table('second', 'SELECT sum(c) FROM item');
$db->wait_until('SELECT count(*) = 1 FROM freshet.mirror WHERE 4 = ANY (attnums)');
$writer->quit;
$db->assert_matches_query('two stream tables created during slot creation are initialized');
$db->assert_matches_query('an update of the column added during slot creation is applied',
	'UPDATE item SET c = 2');

my $walsender_pid = $db->run_sql($walsender_pid_query);
$db->create_stream_table('wide', 'SELECT sum(a + b) FROM item');
$db->create_stream_table('events', 'SELECT n % 3 AS kind, count(*) FROM event GROUP BY 1');
$db->assert_matches_query('a new column and a new source are loaded');
$db->assert_matches_query(
	'updates of the new column and the new source are applied',
	'UPDATE item SET b = 5; UPDATE event SET n = 1 WHERE id = 9');
$db->drop_stream_table('wide');
$db->assert_matches_query('an update is applied after a column is no longer referenced',
	'UPDATE item SET a = 2');
is($db->run_sql($walsender_pid_query),
	$walsender_pid, 'the walsender was not restarted, so no WAL was decoded twice');
unlike($db->read_applier_log, qr/reloading/, 'no source was reloaded for a missing column');

# Interleave the partitions' rows in the mirror. The old snapshot keeps deleted rows in the index.
$db->run_sql('UPDATE event SET n = n + 1 WHERE id % 5 = 0; SELECT freshet.sync()');
my $snapshot_session = $db->open_session;
$snapshot_session->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my $entries_before = get_index_entries_read();

$db->assert_matches_query(
	'TRUNCATE of a large partition is applied',
	'BEGIN; TRUNCATE negative_ids; INSERT INTO event VALUES (-1, 1); UPDATE item SET a = 3; COMMIT'
);
like(
	$db->read_applier_log,
	qr/reloading table "negative_ids": it was truncated/,
	'the truncated partition is reloaded over several batches');
cmp_ok(get_index_entries_read() - $entries_before,
	'<', 400_000, 'each batch resumes the index scan where the previous one stopped');
$snapshot_session->quit;
$db->assert_matches_query('TRUNCATE of a small source is applied',
	'TRUNCATE item; INSERT INTO item VALUES (2, 2, 2)');
is(scalar(() = $db->read_applier_log =~ /reloading/g),
	1, 'the small source is truncated within one batch, without a reload');
$db->assert_matches_query('TRUNCATE of a large source is applied',
	'BEGIN; TRUNCATE event; INSERT INTO event VALUES (-1, 1), (1, 2); COMMIT');
$db->assert_matches_query('an update after the TRUNCATE is applied', 'UPDATE event SET n = 0');
is($db->get_table_status('narrow', 'full_refreshes'),
	0, 'a stream table on another source needed no full refresh');
$db->wait_until("($mirror_count_query) = 1");
ok($node->log_contains('worker is dropping private table'), 'a worker drops the large mirror');

my $refill_sql =
  'BEGIN; TRUNCATE event; INSERT INTO event SELECT g, g FROM generate_series(1, 600000) g; COMMIT';
my $rows_loaded_query =
  q{SELECT max(rows_loaded) FROM freshet.leaf WHERE leaf = 'nonnegative_ids'::regclass AND stage = 'loading'};

$db->assert_matches_query('a bulk insert after TRUNCATE is applied', $refill_sql);
$db->set_config('freshet.max_load_rate', 100_000);
$db->run_sql($refill_sql);
$db->wait_until("($rows_loaded_query) > 300000");
my $reload_count = () = $db->read_applier_log =~ /reloading/g;
$db->assert_matches_query('TRUNCATE during a reload is applied',
	'TRUNCATE event; INSERT INTO event VALUES (1, 1)');
is(scalar(() = $db->read_applier_log =~ /reloading/g),
	$reload_count, 'TRUNCATE does not restart the reload');

$db->run_sql(<<~'SQL');
	CREATE TABLE document (id int, body text);
	ALTER TABLE document ALTER body SET STORAGE EXTERNAL;
	INSERT INTO document SELECT g, repeat('x', 30000) FROM generate_series(1, 200) g;
	SQL
$db->create_stream_table('lengths', 'SELECT id, length(body) FROM document');
$db->assert_matches_query('a source with a few large rows and no key is loaded');
ok($node->log_contains('worker is staging the rows'), 'a worker performs that load');

$db->drop_stream_table('lengths');
$db->wait_until(q{SELECT count(*) = 0 FROM freshet.leaf WHERE leaf = 'document'::regclass});
$db->run_sql('ALTER TABLE document ADD PRIMARY KEY (id)');
$db->set_config('freshet.max_load_rate', 100);
$db->create_stream_table('lengths', 'SELECT id, length(body) FROM document');
$db->wait_until(
	q{SELECT rows_loaded BETWEEN 1 AND 199 FROM freshet.leaf WHERE leaf = 'document'::regclass});
$db->assert_matches_query('a source with a key and large rows is loaded in chunks of a few rows');

done_testing();
