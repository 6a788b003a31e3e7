# Measures peak memory for very large transactions, and snapshot age during a large initial load.
# BENCH_ROWS sets the row count, and BENCH_MEGABYTES the size of the large value.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Database;
use List::Util qw(max);
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my $row_count = get_setting('rows', 10_000_000);
my $value_megabytes = get_setting('megabytes', 100);

my $node = start_bench_server('limits');
my $db = Freshet::Database->new($node)->start_applier;
my $client = Freshet::Bench::Client->new($db->connstr);

print_lines('Peak private memory of any one process, sampled while the transaction is applied');
print_server_info($node);
$client->run_sql('CREATE TABLE item (id int PRIMARY KEY, n int, body text)');
$db->create_stream_table('total',
	'SELECT n % 10 AS kind, count(*), sum(length(body)) FROM item GROUP BY 1');
$client->wait_for_sync;
print_table(
	[ 'one transaction', 'seconds', 'applier, MB', 'server process, MB' ],
	measure_transaction(
		"$row_count rows",
		"INSERT INTO item SELECT generate_series(1, $row_count), generate_series(1, $row_count)"),
	measure_transaction(
		"a value of $value_megabytes MB",
		"INSERT INTO item VALUES (0, 0, repeat('x', $value_megabytes << 20))"));
assert_no_differences($db->get_differences);

$db->drop_stream_table('total');
$client->run_sql('DELETE FROM item WHERE id = 0');
$client->run_sql('VACUUM ANALYZE item');
$db->wait_until('SELECT count(*) = 0 FROM pg_replication_slots');
$db->start_writers("\\set id random(1, $row_count)\nUPDATE item SET n = n + 1 WHERE id = :id;",
	'--rate', 500);
$db->create_uninitialized_table('total', 'SELECT n % 10 AS kind, count(*) FROM item GROUP BY 1');
report_initial_load();
$db->stop_writers;
assert_no_differences($db->get_differences('SELECT freshet.sync()'));
$db->stop_applier;
$node->stop('immediate');

# Returns the RssAnon of $pid, which excludes shared buffers, or 0 if the process has exited.
sub get_private_megabytes
{
	my ($pid) = @_;

	return (eval { slurp_file("/proc/$pid/status") } // '') =~ /RssAnon:\s+(\d+)/ ? $1 / 1024 : 0;
}

# Runs $statement and samples memory until it is applied. Returns a row of the report.
sub measure_transaction
{
	my ($title, $statement) = @_;
	my ($applier_peak, $backend_peak) = (0, 0);
	my @pids = split /\n/,
	  $client->run_sql(q{SELECT pid FROM pg_stat_activity WHERE application_name = 'freshet'});
	my $commit_lsn = $client->run_sql("$statement; SELECT pg_current_wal_lsn()");
	my $start = time;

	until (
		$client->run_sql("SELECT applied_lsn >= '$commit_lsn' FROM freshet.stream_tables") eq 't')
	{
		for (1 .. 10)
		{
			$applier_peak = max($applier_peak, get_private_megabytes($db->get_applier_pid));
			$backend_peak = max($backend_peak, map { get_private_megabytes($_) } @pids);
			sleep 0.01;
		}
	}
	return [ $title, map { sprintf '%.0f', $_ } time - $start, $applier_peak, $backend_peak ];
}

# Polls until the stream table is in the main lane, then prints the elapsed time and the maximum
# snapshot age in each phase.
sub report_initial_load
{
	my $start = time;
	my %max_snapshot_age = (loading => 0, building => 0);

	while ($client->run_sql('SELECT lane FROM freshet.stream_tables') ne 'main')
	{
		for (
			split /\n/,
			$client->run_sql(
				q{SELECT CASE WHEN query ~ 'freshet.run_job' THEN 'building' ELSE 'loading' END,
			extract(epoch FROM clock_timestamp() - xact_start) FROM pg_stat_activity
			WHERE application_name = 'freshet' AND backend_type = 'client backend' AND backend_xmin IS NOT NULL}
			))
		{
			my ($phase, $age) = split /\|/;

			$max_snapshot_age{$phase} = max($max_snapshot_age{$phase}, $age || 0);
		}
		sleep 0.05;
	}
	print_lines(
		sprintf(
			'An initial load of %d rows, under 500 updates/s, is live after %.0f s.',
			$row_count, time - $start),
		sprintf(
			'Its oldest snapshot is %.1f s old in the main backend, and %.1f s in the worker that builds it.',
			@max_snapshot_age{qw(loading building)}),
		'');
	return;
}
