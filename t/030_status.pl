# Causes each failure that the status views report, and tests recovery from it.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('status', 'wal_level = replica');
my $db = Freshet::Database->new($node);
my $write = 'INSERT INTO item SELECT max(id) + 1, 1 FROM item';
my $slot = $db->run_sql('SELECT freshet.get_slot_name()');

# Sets parameter $name to the SQL literal $value and signals a configuration reload.
sub alter_system
{
	my ($name, $value) = @_;

	$db->run_sql("ALTER SYSTEM SET $name = $value; SELECT pg_reload_conf()");
	return;
}

# Waits until blocked_reason of source item matches $reason, then asserts that the source and its
# stream table are blocked and that sync reports $reason.
sub assert_source_blocked
{
	my ($name, $reason) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$db->wait_for_source('item', "blocked_reason ~ '$reason'");
	is($db->get_source_status('item', 'status'), 'blocked', "$name: the source is blocked");
	is($db->get_table_status('total', 'status'), 'blocked', "$name: the stream table is blocked");
	$db->assert_error("$name: sync reports the reason",
		"$write; SELECT freshet.sync('300ms')", $reason);
	return;
}

# Waits until source item is streaming, then asserts that a write is applied and that the status
# views report no error.
sub assert_recovery
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$db->wait_for_source('item', q{status = 'streaming'});
	$db->assert_matches_query("$name: the stream table catches up", $write);
	is( $db->get_source_status('item', 'status, blocked_reason, publication_state, slot_active')
		  . '|'
		  . $db->get_table_status('total', 'status, last_error'),
		'streaming||published|t|active|',
		"$name: the status views report no error");
	return;
}

