# Measures the latency of a one-row change, from COMMIT until it is visible in a join with an
# aggregate. BENCH_FACTS lists the fact table's row counts, and BENCH_CHANGES sets the number of
# changes of each kind.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Database;
use Time::HiRes qw(sleep);

my @sizes = split ' ', get_setting('facts', '1000000 10000000');
my $change_count = get_setting('changes', 500);
my $warmup_count = 10;
my $orders_per_customer = 10;
my $region_count = 25;

# In seconds. The applier is idle before each change, and polling must not starve it of CPU.
my $change_interval = 0.002;
my $poll_interval = 0.000_05;

my $query = q{
	SELECT region, count(*) AS orders, sum(amount) AS total
	FROM orders JOIN customers ON customers.id = orders.customer GROUP BY region};

my %change_generators = (
	fact => sub { 'UPDATE orders SET amount = amount + 1 WHERE id = ' . int rand shift },
	dimension => sub {
		"UPDATE customers SET region = (region + 1) % $region_count WHERE id = "
		  . int rand(shift() / $orders_per_customer);
	});
my %measure_by_method = (
	polling => \&measure_commit_visibility_latency,
	sync => sub { shift->measure_commit_sync_latency(shift) });

my $node = start_bench_server('latency');
my $database = Freshet::Database->new($node)->start_applier;
my %clients = map { $_ => set_up_schema($_) } @sizes;

srand 1;
print_lines("A join with an aggregate, $orders_per_customer fact rows per dimension row");
print_server_info($node);
print_table([ 'fact rows', 'creation, s', 'until live, s', 'materialized view, s', 'live / view' ],
	map { measure_initial_load($_) } @sizes);

# Otherwise autovacuum would still be processing the initial load during the measurements.
$database->run_sql('VACUUM ANALYZE; CHECKPOINT');
print_lines(
	"Milliseconds from sending COMMIT until the change is visible, $change_count changes each", '');
print_table(
	[ 'changed table', 'wait method', 'fact rows', 'median', 'p99', 'median / first' ],
	map { (compare_sizes($_, 'polling'), compare_sizes($_, 'sync')) } qw(fact dimension));

compare_replication_latency();

$database->set_expected_query('revenue', $query);
assert_no_differences(map { $database->get_differences("SET search_path = shop_$_") } @sizes);
$database->stop_applier;
$node->stop('immediate');

# Creates the tables in their own schema, and returns a client that uses it. A customer's orders are
# scattered over the heap, as in a table that grew over time.
sub set_up_schema
{
	my ($order_count) = @_;
	my $customer_count = int $order_count / $orders_per_customer;
	my $client = Freshet::Bench::Client->new($database->connstr);

	$client->run_sql(
		qq{CREATE SCHEMA shop_$order_count; SET search_path = shop_$order_count;
		CREATE TABLE customers AS
		SELECT id, id % $region_count AS region FROM generate_series(0, $customer_count - 1) id;
		CREATE TABLE orders AS
		SELECT id, id % $customer_count AS customer, (1 + id % 9973 / 100.0)::numeric(10, 2) AS amount
		FROM (SELECT generate_series(0, $order_count - 1)) ids (id);
		ALTER TABLE customers ADD PRIMARY KEY (id);
		ALTER TABLE orders ADD PRIMARY KEY (id);
		CREATE INDEX ON orders (customer);
		VACUUM ANALYZE customers, orders;
		CREATE MATERIALIZED VIEW snapshot AS $query WITH NO DATA});
	return $client;
}

