# Measures each construct's first build, and a change to half of every table, against CREATE TABLE AS.
# BENCH_ROWS sets the number of orders, and BENCH_CONSTRUCTS is a regular expression that selects
# constructs.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Bench::Constructs;
use Freshet::Database;
use List::Util qw(max min);

my $row_count = get_setting('rows', 200_000);
my $name_pattern = get_setting('constructs', '');
my @selected = grep { $_->[0] =~ /$name_pattern/i } get_constructs();

die "BENCH_CONSTRUCTS matches no construct\n" unless @selected;

# NOT IN is quadratic unless its subquery fits in work_mem.
my $node = start_bench_server('large_changes', 'work_mem = 32MB');
my $database = Freshet::Database->new($node)->start_applier;
my $client = Freshet::Bench::Client->new($database->connstr);
my ($sign, @differences) = (1);

# One stream table stays, so that the slot does.
$client->run_sql(build_tables_sql($row_count)
	  . q{; CREATE TABLE unused (); SELECT freshet.create_stream_table('kept', 'TABLE unused')});
$client->wait_for_sync;
my @results =
  sort { max(@$b[ 2, 3 ]) <=> max(@$a[ 2, 3 ]) } map { measure_construct(@$_) } @selected;

print_lines("Time relative to CREATE TABLE AS, over $row_count orders, worst first");
print_server_info($node);
print_table(
	[ 'construct', 'CREATE TABLE AS, ms', 'first build', 'half of the rows change', 'state, MB' ],
	map {
		[
			$_->[0], format_milliseconds($_->[1]),
			(map { sprintf '%.1fx', $_ } @$_[ 2, 3 ]), $_->[4]
		]
	} @results);
assert_no_differences(@differences);
$database->stop_applier;
$node->stop('immediate');

# Returns the seconds from COMMIT of a change to half of each table until sync, less the walsender's CPU
# time. Every second call undoes the previous one.
sub measure_half_change
{
	my $walsender_pid = $client->run_sql('SELECT active_pid FROM pg_replication_slots');

	$client->run_sql(
		"BEGIN; UPDATE orders SET amount = amount + $sign * 25, score = score + $sign * 3, customer = customer + $sign,
			paid = NOT paid, manager = manager + $sign * (id < $row_count / 2)::int WHERE id % 2 = 0;
		UPDATE customers SET region = region + $sign, credit = credit + $sign WHERE id % 2 = 0;
		UPDATE refunds SET customer = customer + $sign, amount = amount + $sign WHERE id % 4 = 0");
	$sign = -$sign;
	my $cpu_seconds = get_cpu_seconds($walsender_pid);
	my $seconds = measure_seconds(sub { $client->run_sql('COMMIT'); $client->wait_for_sync });

	return $seconds - (get_cpu_seconds($walsender_pid) - $cpu_seconds);
}

# Returns the name, the seconds of CREATE TABLE AS, the two ratios to those, and the size of the state.
sub measure_construct
{
	my ($name, $query) = @_;

	$client->run_sql('VACUUM orders, customers, refunds');
	my $query_seconds =
	  min map { $client->measure_script_seconds("CREATE TABLE copy AS $query; DROP TABLE copy") } 1,
	  2;
	my $build_seconds = measure_seconds(
		sub {
			$client->run_sql(
				"SELECT freshet.create_stream_table('result', \$\$$query\$\$, initialize => false)"
			);
			$client->wait_for_sync;
		});
	my $state_mb = $client->run_sql(
		q{SELECT round(state_bytes / 1e6, 1) FROM freshet.stream_tables WHERE name = 'result'::regclass}
	);
	my $change_seconds = measure_half_change();

	$database->set_expected_query('result', $query);
	push @differences,
	  map { "$name:\n$_" } grep { $_ ne '' } $database->get_differences('SELECT freshet.sync()');
	$client->run_sql('DROP TABLE result');
	return [
		$name, $query_seconds,
		$build_seconds / $query_seconds, $change_seconds / $query_seconds,
		$state_mb
	];
}
