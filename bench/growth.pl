# Scaling microbenchmarks for CI. Each runs at two sizes, and fails if its CPU time grows by more
# than $TOLERANCE times the expected factor.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::System;
use List::Util qw(min);

my $SIZE_FACTOR = 4;
my $TOLERANCE = 2;

my $system = Freshet::Bench::System->new('freshet', 'autovacuum = off',
	'jit = off', 'max_locks_per_transaction = 256');
my $db = $system->{database};
my $table_count = 0;

# Each entry is [title, size, expected exponent, setup function]. Delta SQL is quadratic: a join has
# one term per input, and each term has one step per input.
my @benchmarks = (
	[ 'delta SQL, by join depth', 4, 2, \&prepare_sql_generation ],
	[ 'binding a batch to cached plans, by stream tables', 15, 0.5, \&prepare_batch_binding ],
	[ 'the dependency graph, by stream tables', 60, 1, \&prepare_graph_rebuild ],
	[ 'encoding, by rows', 25_000, 1, sub { prepare_row_codec(shift, 'pg_backend_pid()') } ],
	[ 'decoding and applying, by rows', 25_000, 1, sub { prepare_row_codec(shift) } ]);

$system->run_sql("CREATE TABLE link_$_ (id int PRIMARY KEY, next int)") for 1 .. 4 * $SIZE_FACTOR;
$system->run_sql('CREATE TABLE item (id serial PRIMARY KEY, note text)');
$system->create_stream_table('notes', 'SELECT count(note) FROM item');
my @report_rows = map { measure_growth(@$_) } @benchmarks;

print_table([ 'benchmark', 'size', 'ms', "at $SIZE_FACTOR times the size", 'growth', 'limit', '' ],
	@report_rows);
$system->verify_results;
$system->stop_server;
exit(scalar grep { $_->[-1] ne 'ok' } @report_rows);

# Measures one benchmark at both sizes, best of 3, and returns its row of the report. $prepare takes
# a size and returns a function that runs once and returns CPU seconds.
sub measure_growth
{
	my ($title, $size, $exponent, $prepare) = @_;
	my ($small_seconds, $large_seconds) = map {
		my $run = $prepare->($_);
		min map { $run->() } 1 .. 3
	} $size, $SIZE_FACTOR * $size;
	my $limit = $TOLERANCE * $SIZE_FACTOR**$exponent;

	return [
		$title,
		$size,
		format_milliseconds($small_seconds),
		format_milliseconds($large_seconds),
		sprintf('%.1fx', $large_seconds / $small_seconds),
		"${limit}x",
		$large_seconds <= $limit * $small_seconds ? 'ok' : 'OVER LIMIT'
	];
}

# Runs $script and returns the CPU seconds used by the backend that $pid_expression selects, by
# default the applier's main backend.
sub measure_backend_cpu
{
	my ($script, $pid_expression) = @_;
	my $pid =
	  $system->run_sql('SELECT ' . ($pid_expression // 'pid FROM freshet.get_applier_state()'));
	my $before = get_cpu_seconds($pid);

	$system->run_sql($script);
	return get_cpu_seconds($pid) - $before;
}

sub prepare_sql_generation
{
	my ($depth) = @_;

	$system->create_stream_table(
		"join_$depth",
		'SELECT link_1.id FROM link_1 ' . join ' ',
		map { "JOIN link_$_ ON link_$_.id = link_@{[ $_ - 1 ]}.next" } 2 .. $depth);
	$system->sync_results;
	return sub {
		measure_backend_cpu("SELECT freshet.explain_stream_table('join_$depth');" x 3,
			'pg_backend_pid()');
	};
}

# Creates stream tables until there are $target_count, and waits until all are in the main lane.
sub add_stream_tables
{
	my ($target_count) = @_;

	$system->run_sql('BEGIN');
	$system->create_stream_table('copy_' . ++$table_count, 'TABLE link_2')
	  while $table_count < $target_count;
	$system->run_sql('COMMIT');
	$system->sync_results;
	$db->wait_until('SELECT tables_in_pool = 0 FROM freshet.applier_status');
	return;
}

sub prepare_batch_binding
{
	add_stream_tables(shift);
	return sub {
		measure_backend_cpu(q{INSERT INTO item (note) VALUES ('a'); SELECT freshet.sync();} x 50);
	};
}

sub prepare_graph_rebuild
{
	add_stream_tables(shift);
	return sub {
		measure_backend_cpu(
			q{SELECT freshet.alter_stream_table('notes', status => 'active'); SELECT freshet.sync();}
			  x 10);
	};
}

# Returns a function that measures $row_count inserts: encoding in the backend $pid_expression if
# that is given, otherwise decoding and applying in the applier's main backend.
sub prepare_row_codec
{
	my ($row_count, $pid_expression) = @_;
	my $insert =
	  "INSERT INTO item (note) SELECT g FROM generate_series(1, $row_count) g; SELECT freshet.sync()";

	return sub { measure_backend_cpu($insert) }
	  unless $pid_expression;
	return sub {
		$system->run_sql(
			"SELECT pg_create_logical_replication_slot('timed', 'freshet_decoder', true); $insert");
		return measure_backend_cpu(
			q{SELECT count(*) FROM pg_logical_slot_get_binary_changes('timed', NULL, NULL); SELECT pg_drop_replication_slot('timed')},
			$pid_expression);
	};
}
