# Times every function, view and command in a small and a large database. The large one has
# BENCH_TABLES stream tables, a source with as many partitions, and a join of 30 tables.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Database;
use IPC::Run;
use List::Util qw(pairkeys pairs);

my $node = start_bench_server('interface', 'max_locks_per_transaction = 1024');
my ($db, $client);

my @steps = (
	'create_stream_table, partitions' =>
	  q{SELECT freshet.create_stream_table('parts', 'SELECT kind, sum(n) FROM part GROUP BY 1')},
	'create_stream_table, join' => q{SELECT freshet.create_stream_table('joined', 'TABLE chain')},
	'sync, until all are live' => q{SELECT freshet.sync('1 hour')},
	'sync, after a first change to the join' =>
	  'UPDATE item_1 SET n = 2 WHERE id = 1; SELECT freshet.sync()',
	'sync, after a second change' => 'UPDATE item_1 SET n = 3 WHERE id = 1; SELECT freshet.sync()',
	'sync, after a change to a partition' =>
	  'UPDATE part SET n = 2 WHERE id = 0; SELECT freshet.sync()',
	(   map { ($_ => "TABLE freshet.$_") }
		  qw(stream_tables source_status applier_status refresh_history)),
	health_check => 'SELECT * FROM freshet.health_check()',
	(   map { ("$_, join" => "SELECT freshet.$_('joined')") }
		  qw(explain_stream_table refresh_stream_table verify_stream_table)),
	'verify_stream_table, partitions' => q{SELECT freshet.verify_stream_table('parts')},
	alter_stream_table => q{SELECT freshet.alter_stream_table('joined', schedule => '1 min')},
	drop_stream_table => q{SELECT freshet.drop_stream_table('parts')},
	(map { ("freshet $_" => [$_]) } qw(status check setup)),
	'freshet teardown' => [qw(teardown --yes)]);

my @columns =
  (measure_database('small', 2, 2), measure_database('large', get_setting('tables', 1000), 30));
print_server_info($node);
print_table(
	[ 'call', 'small, ms', 'large, ms' ],
	map {
		my $step = $_;
		[ $step, map { format_milliseconds($_->{$step}) } @columns ]
	} pairkeys @steps);
$node->stop('immediate');

# Runs $step, which is SQL or an array of arguments for the freshet command, and returns the elapsed
# seconds.
sub measure_step
{
	my ($step) = @_;

	return $client->measure_script_seconds($step) unless ref $step;
	$db->stop_applier if $step->[0] eq 'teardown';
	return measure_seconds(
		sub {
			IPC::Run::run([ 'freshet', @$step, '-d', $db->connstr ], '>', \my $output)
			  or die "freshet @$step failed";
		});
}

# Creates the database $name and runs @steps in it. Returns a hash of seconds by step name.
sub measure_database
{
	my ($name, $table_count, $join_depth) = @_;

	$db = Freshet::Database->new($node, $name);
	$client = Freshet::Bench::Client->new($db->connstr);
	$client->run_sql(
		'CREATE TABLE part (id int PRIMARY KEY, kind int, n int) PARTITION BY LIST (id)');
	$client->run_sql(
		"CREATE TABLE part_$_ PARTITION OF part FOR VALUES IN ($_ - 1); INSERT INTO part VALUES ($_ - 1, $_ % 5, 1);
		CREATE TABLE item_$_ (id int PRIMARY KEY, n int); INSERT INTO item_$_ SELECT generate_series(1, 10), 1;
		SELECT freshet.create_stream_table('total_$_', 'SELECT sum(n) FROM item_$_')"
	) for 1 .. $table_count;
	$client->run_sql(
		'CREATE VIEW chain AS SELECT id, '
		  . join(' + ', map { "item_$_.n" } 1 .. $join_depth)
		  . ' AS n FROM item_1 '
		  . join ' ',
		map { "JOIN item_$_ USING (id)" } 2 .. $join_depth);
	$db->start_applier;
	return { map { $_->[0] => measure_step($_->[1]) } pairs @steps };
}
