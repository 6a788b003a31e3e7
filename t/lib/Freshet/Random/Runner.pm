# Runs many queries on one case in a single psql script, and returns the outcome of each.
package Freshet::Random::Runner;

use strict;
use warnings;

use Freshet::Database;
use Freshet::Loopback;
use Freshet::Server;
use PostgreSQL::Test::Utils;

# The database is recreated because each round creates and drops hundreds of tables, which bloats
# the catalogs.
my $ROUNDS_PER_DATABASE = 20;

my $FUNCTIONS = <<'SQL';
CREATE SCHEMA tester;
CREATE TYPE tester.outcome AS (name text, kind text, detail text);

-- For each source, creates a stream table of the same name that copies it, in copies_<schema>.
CREATE FUNCTION tester.copy_sources() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE SCHEMA copies_%s', current_schema);
    PERFORM freshet.create_stream_table(format('copies_%s.%s', current_schema, relname),
                                        'TABLE ' || relname, refresh_mode => 'differential')
       FROM pg_class WHERE relnamespace = current_schema::regnamespace AND relkind IN ('r', 'p');
END $$;

CREATE FUNCTION tester.choose_access(table_name text) RETURNS text LANGUAGE sql
RETURN ('{in_place,mirror,auto}'::text[])[substr(table_name, 2)::int % 3 + 1];

-- Creates a stream table whose query reads the copies of the sources, if there are any. Its
-- source_access is auto where in_place is refused.
CREATE FUNCTION tester.create_table(name text, query text, mode text) RETURNS void LANGUAGE plpgsql
SET search_path = '' AS $$
DECLARE
    qualified_name text := current_setting('tester.schema') || '.' || name;
BEGIN
    PERFORM set_config('search_path', format('copies_%1$s, %1$s', current_setting('tester.schema')), true);
    BEGIN
        PERFORM freshet.create_stream_table(qualified_name, query, refresh_mode => mode,
            source_access => tester.choose_access(name));
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
        PERFORM freshet.create_stream_table(qualified_name, query, refresh_mode => mode);
    END;
END $$;

-- Prepares the query and creates its stream table. Returns an outcome for each step that fails.
CREATE FUNCTION tester.set_up_query(name text, query text) RETURNS SETOF tester.outcome
LANGUAGE plpgsql AS $$
DECLARE
    row_count bigint;
BEGIN
    BEGIN
        EXECUTE format('PREPARE %I AS SELECT array_agg(image ORDER BY image) '
                       'FROM (SELECT ROW(q.*)::text FROM (%s) q OFFSET 0) q (image)', name, query);
        row_count := cardinality(tester.run_query(name));
    EXCEPTION WHEN OTHERS THEN
        RETURN NEXT (name, 'invalid'::text, SQLERRM);
        RETURN;
    END;
    IF row_count > 2000 THEN
        RETURN NEXT (name, 'invalid'::text, 'the result is too large'::text);
        RETURN;
    END IF;
    BEGIN
        PERFORM tester.create_table(name, query, 'differential');
    EXCEPTION WHEN feature_not_supported THEN
        IF SQLERRM NOT LIKE '%there is no delta rule for %' THEN
            RAISE;
        END IF;
        RETURN NEXT (name, 'unsupported'::text, SQLERRM);
        PERFORM tester.create_table(name, query, 'auto');
    END;
EXCEPTION WHEN OTHERS THEN
    RETURN NEXT (name, 'error'::text, SQLERRM);
END $$;

-- Executes the prepared query, and returns its rows as sorted text.
CREATE FUNCTION tester.run_query(name text, OUT images text[]) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('EXECUTE %I', name) INTO images;
END $$;

-- Returns left_rows EXCEPT ALL right_rows, as truncated text.
CREATE FUNCTION tester.format_extra_rows(left_rows text[], right_rows text[]) RETURNS text LANGUAGE sql
RETURN (SELECT coalesce(left(string_agg(image, ' '), 300), 'none')
          FROM (SELECT unnest(left_rows) EXCEPT ALL SELECT unnest(right_rows)) s (image));

-- Returns true if the table may have been rebuilt for a TRUNCATE of a source that it reads in place.
CREATE FUNCTION tester.may_rebuild(table_name text) RETURNS boolean LANGUAGE sql
RETURN current_setting('tester.truncates')::boolean AND tester.choose_access(table_name) <> 'mirror'
   AND NOT EXISTS (SELECT FROM freshet.refresh_history
                    WHERE name = table_name::regclass AND reason = 'its delta rules fail');

-- Compares stream tables with their queries, and returns the outcomes. A table that fails the
-- check is dropped, so that it cannot block freshet.sync() for the others.
CREATE FUNCTION tester.check_tables(is_synced boolean) RETURNS SETOF tester.outcome
LANGUAGE plpgsql AS $$
DECLARE
    t record;
    outcome tester.outcome;
    expected text[];
    actual text[];
