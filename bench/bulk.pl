# Measures bulk changes from their start until they are visible in a join with an aggregate, for
# Freshet and its peers. BENCH_ROWS sets the number of orders, BENCH_COMMITS the commits of 10,000
# rows per run, and BENCH_ROUNDS the runs.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::System;

my $row_count = get_setting('rows', 1_000_000);
my $commit_count = get_setting('commits', 10);
my $round_count = get_setting('rounds', 3);
my $rows_per_commit = 10_000;
my $customer_count = $row_count / 10;

my $query = q{
	SELECT region, count(*) AS orders, sum(amount) AS total
	FROM orders o JOIN customers c ON c.id = o.customer GROUP BY region};
my @operations = qw(insert update delete);
my %statements = (
	insert =>
	  "INSERT INTO orders SELECT id, id::bigint * 7919 % $customer_count, id % 9973 / 100.0 FROM generate_series(<first>, <last>) id",
	update => 'UPDATE orders SET amount = amount + 1 WHERE id BETWEEN <first> AND <last>',
	delete => 'DELETE FROM orders WHERE id BETWEEN <first> AND <last>');

my @names = Freshet::Bench::System->list_installed_systems(qw(baseline freshet pg_ivm pg_trickle));
my %systems = map { $_ => set_up_system($_) } @names;
my %times;

for my $round (0 .. $round_count - 1)
{
	for my $operation (@operations)
	{
		my $first_id =
			$operation eq 'insert'
		  ? $row_count + $round * $commit_count * $rows_per_commit
		  : $round * $commit_count * $rows_per_commit;

		set_trigger_mode($systems{pg_trickle}, $operation) if $systems{pg_trickle};
		push @{ $times{$operation}{$_} },
		  $systems{$_}->measure_visibility_latency(build_commit_script($operation, $first_id))
		  for @names;
	}
}
my @rates = map {
	my $operation = $_;
	[
		$operation,
		map { int $commit_count * $rows_per_commit / compute_median(@{ $times{$operation}{$_} }) }
		  @names
	]
} @operations;

print_lines(
	"Rows per second, written and applied: $commit_count commits of $rows_per_commit over $row_count orders, medians of $round_count runs"
);
print_server_info($systems{freshet}{node});
print_table([ 'statement', @names ], @rates);
draw_bar_chart('bulk', 'Rows per second, written and applied', [ 'statement', @names ], @rates);
report_half_table_update($systems{freshet});
$systems{$_}->verify_results for @names;
$systems{$_}->stop_server for @names;

# Starts and loads the system $name, and returns it. The index has fillfactor 50 because, with full
# pages, the UPDATE of the source itself randomly takes up to three times as long.
sub set_up_system
{
	my ($name) = @_;
	my $system = Freshet::Bench::System->new($name, 'work_mem = 32MB');

	$system->run_sql(
		"CREATE TABLE customers AS SELECT id, id % 25 AS region FROM generate_series(0, $customer_count - 1) id;
		CREATE TABLE orders (id int, customer int, amount numeric(10, 2));"
		  . ($statements{insert} =~ s/<first>, <last>/0, $row_count - 1/r)
		  . '; ALTER TABLE customers ADD PRIMARY KEY (id); ALTER TABLE orders ADD PRIMARY KEY (id);
		CREATE INDEX ON orders (customer) WITH (fillfactor = 50); VACUUM ANALYZE');
	$system->create_stream_table('revenue', $query);
	$system->sync_results;
	$system->run_sql('VACUUM ANALYZE');
	return $system;
}

# Sets pg_trickle's faster trigger mode for $operation. Its statement-level triggers are faster,
# except for UPDATE, where they take quadratic time.
sub set_trigger_mode
{
	my ($system, $operation) = @_;
	my $mode = $operation eq 'update' ? 'row' : 'statement';

	$system->run_sql(
		"SET pg_trickle.cdc_trigger_mode = '$mode'; SELECT pgtrickle.rebuild_cdc_triggers()");
	return;
}

# Returns $commit_count statements of $operation, each for the next $rows_per_commit ids from
# $first_id on.
sub build_commit_script
{
	my ($operation, $first_id) = @_;

	return join ';',
	  map { $statements{$operation} =~ s/<first>/$_/r =~ s/<last>/$_ + $rows_per_commit - 1/er }
	  map { $first_id + $_ * $rows_per_commit } 0 .. $commit_count - 1;
}

# Updates half of the orders, and prints the time to sync, the walsender's share of that, and the time
# to REFRESH.
sub report_half_table_update
{
	my ($system) = @_;
	my $client = $system->{client};
	my $walsender_pid = $client->run_sql('SELECT active_pid FROM pg_replication_slots');

	$client->run_sql("CREATE MATERIALIZED VIEW snapshot AS $query");
	$client->run_sql('BEGIN; UPDATE orders SET amount = amount + 1 WHERE id % 2 = 0');
	my $cpu_seconds_before = get_cpu_seconds($walsender_pid);
	my $sync_seconds = $system->measure_visibility_latency('COMMIT');
	my $decoding_seconds = get_cpu_seconds($walsender_pid) - $cpu_seconds_before;
	my $refresh_seconds = $client->measure_script_seconds('REFRESH MATERIALIZED VIEW snapshot');

	print_table(
		[
			'update of',
			'commit to sync, ms',
			'decoding, ms',
			'REFRESH, ms',
			'(sync - decoding) / REFRESH'
		],
		[
			'half the orders',
			(map { format_milliseconds($_) } $sync_seconds, $decoding_seconds, $refresh_seconds),
			sprintf '%.1fx',
			($sync_seconds - $decoding_seconds) / $refresh_seconds
		]);
	return;
}
