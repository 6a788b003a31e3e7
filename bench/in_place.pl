# Measures what reading sources in place saves: storage, WAL and the time until a stream table is
# live, with each source_access. BENCH_ROWS sets the number of orders.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::System;

my $row_count = get_setting('rows', 5_000_000);
my $customer_count = $row_count / 50;
my $commit_count = 20;
my $rows_per_commit = 5000;

my %queries = (
	hourly => q{
		SELECT date_trunc('hour', created_at) AS hour, count(*) AS orders, sum(amount) AS total
		FROM orders GROUP BY 1},
	revenue => q{
		SELECT region, count(*) AS orders, sum(amount) AS total
		FROM orders o JOIN customers c ON c.id = o.customer GROUP BY region});
my @names = sort keys %queries;

my @rows = map { measure_source_access($_) } qw(none auto mirror);
my $baseline = $rows[0];

print_lines("A rollup and a join on an indexed foreign key, over $row_count orders", '');
print_table(
	[
		'source_access',
		'added storage',
		'WAL / no stream table',
		'until live, s',
		'materialized views, s',
		'live / views'
	],
	map {
		[
			$_->{access},
			sprintf('%.1f%%', 100 * $_->{added_fraction}),
			sprintf('%.2fx', $_->{wal_bytes} / $baseline->{wal_bytes}),
			(map { sprintf '%.2f', $_ } @$_{qw(live_seconds view_seconds)}),
			sprintf('%.2fx', $_->{live_seconds} / $_->{view_seconds})
		]
	} @rows[ 1 .. $#rows ]);

# Returns the statement that inserts the orders from $first_id to $last_id.
sub build_insert_statement
{
	my ($first_id, $last_id) = @_;

	return "INSERT INTO orders SELECT id, id::bigint * 7919 % $customer_count, id % 9973 / 100.0,
		timestamp '2026-01-01' + id * interval '2 s' FROM generate_series($first_id, $last_id) id";
}

# Runs inserts, updates and deletes, each followed by a sync. Returns the WAL that was written.
sub measure_wal_bytes
{
	my ($system) = @_;
	my $start_lsn = $system->run_sql('CHECKPOINT; SELECT pg_current_wal_insert_lsn()');

	for my $first_id (map { $_ * $rows_per_commit } 0 .. $commit_count - 1)
	{
		my $last_id = $first_id + $rows_per_commit - 1;

		$system->measure_visibility_latency($_)
		  for (
			build_insert_statement($row_count + $first_id, $row_count + $last_id),
			"UPDATE orders SET amount = amount + 1 WHERE id BETWEEN $first_id AND $last_id",
			"DELETE FROM orders WHERE id BETWEEN $first_id AND $last_id AND id % 2 = 0");
	}
	return $system->run_sql("SELECT pg_current_wal_insert_lsn() - '$start_lsn'");
}

# Returns the measurements on a new server. With $access "none" it has no stream table.
sub measure_source_access
{
	my ($access) = @_;
	my $system = Freshet::Bench::System->new('freshet', 'autovacuum = off');
	my $size_query = 'SELECT pg_database_size(current_database())';
	my %result = (access => $access);

	$system->run_sql(
		"CREATE TABLE customers AS SELECT id, id % 25 AS region FROM generate_series(0, $customer_count - 1) id;
		CREATE TABLE orders (id int, customer int, amount numeric(10, 2), created_at timestamp);"
		  . build_insert_statement(0, $row_count - 1)
		  . '; ALTER TABLE customers ADD PRIMARY KEY (id); ALTER TABLE orders ADD PRIMARY KEY (id);
		CREATE INDEX ON orders (customer); VACUUM ANALYZE; CHECKPOINT');
	if ($access ne 'none')
	{
		$result{view_seconds} = $system->{client}->measure_script_seconds(join ';',
			map { "CREATE MATERIALIZED VIEW view_$_ AS $queries{$_}" } @names);
		my $bytes_before = $system->run_sql($size_query);

		$result{live_seconds} = $system->measure_visibility_latency(
			join ';',
			map {
				"SELECT freshet.create_stream_table('$_', \$\$$queries{$_}\$\$, source_access => '$access')"
			} @names);
		$result{added_fraction} = $system->run_sql($size_query) / $bytes_before - 1;
		$system->{queries} = {%queries};
	}
	$result{wal_bytes} = measure_wal_bytes($system);
	$system->verify_results;
	print_server_info($system->{node}) if $access eq 'none';
	$system->stop_server;
	$system->{node}->clean_node;
	return \%result;
}