BEGIN
    FOR t IN SELECT name::text, status, refresh_mode, full_refreshes, last_error
               FROM freshet.stream_tables WHERE name::text ~ '^q' AND (is_synced OR status = 'failing')
    LOOP
        outcome := NULL;
        EXECUTE format('SELECT array_agg(ROW(t.*)::text ORDER BY ROW(t.*)::text) FROM %I t', t.name)
           INTO actual;
        BEGIN
            expected := tester.run_query(t.name);
            IF t.status = 'failing' THEN
                outcome := (t.name, 'failing', t.last_error);
            ELSIF actual IS DISTINCT FROM expected THEN
                outcome := (t.name, 'mismatch', format('extra rows: %s; missing rows: %s',
                            tester.format_extra_rows(actual, expected), tester.format_extra_rows(expected, actual)));
            ELSIF t.refresh_mode = 'differential' AND t.full_refreshes > 0 AND NOT tester.may_rebuild(t.name) THEN
                outcome := (t.name, 'rebuilt', t.name::regclass::oid);
            ELSIF expected IS NOT NULL THEN
                RETURN NEXT (t.name, 'nonempty'::text, ''::text);
            END IF;
        EXCEPTION WHEN OTHERS THEN
            outcome := (t.name, 'invalid', SQLERRM);
        END;
        IF outcome.kind IS NOT NULL THEN
            RETURN NEXT outcome;
            PERFORM freshet.drop_stream_table(t.name);
        END IF;
    END LOOP;
END $$;
SQL

my $SYNC_AND_CHECK = <<'SQL';
\set ON_ERROR_STOP off
SELECT FROM freshet.sync('20 s');
\set ON_ERROR_STOP on
\if :ERROR
	SELECT * FROM tester.check_tables(false);
	SELECT FROM freshet.sync('5 s');
\endif
SELECT * FROM tester.check_tables(true);
SQL

# It usually runs before the step is decoded, so only the held xmin keeps the old rows.
my $VACUUM_SOURCES = <<'SQL';
SELECT 'VACUUM FREEZE ' || string_agg(oid::regclass::text, ', ') FROM pg_class
 WHERE relnamespace = current_schema::regnamespace AND relkind = 'r' AND relname !~ '^q' \gexec
SQL

# Starts the server. The database is created on the first run.
sub new
{
	my ($class) = @_;
	my $node = start_server(
		'random',
		'jit = off',
		'autovacuum = off',
		'shared_buffers = 128MB',
		'max_locks_per_transaction = 1024',
		'max_wal_size = 1GB',
		'max_wal_senders = 10',
		'max_replication_slots = 10',
		'full_page_writes = off');

	return bless { node => $node, topology => {} }, $class;
}

# Creates the database with the tester schema, and starts its applier.
sub _create_database
{
	my ($self) = @_;
	my $database = Freshet::Database->new($self->{node}, 'random');

	$database->run_sql($FUNCTIONS);
	add_loopback($database);

	# The error of a failed delta is logged only at debug1.
	$self->{database} = $database->start_applier(q(options='-c log_min_messages=debug1'));
	$self->{remaining_rounds} = $ROUNDS_PER_DATABASE;
	return;
}

# Kills the applier and drops the database, restarting the server first if $needs_restart.
sub _drop_database
{
	my ($self, $needs_restart) = @_;
	my $node = $self->{node};

	delete($self->{database})->stop_applier('KILL');
	if ($needs_restart)
	{
		$node->stop('immediate', fail_ok => 1);
		$node->start;
	}
	$node->poll_query_until('postgres',
		'SELECT count(*) = 0 FROM pg_replication_slots WHERE active');
	$node->safe_psql('postgres', 'DROP DATABASE random WITH (FORCE)');
	return;
}

# Sets the topology for the following runs. By default, queries read the sources directly.
#
#   stacked  if true, they read stream tables that copy the sources
#   remote   plugin or pgoutput: they read foreign tables through that output plugin
#   lagging  a regular expression: matching stream tables apply two steps at a time
sub set_topology
{
	my ($self, %topology) = @_;

	$self->{topology} = \%topology;
	return;
}

# Returns SQL that sets the status of the stream tables whose names match $pattern.
sub _build_set_status_sql
{
	my ($pattern, $status) = @_;

	return "SELECT FROM freshet.stream_tables, freshet.alter_stream_table(name::text, "
	  . "status => '$status') WHERE name::text ~ '$pattern';\n";
}

