# Helpers for the benchmarks: server setup, timing, statistics and output.
package Freshet::Bench;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Server;
use IPC::Run;
use List::Util qw(max sum0);
use POSIX ();
use PostgreSQL::Test::Utils;
use Test::More ();
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

our @EXPORT =
  qw(start_bench_server get_tcp_connstr get_setting measure_seconds run_interleaved_trials compute_median compute_percentile
  format_milliseconds print_lines print_table print_server_info extract_error_message assert_no_differences get_cpu_seconds
  get_process_tree_cpu_seconds run_pgbench draw_bar_chart);

# Like start_server, but sized for large tables and also listening on TCP loopback. Returns the
# node. BENCH_FSYNC=on enables fsync.
sub start_bench_server
{
	my ($name, @config_lines) = @_;

	return start_server(
		$name,
		q{listen_addresses = '127.0.0.1'},
		'shared_buffers = 512MB',
		'max_wal_size = 8GB',
		'checkpoint_timeout = 1h',
		'log_replication_commands = off',
		'fsync = ' . get_setting('fsync', 'off'),
		@config_lines);
}

# Returns a connection string that reaches $node over TCP loopback.
sub get_tcp_connstr
{
	my ($node) = @_;

	return 'host=127.0.0.1 dbname=postgres port=' . $node->port;
}

# Returns the environment variable BENCH_<NAME>, or $default if it is unset.
sub get_setting
{
	my ($name, $default) = @_;

	return $ENV{ 'BENCH_' . uc $name } // $default;
}

# Calls $code and returns the elapsed time.
sub measure_seconds
{
	my ($code) = @_;
	my $start = clock_gettime(CLOCK_MONOTONIC);

	$code->();
	return clock_gettime(CLOCK_MONOTONIC) - $start;
}

# Returns the total CPU time of all threads of @pids. schedstat reports nanoseconds.
sub get_cpu_seconds
{
	my (@pids) = @_;

	return sum0(
		map { (split ' ', slurp_file($_))[0] }
		map { glob "/proc/$_/task/*/schedstat" } @pids) / 1e9;
}

# Returns the CPU time of $parent_pid and its children, including those that have exited.
sub get_process_tree_cpu_seconds
{
	my ($parent_pid) = @_;
	my $ticks = 0;

	for my $path (glob '/proc/[0-9]*/stat')
	{
		open my $file, '<', $path or next;
		my ($pid, $stat_fields) = (readline($file) // '') =~ /^(\d+) \(.*\) (.*)/;
		close $file;
		my @fields = split ' ', $stat_fields // next;
		$ticks += sum0 @fields[ 11 .. 14 ] if $pid == $parent_pid || $fields[1] == $parent_pid;
	}
	return $ticks / POSIX::sysconf(POSIX::_SC_CLK_TCK);
}

# Runs pgbench against $node and returns its output.
sub run_pgbench
{
	my ($node, @options) = @_;
	my $output;

	IPC::Run::run([ 'pgbench', @options, $node->connstr('postgres') ], '>&', \$output)
	  or die "pgbench failed: $output";
	return $output;
}

# Calls $measure for each of @$names, round-robin, so that background load affects all equally.
# Returns a hash of each name's list of results.
sub run_interleaved_trials
{
	my ($round_count, $names, $measure) = @_;
	my %results;

	for (1 .. $round_count)
	{
		for my $name (@$names)
		{
			push @{ $results{$name} }, $measure->($name);
		}
	}
	return \%results;
}

# Returns the given percentile of @values, with linear interpolation.
sub compute_percentile
{
	my ($percent, @values) = @_;
	my @sorted = sort { $a <=> $b } @values;
	my $rank = $#sorted * $percent / 100;
	my ($lower, $upper) = ($sorted[$rank], $sorted[ $rank + 1 ] // $sorted[-1]);

	return $lower + ($upper - $lower) * ($rank - int $rank);
}

sub compute_median
{
	my (@values) = @_;

	return compute_percentile(50, @values);
}

# Formats $seconds as milliseconds, with about three significant digits.
sub format_milliseconds
{
	my ($seconds) = @_;

	return sprintf '%.*f', $seconds < 0.01 ? 2 : $seconds < 0.1 ? 1 : 0, 1000 * $seconds;
}

# Prints to Test::More's output handle, because PostgreSQL::Test::Utils redirects STDOUT to a log
# file.
sub print_lines
{
	my (@lines) = @_;

	print { Test::More->builder->output } map { "$_\n" } @lines;
	return;
}

# Prints $headers and @rows, all array references, as a Markdown table.
sub print_table
{
	my ($headers, @rows) = @_;
	my @widths;

	for my $column (0 .. $#$headers)
	{
		push @widths, max map { length $_->[$column] } $headers, @rows;
	}
	my $format = join ' | ', "| %-$widths[0]s", map { "%${_}s" } @widths[ 1 .. $#widths ];
	my $separator = [ map { '-' x $_ } @widths ];

	print_lines((map { sprintf "$format |", @$_ } $headers, $separator, @rows), '');
	return;
}

# Writes a grouped bar chart of @rows to $name.svg in the log directory, where "make bench" collects
# it.
sub draw_bar_chart
{
	my ($name, $title, $headers, @rows) = @_;
	my $data = join "\n", map {
		join "\t",
		  map { $_ // 'NaN' }
		  @$_
	} $headers, @rows;
	my $scale = $title =~ /log scale/ ? 'set logscale y' : 'set yrange [0:*]';
	my $script = <<~"GNUPLOT";
		set terminal svg size 800, 320 background 'white' noenhanced
		set output '$ENV{TESTLOGDIR}/$name.svg'
		set title '$title'
		set datafile separator tab
		set style data histograms
		set style fill solid
		set key outside below horizontal
		set border 3
		set tics nomirror
		set grid ytics
		$scale
		\$rows << END
		$data
		END
		plot for [n = 2:@{[ scalar @$headers ]}] \$rows using n:xtic(1) title columnheader(n)
		GNUPLOT

	IPC::Run::run(['gnuplot'], '<', \$script) or die "gnuplot failed for chart $name";
	return;
}

# Prints the server's version and fsync setting.
sub print_server_info
{
	my ($node) = @_;
	my ($version, $fsync) = split /\n/,
	  $node->safe_psql('postgres', 'SHOW server_version; SHOW fsync');

	print_lines("PostgreSQL $version, fsync $fsync", '');
	return;
}

# Returns the ERROR message in psql's $output, or all of $output if there is none.
sub extract_error_message
{
	my ($output) = @_;

	return $output =~ /ERROR: +(.*)/ ? $1 : $output;
}

# Takes results of Freshet::Database::get_differences, and exits with status 1 if any is not empty:
# timings of an incorrect result are meaningless.
sub assert_no_differences
{
	my (@differences) = @_;
	my @nonempty = grep { $_ ne '' } @differences;

	if (@nonempty)
	{
		print_lines('MISMATCH: stream tables differ from their queries.', @nonempty);
		exit 1;
	}
	print_lines('Every stream table matches its query.', '');
	return;
}

1;
