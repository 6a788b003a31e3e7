# health_check, freshet check and verify_stream_table.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('health', 'autovacuum = off', 'max_prepared_transactions = 1');
my $db = Freshet::Database->new($node)->start_applier;
my @check_command = (qw(freshet check -d), $db->connstr);

# Returns the number of incorrect rows that verify_stream_table finds in stream table $name.
sub count_mismatched_rows
{
	my ($name) = @_;

	return $db->run_sql("SELECT freshet.verify_stream_table('$name')");
}

# Runs $statement on stream table $name with its write-protection trigger disabled. It updates
# pg_trigger directly, because Freshet would detect ALTER TABLE.
sub corrupt_table
{
	my ($name, $statement) = @_;
	my $set_trigger_state =
	  "UPDATE pg_trigger SET tgenabled = '%s' WHERE tgrelid = '$name'::regclass;";

	$db->run_sql('BEGIN;'
		  . sprintf($set_trigger_state, 'D')
		  . "SELECT freshet.invalidate_relation('$name'); $statement;"
		  . sprintf($set_trigger_state, 'A')
		  . "SELECT freshet.invalidate_relation('$name'); COMMIT");
	return;
}

$db->run_sql(<<~'SQL');
	CREATE TABLE item (id int PRIMARY KEY, kind int, amount numeric);
	INSERT INTO item SELECT g, g % 10, g FROM generate_series(1, 5000) g;
	CREATE ROLE ann;
	SQL
$db->create_stream_table('totals', 'SELECT kind, sum(amount) FROM item GROUP BY kind');
$db->assert_matches_query('the stream table is initialized');
command_checks_all(\@check_command, 0, [qr/\ANo problems found/], [qr/^$/],
	'freshet check reports no findings');

$db->create_stream_table('tied', 'SELECT id FROM item ORDER BY kind LIMIT 3');
$db->create_stream_table('floats', 'SELECT sum(1 / id::float8) FROM item');
$db->create_stream_table('timestamped', 'SELECT now() AS at, count(*) FROM item');
$db->remove_expected_query(qw(tied floats timestamped));
$db->run_sql(
	q{SELECT freshet.create_stream_table('manual_total', 'SELECT sum(amount) FROM item', 'manual');
	SELECT freshet.refresh_stream_table('manual_total')});
