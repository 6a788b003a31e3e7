# Samples latency, memory and table sizes under a long, constant load. An old snapshot is open for
# the middle third. A baseline server gets the same load, to compare the sources' bloat. BENCH_MINUTES sets the duration, and BENCH_RATE pgbench's transactions per
# second.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Bench::System;
use List::Util qw(sum0);
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

my $minutes = get_setting('minutes', 30);
my $rate = get_setting('rate', 500);
my $period_count = 9;

my $system = Freshet::Bench::System->new('freshet');
my $db = $system->{database};
my @systems = ($system, Freshet::Bench::System->new('baseline'));
my @snapshot_clients = map { Freshet::Bench::Client->new($_->{database}->connstr) } @systems;
my $account_count = 1_000_000;
my @report_rows;

for my $each_system (@systems)
{
	run_pgbench($each_system->{node}, qw(--initialize --quiet --scale=10));
	$each_system->run_sql('CREATE INDEX ON pgbench_accounts (bid)');
}
$system->create_stream_table('by_branch',
	'SELECT bid, count(*) AS accounts, sum(abalance) AS balance FROM pgbench_accounts JOIN pgbench_branches USING (bid) GROUP BY bid'
);
$system->create_stream_table('by_thousand',
	'SELECT aid / 1000 AS thousand, sum(abalance) AS balance FROM pgbench_accounts GROUP BY 1');
$system->sync_results;
$_->{database}->start_writers(undef, "--rate=$rate", '--time=' . int 120 * $minutes) for @systems;

my $start = time;
for my $period (1 .. $period_count)
{
	my $has_old_snapshot = int(($period - 1) * 3 / $period_count) == 1;

	for my $client (@snapshot_clients)
	{
		$client->run_sql('COMMIT') if !$has_old_snapshot;
		$client->run_sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1')
		  if $period == $period_count / 3 + 1;
	}
	push @report_rows,
	  [
		sprintf('%.1f', $minutes * $period / $period_count),
		$has_old_snapshot ? 'open' : '',
		measure_latencies($start + 60 * $minutes * $period / $period_count),
		measure_sizes(),
		map { measure_source_sizes($_) } @systems
	  ];
}
$_->{database}->stop_writers for @systems;
$system->sync_results;
print_lines("pgbench at $rate transactions per second");
print_server_info($system->{node});
print_table(
	[
		'minute',
		'old snapshot',
		'median, ms',
		'p99, ms',
		'memory, MB',
		"Freshet's tables, MB",
		'accounts, MB',
		'branches, kB',
		'baseline accounts, MB',
		'baseline branches, kB'
	],
	@report_rows);
$system->verify_results;
$_->stop_server for @systems;

# Samples latency until $deadline, and returns its median and p99 in milliseconds.
sub measure_latencies
{
	my ($deadline) = @_;
	my @times;

	while (time < $deadline)
	{
		sleep rand 1;
		push @times, $system->measure_insert_latency(++$account_count);
	}
	return map { format_milliseconds(compute_percentile($_, @times)) } 50, 99;
}

# Returns, in MB, the private memory of the applier and its backends, and the size of all tables
# except pgbench's.
sub measure_sizes
{
	my @pids = (
		$db->get_applier_pid, split /\n/,
		$system->run_sql(q{SELECT pid FROM pg_stat_activity WHERE application_name = 'freshet'}));
	my $table_bytes = $system->run_sql(
		q{SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname !~ '^pgbench' OR schemaname <> 'public'}
	);

	return
	  map { sprintf '%.1f', $_ / 1e6 }
	  1024 * sum0(map { slurp_file("/proc/$_/status") =~ /RssAnon:\s*(\d+)/ } @pids), $table_bytes;
}

# Returns the size of a large source in MB, and of one with a few often updated rows in kB.
sub measure_source_sizes
{
	my ($measured_system) = @_;

	return split /\|/, $measured_system->run_sql(
		q{SELECT round(pg_total_relation_size('pgbench_accounts') / 1e6, 1),
		round(pg_total_relation_size('pgbench_branches') / 1e3)});
}
