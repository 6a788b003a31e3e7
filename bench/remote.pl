# Measures the CPU and network cost on a remote source, with freshet_decoder and with pgoutput, and
# the throughput from several shards. BENCH_ROWS sets the rows written for each measurement.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Database;
use Freshet::Server;
use List::Util qw(sum0);
use PostgreSQL::Test::Utils;

my $total_rows = get_setting('rows', 400_000);
my $rows_per_commit = 1000;

my $node = start_bench_server('target', 'wal_level = replica');
my $db = Freshet::Database->new($node);
my @sources =
  map {
	Freshet::Database->new_without_extension(
		start_bench_server("source_$_", 'shared_buffers = 128MB'))
  } 1 .. 4;

print_lines(
	"A table of 40 columns, of which the stream table reads 3. $total_rows rows are inserted, and then updated."
);
print_server_info($node);
$sources[0]->run_sql(
	"CREATE ROLE plugin LOGIN SUPERUSER; CREATE ROLE pgoutput LOGIN SUPERUSER;
	ALTER ROLE pgoutput SET dynamic_library_path = '" . create_library_path_without_plugin() . q{'});
my %costs = map { $_ => measure_source_cost($_) } qw(plugin pgoutput);
print_table(
	[ 'stream', 'CPU, s', '% of pgoutput', 'sent, MB', '% of pgoutput' ],
	map {
		my ($seconds, $bytes) = @{ $costs{$_} };
		[
			$_,
			sprintf('%.2f', $seconds),
			sprintf('%.0f%%', 100 * $seconds / $costs{pgoutput}[0]),
			sprintf('%.1f', $bytes / 1e6),
			sprintf('%.0f%%', 100 * $bytes / $costs{pgoutput}[1])
		]
	} qw(plugin pgoutput));

print_lines("The applier starts with a backlog of $total_rows inserts, divided among the shards.",
	'');
my %seconds = map { $_ => measure_backlog_apply($_) } 1, 2, 4;
print_table(
	[ 'shards', 'rows/s', 'ratio' ],
	map { [ $_, int($total_rows / $seconds{$_}), sprintf('%.2fx', $seconds{1} / $seconds{$_}) ] } 1,
	2,
	4);
$_->stop('immediate') for $node, map { $_->{node} } @sources;

# Returns $statement, a format with two %d for an id range, repeated to cover $row_count rows from
# $first_id.
sub build_commit_script
{
	my ($statement, $first_id, $row_count) = @_;

	return join '', map { sprintf "$statement;", $_, $_ + $rows_per_commit - 1 }
	  map { $first_id + $_ * $rows_per_commit } 0 .. $row_count / $rows_per_commit - 1;
}

# Verifies the stream table, then drops it, the sources, and the foreign servers and schemas named
# in $schemas.
sub verify_and_drop_tables
{
	my ($schemas) = @_;

	assert_no_differences($db->get_differences);
	$db->drop_stream_table('total');
	$_->wait_until('SELECT count(*) = 0 FROM pg_replication_slots') for @sources;
	$db->stop_applier;
	$db->run_sql(
		"SET client_min_messages = error; DROP SERVER $schemas CASCADE; DROP SCHEMA $schemas");
	$_->run_sql('SET client_min_messages = error; DROP TABLE IF EXISTS item') for @sources;
	return;
}

# Streams as $role, and returns [CPU seconds, bytes sent] on the source. CPU time covers the
# walsender and the connection that polls the catalog. Bytes are the kernel's socket counters.
sub measure_source_cost
{
	my ($role) = @_;
	my $source = $sources[0];
	my $columns = join ', ',
	  map { "i$_ int DEFAULT $_ * 1000, t$_ text DEFAULT 'some text $_'" } 1 .. 19;

	$source->run_sql(
		"CREATE TABLE item (id int PRIMARY KEY, at timestamptz DEFAULT now(), $columns)");
	$db->import_foreign_schema($source, 'shop', "user '$role'")
	  ->run_sql(q{ALTER SERVER shop OPTIONS (SET host '127.0.0.1')});
	$db->create_stream_table('total', 'SELECT t1, sum(i1), count(id) FROM shop.item GROUP BY t1');
	$db->start_applier->run_sql('SELECT freshet.sync()');
	$db->stop_applier;
	$source->run_sql(
		build_commit_script('INSERT INTO item SELECT generate_series(%d, %d)', 0, $total_rows)
		  . build_commit_script('UPDATE item SET i1 = id WHERE id BETWEEN %d AND %d', 0,
			$total_rows));
	$db->start_applier->run_sql(q{SELECT freshet.sync('1 hour')});

	my @pids = split /\n/,
	  $source->run_sql(q{SELECT pid FROM pg_stat_activity WHERE application_name = 'freshet'});
	my ($sockets) = run_command([ qw(ss -Hti state established sport =), $source->{node}->port ]);
	my $cost = [ get_cpu_seconds(@pids), sum0($sockets =~ /bytes_sent:(\d+)/g) ];

	verify_and_drop_tables('shop');
	return $cost;
}

# Returns the seconds to apply a backlog of $total_rows inserts from $shard_count shards.
sub measure_backlog_apply
{
	my ($shard_count) = @_;
	my @shards = 0 .. $shard_count - 1;
	my $rows_per_shard = $total_rows / $shard_count;

	$db->run_sql('CREATE TABLE sharded (id int, kind int, amount int) PARTITION BY RANGE (id)');
	for my $shard (@shards)
	{
		$sources[$shard]->run_sql('CREATE TABLE item (id int PRIMARY KEY, kind int, amount int)');
		$db->import_foreign_schema($sources[$shard], "shard_$shard");
		$db->run_sql(
			"ALTER TABLE sharded ATTACH PARTITION shard_$shard.item FOR VALUES FROM ($shard * $rows_per_shard) TO (($shard + 1) * $rows_per_shard)"
		);
	}
	$db->create_stream_table('total', 'SELECT kind, sum(amount) FROM sharded GROUP BY kind');
	$db->start_applier->run_sql('SELECT freshet.sync()');
	$db->stop_applier;
	$sources[$_]->run_sql(
		build_commit_script(
			'INSERT INTO item SELECT g, g %% 100, 1 FROM generate_series(%d, %d) g',
			$_ * $rows_per_shard,
			$rows_per_shard)) for @shards;
	my $seconds =
	  measure_seconds(sub { $db->start_applier->run_sql(q{SELECT freshet.sync('1 hour')}) });

	verify_and_drop_tables(join ', ', map { "shard_$_" } @shards);
	$db->run_sql('DROP TABLE sharded');
	return $seconds;
}
