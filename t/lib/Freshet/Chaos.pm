# Injects random faults under pgbench load, while a reader checks the stream tables' invariants.
#
#   CHAOS_SEED    random seed for the order and timing of the faults
#   CHAOS_FAULTS  number of faults to inject
package Freshet::Chaos;

use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use IPC::Run;
use List::Util qw(shuffle);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

my $FAULTS_PER_CHECK = 7;
my @SETTINGS =
  ('restart_after_crash = on', 'log_replication_commands = off', 'max_wal_size = 256MB');

# pgbench adds the same amount to each of its tables, so both differences are 0 in any committed
# state.
my %QUERIES = (
	by_branch => 'SELECT bid, bbalance, count(*), sum(abalance) AS balance
		FROM pgbench_accounts JOIN pgbench_branches USING (bid) GROUP BY bid, bbalance',
	history_total => 'SELECT count(*), coalesce(sum(delta), 0) AS delta FROM pgbench_history',
	stacked_difference =>
	  'SELECT (SELECT sum(balance) FROM by_branch) - delta AS difference FROM history_total',
	direct_difference =>
	  'SELECT (SELECT sum(tbalance) FROM pgbench_tellers) - sum(abalance) AS difference FROM pgbench_accounts'
);

# These two are created once more with source_access 'mirror'.
my @MIRRORED_TABLES = qw(by_branch direct_difference);

my $READER_PROCEDURE = <<'SQL';
CREATE PROCEDURE check_invariants() LANGUAGE plpgsql AS $$
BEGIN
    FOR iteration IN 0 .. 1e9 LOOP
        IF ARRAY(TABLE differences) <> '{0,0,0}' THEN
            RAISE LOG 'reader saw an inconsistent state: %', ARRAY(TABLE differences);
        ELSIF iteration % 100 = 99 THEN
            RAISE LOG 'reader completed 100 checks';
        END IF;
        COMMIT;
        PERFORM pg_sleep(0.002);
    END LOOP;
END $$;
SQL

sub _choose_random_item
{
	my (@choices) = @_;

	return $choices[ rand @choices ];
}

# Runs $script and returns its output, or ''. Errors are ignored, because the server may still be in
# crash recovery from the previous fault.
sub _try_sql
{
	my ($database, $script) = @_;
	my (undef, $output) =
	  eval { $database->{node}->psql($database->{name}, "SET lock_timeout = '2s'; $script") };

	return $output // '';
}

# Returns the PIDs of the applier's backends on the server of $database.
sub _get_backend_pids
{
	my ($database) = @_;

	return split /\n/,
	  _try_sql($database,
		q{SELECT pid FROM pg_stat_activity WHERE application_name = 'freshet' ORDER BY 1});
}

sub _restart_server
{
	my ($database, $mode) = @_;

	$database->{node}->stop($mode);
	$database->{node}->start;
	return;
}

# Makes file writes of the applier's backends fail for 0.2 s, by lowering RLIMIT_FSIZE to 1 byte.
sub _simulate_full_disk
{
	my ($database) = @_;
	my @pids = _get_backend_pids($database);

	run_log([ 'prlimit', "--pid=$_", '--fsize=1:' ]) for @pids;
	sleep 0.2;
	run_log([ 'prlimit', "--pid=$_", '--fsize=unlimited:' ]) for @pids;
	return;
}

