# Demonstrates stream tables over an order workload, on a temporary server. Run "make demo".
use strict;
use warnings;

use lib 'bench/lib';

use Freshet::Bench;
use Freshet::Bench::Client;
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

my $orders_per_second = 200;
my $seconds_per_step = 2;

my $setup_sql = <<'SQL';
CREATE TABLE products (id int PRIMARY KEY, name text, price numeric(8, 2));
CREATE TABLE customers (id int PRIMARY KEY, city text);
CREATE TABLE orders (id serial PRIMARY KEY, customer int, product int, quantity int, status text);

INSERT INTO products VALUES (1, 'kettle', 39), (2, 'teapot', 24.50), (3, 'mug', 8.90);
INSERT INTO customers
SELECT id, (ARRAY['Lisbon', 'Nairobi', 'Osaka'])[1 + id % 3] FROM generate_series(1, 10000) id;
INSERT INTO orders (customer, product, quantity, status)
SELECT 1 + id % 10000, 1 + id % 7 % 3, 1 + id % 4, 'shipped' FROM generate_series(1, 100000) id;
CREATE INDEX ON orders (customer);
CREATE INDEX ON orders (product);
ANALYZE;
SQL

# A pgbench script: inserts an order, and marks an earlier one as shipped.
my $workload_script = <<'SQL';
\set customer random(1, 10000)
\set product random(1, 3)
\set quantity random(1, 4)
\set age random(1, 50)
INSERT INTO orders (customer, product, quantity, status)
VALUES (:customer, :product, :quantity, 'open') RETURNING id \gset
UPDATE orders SET status = 'shipped' WHERE id = :id - :age;
SQL

my %queries = (
	sales_by_city => <<~'SQL',
		SELECT city, count(*) AS orders, sum(quantity * price) AS revenue
		FROM orders
		JOIN customers ON customers.id = orders.customer
		JOIN products ON products.id = orders.product
		GROUP BY city
		SQL
	to_ship => <<~'SQL');
		SELECT name AS product, sum(quantity) AS pieces
		FROM orders JOIN products ON products.id = orders.product
		WHERE status = 'open'
		GROUP BY name
		SQL

my @steps = (
	[ 'Insert a large order.', q{INSERT INTO orders VALUES (DEFAULT, 1, 1, 5000, 'open')} ],
	[
		q{Change its customer's city, which regroups all of that customer's orders.},
		q{UPDATE customers SET city = 'Quito' WHERE id = 1}
	],
	[ 'Delete the order.', 'DELETE FROM orders WHERE id = lastval()' ]);

my $node = PostgreSQL::Test::Cluster->new('demo');
my $connstr = $node->connstr('postgres');

set_up_server();
my $applier = IPC::Run::start([ 'freshet', 'run', '-d', $connstr ], '<', \undef);
my $client = Freshet::Bench::Client->new($connstr);

print_lines('$ freshet run &', '');
create_stream_tables();
run_workload();
my $total_mismatches = verify_stream_tables();

$applier->kill_kill;
$node->stop;
print_lines('', 'The applier and the server have stopped.');
exit($total_mismatches == 0 ? 0 : 1);

# Starts the server without wal_level = logical, so that "freshet setup" has to configure it.
sub set_up_server
{
	print_lines('Starting a temporary server.', '', '$ freshet setup');
	$node->init(allows_streaming => 1, extra => [qw(--encoding=UTF8 --locale=C)]);
	$node->append_conf('postgresql.conf', "shared_buffers = 128MB\nlog_statement = none");
	$node->start;
	IPC::Run::run([ 'freshet', 'setup', '-d', $connstr ], '>&', \my $output)
	  or die 'freshet setup failed';
	print_lines($output, '$ pg_ctl restart');
	$node->restart;
	return;
}

sub create_stream_tables
{
	$client->run_sql($setup_sql);
	print_lines('The database has ' . $client->run_sql('SELECT count(*) FROM orders') . ' orders.',
		'');
	for my $name (sort keys %queries)
	{
		my $query = $queries{$name} =~ s/^/    /gmr;
		my $create_sql = "SELECT freshet.create_stream_table('$name', \$\$\n$query\$\$);";

		print_lines($create_sql, '');
		$client->run_sql($create_sql);
	}
	$client->wait_for_sync;
	print_lines(
		'The sources are read in place. Their copies take '
		  . $client->run_sql('SELECT sum(mirror_bytes) FROM freshet.source_status')
		  . ' bytes.',
		'');
	return;
}

# Runs pgbench in the background, applies each of @steps, and prints the stream tables after it.
sub run_workload
{
	my $script = PostgreSQL::Test::Utils::tempdir() . '/workload.sql';
	my $duration = $seconds_per_step * (@steps + 1);

	append_to_file($script, $workload_script);
	my $pgbench = IPC::Run::start(
		[ 'pgbench', '-n', '-f', $script, '-R', $orders_per_second, '-T', $duration, $connstr ],
		'>&', \my $output);

	print_lines("pgbench now inserts about $orders_per_second orders per second.", '');
	sleep $seconds_per_step;
	print_stream_tables();
	for my $step (@steps)
	{
		my ($description, $change) = @$step;

		sleep $seconds_per_step;
		print_lines($description, "    $change;");
		print_lines(
			'Visible '
			  . format_milliseconds($client->measure_commit_sync_latency($change))
			  . ' ms after COMMIT:',
			'');
		print_stream_tables();
	}
	$pgbench->finish or die "pgbench failed: $output";
	return;
}

# Prints the two stream tables side by side.
sub print_stream_tables
{
	my @tables = map { [ format_table_lines($_) ] } sort keys %queries;
	my ($left_lines, $right_lines) = @tables;

	while (@$left_lines || @$right_lines)
	{
		my $line = sprintf '    %-38s%s', map { shift(@$_) // '' } @tables;

		print_lines($line =~ s/\s+$//r);
	}
	print_lines('');
	return;
}

# Returns the lines of psql's aligned output for the table $name.
sub format_table_lines
{
	my ($name) = @_;

	return split /\n/,
	  $client->run_sql(
		"SELECT * FROM $name ORDER BY 1 \\g (format=aligned tuples_only=off footer=off title=$name)"
	  );
}

# Compares each stream table with its query, and returns the total number of mismatched rows.
sub verify_stream_tables
{
	my $total = 0;

	print_lines('pgbench has finished. Comparing each stream table with the result of its query:',
		'');
	$client->wait_for_sync;
	for my $name (sort keys %queries)
	{
		my $mismatch_count = $client->run_sql(
			qq{WITH expected AS ($queries{$name})
			SELECT count(*) FROM ((TABLE $name EXCEPT ALL TABLE expected)
				UNION ALL (TABLE expected EXCEPT ALL TABLE $name)) mismatches});
		my ($incremental, $full) = split /\|/, $client->run_sql(
			qq{SELECT incremental_refreshes, full_refreshes FROM freshet.stream_tables
			WHERE name = '$name'::regclass});

		print_lines(
			sprintf '    %-15s%s, after %d incremental refreshes and %d full ones',
			$name, $mismatch_count ? "$mismatch_count MISMATCHED rows" : 'equal',
			$incremental, $full);
		$total += $mismatch_count;
	}
	return $total;
}