# Creates the stream table, and returns a row of the report that compares its load time with a
# materialized view's.
sub measure_initial_load
{
	my ($size) = @_;
	my $client = $clients{$size};
	my $refresh_seconds =
	  compute_median(map { $client->measure_script_seconds('REFRESH MATERIALIZED VIEW snapshot') }
		  1 .. 3);
	my $create_seconds =
	  $client->measure_script_seconds(
		Freshet::Database::build_create_statement('revenue', $query, 'differential'));
	my $live_seconds = $create_seconds + measure_seconds(sub { $client->wait_for_sync });

	$client->run_sql(
		'PREPARE total AS SELECT sum((region + 1) * total) FROM revenue;
		PREPARE differs AS SELECT sum((region + 1) * total) <> $1 FROM revenue');
	return [
		$size,
		(map { sprintf '%.2f', $_ } $create_seconds, $live_seconds, $refresh_seconds),
		sprintf '%.2fx',
		$live_seconds / $refresh_seconds
	];
}

# Runs $change in a transaction, and returns the seconds from COMMIT until polling sees it.
sub measure_commit_visibility_latency
{
	my ($client, $change) = @_;
	my $before = $client->run_sql("EXECUTE total; BEGIN; $change");

	return measure_seconds(
		sub { $client->commit_and_poll_query("EXECUTE differs($before)", $poll_interval) });
}

# Prints Freshet's latency and that of built-in logical replication, measured alternately.
# Replication has its own servers, so each server decodes only its own changes.
sub compare_replication_latency
{
	my ($publisher, $subscriber) =
	  map { start_bench_server($_, 'shared_buffers = 32MB') } qw(publisher subscriber);
	my ($writer, $reader) = map { Freshet::Bench::Client->new($_->connstr('postgres')) } $publisher,
	  $subscriber;
	my $value = 0;
	my %measurements = (
		'Freshet, a join with an aggregate' => sub {
			measure_commit_visibility_latency($clients{ $sizes[0] },
				$change_generators{fact}->($sizes[0]));
		},
		'built-in replication, one row' => sub {
			$writer->run_sql('BEGIN; UPDATE item SET n = ' . ++$value);
			return measure_seconds(
				sub {
					$writer->commit_and_poll_query("EXECUTE has_value($value)",
						$poll_interval, $reader);
				});
		});

	$_->run_sql('CREATE TABLE item (id int PRIMARY KEY, n int)') for $writer, $reader;
	$writer->run_sql('INSERT INTO item VALUES (1, 0); CREATE PUBLICATION items FOR TABLE item');
	$reader->run_sql(
			'PREPARE has_value AS SELECT n = $1 FROM item; CREATE SUBSCRIPTION items CONNECTION $$'
		  . $publisher->connstr('postgres')
		  . '$$ PUBLICATION items');
	$subscriber->wait_for_subscription_sync($publisher, 'items');

	# Built-in replication comes first, as the baseline.
	my @names = reverse sort keys %measurements;
	my $times =
	  run_interleaved_trials($change_count, \@names,
		sub { sleep $change_interval; $measurements{ shift() }->() });
	my %medians = map { $_ => compute_median(@{ $times->{$_} }) } @names;

	print_table(
		[ 'system', 'median', 'p99', 'median / first' ],
		map {
			[
				$_,
				format_milliseconds($medians{$_}),
				format_milliseconds(compute_percentile(99, @{ $times->{$_} })),
				sprintf '%.2fx',
				$medians{$_} / $medians{ $names[0] }
			]
		} @names);
	$_->stop('immediate') for $publisher, $subscriber;
	return;
}

# Measures changes to $side (fact or dimension), and returns a row of the report for each size.
sub compare_sizes
{
	my ($side, $wait_method) = @_;
	my $measure = sub {
		my ($size) = @_;

		sleep $change_interval;
		return $measure_by_method{$wait_method}
		  ->($clients{$size}, $change_generators{$side}->($size));
	};

	run_interleaved_trials($warmup_count, \@sizes, $measure);
	my $times = run_interleaved_trials($change_count, \@sizes, $measure);
	my %medians = map { $_ => compute_median(@{ $times->{$_} }) } @sizes;

	return map {
		[
			$side,
			$wait_method,
			$_,
			format_milliseconds($medians{$_}),
			format_milliseconds(compute_percentile(99, @{ $times->{$_} })),
			sprintf('%.2fx', $medians{$_} / $medians{ $sizes[0] })
		]
	} @sizes;
}
