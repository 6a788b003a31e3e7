# Compares freshet_decoder with other output plugins on the same WAL, over TCP loopback. BENCH_SCALE
# multiplies the row counts, BENCH_ROUNDS sets the repetitions, and BENCH_PLUGINS lists the plugins
# to run in addition to freshet_decoder and pgoutput.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Server;
use IPC::Run;

my $round_count = get_setting('rounds', 3);
my $commit_count = int 100 * get_setting('scale', 1);
my $insert_count = 10_000 * $commit_count;
my $update_count = 2_000 * $commit_count;

my %options = (
	freshet_null => '',
	freshet_decoder => q{(publication 'bench')},
	pgoutput => q{(proto_version '1', publication_names 'bench', binary 'true')},
	decoderbufs => '',
	wal2json => q{("format-version" '2')});

my @workloads = (
	{
		title => "$insert_count inserts, 10000 per commit",
		min_speedup => 3,
		loop => qq{
			FOR batch IN 0 .. $commit_count - 1 LOOP
				INSERT INTO orders
				SELECT id, 1 + random() * 100000, 1 + random() * 5000, 1 + random() * 9,
					random() * 1000, (ARRAY['new', 'packed', 'shipped'])[1 + id % 3],
					random() < 0.5, clock_timestamp(), 'ref-' || left(md5(id::text), 12)
				FROM generate_series(batch * 10000 + 1, batch * 10000 + 10000) id;
				COMMIT;
			END LOOP}
	},
	{
		title => "$update_count updates, one per commit",
		min_speedup => 2,
		loop => qq{
			FOR step IN 1 .. $update_count LOOP
				UPDATE orders SET quantity = quantity + 1, status = 'changed'
				WHERE id = 1 + step * 7919::bigint % $insert_count;
				COMMIT;
			END LOOP}
	});

my $node = start_bench_server('decoder', 'autovacuum = off', 'wal_sender_timeout = 0');
my @plugins = filter_installed_plugins('freshet_decoder', 'pgoutput',
	split ' ', get_setting('plugins', 'decoderbufs wal2json freshet_null'));

allow_plugins($node, @plugins);
run_sql(
	q{CREATE TABLE orders (
		id bigint PRIMARY KEY, customer int, product int, quantity smallint, total numeric(10, 2),
		status text, paid boolean, placed timestamptz, reference text);
	CREATE PUBLICATION bench FOR TABLE orders});
print_lines('PostgreSQL ' . run_sql('SHOW server_version') . ", medians of $round_count rounds",
	'');
compare_plugins($_) for @workloads;
$node->stop;

sub run_sql
{
	my ($sql) = @_;

	return $node->safe_psql('postgres', $sql);
}

# Returns those of @requested that are installed, and prints the others.
sub filter_installed_plugins
{
	my (@requested) = @_;
	my $library_directory = run_sql(q{SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'});

	print_lines("Skipping $_: not installed")
	  for grep { !-e "$library_directory/$_.so" } @requested;
	return grep { -e "$library_directory/$_.so" } @requested;
}

# Streams the slot of $plugin up to $end_lsn. Returns the seconds, messages and bytes.
sub read_slot
{
	my ($plugin, $end_lsn) = @_;
	my @command = (
		'freshet_drain',
		get_tcp_connstr($node) . ' replication=database',
		"START_REPLICATION SLOT $plugin LOGICAL 0/0 $options{$plugin}", $end_lsn);
	my $counts;
	my $seconds = measure_seconds(
		sub {
			IPC::Run::run(\@command, '>', \$counts)
			  or die "freshet_drain failed for plugin $plugin";
		});
	my ($messages, $bytes) = split ' ', $counts;

	$node->poll_query_until('postgres', 'SELECT NOT bool_or(active) FROM pg_replication_slots')
	  or die "timed out waiting for replication slot $plugin to become inactive";
	return { seconds => $seconds, messages => $messages, bytes => $bytes };
}

# Returns one plugin's counts with its median time and range. sent_bytes adds 30 bytes per message
# for the CopyData and XLogData headers.
sub summarize_runs
{
	my (@runs) = @_;
	my @times = map { $_->{seconds} } @runs;

	return {
		%{ $runs[0] },
		seconds => compute_median(@times),
		range =>
		  sprintf('%.2f-%.2f', compute_percentile(0, @times), compute_percentile(100, @times)),
		sent_bytes => $runs[0]{bytes} + 30 * $runs[0]{messages}
	};
}

sub format_row
{
	my ($plugin, $result, $baseline) = @_;

	return [
		$plugin,
		sprintf('%.2f', $result->{seconds}),
		$result->{range},
		sprintf('%.2fx', $baseline->{seconds} / $result->{seconds}),
		$result->{messages},
		map { sprintf '%.1f (%3.0f%%)', $result->{$_} / 1e6, 100 * $result->{$_} / $baseline->{$_} }
		  qw(bytes sent_bytes)
	];
}

# Runs $workload, decodes its WAL with each plugin, and prints the results.
sub compare_plugins
{
	my ($workload) = @_;

	run_sql("SELECT pg_create_logical_replication_slot('$_', '$_')") for @plugins;
	run_sql("SET synchronous_commit = off; DO \$\$ BEGIN $workload->{loop}; END \$\$; CHECKPOINT");
	my $end_lsn = run_sql(q{SELECT pg_current_wal_flush_lsn() - '0/0'});
	my $runs = run_interleaved_trials($round_count, \@plugins, sub { read_slot(shift, $end_lsn) });
	my %results = map { $_ => summarize_runs(@{ $runs->{$_} }) } @plugins;
	my ($freshet, $baseline) = @results{qw(freshet_decoder pgoutput)};
	my $meets_speed_target = $baseline->{seconds} >= $workload->{min_speedup} * $freshet->{seconds};
	my $meets_size_target = $baseline->{sent_bytes} >= 2 * $freshet->{sent_bytes};

	run_sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
	print_lines($workload->{title}, '');
	print_table([ 'plugin', 'seconds', 'range', 'speedup', 'messages', 'MB of output', 'MB sent' ],
		map { format_row($_, $results{$_}, $baseline) } @plugins);
	print_lines(
		"At least $workload->{min_speedup}x as fast as binary pgoutput: "
		  . ($meets_speed_target ? 'yes' : 'NO'),
		'At most half of its bytes sent: ' . ($meets_size_target ? 'yes' : 'NO'),
		'');
	return;
}
