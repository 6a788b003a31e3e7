# Maintenance resumes automatically after a restore, a promotion and an upgrade.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('recovery', 'hot_standby_feedback = on');
my $db = Freshet::Database->new($node)->start_applier;
my $insert_sql = 'INSERT INTO item SELECT max(id) + 1, max(id) % 7 FROM item';
my $has_failover_slots = $db->run_sql('SHOW server_version_num') >= 170_000;

# Returns a Freshet::Database on $other_node that shares the expected queries of $db.
sub open_node_database
{
	my ($other_node) = @_;
	my $database = Freshet::Database->new_without_extension($other_node);

	$database->{queries} = $db->{queries};
	return $database;
}

# Returns a new, stopped node that is initialized from the base backup of $node.
sub create_node_from_backup
{
	my ($name, %options) = @_;
	my $other_node = PostgreSQL::Test::Cluster->new($name);

	$other_node->init_from_backup($node, 'backup', %options);
	return $other_node;
}

$db->run_sql(
	q{CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 1);
	CREATE TYPE mood AS ENUM ('glad'); CREATE TABLE note (mood mood, n int); INSERT INTO note VALUES ('glad', 1)}
);
$db->create_stream_table('counts', 'SELECT n, count(*) FROM item GROUP BY n');
$db->create_stream_table('joined', 'SELECT mood, count FROM counts LEFT JOIN note USING (n)');
$db->assert_matches_query('the stream tables are initialized', $insert_sql);
$node->backup('backup');
$db->assert_matches_query('the stream tables are maintained after a base backup', $insert_sql);

my $restored = create_node_from_backup('restored');
$restored->start;
open_node_database($restored)
  ->start_applier->assert_matches_query('maintenance resumes on a server restored from the backup',
	$insert_sql);
$restored->stop;

# freshet.record_system_identifier runs after the applier has checked the slot and before the walsender acquires
# it. Replace it to advance the slot in that window.
$db->stop_applier;
$db->wait_until('SELECT NOT bool_or(active) FROM pg_replication_slots');
my $original_definition =
  $db->run_sql(q{SELECT pg_get_functiondef('freshet.record_system_identifier'::regproc)});
$db->run_sql(<<~"SQL");
	CREATE SEQUENCE calls;
	CREATE OR REPLACE FUNCTION freshet.record_system_identifier(source_db_id oid, new_system text) RETURNS boolean LANGUAGE sql
	RETURN nextval('calls') > 1 OR pg_replication_slot_advance(freshet.get_slot_name(), pg_current_wal_lsn()) IS NOT NULL;
	$insert_sql
	SQL
$db->start_applier->assert_matches_query(
	'no change is lost if the slot is advanced just before streaming starts');
$db->run_sql("$original_definition; DROP SEQUENCE calls");

my $standby = create_node_from_backup('standby', has_streaming => 1);
$db->run_sql(q{SELECT pg_create_physical_replication_slot('standby')});
$standby->append_conf('postgresql.conf',
		"primary_slot_name = 'standby'\nprimary_conninfo = '"
	  . $node->connstr
	  . " dbname=postgres application_name=standby'");
$standby->start;
my $promoted = open_node_database($standby)->start_applier;
$node->wait_for_catchup($standby);

if ($has_failover_slots)
{
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	# The synchronized slot stays temporary until the primary's slot passes the point where it was
	# created.
	$promoted->set_config(sync_replication_slots => 'on');
	until (
		$promoted->run_sql(
			'SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary'))
	{
		die "timed out waiting for a persistent synchronized slot on the standby\n"
		  if time > $deadline;
		$db->run_sql("$insert_sql; SELECT pg_log_standby_snapshot()");
	}
}
$db->assert_matches_query('the primary is maintained while it has a standby', $insert_sql);

# Batches commit asynchronously, so force their WAL to be flushed.
$db->run_sql('SELECT pg_switch_wal()');
$node->wait_for_catchup($standby);
is($promoted->get_differences, '', 'the stream tables are replicated to the standby');
$promoted->wait_until(q{pg_read_file('} . $promoted->get_applier_log_path . q{') ~ 'is a standby'});
$standby->promote;
$promoted->assert_matches_query('an applier waiting on the standby takes over after promotion',
	$insert_sql);
is( scalar $promoted->read_applier_log =~ /slot has a gap/ ? 'reloading' : 'a failover slot',
	$has_failover_slots ? 'a failover slot' : 'reloading',
	'the applier uses the failover slot on version 17 and later, and otherwise reloads');
$promoted->stop_applier;
$standby->stop;
$db->run_sql(q{SELECT pg_drop_replication_slot('standby')});

$db->stop_applier;
$db->run_sql("$insert_sql; UPDATE freshet.format SET version = 3");
$db->start_applier;
$db->wait_until(q{pg_read_file('}
	  . $db->get_applier_log_path
	  . q{') ~ 'has format 3.*reads format 2.*Install the newer'});
$db->assert_error(
	'stored state in an older format is rejected',
	'UPDATE freshet.format SET version = 0;'
	  . q{SELECT freshet.create_stream_table('new', 'SELECT 1')},
	'ALTER EXTENSION freshet UPDATE');
my ($share_directory) = run_command([qw(pg_config --sharedir)]);
append_to_file("$share_directory/extension/freshet--0.2--test.sql",
	'UPDATE format SET version = 2');
$db->assert_matches_query(
	'maintenance resumes after ALTER EXTENSION UPDATE',
	q{ALTER EXTENSION freshet UPDATE TO 'test'});
$db->run_sql(q{UPDATE pg_extension SET extversion = '0.2' WHERE extname = 'freshet'});
$db->assert_error(
	'an applier with a different format version is rejected',
	'SELECT freshet.attach(3, false)',
	'same version');
$db->assert_error(
	'the plugin rejects a client with a different wire format',
	q{SELECT pg_create_logical_replication_slot('s', 'freshet_decoder', true);
	SELECT pg_logical_slot_get_binary_changes('s', NULL, NULL, 'format', '2')},
	'writes format 1.*same version');

# Since version 17, pg_upgrade migrates logical slots, and fails if one has undecoded commits.
$db->set_config(autovacuum => 'off');
$db->assert_matches_query('the applier catches up before pg_upgrade', $insert_sql);
$db->stop_applier;
$node->stop;
my $upgraded = start_server('upgraded');
$upgraded->stop;
my ($bin_directory) = run_command([qw(pg_config --bindir)]);
chdir PostgreSQL::Test::Utils::tempdir() or die "could not change to a temporary directory: $!";
command_ok(
	[
		'pg_upgrade', '--no-sync', '-b', $bin_directory,
		'-B', $bin_directory, '-d', $node->data_dir,
		'-D', $upgraded->data_dir, '-s', $upgraded->host,
		'-p', $node->port, '-P', $upgraded->port
	],
	'pg_upgrade succeeds');
chdir '/' or die "could not change to the root directory: $!";
$upgraded->start;
is( open_node_database($upgraded)->run_sql(
		q{BEGIN; SET client_min_messages = warning; DROP TYPE mood CASCADE;
		SELECT name FROM freshet.stream_tables; ROLLBACK}),
	'counts',
	'after pg_upgrade, DROP TYPE CASCADE drops only the stream tables that use the type');
$db = open_node_database($upgraded)->start_applier;
$db->assert_matches_query('the stream tables match their queries after pg_upgrade');
$db->assert_matches_query(
	'the stream tables are maintained after pg_upgrade',
	"$insert_sql; INSERT INTO note VALUES ('glad', 2)");

done_testing();
