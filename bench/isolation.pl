# Measures the latency of a healthy stream table under writes, while other stream tables are slow,
# failing, locked or loading. BENCH_ROWS sets the source's row count.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Database;
use IPC::Run;
use List::Util qw(max);
use Time::HiRes qw(sleep time);

my $row_count = get_setting('rows', 10_000_000);
my $min_seconds = 10;

# Each scenario continues this long after its table is live, to include the cleanup of the load.
my $cleanup_seconds = 2;

# With fsync off the server flushes nothing, and kernel writeback dominates the maximum latency.
my $node = start_bench_server('isolation', 'fsync = ' . get_setting('fsync', 'on'));
my $db = Freshet::Database->new($node)->start_applier;
my $client = Freshet::Bench::Client->new($db->connstr);
my $scenario_client = Freshet::Bench::Client->new($db->connstr);

print_lines("A source of $row_count rows, with 200 updates/s");
print_server_info($node);
$client->run_sql(<<~"SQL");
	CREATE TABLE item AS SELECT id, id % 100 AS kind, 1 AS amount, id % 7 AS extra
	  FROM (SELECT generate_series(0, $row_count - 1)) ids (id);
	ALTER TABLE item ADD PRIMARY KEY (id);
	CREATE TABLE control (delay int, divisor int, id int PRIMARY KEY);
	INSERT INTO control VALUES (0, 1, 1);
	CREATE TABLE event AS SELECT id FROM item WHERE id < $row_count / 5;
	ALTER TABLE event ADD PRIMARY KEY (id);
	CREATE TABLE document (id int PRIMARY KEY, body text);
	INSERT INTO document SELECT id, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 32768) n)
	  FROM generate_series(1, 200) id;
	VACUUM ANALYZE;
	CREATE FUNCTION sleep_for(seconds int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
	    'BEGIN PERFORM pg_sleep(seconds); RETURN 0; END';
	SQL
$db->create_stream_table('healthy', 'SELECT kind, sum(amount) FROM item GROUP BY kind');
$db->create_stream_table('total', 'SELECT sum(sum) FROM healthy');
$db->create_stream_table('slow', 'SELECT sum + sleep_for(delay) AS sum FROM total, control');
$db->create_stream_table('failing', 'SELECT sum / divisor AS quotient FROM healthy, control');
$db->create_stream_table('indexed', 'SELECT id, amount FROM item WHERE kind = 1');
$db->create_stream_table('events', 'SELECT count(*) FROM event');
$client->wait_for_sync;
$db->start_writers(
	"\\set id random(1, $row_count - 1)
	UPDATE item SET amount = amount + 1 WHERE id = :id / 100 * 100 + 1;", '--rate', 200);

my @results = (
	measure_scenario('none', 'SELECT'),
	measure_scenario('a table whose refresh takes 3 s', 'UPDATE control SET delay = 3'),
	measure_scenario('plus a failing table', 'UPDATE control SET divisor = 0'),
	measure_scenario(
		'plus a table locked by CREATE INDEX',
		'BEGIN; CREATE INDEX ON indexed (amount)'),
	measure_latency_during_creation(
		'that needs another column',
		'wider', 'SELECT extra, sum(amount) FROM item GROUP BY 1'),
	measure_latency_during_creation('as large as the source', 'copy', 'SELECT id, extra FROM item'),
	measure_latency_during_creation(
		'over values of 1 MB',
		'lengths', 'SELECT id, length(body) FROM document'),
	measure_scenario('all three, and a TRUNCATE of another source', 'TRUNCATE event', 'events'));
print_table([ 'concurrent activity', 'seconds', 'median, ms', 'max, ms' ], @results);

$scenario_client->run_sql('COMMIT; UPDATE control SET delay = 0, divisor = 1');
$db->stop_writers;
assert_no_differences($db->get_differences(q{SELECT freshet.sync('1 hour')}));
$db->stop_applier;
$node->stop('immediate');

# Updates one row and returns the seconds until the stream table "healthy" reflects it.
sub measure_change_latency
{
	my $amount = $client->run_sql('SELECT sum FROM healthy WHERE kind = 0');

	return measure_seconds(
		sub {
			$client->run_sql('UPDATE item SET amount = amount + 1 WHERE id = 0');
			sleep 0.001 while $client->run_sql('SELECT sum FROM healthy WHERE kind = 0') == $amount;
		});
}

# Runs $scenario_sql, and samples latency for at least $min_seconds and until $awaited_table, if
# given, is current. Returns a row of the report.
sub measure_scenario
{
	my ($title, $scenario_sql, $awaited_table) = @_;
	my @steps =
	  defined $awaited_table
	  ? ($scenario_sql, "SELECT freshet.sync('1 hour', '$awaited_table')")
	  : ();
	my @psql = (qw(psql -X -v ON_ERROR_STOP=1), $db->connstr);
	my $start = time;
	my ($output, @times);

	$scenario_client->run_sql($scenario_sql) unless defined $awaited_table;
	push @psql, '-c', $_ for @steps, "SELECT pg_sleep($cleanup_seconds)";
	my $waiter = IPC::Run::start(\@psql, '>&', \$output);
	while ($waiter->pumpable || time < $start + $min_seconds)
	{
		$waiter->pump_nb if $waiter->pumpable;
		push @times, measure_change_latency();
		sleep 0.02;
	}
	$waiter->finish or die $output;
	return [
		$title, int(time - $start),
		format_milliseconds(compute_median(@times)), format_milliseconds(max @times)
	];
}

# Like measure_scenario, while the stream table $name is created and loaded.
sub measure_latency_during_creation
{
	my ($title, $name, $query) = @_;

	$db->set_expected_query($name, $query);
	return measure_scenario("all three, and a new table $title",
		Freshet::Database::build_create_statement($name, $query, 'auto'), $name);
}
