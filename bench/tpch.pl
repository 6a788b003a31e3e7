# Maintains all 22 TPC-H queries at once, and verifies them after each batch of changes. BENCH_TPCH
# is the absolute path of a world-readable directory with the eight tables as <table>.csv and the
# queries as q1.sql to q22.sql. BENCH_QUERIES lists query numbers, BENCH_ORDERS sets the batch size,
# BENCH_ROUNDS the repetitions and BENCH_SEED the random seed.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Bench::TPCH;
use Freshet::Database;
use List::Util qw(pairkeys sum);

my ($directory) = split ' ', get_setting('tpch', '');
my %queries = read_tpch_queries($directory);
my @names = pairkeys read_tpch_queries($directory);
my $order_count = get_setting('orders', 100);
my $round_count = get_setting('rounds', 3);
my $seed = get_setting('seed', 1);

my $node = start_bench_server('tpch', 'work_mem = 32MB');
my $database = Freshet::Database->new($node)->start_applier;
my $client = Freshet::Bench::Client->new($database->connstr);
my (%creation_errors, %refresh_times, %batch_times, %result_checksums, @differences);

load_tpch($client, $directory);
print_lines(
	'TPC-H queries over '
	  . $client->run_sql('SELECT count(*) FROM lineitem')
	  . " line items, seed $seed",
	'These timings are not comparable to official TPC results.');
print_server_info($node);

$client->run_sql("CREATE MATERIALIZED VIEW snapshot_$_ AS $queries{$_}") for @names;
my $startup_seconds =
  measure_seconds(sub { create_query_table($_) for @names; $client->wait_for_sync });
print_lines(sprintf('%d stream tables were live after %.1f s.', scalar @names, $startup_seconds),
	'');
$client->run_sql('VACUUM ANALYZE');
record_differences('after creation');

for my $round (1 .. $round_count)
{
	run_batch(@$_) for build_tpch_batches($order_count, 1000 * $seed + $round);
}

print_lines("Milliseconds from COMMIT until sync returns, medians of $round_count batches", '');
print_table(
	[ 'batch', 'stream tables', 'REFRESH MATERIALIZED VIEW of all', 'speedup' ],
	map { format_batch_row($_->[0]) } build_tpch_batches($order_count, $seed));
print_table([ 'query', 'mode', 'strategy', 'full refreshes', 'distinct results', 'REFRESH, ms' ],
	map { format_query_row($_) } @names);
print_lines(
	(   map { "$_ is not supported in differential mode: $creation_errors{$_}" }
		grep { $creation_errors{$_} } @names),
	'') if %creation_errors;
assert_no_differences(@differences);
$database->stop_applier;
$node->stop('immediate');

# Creates the stream table for the query $name in differential mode. If that fails, records the
# error and uses auto mode.
sub create_query_table
{
	my ($name) = @_;
	my $error =
	  $database->get_error(
		Freshet::Database::build_create_statement($name, $queries{$name}, 'differential'));

	if ($error ne 'no error')
	{
		$creation_errors{$name} = extract_error_message($error);
		$database->create_stream_table($name, $queries{$name}, 'auto');
	}
	$database->set_expected_query($name, "TABLE snapshot_$name");
	return;
}

# Appends any mismatch to @differences, and records a checksum of each query's result. The number of
# distinct checksums shows whether the batches affected the query.
sub record_differences
{
	my ($label) = @_;
	my $difference = $database->get_differences;

	push @differences, "$label:\n$difference" if $difference ne '';
	$result_checksums{$_}{ $client->run_sql("SELECT sum(hashtext(s::text)) FROM snapshot_$_ s") } =
	  1
	  for @names;
	return;
}

# Runs $script, records the time to sync and to refresh each materialized view, and verifies the
# results.
sub run_batch
{
	my ($title, $script) = @_;
	my $incremental = $client->measure_commit_sync_latency($script);
	my %refresh =
	  map { $_ => $client->measure_script_seconds("REFRESH MATERIALIZED VIEW snapshot_$_") } @names;

	push @{ $refresh_times{$_} }, $refresh{$_} for @names;
	push @{ $batch_times{$title}{incremental} }, $incremental;
	push @{ $batch_times{$title}{refresh} }, sum values %refresh;
	record_differences("after $title");
	return;
}

sub format_batch_row
{
	my ($title) = @_;
	my ($incremental, $refresh) =
	  map { compute_median(@{ $batch_times{$title}{$_} }) } qw(incremental refresh);

	return [
		$title, format_milliseconds($incremental),
		format_milliseconds($refresh), sprintf('%.1fx', $refresh / $incremental)
	];
}

sub format_query_row
{
	my ($name) = @_;

	return [
		$name,
		split(/\|/, $database->get_table_status($name, 'refresh_mode, strategy, full_refreshes')),
		scalar keys %{ $result_checksums{$name} },
		format_milliseconds(compute_median(@{ $refresh_times{$name} }))
	];
}
