# Tests that each change is applied exactly once across applier crashes, server crashes and
# terminated backends. SEED seeds the choice and timing of the faults.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

srand($ENV{SEED} // 1);

my $node = start_server('exactly_once', q{freshet.main_lane_budget = '1min'});
my $db = Freshet::Database->new($node);

# Every pgbench transaction adds the same delta to both sums, so a consistent state returns 0.
# After a crash a table over a source in place is recomputed, and is in the pool meanwhile.
my $balance_mismatch_query = q{
	SELECT (SELECT sum(balance) FROM by_branch) - (SELECT coalesce(delta, 0) FROM history_total)
	UNION SELECT (SELECT sum(balance) FROM balance_in_place) - (SELECT coalesce(delta, 0) FROM history_in_place)
	       WHERE (SELECT bool_and(lane = 'main') FROM freshet.stream_tables)};

# Waits until pgbench has committed a random number of further transactions, fewer than 150.
sub wait_for_random_commits
{
	my $target_count = $db->run_sql('SELECT count(*) FROM pgbench_history') + int rand 150;

	$db->wait_until("SELECT count(*) >= $target_count FROM pgbench_history");
	return;
}

# Kills the applier with SIGKILL and starts a new one.
sub kill_applier
{
	$db->stop_applier('KILL');
	$db->start_applier;
	return;
}

# Stops the server in immediate mode, then restarts it and pgbench. The applier must reconnect.
sub crash_server
{
	$node->stop('immediate');
	$db->stop_writers;
	$node->start;
	$db->start_writers(undef, '--rate', 500);
	return;
}

# Terminates one of the applier's backends.
sub terminate_random_backend
{
	my $backend_index = int rand 3;

	$db->run_sql(
		"SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity
		WHERE application_name = 'freshet' ORDER BY pid OFFSET $backend_index LIMIT 1) one");
	return;
}

# Stops pgbench, and asserts that no client had failed and that the stream tables are correct.
sub assert_final_state
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	ok($db->stop_writers, "$name: no pgbench client failed");
	$db->assert_matches_query("$name: the stream tables match their queries");
	return;
}

my @faults = (\&kill_applier, \&crash_server, \&terminate_random_backend);

$node->command_ok([qw(pgbench -iq -s 2 postgres)], 'pgbench initialization succeeds');
$db->run_sql('ALTER TABLE pgbench_history REPLICA IDENTITY FULL');
$db->start_applier->start_writers(undef, '--rate', 500);
$db->create_stream_table('balance_in_place',
	'SELECT sum(abalance) AS balance FROM pgbench_accounts');
$db->create_stream_table('history_in_place', 'SELECT sum(delta) AS delta FROM pgbench_history');
local $Freshet::Database::source_access = 'mirror';
$db->create_stream_table(
	'by_branch', 'SELECT bid, bbalance, count(*), sum(abalance) AS balance
	FROM pgbench_accounts JOIN pgbench_branches USING (bid) GROUP BY bid, bbalance');
$db->create_stream_table('history_total',
	'SELECT count(*), sum(delta) AS delta FROM pgbench_history');
for my $fault (@faults)
{
	my $progress = $db->get_source_status('pgbench_accounts', 'load_progress');

	$db->wait_for_source('pgbench_accounts', "load_progress > $progress OR load_progress = 1");
	$fault->();
}
assert_final_state('faults during the initial load');
$db->wait_until('SELECT tables_in_pool = 0 FROM freshet.applier_status');

$db->start_writers(undef, '--rate', 500);
for my $round (1 .. 12)
{
	wait_for_random_commits();
	$faults[ rand @faults ]->();
	is($db->run_sql($balance_mismatch_query),
		0, "fault $round: the stream tables are consistent with each other");
	$db->run_sql('SELECT freshet.sync()') if rand() < 0.5;
}
assert_final_state('faults while streaming');

my $full_refresh_count = $db->get_table_status('history_total', 'full_refreshes');
$db->run_sql('CREATE TABLE bulk (id int PRIMARY KEY, body text)');
$Freshet::Database::source_access = 'in_place';
$db->create_stream_table('bulk_size', 'SELECT count(*), sum(length(body)) FROM bulk');
$db->assert_matches_query('a stream table over an empty source matches its query');
for my $fault (@faults)
{
	my $row_count = $db->run_sql('SELECT count(*) FROM bulk');

	# The transaction is large enough to be applied in several calls. The lock blocks the last call,
	# which refreshes bulk_size, so that the fault occurs in the middle of the batch.
	my $lock_session = $db->open_session;
	$lock_session->query_safe('BEGIN; LOCK bulk_size IN SHARE MODE');
	$db->run_sql(
		"INSERT INTO bulk SELECT $row_count + n, repeat(md5(n::text), 10)
		FROM generate_series(1, 30000) n;
		DO \$\$ BEGIN
			FOR i IN 1 .. 5000 LOOP
				EXIT WHEN EXISTS (SELECT FROM pg_locks WHERE NOT granted);
				PERFORM pg_sleep(0.002);
			END LOOP;
		END \$\$");
	$fault->();
	$lock_session->quit;
	$db->stop_writers;
	$db->assert_matches_query('a large transaction interrupted by a fault is applied exactly once');
}
is($db->get_table_status('history_total', 'full_refreshes'),
	$full_refresh_count, 'the faults during large transactions caused no full refresh');

my $second_stderr = '';
my $second_applier = IPC::Run::start([ qw(freshet run -d), $db->connstr ],
	'<', \undef, '2>', \$second_stderr,
	IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
$second_applier->pump until $second_stderr =~ /\n/;
like(
	$second_stderr,
	qr/another applier is serving/,
	'a second applier waits while the first is running');
$db->assert_matches_query('the first applier continues to apply changes',
	'DELETE FROM bulk WHERE id % 7 = 0');
is($db->stop_applier('TERM'), 0, 'the applier exits with status 0 on SIGTERM');
$db->assert_matches_query('the second applier applies changes after the first exits',
	'DELETE FROM bulk WHERE id % 5 = 0');
$second_applier->kill_kill;

$db->start_applier->start_writers(undef);
$db->run_sql('SELECT freshet.sync()');
$node->command_ok(
	[ qw(pg_ctl stop -m fast -t 10 -D), $node->data_dir ],
	'a fast shutdown does not wait for the applier');
$db->stop_writers;
$node->stop('fast', fail_ok => 1);
$node->start;
$db->assert_matches_query('the applier reconnects after the server restarts');

done_testing();
