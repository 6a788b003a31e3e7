# A slow, failing, locked or initializing stream table does not delay the others.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('lanes'))->start_applier;

# wait_if_negative blocks a refresh for as long as the test holds advisory lock 77.
$db->run_sql(<<~'SQL');
	CREATE TABLE item (id int PRIMARY KEY, amount int, divisor int, note text);
	INSERT INTO item SELECT g, g, 1, 'a' FROM generate_series(1, 20000) g;
	CREATE FUNCTION wait_if_negative(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
	    WHILE n < 0 AND EXISTS (SELECT FROM pg_lock_status() WHERE locktype = 'advisory' AND objid = 77) LOOP
	        PERFORM pg_sleep(0.01);
	    END LOOP;
	    RETURN n;
	END $$;
	SQL
$db->create_stream_table('fast', 'SELECT sum(amount) FROM item');
$db->create_stream_table('slow', 'SELECT id, wait_if_negative(amount) FROM item');
$db->create_stream_table('over_slow', 'SELECT count(*) FROM slow WHERE wait_if_negative < 0');
$db->create_stream_table('quotient', 'SELECT sum(amount / divisor) FROM item');
$db->wait_until(q{SELECT bool_and(lane = 'main') FROM freshet.stream_tables});

# Updates item, syncs only stream table fast, and asserts that it is current.
sub assert_fast_table_refreshes
{
	my ($test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$db->run_sql(
		q{UPDATE item SET amount = amount + 1 WHERE id = 9; SELECT freshet.sync(name => 'fast')});
	return is($db->run_sql('SELECT sum = (SELECT sum(amount) FROM item) FROM fast'), 't',
		$test_name);
}

my $lock_session = $db->open_session;
$lock_session->query_safe('SELECT pg_advisory_lock(77)');
$db->run_sql('UPDATE item SET amount = -1 WHERE id = 1');
assert_fast_table_refreshes('a table is refreshed while the refresh of another is blocked');
like($db->get_table_status('slow', 'lane, lane_reason'),
	qr/^pool\|.*main_lane_budget/,
	'the slow table moves to the pool for exceeding main_lane_budget');
is($db->get_table_status('over_slow', 'lane'), 'pool',
	'its downstream table moves to the pool too');
is($db->run_sql('SELECT wait_if_negative FROM slow WHERE id = 1'),
	1, 'the slow table keeps its previous rows');
$db->assert_error(
	'the sync timeout names the slow table',
	q{SELECT freshet.sync('200 ms')},
	'public.slow has not caught up');
like(
	$db->read_applier_log,
	qr/"slow".*\d+ ms.*freshet.main_lane_budget is 250ms.*schedule/,
	'the log names the slow table and main_lane_budget');
$lock_session->quit;
$db->assert_matches_query('the slow table catches up once it is unblocked');
$db->assert_matches_query('the slow table applies a later update',
	'UPDATE item SET amount = 2 WHERE id = 2 OR id = 3');
$db->wait_for_table('over_slow', q{lane = 'main'});
is($db->get_table_status('slow', 'lane, full_refreshes'),
	'main|0', 'the slow table returns to the main lane without a full refresh');

my $rows_before = $db->run_sql('TABLE quotient');
$db->run_sql('UPDATE item SET divisor = 0 WHERE id = 5');
assert_fast_table_refreshes('a table is refreshed while another fails');
$db->wait_for_table('quotient', q{status = 'failing'});
like(
	$db->get_table_status('quotient', 'last_error'),
	qr/division by zero/,
	'last_error of the failing table shows the error');
is($db->run_sql('TABLE quotient'), $rows_before, 'the failing table keeps its previous rows');
$db->run_sql('UPDATE item SET divisor = 2 WHERE id = 5');
$db->wait_for_table('quotient', q{status = 'active' AND lane = 'main'});
$db->assert_matches_query('the failing table recovers automatically once the data is fixed');

my $index_session = $db->open_session;
$index_session->query_safe('BEGIN; CREATE INDEX ON slow (wait_if_negative)');
assert_fast_table_refreshes('a table is refreshed while CREATE INDEX locks another');
is($db->get_table_status('slow', 'lane, status'),
	'pool|active', 'the locked table stays active and moves to the pool');
$index_session->query_safe('COMMIT');
$index_session->quit;
$db->assert_matches_query('the locked table catches up after CREATE INDEX commits');

$lock_session = $db->open_session;
$lock_session->query_safe('SELECT pg_advisory_lock(77)');
$db->create_uninitialized_table('wider',
	'SELECT note, sum(wait_if_negative(amount)) FROM item GROUP BY note');
$db->wait_until(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
assert_fast_table_refreshes('a table is refreshed while a new one needs more source columns');
is($db->get_table_status('wider', 'status'), 'initializing', 'the new table is still initializing');
$lock_session->quit;
$db->assert_matches_query('the new table is populated once it is unblocked');
is($db->get_table_status('fast', 'full_refreshes'), 0,
	'the fast table never needed a full refresh');

$db->alter_stream_table('fast', q{schedule => 'manual'});
$db->run_sql(q{SELECT freshet.refresh_stream_table('fast')});
my $worker_pids_query =
  q{SELECT array_agg(pid ORDER BY pid) FROM pg_stat_activity WHERE query ~ '^ ?CALL freshet.run_job'};
my $worker_pids = $db->run_sql($worker_pids_query);
assert_fast_table_refreshes("a worker refreshes the manual table, iteration $_") for 1 .. 3;
is($db->run_sql($worker_pids_query), $worker_pids, 'workers reuse their connections');
$db->run_sql("SELECT pg_terminate_backend(unnest('$worker_pids'::int[]))");
assert_fast_table_refreshes('workers reconnect after their backends are terminated');

done_testing();
