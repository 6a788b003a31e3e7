# Measures the latency of a one-row change for each SQL construct, at two sizes a factor of 10
# apart. BENCH_ROWS sets the larger size, BENCH_CHANGES the repetitions, and BENCH_CONSTRUCTS is a
# regular expression that selects constructs.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Bench::Constructs;
use Freshet::Database;

my $row_count = get_setting('rows', 200_000);
my $change_count = get_setting('changes', 15);
my $name_pattern = get_setting('constructs', '');
my @sizes = (int $row_count / 10, $row_count);
my @selected = grep { $_->[0] =~ /$name_pattern/i } get_constructs();
my $warmup_count = 2;
my $max_growth = 2;

die "BENCH_CONSTRUCTS matches no construct\n" unless @selected;
die "BENCH_ROWS is too small for BENCH_CHANGES: each change needs a distinct row\n"
  if $sizes[0] < 100 * ($warmup_count + $change_count);

# NOT IN is quadratic unless its subquery fits in work_mem.
my $node = start_bench_server('constructs', 'work_mem = 32MB');
my $database = Freshet::Database->new($node)->start_applier;
my %clients = map { $_ => set_up_schema($_) } @sizes;
my (@differences, @notes, @over_growth_limit);

print_lines(
	"Milliseconds from COMMIT of a one-row change until sync returns, medians of $change_count");
print_server_info($node);
print_table(
	[
		'construct', (map { "$_ rows" } @sizes), 'growth', "full query, $row_count rows",
		'speedup', 'strategy'
	],
	map { measure_construct(@$_) } @selected);
print_lines(@notes,
	"Grew by more than ${max_growth}x: " . (join('; ', @over_growth_limit) || 'none'), '');
assert_no_differences(@differences);
$database->stop_applier;
$node->stop('immediate');

# Creates the tables with $size orders in their own schema, and returns a client that uses it.
sub set_up_schema
{
	my ($size) = @_;
	my $client = Freshet::Bench::Client->new($database->connstr);

	$client->run_sql(
		"CREATE SCHEMA rows_$size; SET search_path = rows_$size;" . build_tables_sql($size));
	$client->run_sql(
		join ';',
		map { "CREATE TABLE original_$_ AS TABLE $_ LIMIT 10 * ($warmup_count + $change_count)" }
		  qw(customers refunds orders));
	return $client;
}

# Restores the changed rows, so that every construct starts from the same data. Changes affect only
# the first rows of each table.
sub restore_rows
{
	my ($client) = @_;

	$client->run_sql(
		"DELETE FROM $_ WHERE id = ANY (ARRAY(SELECT id FROM original_$_));
		INSERT INTO $_ TABLE original_$_") for qw(customers refunds orders);
	return;
}

# Creates the stream table "result". Returns the error message, or undef on success.
sub try_create_stream_table
{
	my ($size, $query) = @_;
	my $error = $database->get_error(
		qq{SET search_path = rows_$size;
		SELECT freshet.create_stream_table('result', \$\$$query\$\$, initialize => false)});

	return $error eq 'no error' ? undef : extract_error_message($error);
}

sub compute_result_checksum
{
	return $clients{ $sizes[0] }->run_sql('SELECT sum(hashtext(result::text)) FROM result');
}

# Returns the median seconds from COMMIT of $change to sync, for each of @sizes.
sub measure_median_times
{
	my ($change) = @_;
	my %steps;
	my $measure = sub {
		my ($size) = @_;
		my $step = $steps{$size}++;

		return $clients{$size}
		  ->measure_commit_sync_latency($change =~ s/:step/$step/gr =~ s/:id/10 * $step/ger);
	};

	run_interleaved_trials($warmup_count, \@sizes, $measure);
	my $times = run_interleaved_trials($change_count, \@sizes, $measure);
	return map { compute_median(@{ $times->{$_} }) } @sizes;
}

# Appends any mismatch with $query to @differences, then drops "result" and restores the sources.
sub verify_and_drop_result
{
	my ($name, $query) = @_;

	$database->set_expected_query('result', $query);
	for my $size (@sizes)
	{
		my $difference =
		  $database->get_differences("SET search_path = rows_$size; SELECT freshet.sync()");

		push @differences, "$name, $size rows:\n$difference" if $difference ne '';
	}
	$_->run_sql('DROP TABLE result') for values %clients;
	restore_rows($_) for values %clients;
	return;
}

# Measures one construct at both sizes, and returns its row of the report.
sub measure_construct
{
	my ($name, $query, $change) = @_;
	my $client = $clients{$row_count};
	my ($error) = grep { defined } map { try_create_stream_table($_, $query) } @sizes;

	if (defined $error)
	{
		push @notes, "$name could not be created: $error";
		$_->run_sql('DROP TABLE IF EXISTS result') for values %clients;
		return [ $name, ('') x 5, 'error' ];
	}
	$client->wait_for_sync;
	my $initial_checksum = compute_result_checksum();
	my ($small_seconds, $large_seconds) = measure_median_times($change);
	my $query_seconds = $client->measure_script_seconds("EXPLAIN (ANALYZE, TIMING OFF) $query");
	my $strategy =
	  $client->run_sql(
		q{SELECT strategy FROM freshet.stream_tables WHERE name = 'result'::regclass});

	push @notes, "$name: the changes did not affect the result"
	  if compute_result_checksum() eq $initial_checksum;
	push @over_growth_limit, $name if $large_seconds > $max_growth * $small_seconds;
	verify_and_drop_result($name, $query);
	return [
		$name, format_milliseconds($small_seconds),
		format_milliseconds($large_seconds), sprintf('%.1fx', $large_seconds / $small_seconds),
		format_milliseconds($query_seconds), sprintf('%.0fx', $query_seconds / $large_seconds),
		$strategy
	];
}
