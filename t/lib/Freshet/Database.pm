# A test database with the freshet extension, and its applier process.
package Freshet::Database;

use strict;
use warnings;

use Carp qw(croak);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Scalar::Util qw(weaken);
use Test::More;

my @databases;

# The source_access of the stream tables that this module creates.
our $source_access = 'auto';

# Creates database $name (unless it is postgres) and the extension. Does not start the applier.
sub new
{
	my ($class, @arguments) = @_;
	my $self = $class->new_without_extension(@arguments);

	$self->run_sql('CREATE EXTENSION freshet');
	return $self;
}

# Like new, but without the extension, for example for a remote source database.
sub new_without_extension
{
	my ($class, $node, $name, $options) = @_;
	my $self = bless { node => $node, name => $name // 'postgres', queries => {} }, $class;

	$node->safe_psql('postgres', "CREATE DATABASE $name " . ($options // ''))
	  if $self->{name} ne 'postgres';
	push @databases, $self;
	weaken $databases[-1];
	return $self;
}

# Creates foreign server $server for database $source, and imports the public schema of $source into
# a local schema named $server. Returns $self.
sub import_foreign_schema
{
	my ($self, $source, $server, $mapping_options) = @_;
	my ($host, $port) = ($source->{node}->host, $source->{node}->port);

	$mapping_options //= "user '" . $source->run_sql('SELECT current_user') . q{'};
	$self->run_sql(<<~"SQL");
		SET client_min_messages = warning;
		CREATE EXTENSION IF NOT EXISTS postgres_fdw;
		CREATE SERVER $server FOREIGN DATA WRAPPER postgres_fdw
		    OPTIONS (host '$host', port '$port', dbname '$source->{name}', fetch_size '10000');
		CREATE USER MAPPING FOR CURRENT_USER SERVER $server OPTIONS ($mapping_options);
		CREATE SCHEMA $server;
		IMPORT FOREIGN SCHEMA public FROM SERVER $server INTO $server;
		SQL
	return $self;
}

sub connstr
{
	my ($self) = @_;

	return $self->{node}->connstr($self->{name});
}

sub get_applier_log_path
{
	my ($self) = @_;

	return $self->{node}->logfile =~ s/\.log$/_applier_$self->{name}.log/r;
}

# Starts "freshet run" in the background with the command-line @options. Returns $self.
sub start_applier
{
	my ($self, $extra_conninfo, @options) = @_;
	my @command =
	  ('freshet', 'run', @options, '-d', $self->connstr . ' ' . ($extra_conninfo // ''));

	$self->{applier} = IPC::Run::start(\@command, '<', \undef, '2>>', $self->get_applier_log_path);
	return $self;
}

sub get_applier_pid
{
	my ($self) = @_;

	return $self->{applier}{KIDS}[0]{PID};
}

# Sends $signal (default TERM) to the applier, waits for it to exit, and returns its wait status.
sub stop_applier
{
	my ($self, $signal) = @_;
	my $applier = delete $self->{applier} or return;

	$applier->signal($signal // 'TERM');
	$applier->finish;
	return $applier->full_result(0);
}

# Runs pgbench with two clients until stop_writers. An undefined $script selects the built-in one.
sub start_writers
{
	my ($self, $script, @options) = @_;
	my @command = (qw(pgbench -n -c 2 -T 600 --max-tries 100 --random-seed 1), @options);

	if (defined $script)
	{
		my $script_path = PostgreSQL::Test::Utils::tempdir() . '/writer.sql';

		append_to_file($script_path, $script);
		push @command, '-f', $script_path;
	}
	push @command, $self->connstr . ' application_name=pgbench';
	$self->{writers} = IPC::Run::start(\@command, '<', \undef);
	$self->wait_until(
		q{SELECT count(*) > 0 FROM pg_stat_activity
		WHERE application_name = 'pgbench' AND query !~ 'pg_catalog|^$'});
	return;
}

# Stops pgbench. Returns true if both clients were still connected, that is, neither had aborted.
sub stop_writers
{
	my ($self) = @_;
	my $writers = delete $self->{writers} or return;
	my $count_query = q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'};

	# Pass the query with -c: if the server is down, psql may exit before it reads stdin.
	my ($writer_count) = run_command([ qw(psql -XAt -d), $self->connstr, '-c', $count_query ]);

	$writers->kill_kill;
	$self->wait_until("($count_query) = 0") if $writer_count;
	return $writer_count eq '2';
}

sub DESTROY
{
	my ($self) = @_;
	local ($?, $@, $!) = (0, '', 0);

	$self->{writers}->kill_kill if $self->{writers};
	$self->stop_applier;
	return;
}

# Global destruction may free an IPC::Run harness before its database object, which would leave the
# applier running.
END
{
	$_->DESTROY for grep { defined } @databases;
}

# Runs a script, statement by statement, and returns its output. Dies on an error.
sub run_sql
{
	my ($self, $script) = @_;

	return $self->{node}->safe_psql($self->{name}, $script);
}

# Runs a script that is expected to fail. Returns psql's stderr, or 'no error' if it succeeds.
sub get_error
{
	my ($self, $script) = @_;
	my ($status, undef, $error) = $self->{node}->psql($self->{name}, $script);

	return $status == 0 ? 'no error' : $error;
}

# Returns a background psql session, for holding a transaction or a lock.
sub open_session
{
	my ($self) = @_;

	return $self->{node}->background_psql($self->{name});
}

# Polls until the SQL expression $condition is true. Croaks on timeout.
sub wait_until
{
	my ($self, $condition) = @_;

	my $succeeded;

	# poll_query_until dies with EPIPE if the connection is refused before psql reads the query.
	until (
		defined(
			$succeeded =
			  eval { $self->{node}->poll_query_until($self->{name}, "SELECT ($condition)") }))
	{
		croak $@ unless $@ =~ /Broken pipe/;
	}
	$succeeded or croak "timed out waiting until $condition";
	return;
}

# Waits until the row of source $name in freshet.source_status satisfies $condition.
sub wait_for_source
{
	my ($self, $name, $condition) = @_;

	$self->wait_until(
		"SELECT $condition FROM freshet.source_status WHERE source = '$name'::regclass");
	return;
}

# Waits until the row of stream table $name in freshet.stream_tables satisfies $condition.
sub wait_for_table
{
	my ($self, $name, $condition) = @_;

	$self->wait_until(
		"SELECT $condition FROM freshet.stream_tables WHERE name = '$name'::regclass");
	return;
}

# Sets parameter $name with ALTER SYSTEM, or resets it if $value is undefined, and waits for the
# configuration reload.
sub set_config
{
	my ($self, $name, $value) = @_;

	$self->run_sql(
		"LOAD 'freshet'; ALTER SYSTEM SET $name = " . (defined $value ? "'$value'" : 'DEFAULT'));
	my $previous_load_time = $self->run_sql('SELECT pg_conf_load_time()');
	$self->{node}->reload;
	$self->wait_until("pg_conf_load_time() > '$previous_load_time'");
	return;
}

# Returns the result of $query on the statistics views. The applier is stopped during the query,
# because its backends are only guaranteed to flush their statistics on exit.
sub query_final_statistics
{
	my ($self, $query) = @_;

	$self->stop_applier;
	$self->wait_until(
		q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'freshet'});
	my $result = $self->run_sql($query);
	$self->start_applier;
	return $result;
}

# Returns the names of the extension's relations that have a row matching the regex $text.
sub find_stored_text
{
	my ($self, $text) = @_;

	return $self->run_sql(<<~"SQL");
		SELECT oid::regclass FROM pg_class
		 WHERE relnamespace::regnamespace::text ~ '^freshet' AND relkind IN ('r', 'm') AND relispopulated
		   AND query_to_xml('TABLE ' || oid::regclass, false, false, '')::text ~ '$text'
		SQL
}

# Returns the contents of the applier's log file.
sub read_applier_log
{
	my ($self) = @_;

	return slurp_file($self->get_applier_log_path);
}

# Returns the SQL that creates stream table $name with refresh mode $mode. Not a method.
sub build_create_statement
{
	my ($name, $query, $mode) = @_;
	my $access_argument = $source_access eq 'auto' ? '' : ", source_access => '$source_access'";

	return "SELECT freshet.create_stream_table('$name', \$query\$$query\$query\$, "
	  . "refresh_mode => '$mode'$access_argument);";
}

# Creates a stream table, and registers $query as its expected query.
sub create_stream_table
{
	my ($self, $name, $query, $mode) = @_;

	$self->run_sql(build_create_statement($name, $query, $mode // 'differential'));
	$self->set_expected_query($name, $query);
	return;
}

# Like create_stream_table, but in mode auto and with initialize => false, so that the applier
# populates the table.
sub create_uninitialized_table
{
	my ($self, $name, $query) = @_;

	$self->run_sql(
		build_create_statement($name, $query, 'auto') =~ s/\);$/, initialize => false);/r);
	$self->set_expected_query($name, $query);
	return;
}

# Registers the query that get_differences compares stream table $name with.
sub set_expected_query
{
	my ($self, $name, $query) = @_;

	$self->{queries}{$name} = $query;
	return;
}

sub alter_stream_table
{
	my ($self, $name, $arguments) = @_;

	$self->run_sql("SELECT freshet.alter_stream_table('$name', $arguments)");
	return;
}

# Excludes the stream tables @names from get_differences.
sub remove_expected_query
{
	my ($self, @names) = @_;

	delete @{ $self->{queries} }{@names};
	return;
}

sub drop_stream_table
{
	my ($self, @names) = @_;

	$self->run_sql(join '', map { "SELECT freshet.drop_stream_table('$_');" } @names);
	$self->remove_expected_query(@names);
	return;
}

# Returns a query that lists up to 10 rows whose multiplicity differs between table $name and
# $query. A positive count means extra rows in the table, a negative one missing rows.
sub _build_comparison_query
{
	my ($name, $query) = @_;

	return <<~"SQL";
		SELECT format('%s: row count differs by %s for %s', '$name', sum(weight), left(row_text, 200))
		  FROM (SELECT ROW(t.*)::text COLLATE "C", 1 FROM $name t
		        UNION ALL SELECT ROW(t.*)::text, -1 FROM ($query\n) t) weighted_rows (row_text, weight)
		 GROUP BY row_text HAVING sum(weight) <> 0 LIMIT 10;
		SQL
}

# Runs $script, then compares each registered stream table with its expected query. Returns one line
# per differing row, or '' if all match.
sub get_differences
{
	my ($self, $script) = @_;
	my $queries = $self->{queries};

	return $self->run_sql(join "\n", '\o /dev/null', $script // '',
		';', '\o', map { _build_comparison_query($_, $queries->{$_}) } sort keys %$queries);
}

# Asserts that every registered stream table equals its query after $script and freshet.sync().
sub assert_matches_query
{
	my ($self, $test_name, $script) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(
		$self->get_differences(
			($script // '')
			. ";\nSELECT freshet.sync('$PostgreSQL::Test::Utils::timeout_default s')"),
		'',
		$test_name);
}

# Asserts that $script fails with an error that matches $pattern.
sub assert_error
{
	my ($self, $test_name, $script, $pattern) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return like($self->get_error($script), qr/ERROR: .*$pattern/s, $test_name);
}

# Asserts that a row of health_check, formatted as "check_name|severity|detail|fix", starts with a
# match of $pattern.
sub assert_finding
{
	my ($self, $test_name, $pattern) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return like($self->run_sql('SELECT * FROM freshet.health_check()'), qr/^$pattern/m, $test_name);
}

# Returns $columns of the row of source $name in freshet.source_status.
sub get_source_status
{
	my ($self, $name, $columns) = @_;

	return $self->run_sql(
		"SELECT $columns FROM freshet.source_status WHERE source = '$name'::regclass");
}

# Returns $columns of the row of stream table $name in freshet.stream_tables.
sub get_table_status
{
	my ($self, $name, $columns) = @_;

	return $self->run_sql(
		"SELECT $columns FROM freshet.stream_tables WHERE name = '$name'::regclass");
}

1;