$db->start_writers(
	'\set id random(1, 5000)
	UPDATE item SET amount = amount + 1, kind = (kind + 1) % 10 WHERE id = :id;', '--rate', 500);
is( $db->run_sql(
		'SELECT sum(freshet.verify_stream_table(name::text)) FROM freshet.stream_tables, generate_series(1, 2)'
	),
	0,
	'verify reports no false positives under concurrent writes');
$db->run_sql('DROP TABLE tied, floats, timestamped');

my $mirror_query = q{SELECT storage::regclass FROM freshet.mirror};
corrupt_table('totals', 'INSERT INTO totals VALUES (77, 1), (78, 1)');
is(count_mismatched_rows('totals'), 2, 'verify counts incorrect rows under concurrent writes');
ok($db->stop_writers, 'no pgbench client aborted');
$db->run_sql(q{SELECT freshet.refresh_stream_table('totals', recompute => true)});
is(count_mismatched_rows('totals'), 0, 'a full refresh removes the incorrect rows');

$db->run_sql(q{DROP TABLE manual_total});
$db->alter_stream_table('totals', q{source_access => 'mirror'});
$db->wait_for_source('item', q{source_access = 'mirror'});
$db->wait_until("SELECT count(*) = 1 FROM ($mirror_query) m");
my $mirror_name = $db->run_sql($mirror_query);
my $set_relkind =
  "UPDATE pg_class SET (relkind, relhasrules) = (%s) WHERE oid = '$mirror_name'::regclass;";
$db->run_sql('BEGIN;'
	  . sprintf($set_relkind, q{'r', false})
	  . "UPDATE $mirror_name SET c4 = 0 WHERE c1 = 1;"
	  . sprintf($set_relkind, q{'m', true})
	  . 'COMMIT');
$db->run_sql('UPDATE item SET amount = 5, kind = 3 WHERE id = 1; SELECT FROM freshet.sync()');
cmp_ok(count_mismatched_rows('totals'),
	'>', 0, 'verify detects incorrect rows caused by a corrupted mirror');
is($db->get_differences(q{SELECT freshet.refresh_stream_table('totals', true)}),
	'', 'a full refresh repairs the rows caused by the corrupted mirror');

my %nondeterministic_queries = (
	ties => 'SELECT DISTINCT ON (kind) kind, id FROM item ORDER BY kind',
	row_numbers => 'SELECT id, row_number() OVER (PARTITION BY kind) FROM item WHERE id < 50',
	unordered => 'SELECT kind, count(*), array_agg(id) FROM item GROUP BY kind',
	scales => 'SELECT round(kind % 2, id % 3) AS parity, count(*) FROM item GROUP BY 1',
	limited => 'SELECT kind FROM item GROUP BY kind LIMIT 3');
for my $name (sort keys %nondeterministic_queries)
{
	$db->run_sql(
		Freshet::Database::build_create_statement($name, $nondeterministic_queries{$name}, 'auto')
		  . 'SELECT freshet.sync(); UPDATE item SET amount = amount + 1 WHERE id % 7 = 1; SELECT freshet.sync()'
	);
	is(count_mismatched_rows($name), 0, "verify accepts a nondeterministic result: $name");
	$db->drop_stream_table($name);
}

# Simulate a faulty delta rule: PostgreSQL now starts count(*) at 1, but the rule starts it at 0.
my $set_initial_value =
  q{UPDATE pg_aggregate SET agginitval = '%d' WHERE aggfnoid = 'count()'::regprocedure};
$db->run_sql(sprintf $set_initial_value, 1);
for my $query ('SELECT count(*) FROM item', 'SELECT count(*), sum(1 / id::float8) FROM item')
{
	$db->run_sql(Freshet::Database::build_create_statement('miscounted', $query, 'auto')
		  . 'SELECT freshet.sync()');
	is(count_mismatched_rows('miscounted'),
		1, "verify detects an error that a rebuild would repeat: $query");
	$db->drop_stream_table('miscounted');
}
$db->run_sql(sprintf $set_initial_value, 0);
$db->assert_error(
	'verify_stream_table requires ownership',
	q{SET ROLE ann; SELECT freshet.verify_stream_table('totals')},
	'must be owner');

$db->run_sql(<<~'SQL');
	CREATE TABLE sale (id int, total_cents numeric, price float8, net_cents bigint, fx float8, weight float8);
	CREATE TABLE reading AS SELECT g AS at, g % 3 AS value FROM generate_series(1, 100000) g;
	ANALYZE reading;
	SELECT freshet.create_stream_table('sampled', 'SELECT count(*) + random() FROM reading WHERE at > 5', '1h');
	SQL
$db->create_stream_table('sales',
	'SELECT total_cents, price, net_cents * fx AS net, weight * id AS load FROM sale');
$db->assert_finding(
	'health_check reports a cents column that is not an integer',
	'inexact_money\|warning\|column total_cents .*\|.*bigint');
$db->assert_finding('health_check reports a floating-point price',
	'inexact_money\|warning\|column price .*double precision\|.*numeric');
$db->assert_finding('health_check reports a monetary amount multiplied by a float',
	'inexact_money\|.*public.sales .*net_cents \* fx');
unlike($db->run_sql('SELECT * FROM freshet.health_check()'),
	qr/weight/, 'health_check ignores non-monetary float columns');
$db->assert_finding('health_check reports a missing replica identity',
	'replica_identity\|.*\|.*ALTER TABLE public.sale REPLICA IDENTITY FULL');
$db->assert_finding('health_check suggests a BRIN index',
	'brin_index\|info\|.*\|.*ON public.reading USING brin \(at\)');
is($db->run_sql('SET ROLE ann; SELECT count(*) FROM freshet.health_check()'),
	0, 'health_check hides findings on tables that the role cannot read');
$db->run_sql('DROP TABLE sales, sampled');
$db->remove_expected_query('sales');

$db->run_sql('BEGIN; UPDATE item SET kind = kind + 1; ROLLBACK');
$db->wait_until(
	q{SELECT count(*) > 0 FROM freshet.health_check() WHERE check_name = 'dead_tuples' AND detail ~ 'public.item'}
);
$db->assert_finding('health_check reports dead tuples',
	'dead_tuples\|warning\|.*\|.*VACUUM public.item');
$db->run_sql(q{SELECT pg_create_physical_replication_slot('unused', true)});
$db->assert_finding('health_check reports an unused replication slot',
	q{slot_unused\|warning\|.*\|.*pg_drop_replication_slot\('unused'\)});
$db->set_config('hot_standby_feedback', 'on');
$db->assert_finding('health_check reports hot_standby_feedback', 'hot_standby_feedback\|info');
like(
	$db->run_sql(
		q{SELECT f FROM freshet.source_db_state v, freshet.list_health_stat_findings(v,
		jsonb_build_object('transactions', '[{"seconds": 90, "end_statement": "SELECT 1"}]'::jsonb)) f}),
	qr/old_transaction,warning.*open for 90 s/,
	'a long-running transaction produces a warning');
$db->run_sql(q{BEGIN; INSERT INTO item VALUES (0, 0, 0); PREPARE TRANSACTION 'it''s old'});
like(
	$db->run_sql($db->run_sql('SELECT freshet.format_health_query()')),
	qr/ROLLBACK PREPARED 'it''s old'/,
	'the health statistics include a prepared transaction, with a quoted GID');
$db->run_sql(q{ROLLBACK PREPARED 'it''s old'});

$db->create_stream_table('inverse', 'SELECT sum(1 / amount) FROM item');
$db->get_error('UPDATE item SET amount = 0 WHERE id = 2; SELECT freshet.sync()');
$db->assert_finding('health_check reports a failing stream table',
	'failing_table\|error\|.*public.inverse: division by zero');
$db->run_sql('DROP TABLE inverse; ALTER PUBLICATION freshet DROP TABLE item');
$db->assert_finding('health_check reports a blocked source',
	'blocked_source\|error\|.*\|Run: ALTER PUBLICATION freshet ADD TABLE');
$db->assert_finding('health_check reports the stream table of the blocked source',
	'blocked_table\|error');
$db->run_sql('ALTER PUBLICATION freshet ADD TABLE item');
$db->wait_for_table('totals', q{status = 'active'});

$db->alter_stream_table('totals', q{schedule => '100 ms'});
$db->stop_applier;
$db->set_config('freshet.wal_max_lag_bytes', '1kB');
$db->run_sql('UPDATE item SET kind = 1');
$db->wait_for_table('totals', q{staleness > '2.5 s'});
$db->assert_finding("health_check reports $_", "$_\\|")
  for qw(stale_table slot_inactive slot_lag applier);
command_checks_all(\@check_command, 1, [qr/^error: slot_inactive: .*\n +Start the applier/m],
	[qr/^$/], 'freshet check exits with status 1 on an error finding');
$db->set_config('max_slot_wal_keep_size', 0);
$db->run_sql(
	'SELECT pg_switch_wal(); UPDATE item SET kind = 2; SELECT pg_switch_wal(); CHECKPOINT');
$db->assert_finding('health_check reports an invalidated replication slot', 'slot_lost\|error');

$db->run_sql(
	'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; ALTER SYSTEM SET wal_level = replica'
);
$node->restart;
$db->assert_finding(
	'health_check reports an insufficient wal_level',
	'wal_level\|error\|.*\|Run "freshet setup"');

# Simulate the stored state of a remote server. Only the last error is caused by its wal_level.
my $remote_check_query = <<~'SQL';
	BEGIN;
	INSERT INTO freshet.source_db (id, server_info)
	VALUES (1, '{"version": "180000", "is_standby": false, "wal_level": "replica"}');
	UPDATE freshet.source_db SET error = 'no user mapping for server wal_level' WHERE id = 1;
	SELECT freshet.get_config_check_name(1);
	UPDATE freshet.source_db SET error = freshet.get_config_error(1) WHERE id = 1;
	SELECT freshet.get_config_check_name(1);
	ROLLBACK;
	SQL
is($db->run_sql($remote_check_query),
	"configuration\nwal_level",
	'the check name of a remote error depends on its cause, not on its text');
command_checks_all(
	[ qw(freshet check -d), $node->connstr('template1') ], 1,
	[qr/extension "freshet" is not installed/], [qr/^$/],
	'freshet check fails if the extension is not installed');

done_testing();
