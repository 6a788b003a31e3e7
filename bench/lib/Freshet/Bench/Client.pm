# A persistent psql session with blocking reads, so that timings include neither connection startup
# nor polling delay.
package Freshet::Bench::Client;

use strict;
use warnings;

use Carp qw(croak);
use Freshet::Bench;
use IO::Handle;
use IPC::Run;
use Symbol qw(gensym);
use Time::HiRes qw(sleep);

my $end_marker = 'end of output';

sub new
{
	my ($class, $connstr) = @_;
	my $self = bless { input => gensym, output => gensym }, $class;
	my @psql = (qw(psql -XAtq -v ON_ERROR_STOP=1 -d), $connstr);

	$self->{psql} =
	  IPC::Run::start(\@psql, '<pipe', $self->{input}, '>pipe', $self->{output}, '2>&1');
	$self->{input}->blocking(1);
	$self->{input}->autoflush(1);
	$self->run_sql('SET client_min_messages = error');
	return $self;
}

# Runs $script and returns its output. On an error psql exits and this croaks.
sub run_sql
{
	my ($self, $script) = @_;
	my $output = '';

	print { $self->{input} } "$script\n;\n\\echo $end_marker\n";
	while (my $line = readline $self->{output})
	{
		return $output =~ s/\n\z//r if $line eq "$end_marker\n";
		$output .= $line;
	}
	croak "psql exited: $output";
}

# Runs $script and returns the elapsed seconds.
sub measure_script_seconds
{
	my ($self, $script) = @_;

	return measure_seconds(sub { $self->run_sql($script) });
}

# Calls freshet.sync() with a timeout long enough for any initial load.
sub wait_for_sync
{
	my ($self) = @_;

	return $self->run_sql(q{SELECT freshet.sync('1 hour')});
}

# Commits, then runs $query every $poll_interval seconds until it returns true. Polls through the
# client $reader if that is given.
sub commit_and_poll_query
{
	my ($self, $query, $poll_interval, $reader) = @_;
	my $deadline = time + 60;

	$self->run_sql('COMMIT');
	while (($reader // $self)->run_sql($query) ne 't')
	{
		croak "timed out waiting for query to return true: $query" if time > $deadline;
		sleep $poll_interval;
	}
	return;
}

# Runs $change in a transaction, and returns the seconds from sending COMMIT until freshet.sync()
# returns.
sub measure_commit_sync_latency
{
	my ($self, $change) = @_;

	$self->run_sql("BEGIN; $change");
	return measure_seconds(sub { $self->run_sql('COMMIT'); $self->wait_for_sync });
}

1;
