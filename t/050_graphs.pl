# Dependency graphs of stream tables: diamonds, chains, cycles and DROP.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server('graphs', 'track_commit_timestamp = on');
my $db = Freshet::Database->new($node)->start_applier;

# Polls stream table balance for 1.5 s. Returns the nonzero differences read, or '' if none.
sub count_balance_mismatches
{
	return $db->run_sql('SELECT count_balance_mismatches()');
}

$node->command_ok([qw(pgbench -iq -s 1 postgres)], 'pgbench tables are initialized');
$db->run_sql(<<~'SQL');
	CREATE FUNCTION count_balance_mismatches() RETURNS SETOF numeric LANGUAGE plpgsql AS $$
	BEGIN
	    WHILE clock_timestamp() < now() + '1.5 s' LOOP
	        RETURN QUERY SELECT sum(difference) FROM balance HAVING count(*) <> 1 OR sum(difference) <> 0;
	        PERFORM pg_sleep(0.001);
	    END LOOP;
	END $$;
	SQL
$db->start_writers(undef, '--rate', 300);
$db->run_sql(<<~'SQL');
	BEGIN ISOLATION LEVEL REPEATABLE READ;
	SELECT freshet.create_stream_table('account_total', 'SELECT sum(abalance) FROM pgbench_accounts');
	SELECT freshet.create_stream_table('teller_total', 'SELECT sum(tbalance) FROM pgbench_tellers');
	SELECT freshet.create_stream_table('balance', 'SELECT account_total.sum - teller_total.sum AS difference FROM account_total, teller_total');
	COMMIT;
	SQL
$db->set_expected_query('account_total', 'SELECT sum(abalance) FROM pgbench_accounts');
$db->set_expected_query('teller_total', 'SELECT sum(tbalance) FROM pgbench_tellers');
$db->set_expected_query('balance', 'SELECT 0');
is(count_balance_mismatches(), '', 'a diamond is consistent during its initial build');
$db->wait_for_table('balance', q{lane = 'main'});
is(count_balance_mismatches(), '', 'the diamond is consistent in the main lane');

my $lock_session = $db->open_session;
$lock_session->query_safe('BEGIN; LOCK teller_total IN SHARE MODE');
is(count_balance_mismatches(), '', 'the diamond is consistent while one input is locked');
is( $db->get_table_status('account_total', 'lane') . ' ' . $db->get_table_status('balance', 'lane'),
	'main pool',
	'the lock moves the downstream table to the pool, but not the other input');
$lock_session->quit;
is(count_balance_mismatches(), '', 'the diamond is consistent while the unlocked input catches up');

$db->alter_stream_table('teller_total', q{schedule => '200 ms'});
my $refresh_count = $db->get_table_status('teller_total', 'incremental_refreshes');
is(count_balance_mismatches(), '', 'the diamond is consistent while one input has a schedule');
$db->alter_stream_table('account_total', q{schedule => '330 ms'});
is(count_balance_mismatches(),
	'', 'the diamond is consistent while its inputs have different schedules');
cmp_ok($db->get_table_status('teller_total', 'incremental_refreshes'),
	'>', $refresh_count, 'the scheduled input was refreshed incrementally');

$db->alter_stream_table('account_total', q{schedule => 'continuous'});
$db->alter_stream_table('teller_total', q{schedule => 'continuous', status => 'suspended'});
is(count_balance_mismatches(), '', 'the diamond is consistent while one input is suspended');
$db->assert_error(
	'sync reports the suspended upstream table',
	'SELECT freshet.sync()',
	'public.teller_total is suspended');
$db->alter_stream_table('teller_total', q{status => 'active'});
$db->alter_stream_table('account_total', q{query => 'SELECT sum(bbalance) FROM pgbench_branches'});
is(count_balance_mismatches(),
	'', 'the diamond is consistent while the query of one input is altered');
ok($db->stop_writers, 'no pgbench client aborted');
$db->assert_matches_query('all three tables match their queries after the writes');
is($db->get_table_status('teller_total', 'full_refreshes'),
	0, 'the lagging input needed no full refresh');

$db->run_sql('CREATE TABLE base_table (n int PRIMARY KEY); INSERT INTO base_table VALUES (1)');
$db->create_stream_table("chain_$_",
	'SELECT n + 1 AS n FROM ' . ($_ > 0 ? 'chain_' . ($_ - 1) : 'base_table'))
  for 0 .. 9;
$db->wait_for_table('chain_9', q{lane = 'main'});
$db->assert_matches_query('an update propagates through a chain of ten stream tables',
	'UPDATE base_table SET n = 5');
is( $db->run_sql(
		'SELECT count(DISTINCT at) FROM ('
		  . join(' UNION ALL ',
			map { "SELECT pg_xact_commit_timestamp(xmin) AS at FROM chain_$_" } 0 .. 9)
		  . ') commits'),
	1,
	'the whole chain is refreshed in one transaction');
is($db->run_sql(q{SELECT count(*) FROM freshet.source_status WHERE source::text ~ 'chain'}),
	0, 'upstream stream tables are not decoded from WAL as sources');

$db->assert_error(
	"a dependency cycle is rejected: $_",
	"SELECT freshet.alter_stream_table('chain_0', 'SELECT n FROM $_')",
	'would read itself') for qw(chain_0 chain_9);
$db->run_sql('CREATE VIEW source_view AS SELECT n FROM base_table');
$db->alter_stream_table('chain_0', q{query => 'SELECT n + 1 AS n FROM source_view'});
$db->assert_error(
	'a dependency cycle through a view is rejected',
	'CREATE OR REPLACE VIEW source_view AS SELECT n FROM chain_3',
	'would read itself');
$db->assert_matches_query('the chain is still maintained after the rejected cycles',
	'INSERT INTO base_table VALUES (7)');

$db->assert_error(
	'drop_stream_table reports the dependent tables',
	q{SELECT freshet.drop_stream_table('chain_4')},
	'other stream tables depend on it: public.chain_5');
$db->assert_error(
	'DROP TABLE fails if there are dependent tables',
	'DROP TABLE chain_4',
	'depend on it');
$db->run_sql(q{SELECT freshet.drop_stream_table('chain_4', cascade => true)});
$db->remove_expected_query(map { "chain_$_" } 4 .. 9);
is($db->run_sql(q{SELECT count(*) FROM pg_class WHERE relname ~ '^chain_\d$'}),
	4, 'cascade drops the dependent tables');
$db->assert_matches_query('the remaining tables are still maintained',
	'DELETE FROM base_table WHERE n = 5');

done_testing();
