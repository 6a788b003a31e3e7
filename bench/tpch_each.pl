# Times each TPC-H query separately, against REFRESH MATERIALIZED VIEW and pg_trickle. BENCH_TPCH
# lists directories as in tpch.pl, one per scale factor; the peer runs on the last. BENCH_ROUNDS
# sets the number of measured batches, and BENCH_TIMEOUT the peer's statement_timeout in seconds.
# BENCH_WAL sets max_wal_size. The loads write 25 GB in total, so a lower value causes checkpoints.
use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::TPCH;
use Freshet::Bench::System;
use List::Util qw(min pairkeys sum0);

my @directories = split ' ', get_setting('tpch', '');
my %queries = read_tpch_queries($directories[-1]);
my @query_names = pairkeys read_tpch_queries($directories[-1]);
my $round_count = get_setting('rounds', 3);
my $peer_timeout = get_setting('timeout', 20);
my @peers =
  grep { $_ ne 'freshet' } Freshet::Bench::System->list_installed_systems(qw(freshet pg_trickle));

print_lines('These timings are not comparable to official TPC results.');
my @results_by_scale = map { measure_system('freshet', $_) } @directories;
my $freshet_results = $results_by_scale[-1];
my %peer_results = map { $_ => measure_system($_, $directories[-1]) } @peers;
my %ratios = (
	REFRESH => {
		map { $_ => $freshet_results->{$_}{refresh} / $freshet_results->{$_}{seconds} }
		  @query_names
	},
	growth => {
		map { $_ => $freshet_results->{$_}{seconds} / $results_by_scale[0]{$_}{seconds} }
		  @query_names
	});

for my $peer (@peers)
{
	$ratios{$peer}{$_} = $peer_results{$peer}{$_}{seconds} / $freshet_results->{$_}{seconds}
	  for grep { $peer_results{$peer}{$_}{seconds} } @query_names;
}
print_lines("Milliseconds from COMMIT until a batch is visible, medians of $round_count", '');
print_table(
	[
		'query', 'freshet', 'vs. first scale factor',
		'REFRESH', 'speedup',
		(map { ($_, 'speedup') } @peers),
		'mirrors, % of storage'
	],
	map { format_row($_) } @query_names);
for my $name (sort keys %ratios)
{
	my @ratios = values %{ $ratios{$name} } or next;

	print_lines(
		sprintf '%s: geometric mean %.1fx over %d queries, from %.1fx to %.1fx',
		$name,
		exp(sum0(map { log } @ratios) / @ratios),
		scalar @ratios,
		min(@ratios),
		compute_percentile(100, @ratios));
}
draw_bar_chart(
	'tpch',
	'Milliseconds until a batch is visible, log scale',
	[ 'query', 'freshet', 'REFRESH', @peers ],
	map {
		my $query = $_;
		[
			$query,
			map { $_ && 1000 * $_ } @{ $freshet_results->{$query} }{qw(seconds refresh)},
			map { $peer_results{$_}{$query}{seconds} } @peers
		]
	} @query_names);

# Loads $directory into a new server for the system $name. Returns a hash of results by query.
sub measure_system
{
	my ($name, $directory) = @_;
	my $system = Freshet::Bench::System->new(
		$name,
		'work_mem = 32MB',
		'shared_buffers = 3GB',
		'max_wal_size = ' . get_setting('wal', '64GB'),
		'maintenance_work_mem = 256MB');
	my %results;

	load_tpch($system->{client}, $directory);
	print_lines("$name, " . $system->run_sql('SELECT count(*) FROM lineitem') . ' line items');
	for my $query (@query_names)
	{
		$results{$query} =
		  $name eq 'freshet' ? measure_query($system, $query) : try_measure_peer($system, $query);
		print_lines("  $query: "
			  . ($results{$query}{failure} // format_milliseconds($results{$query}{seconds})));
	}
	$system->stop_server;
	$system->{node}->clean_node;
	return \%results;
}

# Like measure_query, but returns { failure => reason } on a timeout, a mismatch or an error.
sub try_measure_peer
{
	my ($system, $query) = @_;
	my $result = eval {
		$system->run_sql("SET statement_timeout = '$peer_timeout s'");
		measure_query($system, $query);
	};

	return $result if $result;
	my $failure =
		$@ =~ /statement timeout/ ? "timeout ($peer_timeout s)"
	  : $@ =~ /mismatched rows/ ? 'mismatch'
	  : 'error';
	print_lines('  ' . substr extract_error_message($@), 0, 200);
	$system->reconnect_client;
	$system->drop_stream_table($query) if $system->{queries}{$query};
	return { failure => $failure };
}

# Returns a hash of the median seconds per batch, the seconds for REFRESH and, for Freshet, the
# mirrors' percentage of storage. The first batch includes planning, and is not counted.
sub measure_query
{
	my ($system, $query) = @_;
	my (%result, @times);

	$system->create_stream_table($query, $queries{$query});
	$system->sync_results;
	$system->{database}->wait_for_table($query, q{lane = 'main'}) if $system->{name} eq 'freshet';
	for my $round (0 .. $round_count)
	{
		$system->run_sql('BEGIN;' . build_mixed_batch(100, 100 * substr($query, 1) + $round));
		push @times, $system->measure_visibility_latency('COMMIT');
	}
	$result{seconds} = compute_median(@times[ 1 .. $round_count ]);
	$system->run_sql("CREATE MATERIALIZED VIEW expected_$query AS $queries{$query} WITH NO DATA");
	$result{refresh} =
	  $system->{client}->measure_script_seconds("REFRESH MATERIALIZED VIEW expected_$query");
	die "$query has mismatched rows in $system->{name}\n"
	  if $system->count_mismatched_rows($query, "expected_$query");
	$result{mirror_percent} = $system->run_sql(
		"SELECT round(100 * sum(mirror_bytes) / (sum(mirror_bytes) + (SELECT state_bytes + pg_total_relation_size(name) FROM freshet.stream_tables)))
		   FROM freshet.source_status") if $system->{name} eq 'freshet';
	$system->drop_stream_table($query);
	$system->{database}->wait_until('SELECT count(*) = 0 FROM pg_replication_slots');
	return \%result;
}

sub format_row
{
	my ($query) = @_;
	my $ratio =
	  sub { my $value = $ratios{ shift() }{$query}; $value ? sprintf '%.1fx', $value : '' };

	return [
		$query,
		format_milliseconds($freshet_results->{$query}{seconds}),
		$ratio->('growth'),
		format_milliseconds($freshet_results->{$query}{refresh}),
		$ratio->('REFRESH'),
		(   map {
				(   $peer_results{$_}{$query}{failure}
					  // format_milliseconds($peer_results{$_}{$query}{seconds}),
					$ratio->($_))
			} @peers),
		"$freshet_results->{$query}{mirror_percent}%"
	];
}
