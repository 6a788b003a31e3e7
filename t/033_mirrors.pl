# Tests that stream tables share mirrors, the publication and the replication slot, and that these
# are removed when no longer referenced.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

local $Freshet::Database::source_access = 'mirror';

my $node = start_server('mirrors', 'autovacuum = off');
my $db = Freshet::Database->new($node)->start_applier;
my $state_table_count = q{SELECT count(*) FROM pg_class
	WHERE relnamespace = 'freshet_state'::regnamespace AND relkind = 'm'};
my $mirror_count = "$state_table_count AND relname ~ 'mirror[0-9]*\$'";
my $remaining_object_count =
  "SELECT ($state_table_count) + (SELECT count(*) FROM pg_replication_slots)
	+ (SELECT count(*) FROM pg_publication_rel)";

$db->run_sql(
	q{CREATE TYPE colour AS ENUM ('red');
	CREATE TABLE item (id int PRIMARY KEY, a int, b int, c colour);
	INSERT INTO item SELECT i, i, i, 'red' FROM generate_series(1, 60000) i});
$db->create_stream_table('narrow', 'SELECT sum(a) FROM item');
$db->create_stream_table('narrow_too', 'SELECT count(a) FROM item');
$db->assert_matches_query('two stream tables over one source match their queries');
is($db->run_sql($mirror_count), 1, 'the two stream tables share one mirror');

$db->start_writers(
	'\set any random(1, 60000)
	UPDATE item SET a = a + 1, b = b - 2 WHERE id = :any;', '--rate', 1000);
$db->create_stream_table('wide', 'SELECT c, sum(a + b) FROM item GROUP BY c');
$db->run_sql('SELECT freshet.sync()');
$db->wait_until("($mirror_count) = 1");
ok($db->stop_writers, 'no pgbench client failed');
$db->assert_matches_query(
	'results are correct after a mirror with more columns replaces one under concurrent writes');
is($db->get_table_status('narrow', 'full_refreshes'),
	0, 'an existing stream table switches to the new mirror without a full refresh');

my $index_count = q{SELECT count(*) FROM pg_indexes WHERE tablename ~ '_mirror[0-9]*$'};
$db->create_stream_table("by_$_", "SELECT count(*) FROM item x JOIN item y ON x.$_ = y.id")
  for qw(a b);
$db->assert_matches_query('two self-joins match their queries');
is($db->run_sql($index_count), 3, 'each join adds an index to the mirror');
$db->drop_stream_table('by_b');
$db->wait_until("($index_count) = 2");
$db->assert_matches_query(
	'the remaining join is maintained after the other join and its index are dropped',
	'UPDATE item SET a = 7 WHERE id < 9');
is($db->get_table_status('by_a', 'full_refreshes'), 0, 'the remaining join needs no full refresh');
$db->drop_stream_table('by_a');

$db->drop_stream_table('wide');
$db->assert_matches_query(
	'a mirrored column that no stream table reads can be dropped with its type',
	'UPDATE item SET a = 0 WHERE id = 1; DROP TYPE colour CASCADE; DELETE FROM item WHERE id = 2');
$db->assert_matches_query(
	'a mirrored column that no stream table reads can change its type',
	'ALTER TABLE item ALTER b TYPE text; UPDATE item SET a = 1');
$db->drop_stream_table('narrow');
$db->assert_matches_query(
	'a shared mirror is still maintained after one of its stream tables is dropped',
	'DELETE FROM item WHERE id > 100');
$db->drop_stream_table('narrow_too');
$db->wait_until("($remaining_object_count) = 0");

$db->create_stream_table('recreated', 'SELECT sum(a) FROM item');
$db->assert_matches_query('a stream table created after the last one was dropped is maintained',
	'DELETE FROM item WHERE id = 3');
$db->stop_applier;
$db->wait_for_source('item', q{NOT slot_active AND blocked_reason ~ 'no applier'});
$db->run_sql('BEGIN; DROP TABLE recreated; ROLLBACK; DELETE FROM item WHERE id = 4');
$db->start_applier->assert_matches_query('no change is lost after a rolled-back DROP TABLE');
$db->stop_applier;
$db->wait_for_source('item', q{NOT slot_active AND blocked_reason ~ 'no applier'});
$db->drop_stream_table('recreated');
is($db->run_sql($remaining_object_count), 0,
	'without an applier, dropping the last stream table removes mirrors, slot and published tables'
);

$db->create_uninitialized_table('uninitialized', 'SELECT a, count(*) FROM item GROUP BY a');
$db->assert_error(
	'an unpopulated stream table cannot be read',
	'TABLE uninitialized',
	'has not been populated');
is($db->get_table_status('uninitialized', 'staleness'),
	'', 'an unpopulated stream table has NULL staleness');
$db->start_applier->assert_matches_query('the applier populates the stream table');

for my $applier ('with', 'without')
{
	$db->run_sql('SELECT freshet.sync()');
	if ($applier eq 'without')
	{
		$db->stop_applier;
		$db->wait_for_source('item', q{NOT slot_active AND blocked_reason ~ 'no applier'});
	}
	$db->assert_error(
		'DROP EXTENSION without CASCADE fails while stream tables exist',
		'DROP EXTENSION freshet',
		'depend on it');
	is($db->run_sql('SELECT count(*) FROM pg_replication_slots'),
		1, 'the failed DROP EXTENSION does not drop the slot');
	$db->run_sql('DROP EXTENSION freshet CASCADE');
	$db->wait_until('SELECT count(*) = 0 FROM pg_replication_slots');
	is($db->run_sql('SELECT count(*) FROM pg_publication'),
		0, "DROP EXTENSION $applier an applier drops the slot and the publication");
	is($db->run_sql('DELETE FROM uninitialized RETURNING a'),
		1, 'a stream table becomes an ordinary table after DROP EXTENSION');
	$db->run_sql('DROP TABLE uninitialized; CREATE EXTENSION freshet');
	$db->create_stream_table('uninitialized', 'SELECT a, count(*) FROM item GROUP BY a');
}

# FOR ALL TABLES also publishes the extension's own tables.
$db->run_sql('CREATE PUBLICATION everything FOR ALL TABLES');
$db->run_sql(q{CREATE PUBLICATION freshet FOR ALL TABLES WITH (publish = '')});
$db->start_applier->assert_matches_query('FOR ALL TABLES: the initial load is correct');
$db->assert_matches_query('FOR ALL TABLES: changes are applied',
	'UPDATE item SET a = id % 3; DELETE FROM item WHERE a = 1');
my ($xid, $start_time) = split /\|/, $db->run_sql('SELECT txid_current(), now()');
$db->wait_until("now() - '$start_time' > '1s'");
my $xid_count = $db->run_sql("SELECT txid_current() - $xid");
cmp_ok($xid_count, '<', 4,
	'FOR ALL TABLES: writes by the engine do not trigger further write transactions');

done_testing();