# Terminates the walsender of each Freshet replication slot, and evaluates $function_call on it.
sub _call_slot_function
{
	my ($source, $function_call) = @_;

	_try_sql(
		$source,
		"SELECT pg_terminate_backend(active_pid, 1000), $function_call FROM pg_replication_slots
		WHERE slot_name ~ '^freshet'");
	return;
}

# Starts a second applier and kills the first, so that the second takes over.
sub _start_second_applier
{
	my ($self) = @_;
	my $second_client =
	  Freshet::Database->new_without_extension($self->{target}{node})->start_applier;

	sleep 0.2;
	$self->{target}->stop_applier('KILL');
	$self->{target}{applier} = delete $second_client->{applier};
	return;
}

# Promotes a base backup of the source. It lacks the transactions committed after the backup, which
# the applier has already received.
sub _promote_standby
{
	my ($self) = @_;
	my $old_primary = $self->{source}{node};
	my $new_primary = PostgreSQL::Test::Cluster->new('source_' . ++$self->{failover_count});

	$old_primary->backup('backup');
	$new_primary->init_from_backup($old_primary, 'backup');
	$new_primary->set_standby_mode;
	$new_primary->start;
	$old_primary->stop('immediate');
	$new_primary->promote;
	$self->{source}{node} = $new_primary;
	$self->{target}
	  ->run_sql("ALTER SERVER remote OPTIONS (SET port '" . $new_primary->port . q{')});
	$old_primary->clean_node;
	return;
}

# Returns pairs of a fault's name and the sub that injects it.
sub _get_faults
{
	my ($self) = @_;
	my ($source, $target) = @$self{qw(source target)};
	my $choose_database = sub { _choose_random_item($source, $target) };

	return (
		'the applier is killed' => sub { $target->stop_applier('KILL'); $target->start_applier },
		'a second applier takes over' => sub { $self->_start_second_applier },
		'a connection is terminated' =>
		  sub { kill 'TERM', _choose_random_item(_get_backend_pids($choose_database->())) // () },
		'a statement is cancelled' =>
		  sub { kill 'INT', _choose_random_item(_get_backend_pids($choose_database->())) // () },
		'a server process is killed' =>
		  sub { kill 'KILL', _choose_random_item(_get_backend_pids($choose_database->())) // () },
		'a server crashes' => sub { _restart_server($choose_database->(), 'immediate') },
		'a server restarts' => sub { _restart_server($choose_database->(), 'fast') },
		'the disk is full' => sub { _simulate_full_disk($target) },
		'the slot is dropped' =>
		  sub { _call_slot_function($source, 'pg_drop_replication_slot(slot_name)') },
		'the slot is moved forward' => sub {
			_call_slot_function($source,
				'pg_replication_slot_advance(slot_name, pg_current_wal_lsn())');
		},
		'a source is rewritten' => sub {
			_try_sql(
				$source,
				_choose_random_item(
					'VACUUM FULL pgbench_tellers',
					'ALTER TABLE pgbench_tellers ALTER filler TYPE char(84) USING filler || 1',
					'ALTER TABLE pgbench_accounts ADD extra int DEFAULT 1; ALTER TABLE pgbench_accounts DROP extra'
				));
		},
		'a new initial load starts' => sub {
			my $column = _choose_random_item(qw(filler bid aid));
			my $query = "SELECT count($column), sum(abalance) FROM pgbench_accounts";

			_try_sql($target,
					'BEGIN; DROP TABLE IF EXISTS added_table;'
				  . Freshet::Database::build_create_statement('added_table', $query, 'auto')
				  . 'COMMIT');
			$target->set_expected_query('added_table',
				'SELECT count(*), sum(abalance) FROM pgbench_accounts');
		},
		$source == $target ? () : ('the source fails over' => sub { $self->_promote_standby }));
}

# Starts @command as process $process_name, unless that process is still running.
sub _ensure_process_running
{
	my ($self, $process_name, @command) = @_;
	my $process = $self->{processes}{$process_name};

	$process->reap_nb if $process;
	return if $process && $process->pumpable;
	$self->{processes}{$process_name} =
	  IPC::Run::start(\@command, '<', '/dev/null', '&>', '/dev/null');
	return;
}

# Waits until both servers accept connections, and restarts the writers, vacuum and the reader.
sub _resume_workload
{
	my ($self) = @_;

	$_->wait_until('true') for @$self{qw(source target)};
	$self->_ensure_process_running(
		writers => qw(pgbench -n -c 2 -T 36000 --rate 200),
		$self->{source}->connstr . ' application_name=pgbench');
	$self->_ensure_process_running(
		vacuum => qw(pgbench -n -T 36000 --rate 5 -f),
		$self->{vacuum_script}, $self->{source}->connstr . ' application_name=vacuum');
	$self->_ensure_process_running(
		reader => qw(psql -X -c),
		'CALL check_invariants()', $self->{target}->connstr);
	return;
}

# Stops pgbench and asserts that every stream table equals its query. Returns true if so.
sub _assert_converged
{
	my ($self, $test_name) = @_;
	my ($source, $target) = @$self{qw(source target)};

	delete($self->{processes}{writers})->kill_kill;
	$source->wait_until(
		q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'});
	$target->remove_expected_query('added_table')
	  unless $target->run_sql(q{SELECT to_regclass('added_table')});

	# Retry sync, which may report a transient error from the last fault.
	$target->wait_until('SELECT freshet.sync() IS NOT NULL');
	return is($target->get_differences, '', $test_name);
}

# Starts the source and target servers (one server if $source_type is local), and creates the
# pgbench tables and the stream tables.
sub _set_up_databases
{
	my ($self, $source_type) = @_;
	my $target = Freshet::Database->new(
		start_server('target', @SETTINGS, $source_type eq 'local' ? () : 'wal_level = replica'));
	my $source = $source_type eq 'local' ? $target : Freshet::Database->new_without_extension(
		start_server(
			'source',
			@SETTINGS,
			$source_type eq 'pgoutput'
			? "dynamic_library_path = '" . create_library_path_without_plugin() . q{'}
			: ()));

	$source->{node}->command_ok([qw(pgbench -iq -s 1 postgres)], 'pgbench tables are initialized');
	$source->run_sql(
		'ALTER TABLE pgbench_history REPLICA IDENTITY FULL; CREATE INDEX ON pgbench_accounts (bid)'
	);
	$target->import_foreign_schema($source, 'remote')
	  ->run_sql('ALTER DATABASE postgres SET search_path = public, remote')
	  if $source != $target;
	@$self{qw(source target)} = ($source, $target);
	$target->run_sql($READER_PROCEDURE);
	$target->create_stream_table($_, $QUERIES{$_}, 'auto')
	  for qw(by_branch history_total stacked_difference direct_difference);
	local $Freshet::Database::source_access = 'mirror';
	$target->create_stream_table("mirrored_$_", $QUERIES{$_}, 'auto') for @MIRRORED_TABLES;
	$target->run_sql(
		'CREATE VIEW differences AS TABLE stacked_difference UNION ALL TABLE direct_difference
		UNION ALL TABLE mirrored_direct_difference');
	return;
}

# Runs the test. $source_type is local, plugin or pgoutput. Every kind of fault is injected once, in
# random order, before any is repeated.
sub run
{
	my ($class, $source_type) = @_;
	my $self = bless { processes => {} }, $class;
	my $fault_count = $ENV{CHAOS_FAULTS} // 14;
	my @pending_faults;

	srand($ENV{CHAOS_SEED} // 1);
	$self->_set_up_databases($source_type);
	$self->{vacuum_script} = PostgreSQL::Test::Utils::tempdir() . '/vacuum.sql';
	append_to_file($self->{vacuum_script},
		'VACUUM FREEZE pgbench_accounts, pgbench_branches, pgbench_tellers');
	my %faults = $self->_get_faults;

	$self->{target}->start_applier;
	for my $fault_number (1 .. $fault_count)
	{
		@pending_faults = shuffle sort keys %faults unless @pending_faults;
		my $name = shift @pending_faults;

		$self->_resume_workload;
		sleep rand 0.6;
		note "fault $fault_number: $name";
		$faults{$name}->();
		next if $fault_number % $FAULTS_PER_CHECK != 0 && $fault_number < $fault_count;
		$self->_resume_workload;
		$self->_assert_converged("no change is lost or duplicated after $fault_number faults")
		  or last;
	}
	$_->kill_kill for values %{ $self->{processes} };

	my $log = slurp_file($self->{target}{node}->logfile);
	is(join("\n", $log =~ /LOG: +(reader saw an inconsistent state.*)/),
		'', 'the reader never saw an inconsistent state');
	ok(scalar($log =~ /LOG: +reader completed/), 'the reader completed at least 100 checks');
	is(join("\n", $log =~ /(terminated by signal (?:11|7|4|8).*|TRAP:.*|.*Sanitizer.*)/g),
		'', 'no process crashed except by an injected fault');
	return;
}

1;