# Runs the SQL command at the end of blocked_reason.
sub run_suggested_fix
{
	$db->run_sql($db->get_source_status('item', 'blocked_reason') =~ s/.*Run: //r);
	return;
}

$db->run_sql('CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 1)');
$db->create_stream_table('total', 'SELECT sum(n) FROM item');
$db->start_applier;
assert_source_blocked('wal_level', 'wal_level is replica.*freshet setup');
alter_system('wal_level', 'logical');
$node->restart;
assert_recovery('wal_level');
is( $db->get_source_status('item', 'plugin, slot_name, publication_name, load_progress'),
	"freshet_decoder|$slot|freshet|1",
	'source_status reports the plugin, slot, publication and load progress');

$db->stop_applier;
assert_source_blocked('applier down', 'no applier is running');
$db->run_sql('INSERT INTO item SELECT id, 1 FROM generate_series(1000, 4000) id');
$db->wait_for_source('item', 'NOT slot_active');
is( $db->get_source_status('item', 'slot_lag_bytes > 200000, retained_wal_bytes >= slot_lag_bytes'),
	't|t',
	'applier down: slot lag and retained WAL are reported');
is($db->get_table_status('total', q{staleness > '300ms'}), 't', 'applier down: staleness grows');
$db->start_applier;
assert_recovery('applier down');
is($db->get_source_status('item', 'rows_decoded > 3000'), 't', 'decoded rows are counted');

my $target_lsn = $db->run_sql('CREATE TABLE unpublished AS SELECT generate_series(1, 20000);'
	  . 'SELECT pg_current_wal_lsn() - 70000');
$db->wait_until("SELECT confirmed_flush_lsn > '$target_lsn' FROM pg_replication_slots");
is($db->get_source_status('item', 'slot_lag_bytes < 200000'),
	't', 'the slot advances when only unpublished tables are written');

SKIP:
{
	skip 'this server has no output_plugin_libraries', 6
	  unless $db->run_sql(q{SELECT 1 FROM pg_settings WHERE name = 'output_plugin_libraries'});
	alter_system('output_plugin_libraries', 'pgoutput');
	$node->restart;
	$db->wait_for_source('item', q{last_decoder_error ~ 'freshet_decoder'});
	assert_source_blocked('plugin not allowed', 'output_plugin_libraries does not allow');
	command_ok([ qw(freshet setup -d), $db->connstr ],
		'plugin not allowed: freshet setup succeeds');
	assert_recovery('plugin not allowed');
}

$db->run_sql('ALTER PUBLICATION freshet DROP TABLE item');
assert_source_blocked('removed from publication', 'removed from publication');
is($db->get_source_status('item', 'publication_state'),
	'not_published', 'removed from publication: the table is not added back automatically');
run_suggested_fix();
assert_recovery('removed from publication');

$db->run_sql('DROP PUBLICATION freshet');
assert_source_blocked('publication dropped', 'publication "freshet" was dropped');
is($db->get_source_status('item', 'publication_state'),
	'missing', 'publication dropped: it is not recreated automatically');
run_suggested_fix();
assert_recovery('publication dropped');

$db->stop_applier;
$db->run_sql("ALTER PUBLICATION freshet DROP TABLE item; $write;"
	  . 'ALTER PUBLICATION freshet ADD TABLE item');
$db->start_applier;
assert_recovery('removed from publication and added back while the applier is down');

alter_system('synchronous_commit', 'local');
alter_system('synchronous_standby_names', q{'*'});
$db->wait_until('SELECT count(*) = 0 FROM pg_stat_replication');
assert_source_blocked('synchronous standby', 'synchronous_standby_names');
alter_system('synchronous_standby_names', q{'replica'});
assert_recovery('synchronous standby');
alter_system('synchronous_standby_names', q{''});

my %slot_faults = (
	'slot dropped' => "SELECT pg_drop_replication_slot('$slot')",
	'slot manually advanced' => "SELECT pg_replication_slot_advance('$slot', pg_current_wal_lsn())",
	'slot lost' => qq{ALTER SYSTEM SET max_slot_wal_keep_size = 0; SELECT pg_reload_conf();
		SELECT pg_switch_wal(); $write; SELECT pg_switch_wal(); CHECKPOINT});
for my $name (sort keys %slot_faults)
{
	$db->stop_applier;
	$db->wait_for_source('item', 'NOT slot_active');
	$db->run_sql("$write; $slot_faults{$name}");
	is($db->run_sql('SELECT wal_status FROM pg_replication_slots'),
		'lost', 'max_slot_wal_keep_size invalidates the slot')
	  if $name eq 'slot lost';
	alter_system('max_slot_wal_keep_size', 'DEFAULT');
	$db->start_applier;
	assert_recovery($name);
}

$db->create_stream_table('inverse', 'SELECT id, 100 / n AS share FROM item');
$db->assert_matches_query('a second stream table matches its query');
my $row_count_before = $db->run_sql('SELECT count(*) FROM inverse');
$db->assert_error(
	'failing: sync reports the error',
	'INSERT INTO item VALUES (0, 0), (-1, 5); SELECT freshet.sync()',
	'inverse is failing: division by zero');
is( $db->get_table_status('inverse', 'status, last_error'),
	'failing|division by zero',
	'failing: stream_tables reports the status and the error');
is($db->run_sql('SELECT count(*) FROM inverse'),
	$row_count_before, 'failing: the table keeps the result of its last successful refresh');
is( $db->run_sql("$write; SELECT FROM freshet.sync(name => 'total'); TABLE total"),
	$db->run_sql('SELECT sum(n) FROM item'),
	'failing: the other stream table is still refreshed');
$db->assert_matches_query('failing: the table recovers once the source row is corrected',
	'UPDATE item SET n = 2 WHERE n = 0');
is($db->get_table_status('inverse', 'status, last_error'),
	'active|', 'failing: the error is cleared');
$db->stop_applier;

# The type's output function rejects every value, and only the plugin calls it.
my $faulty = Freshet::Database->new($node, 'faulty');
$faulty->start_applier->run_sql(
	q{SET client_min_messages = warning; CREATE TYPE unprintable;
	CREATE FUNCTION parse(cstring) RETURNS unprintable STRICT IMMUTABLE LANGUAGE internal AS 'int4in';
	CREATE FUNCTION print(unprintable) RETURNS cstring STRICT IMMUTABLE LANGUAGE internal AS 'enum_out';
	CREATE TYPE unprintable (INPUT = parse, OUTPUT = print, LIKE = int);
	CREATE TABLE note (id int PRIMARY KEY, body unprintable)});
$faulty->create_stream_table('empty_notes', 'SELECT id, body IS NULL AS is_empty FROM note');
$faulty->assert_matches_query('decoding error: a NULL value is decoded normally',
	q{INSERT INTO note VALUES (1, NULL)});
$faulty->assert_matches_query('decoding error: the table recovers by reloading its source',
	q{INSERT INTO note VALUES (2, '1')});
like(
	$faulty->get_source_status(
		'note', 'status, last_decoder_error_at <= now(), last_decoder_error'),
	qr/^streaming\|t\|invalid internal value for enum/,
	'decoding error: source_status retains the error');
like(
	$faulty->read_applier_log,
	qr/dropping the replication slot/,
	'decoding error: the applier logs that it drops the slot');
$faulty->assert_matches_query('decoding error: later changes are applied',
	q{INSERT INTO note VALUES (3, NULL)});
$faulty->stop_applier;

# Each case has a table name, a constraint on column id, a replica identity, the expected row key
# index, and the expected result of lacks_identity. Each table also has the index <name>_code_key.
my @row_key_cases = (
	[ 'default_key', 'PRIMARY KEY', 'DEFAULT', 'default_key_pkey', 'f' ],
	[ 'indexed', 'PRIMARY KEY', 'USING INDEX indexed_code_key', 'indexed_code_key', 'f' ],
	[ 'full_key', 'PRIMARY KEY', 'FULL', 'full_key_pkey', 'f' ],
	[ 'full_keyless', '', 'FULL', '-', 'f' ],
	[ 'no_identity', 'PRIMARY KEY', 'NOTHING', 'no_identity_pkey', 't' ],
	[ 'deferrable_key', 'PRIMARY KEY DEFERRABLE', 'DEFAULT', '-', 't' ],
	[ 'keyless', '', 'DEFAULT', '-', 't' ]);
my $keys_db = Freshet::Database->new($node, 'row_keys')->start_applier;
my $row_key_query = $keys_db->run_sql('SELECT freshet.format_row_key_query(false)');
for my $case (@row_key_cases)
{
	my ($table, $constraint, $identity, $expected_index, $lacks_identity) = @$case;

	$keys_db->run_sql(
		"CREATE TABLE $table (id int $constraint, code int NOT NULL UNIQUE);
		ALTER TABLE $table REPLICA IDENTITY $identity; INSERT INTO $table VALUES (1, 1)");
	$keys_db->create_stream_table("${table}_copy", "SELECT id, code FROM $table");
	$keys_db->run_sql('SELECT freshet.sync()');
	is( $keys_db->run_sql(
			"SELECT l.stage, l.key_index::regclass, coalesce(k.key_index, 0)::regclass,
			        freshet.lacks_identity(c.oid)
			   FROM pg_class c JOIN freshet.leaf l ON l.leaf = c.oid
			   LEFT JOIN LATERAL ($row_key_query) k ON true WHERE c.oid = '$table'::regclass"),
		"loaded|$expected_index|$expected_index|$lacks_identity",
		"row key: the engine and the SQL query choose the same index for $table");
}

done_testing();
