# A system under test: Freshet, a peer extension, or the baseline, which has plain views. Each has
# its own server, with identical settings except for those that it requires.
package Freshet::Bench::System;

use strict;
use warnings;

use Freshet::Bench;
use Freshet::Bench::Client;
use Freshet::Database;
use PostgreSQL::Test::Utils;

# pg_trickle uses the low-latency profile from its manual, and unlogged buffers. It is refreshed
# explicitly, which is faster than waiting for its scheduler. A benchmark may also set a schedule.
my %SYSTEMS = (
	baseline => { create => 'CREATE VIEW <name> AS <query>', drop => 'DROP VIEW <name>' },
	freshet => {
		settings => ['wal_level = logical'],
		create => q{SELECT freshet.create_stream_table('<name>', <literal>)},
		drop => q{SELECT freshet.drop_stream_table('<name>')}
	},
	pg_ivm => {
		settings => ['shared_preload_libraries = pg_ivm'],
		create => q{SELECT pgivm.create_immv('<name>', <literal>)},
		drop => 'DROP TABLE <name>'
	},
	pg_trickle => {
		settings => [
			'shared_preload_libraries = pg_trickle',
			'max_worker_processes = 16',
			'pg_trickle.scheduler_interval_ms = 200',
			'pg_trickle.merge_work_mem_mb = 128',
			'pg_trickle.unlogged_buffers = on',
			'pg_trickle.cdc_mode = trigger'
		],
		create => q{SELECT pgtrickle.create_stream_table('<name>', <literal>, '<schedule>')},
		refresh => q{SELECT pgtrickle.refresh_stream_table('<name>')},
		drop => q{SELECT pgtrickle.drop_stream_table('<name>')}
	});

my $server_count = 0;

# Returns those of @names that are installed and, if BENCH_SYSTEMS is set, listed in it. Prints the
# ones that are not installed.
sub list_installed_systems
{
	my ($class, @names) = @_;
	my ($library_directory) = run_command([qw(pg_config --pkglibdir)]);
	my %is_requested = map { $_ => 1 } split ' ', get_setting('systems', "@names");
	my %is_missing = map { $_ => 1 } grep { /^pg_/ && !-e "$library_directory/$_.so" } @names;

	print_lines("Skipping $_: not installed") for sort keys %is_missing;
	return grep { $is_requested{$_} && !$is_missing{$_} } @names;
}

# Starts a server for the system $name, with @settings added to postgresql.conf.
sub new
{
	my ($class, $name, @settings) = @_;
	my $node = start_bench_server(
		$name . ++$server_count,
		'wal_level = replica',
		@{ $SYSTEMS{$name}{settings} // [] }, @settings);
	my $self = bless { %{ $SYSTEMS{$name} }, name => $name, node => $node, queries => {} }, $class;

	$self->{database} = Freshet::Database->new_without_extension($node);
	$self->{database}->run_sql("CREATE EXTENSION $name") if $name ne 'baseline';
	$self->{database}->start_applier if $name eq 'freshet';
	$self->reconnect_client;
	return $self;
}

sub reconnect_client
{
	my ($self) = @_;

	$self->{client} = Freshet::Bench::Client->new($self->{database}->connstr);
	return;
}

sub run_sql
{
	my ($self, $script) = @_;

	return $self->{client}->run_sql($script);
}

# Creates the system's equivalent of a stream table. Only pg_trickle uses $schedule.
sub create_stream_table
{
	my ($self, $name, $query, $schedule) = @_;
	my %placeholders = (
		name => $name,
		query => $query,
		literal => "\$query\$$query\$query\$",
		schedule => $schedule // '24h');

	$self->run_sql($self->{create} =~ s/<(\w+)>/$placeholders{$1}/gr);
	$self->{queries}{$name} = $query;
	return;
}

sub drop_stream_table
{
	my ($self, $name) = @_;

	$self->run_sql($self->{drop} =~ s/<name>/$name/r);
	delete $self->{queries}{$name};
	return;
}

# Waits until the maintained results reflect all committed transactions.
sub sync_results
{
	my ($self) = @_;

	$self->{client}->wait_for_sync if $self->{name} eq 'freshet';
	$self->run_sql($self->{refresh} =~ s/<name>/$_/r)
	  for $self->{refresh} ? sort keys %{ $self->{queries} } : ();
	return;
}

# Runs $script and returns the seconds until the maintained results reflect it.
sub measure_visibility_latency
{
	my ($self, $script) = @_;

	return measure_seconds(sub { $self->run_sql($script); $self->sync_results });
}

# Inserts account $account_id, and returns the seconds from COMMIT until by_branch counts it.
# pgbench inserts no accounts, so the count then equals $account_id.
sub measure_insert_latency
{
	my ($self, $account_id) = @_;
	my $is_visible_sql = "SELECT sum(accounts) = $account_id FROM by_branch";

	$self->run_sql("BEGIN; INSERT INTO pgbench_accounts VALUES ($account_id, 1, 0)");
	return measure_seconds(sub { $self->{client}->commit_and_poll_query($is_visible_sql, 0.002) });
}

# Returns the number of rows in which $name differs from its query, or from the relation $expected.
# Ignores the peers' internal columns, and rounds numerics because peers round averages differently.
sub count_mismatched_rows
{
	my ($self, $name, $expected) = @_;
	my $columns = $self->run_sql(
		qq{SELECT string_agg(format(CASE atttypid WHEN 'numeric'::regtype THEN 'round(%I, 6)' ELSE '%I' END, attname), ', ' ORDER BY attnum)
		     FROM pg_attribute WHERE attrelid = '$name'::regclass AND attnum > 0 AND attname !~ '^__'});

	$expected //= "($self->{queries}{$name})";
	return $self->run_sql(
		"SELECT count(*) FROM (SELECT FROM (SELECT ROW($columns), 1 FROM $name
		                                    UNION ALL SELECT ROW($columns), -1 FROM $expected expected) sides (image, copies)
		                        GROUP BY image::text HAVING sum(copies) <> 0) mismatches");
}

# Prints each result that differs from its query. Exits with status 1 if the system is Freshet.
sub verify_results
{
	my ($self) = @_;

	for my $name (sort keys %{ $self->{queries} })
	{
		my $mismatch_count = $self->count_mismatched_rows($name) or next;

		print_lines("MISMATCH: $name has $mismatch_count mismatched rows in $self->{name}.");
		exit 1 if $self->{name} eq 'freshet';
	}
	return;
}

# Returns the CPU time of the applier and the server, including backends that have exited.
sub get_total_cpu_seconds
{
	my ($self) = @_;
	my ($postmaster_pid) = slurp_file($self->{node}->data_dir . '/postmaster.pid') =~ /^(\d+)/;

	return get_cpu_seconds($self->{database}{applier} ? $self->{database}->get_applier_pid : ()) +
	  get_process_tree_cpu_seconds($postmaster_pid);
}

# Stops the applier, if any, and the server.
sub stop_server
{
	my ($self) = @_;

	$self->{database}->stop_applier;
	$self->{node}->stop('immediate');
	return;
}

1;
