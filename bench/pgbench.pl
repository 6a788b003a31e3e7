# Measures pgbench throughput with two maintained results, for Freshet, its peers and the baseline.
# BENCH_ACCOUNTS sets the number of accounts, BENCH_CLIENTS the clients, BENCH_SECONDS the duration
# of a run and BENCH_ROUNDS the repetitions.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::System;
use POSIX qw(ceil);
use Time::HiRes qw(sleep time);

my $scale = ceil(get_setting('accounts', 1_000_000) / 100_000);
my $client_count = get_setting('clients', 4);
my $duration = get_setting('seconds', 5);
my $round_count = get_setting('rounds', 5);

my %queries = (
	by_branch => q{
		SELECT b.bid, count(*) AS accounts, sum(abalance) AS balance
		FROM pgbench_accounts a JOIN pgbench_branches b ON a.bid = b.bid GROUP BY b.bid},
	by_thousand => q{
		SELECT aid / 1000 AS thousand, sum(abalance) AS balance, avg(abalance) AS mean
		FROM pgbench_accounts GROUP BY aid / 1000});

my @names = Freshet::Bench::System->list_installed_systems(qw(baseline freshet pg_ivm pg_trickle));
my %systems = map { $_ => set_up_system($_) } @names;

# Warm-up: the first run after a checkpoint writes full-page images.
run_interleaved_trials(1, \@names, \&measure_run);
my $runs = run_interleaved_trials($round_count, \@names, \&measure_run);
my @rows = map { format_row($_) } @names;

print_lines(
	"pgbench -N, $client_count clients, ${scale}00000 accounts, medians of $round_count runs of $duration s"
);
print_server_info($systems{freshet}{node});
print_table(
	[ 'system', 'tps', 'range', '% of baseline', 'final lag, ms', 'extra CPU per transaction, us' ],
	@rows);
draw_bar_chart(
	'pgbench',
	'pgbench transactions per second, with two maintained results',
	[ 'system', 'tps' ],
	map { [ @$_[ 0, 1 ] ] } @rows);
report_latency($systems{freshet});
$systems{$_}->verify_results for @names;
$systems{$_}->stop_server for @names;

# Starts and loads the system $name, and returns it.
sub set_up_system
{
	my ($name) = @_;
	my $system = Freshet::Bench::System->new($name);

	run_pgbench($system->{node}, '--initialize', '--quiet', "--scale=$scale");
	$system->run_sql('CREATE INDEX ON pgbench_accounts (bid)');
	$system->create_stream_table($_, $queries{$_}, '1s') for sort keys %queries;
	$system->sync_results;
	$system->run_sql('VACUUM ANALYZE; CHECKPOINT');
	return $system;
}

# Runs pgbench once, and returns its rate, final lag and CPU time per transaction. The rate includes
# the wait until the results reflect the last transaction.
sub measure_run
{
	my ($name) = @_;
	my $system = $systems{$name};
	my $before = $system->get_total_cpu_seconds;
	my $output =
	  run_pgbench($system->{node}, '-N', '--no-vacuum', "--client=$client_count",
		"--time=$duration");
	my $sync_seconds = measure_seconds(sub { $system->sync_results });
	my ($transaction_count, $rate) = $output =~ /actually processed: (\d+).*^tps = ([\d.]+)/ms
	  or die "could not find the transaction rate in pgbench output: $output";

	return {
		rate => $transaction_count / ($transaction_count / $rate + $sync_seconds),
		sync_seconds => $sync_seconds,
		cpu_per_transaction => ($system->get_total_cpu_seconds - $before) / $transaction_count
	};
}

# Returns the report's row for $name. Each run is compared with the baseline run of the same round,
# which had similar background load.
sub format_row
{
	my ($name) = @_;
	my ($system_runs, $baseline_runs) = @$runs{ $name, 'baseline' };
	my @rates = map { $_->{rate} } @$system_runs;

	return [
		$name,
		sprintf('%.0f', compute_median(@rates)),
		sprintf('%.0f-%.0f', compute_percentile(0, @rates), compute_percentile(100, @rates)),
		sprintf('%.0f%%',
			100 * compute_median(map { $rates[$_] / $baseline_runs->[$_]{rate} } 0 .. $#rates)),
		format_milliseconds(compute_median(map { $_->{sync_seconds} } @$system_runs)),
		sprintf(
			'%.0f',
			1e6 * compute_median(
				map {
					$system_runs->[$_]{cpu_per_transaction} -
					  $baseline_runs->[$_]{cpu_per_transaction}
				} 0 .. $#rates))
	];
}

# Prints the latency from COMMIT to visibility while pgbench runs.
sub report_latency
{
	my ($system) = @_;
	my ($account_count, $deadline, @times) = (100_000 * $scale, time + 2 * $duration);

	$system->{database}->start_writers(undef, '-N', "--client=$client_count");
	while (time < $deadline)
	{
		sleep rand 0.01;
		push @times, $system->measure_insert_latency(++$account_count);
	}
	$system->{database}->stop_writers;
	$system->sync_results;
	print_lines(
		sprintf(
			'Commit-to-visible latency under that load: median %s ms; p99 of %d samples %s ms.',
			format_milliseconds(compute_median(@times)),
			scalar @times,
			format_milliseconds(compute_percentile(99, @times))),
		'');
	return;
}
