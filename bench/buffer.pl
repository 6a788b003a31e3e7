# Measures the change buffer: writing, reading, and consolidating many changes to one key.
# BENCH_ROWS sets the number of changes.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::System;

my $row_count = get_setting('rows', 200_000);
my $system = Freshet::Bench::System->new('freshet');
my $update = 'UPDATE item SET amount = amount + 1';

$system->run_sql(
	"CREATE TABLE item AS SELECT id, id % 100 AS kind, 0 AS amount, 0 AS other FROM generate_series(1, $row_count) id;
	ALTER TABLE item ADD PRIMARY KEY (id)");
$system->run_sql(
	q{SELECT freshet.create_stream_table('total', 'SELECT kind, sum(amount) AS amount FROM item GROUP BY kind', 'manual', 'differential');
	SELECT freshet.create_stream_table('others', 'SELECT max(other) FROM item', 'manual', 'differential');
	SELECT freshet.create_stream_table('size', 'SELECT count(*) FROM item')});
$system->{queries}{total} = 'SELECT kind, sum(amount) AS amount FROM item GROUP BY kind';
measure_refresh($_) for qw(total others);

my @report_rows = (
	format_row(
		'look up and write to the buffer', $row_count,
		$system->{client}->measure_commit_sync_latency($update)),
	format_row('read by a stream table', $row_count, measure_refresh('total')),
	format_row('skip by a stream table on another column', $row_count, measure_refresh('others')));

# One batch per change, because changes within a batch are consolidated before they are buffered.
my $batch_count = 2000;
$system->run_sql("$update WHERE id = 1; SELECT freshet.sync();" x $batch_count);
push @report_rows,
  format_row('consolidate changes to one key', $batch_count, measure_refresh('total'));

print_server_info($system->{node});
print_table([ 'step', 'updates', 'ms', 'updates/s' ], @report_rows);
$system->verify_results;
$system->stop_server;

# Refreshes the stream table $name and returns the elapsed seconds.
sub measure_refresh
{
	my ($name) = @_;

	return $system->{client}
	  ->measure_script_seconds("SELECT freshet.refresh_stream_table('$name')");
}

sub format_row
{
	my ($title, $update_count, $seconds) = @_;

	return [ $title, $update_count, format_milliseconds($seconds), int $update_count / $seconds ];
}
