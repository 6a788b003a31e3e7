# Compares the pool's persistent workers with a new connection per refresh, which is simulated by
# terminating the workers' backends between refreshes. BENCH_SECONDS sets the duration of each
# measurement.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::System;
use Time::HiRes qw(sleep time);

my $duration = get_setting('seconds', 5);
my $system = Freshet::Bench::System->new('freshet');
my $terminate_workers_sql =
  q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query ~ '^ *CALL freshet.run_job'};

$system->run_sql(
	q{CREATE TABLE kind AS SELECT generate_series(0, 9) AS id; ALTER TABLE kind ADD PRIMARY KEY (id);
	CREATE TABLE item (id int PRIMARY KEY, kind int, amount int);
	INSERT INTO item SELECT g, g % 10, g FROM generate_series(1, 10000) g});
$system->create_stream_table('total',
	'SELECT kind, sum(amount) AS amount FROM item JOIN kind k ON k.id = kind GROUP BY kind');
$system->run_sql(
	q{SELECT freshet.alter_stream_table('total', schedule => 'manual'); SELECT freshet.refresh_stream_table('total')}
);

print_server_info($system->{node});
print_table(
	[ 'refreshes/s', 'persistent: ms', '% of a core', 'reconnecting: ms', '% of a core' ],
	map { [ $_, measure_refreshes($_, 0), measure_refreshes($_, 1) ] } 2,
	10, 25);
$system->verify_results;
$system->stop_server;

# Refreshes $rate times per second for $duration seconds. Returns the median milliseconds per
# refresh, and the CPU usage as a percentage of one core.
sub measure_refreshes
{
	my ($rate, $should_reconnect) = @_;
	my ($start, $before, @times) = (time, $system->get_total_cpu_seconds);

	for my $step (1 .. $duration * $rate)
	{
		die "found no worker backend to terminate\n"
		  if $should_reconnect && $system->run_sql($terminate_workers_sql) !~ /t/;
		my $delay = $start + $step / $rate - time;
		sleep $delay if $delay > 0;
		$system->run_sql("UPDATE item SET amount = amount + 1 WHERE id = $step");
		push @times,
		  $system->{client}
		  ->measure_script_seconds(q{SELECT freshet.refresh_stream_table('total')});
	}
	return (
		format_milliseconds(compute_median(@times)),
		sprintf '%.0f%%',
		100 * ($system->get_total_cpu_seconds - $before) / (time - $start));
}
