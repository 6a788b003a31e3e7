# Measures latency with hundreds of stream tables and through a chain of them, and the resource
# usage of an idle applier. BENCH_TABLES sets the number of stream tables, and BENCH_CHANGES the
# number of changes for each configuration.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Database;
use Time::HiRes qw(sleep);

my $table_count = get_setting('tables', 500);
my $change_count = get_setting('changes', 500);
my $chain_length = 10;
my $idle_seconds = 20;

my $node = start_bench_server('many', 'max_locks_per_transaction = 256');
my %source_counts = (single => 1, many => $table_count, chain => 1);
my %databases = map { $_ => Freshet::Database->new($node, $_) } keys %source_counts;
my %clients =
  map { $_ => Freshet::Bench::Client->new($databases{$_}->connstr) } keys %source_counts;

print_lines("$table_count stream tables, each an aggregate over its own source");
print_server_info($node);
create_tables($_) for sort keys %source_counts;
for my $level (2 .. $chain_length)
{
	my $query =
	  'SELECT kind, sum(sum)::bigint AS sum FROM total_' . ($level - 1) . ' GROUP BY kind';

	$clients{chain}
	  ->run_sql(Freshet::Database::build_create_statement("total_$level", $query, 'auto'));
	$databases{chain}->set_expected_query("total_$level", $query);
}
my %startup_seconds = map { $_ => measure_startup($_) } keys %source_counts;
$node->safe_psql($_, 'VACUUM ANALYZE') for keys %source_counts;

my @names = qw(single many chain);
my %titles =
  (single => 'one table', many => "one of $table_count", chain => "a chain of $chain_length");
run_interleaved_trials(20, \@names, \&measure_change_latency);
my $times = run_interleaved_trials($change_count, \@names, \&measure_change_latency);
print_table(
	[
		'a one-row change, commit to sync',
		'until live, s',
		'median, ms', 'p99, ms', 'median / first'
	],
	map { format_row($_) } @names);

assert_no_differences(map { $databases{$_}->get_differences } @names);
$databases{$_}->stop_applier for qw(single chain);
report_idle_usage();
$databases{many}->stop_applier;
$node->stop('immediate');

# Creates the sources of the database $name, with one stream table for each.
sub create_tables
{
	my ($name) = @_;

	for my $number (1 .. $source_counts{$name})
	{
		my $query = "SELECT kind, sum(amount) FROM item_$number GROUP BY kind";

		$clients{$name}->run_sql(
			"CREATE TABLE item_$number (id int PRIMARY KEY, kind int, amount int);
			INSERT INTO item_$number SELECT g, g % 10, g FROM generate_series(1, 1000) g;"
			  . Freshet::Database::build_create_statement("total_$number", $query, 'auto'));
		$databases{$name}->set_expected_query("total_$number", $query);
	}
	return;
}

# Starts the applier of the database $name, and returns the seconds until all its stream tables are
# in the main lane.
sub measure_startup
{
	my ($name) = @_;

	return measure_seconds(
		sub {
			$databases{$name}->start_applier;
			$clients{$name}->wait_for_sync;
			$databases{$name}->wait_until('SELECT tables_in_pool = 0 FROM freshet.applier_status');
		});
}

# Updates one row in the database $name, and returns the seconds from COMMIT to sync.
sub measure_change_latency
{
	my ($name) = @_;

	sleep 0.002;
	return $clients{$name}->measure_commit_sync_latency(
		'UPDATE item_1 SET amount = amount + 1 WHERE id = ' . (1 + int rand 1000));
}

sub format_row
{
	my ($name) = @_;
	my $median = compute_median(@{ $times->{$name} });

	return [
		$titles{$name},
		sprintf('%.1f', $startup_seconds{$name}),
		format_milliseconds($median),
		format_milliseconds(compute_percentile(99, @{ $times->{$name} })),
		sprintf('%.2fx', $median / compute_median(@{ $times->{single} }))
	];
}

# Prints the CPU usage and WAL volume of an idle applier over $idle_seconds.
sub report_idle_usage
{
	my $client = $clients{many};

	$client->run_sql('ALTER SYSTEM SET autovacuum = off; SELECT pg_reload_conf(), pg_sleep(5)');
	my @pids = (
		$databases{many}->get_applier_pid,
		split /\n/,
		$client->run_sql(q{SELECT pid FROM pg_stat_activity WHERE application_name = 'freshet'}));
	my ($lsn, $before) =
	  ($client->run_sql('SELECT pg_current_wal_insert_lsn()'), get_cpu_seconds(@pids));

	sleep $idle_seconds;
	print_lines(
		sprintf(
			'Idle for %d s, the applier and its connections use %.2f%% of a core, and the server writes %d bytes of WAL.',
			$idle_seconds,
			100 * (get_cpu_seconds(@pids) - $before) / $idle_seconds,
			$client->run_sql("SELECT pg_current_wal_insert_lsn() - '$lsn'")),
		'');
	return;
}