# Returns a script that runs @steps and checks the stream tables after each. Tables that match
# $lagging_pattern are suspended in odd steps except the last, and checks wait for the next step.
sub _build_steps_script
{
	my ($lagging_pattern, @steps) = @_;
	my $script = '';

	for my $step (1 .. @steps)
	{
		my $is_lagging = $lagging_pattern && $step % 2 == 1 && $step < @steps;

		$script .= "\\echo step $step\n";
		$script .= _build_set_status_sql($lagging_pattern, 'suspended') if $is_lagging;
		$script .= $steps[ $step - 1 ] . $VACUUM_SOURCES;
		$script .= _build_set_status_sql($lagging_pattern, 'active')
		  if $lagging_pattern && !$is_lagging;
		$script .= $SYNC_AND_CHECK unless $is_lagging;
	}
	return $script;
}

# Returns the psql script of one run. The previous run's stream tables are dropped in the
# transaction that creates the new ones; otherwise the applier would drop its slot in between.
# Commits are decoded only once flushed, so with synchronous_commit off a step's transactions tend
# to share a batch.
sub _build_script
{
	my ($schema, $topology, $case, @queries) = @_;
	my $setup = $case->build_setup_sql;
	my $truncates = (grep { /TRUNCATE/ } $case->build_step_scripts) ? 'on' : 'off';
	my $copies_sql = $topology->{stacked} ? 'SELECT tester.copy_sources();' : '';
	my $foreign_tables_sql = $topology->{remote} ? <<~"SQL" : '';
		CALL loopback.set_replica_identity('$schema');
		CALL loopback.create_foreign_schema('$schema', 'copies_$schema', '$topology->{remote}');
		SQL
	my $initial_check_sql = $topology->{remote} ? '' : 'SELECT * FROM tester.check_tables(true);';
	my @create_statements =
	  map { "SELECT * FROM tester.set_up_query('q$_', \$query\$$queries[$_]\$query\$);\n" }
	  0 .. $#queries;

	return
	  <<~"SQL" . $SYNC_AND_CHECK . _build_steps_script($topology->{lagging}, $case->build_step_scripts);
		SET client_min_messages = error;
		SET statement_timeout = '30 s';
		SET synchronous_commit = off;
		CREATE SCHEMA $schema;
		SET search_path = $schema;
		SET tester.schema = $schema;
		SET tester.truncates = $truncates;
		$setup
		$foreign_tables_sql
		BEGIN;
		SELECT 'DROP TABLE ' || string_agg(name::text, ', ') FROM freshet.stream_tables \\gexec
		$copies_sql
		@create_statements
		COMMIT;
		$initial_check_sql
		SQL
}

# Returns the outcomes in psql's $output. The reason for a rebuild comes from the server's $log.
sub _parse_outcomes
{
	my ($output, $log) = @_;
	my ($step, @outcomes) = (0);

	for my $line (split /\n/, $output)
	{
		$step = $1 if $line =~ /^step (\d+)$/;
		my ($query, $kind, $detail) = $line =~ /^q(\d+)\|([^|]+)\|(.*)/ or next;

		$detail =
		  $log =~ /(a \w+) of stream table $detail (failed: .*)/ ? "$1 $2" : 'no delta failed'
		  if $kind eq 'rebuilt';
		push @outcomes, { query => $query, kind => $kind, detail => $detail, step => $step };
	}
	return @outcomes;
}

# Runs @queries on $case. Returns outcomes, each with a query index, a step number, a detail and a
# kind:
#
#   invalid      PostgreSQL rejects the query, or its result is too large
#   unsupported  differential mode has no delta rule for the query, so it runs in auto mode
#   nonempty     the stream table is correct and has rows
#   error        creating the stream table failed
#   mismatch     the stream table differs from its query
#   rebuilt      the stream table had a full refresh in differential mode
#   failing      the stream table's status is failing
#   crash        the server crashed or the connection was lost; has no query or step
#   abort        the script stopped on an error, such as a timeout; has no query or step
sub run_case
{
	my ($self, $case, @queries) = @_;
	my $node = $self->{node};

	$self->_create_database unless $self->{database};
	my $log_offset = -s $node->logfile;
	my $script = _build_script("run_$self->{remaining_rounds}", $self->{topology}, $case, @queries);
	my ($status, $output, $error) = $node->psql('random', $script);
	my $log = slurp_file($node->logfile, $log_offset);
	my @outcomes = _parse_outcomes($output, $log);
	my ($crash) = $log =~ /(TRAP: .*|PANIC: .*|was terminated by signal .*)/;
	my $has_aborted = $status != 0 || defined $crash;

	push @outcomes,
	  { kind => $crash || $status == 2 ? 'crash' : 'abort', detail => $crash // $error }
	  if $has_aborted;
	$self->_drop_database($has_aborted) if $has_aborted || --$self->{remaining_rounds} == 0;
	return @outcomes;
}

1;
