# The stream snapshot shows a source exactly as of the last batch, and never harms its rows.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Freshet::Transaction;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

local $Freshet::Database::source_access = 'in_place';

my $XID_COUNT = 2**32;
my $XIDS_BEFORE_WRAPAROUND = 1500;

my $node = start_server('snapshot', 'max_prepared_transactions = 10', 'autovacuum = off');
my $db = Freshet::Database->new($node);

# Each transaction moves an amount between accounts, so the balances always sum to 0.
my $writer_script = <<'SQL';
\set a random(1, 20)
\set b random(21, 3000)
\set kind random(1, 6)
BEGIN;
SELECT set_config('synchronous_commit', (:b % 2 = 0)::text, true);
UPDATE account SET balance = balance - :b WHERE id = :a;
\if :kind = 1
	SAVEPOINT undone; UPDATE account SET balance = 1e6 WHERE id = :b; ROLLBACK TO undone;
\elif :kind = 2
	UPDATE branch SET region = (region + 1) % 5 WHERE id = :a;
\elif :kind = 3
	UPDATE account SET branch = :a, note = note || 'x' WHERE id = :b;
\endif
SAVEPOINT kept;
UPDATE account SET balance = balance + :b WHERE id = :b;
\if :kind = 4
	PREPARE TRANSACTION 'writer :client_id'; COMMIT PREPARED 'writer :client_id';
\elif :kind = 5
	ROLLBACK;
\else
	COMMIT;
\endif
SQL

my $by_region = 'SELECT region, count(*), sum(balance) AS balance
	FROM account JOIN branch ON branch.id = account.branch GROUP BY region';

# Makes the next xid of the stopped $node precede the wraparound. All its rows must be frozen.
sub set_xid_before_wraparound
{
	my $next_xid = $XID_COUNT - $XIDS_BEFORE_WRAPAROUND;

	append_to_file($node->data_dir . '/pg_xact/0FFF', "\0" x (32 * 8192));
	system_or_bail('pg_resetwal', '-x', $next_xid, '-u', $next_xid - 100, $node->data_dir);
	return;
}

# Runs each of @statements $round_count times under the writers. Returns the torn states seen.
sub count_torn_states
{
	my ($round_count, @statements) = @_;
	my $check =
	  q{SELECT FROM pg_sleep(0.02); SELECT 'torn' FROM by_region HAVING (sum(balance), sum(count)) <> (0, 3000);
		SELECT 'torn' FROM scheduled HAVING (sum(balance), sum(count)) <> (0, 3000);};

	$db->start_writers($writer_script, '--rate', 400);
	my $output = $db->run_sql(join '', (map { "$_; $check" } @statements) x $round_count);
	ok($db->stop_writers, 'no writer failed');
	$db->run_sql(q{SELECT format('COMMIT PREPARED %L', gid) FROM pg_prepared_xacts \gexec});
	$db->run_sql(q{SELECT freshet.refresh_stream_table('scheduled')});
	return scalar(() = $output =~ /torn/g);
}

sub count_full_refreshes
{
	return $db->run_sql('SELECT sum(full_refreshes) FROM freshet.stream_tables');
}

sub encode_varint
{
	my ($value) = @_;

	return $value < 128 ? chr $value : chr(128 + $value % 128) . encode_varint(int $value / 128);
}

$node->command_ok([qw(vacuumdb --all --freeze --quiet)], 'all rows are frozen');
$node->stop;
set_xid_before_wraparound();
$node->start;
$db->run_sql(
	"UPDATE pg_database SET datfrozenxid = '@{[ $XID_COUNT - $XIDS_BEFORE_WRAPAROUND - 100 ]}'");

$db->run_sql(<<~'SQL');
	CREATE TABLE branch (id int PRIMARY KEY, region int);
	CREATE TABLE account (id int PRIMARY KEY, branch int, balance bigint, note text DEFAULT '');
	CREATE INDEX account_branch ON account (branch);
	INSERT INTO branch SELECT id, id % 5 FROM generate_series(1, 20) id;
	INSERT INTO account SELECT id, id % 20 + 1, 0 FROM generate_series(1, 3000) id;
	SQL
$db->start_applier;
$db->create_stream_table($_, $by_region) for qw(by_region scheduled);
$db->alter_stream_table('scheduled', q{schedule => '100 ms'});
$db->assert_matches_query('the stream tables are built in place');
is($db->run_sql('SELECT DISTINCT source_access, mirror_bytes FROM freshet.source_status'),
	'in_place|0', 'no source has a mirror');

cmp_ok($db->run_sql('SELECT pg_current_xact_id()'), '<', $XID_COUNT, 'xids have not wrapped yet');
is(count_torn_states(150, 'VACUUM FREEZE account, branch'),
	0, 'no torn state under hot updates, savepoints, prepared transactions and VACUUM FREEZE');
cmp_ok($db->run_sql('SELECT pg_current_xact_id()'), '>', $XID_COUNT, 'xids have wrapped around');
$db->assert_matches_query('the stream tables match their queries after the wraparound');
is(count_full_refreshes(), 0, 'nothing was recomputed');

is( count_torn_states(
		6,
		'VACUUM FULL account',
		'REINDEX INDEX CONCURRENTLY account_branch',
		'REINDEX INDEX CONCURRENTLY account_pkey',
		'CREATE INDEX CONCURRENTLY extra ON account (branch, balance)',
		'DROP INDEX CONCURRENTLY extra',
		'CREATE INDEX extra ON account (branch, note)',
		'DROP INDEX extra',
		'CLUSTER branch USING branch_pkey'),
	0,
	'no torn state under rewrites and index builds');
$db->assert_matches_query('the stream tables match their queries after rewrites and index builds');

# Each UPDATE is decoded with no row, since the stream table reads only the key.
$db->run_sql(
	'CREATE TABLE item (id int PRIMARY KEY, note text); INSERT INTO item SELECT generate_series(1, 100)'
);
$db->create_stream_table('item_ids', 'SELECT id FROM item');
$db->drop_stream_table(qw(by_region scheduled));
$db->assert_matches_query('a stream table of keys is built');
$db->assert_matches_query('a transaction that changes no column in the filter is still consumed',
	join ';',
	map { "UPDATE item SET note = 'y' WHERE id = $_; DELETE FROM item WHERE id = $_" } 1 .. 50);
is(count_full_refreshes(), 0, 'and causes no recomputation');

# With one transaction per batch, the first probes rows that the second's DDL says cannot exist.
$db->run_sql(<<~'SQL');
	CREATE TABLE probe (id int PRIMARY KEY);
	CREATE TABLE target (id int PRIMARY KEY, value int) PARTITION BY LIST (id);
	CREATE TABLE target_1 PARTITION OF target FOR VALUES IN (1, 2);
	CREATE TABLE target_2 PARTITION OF target FOR VALUES IN (3);
	INSERT INTO target VALUES (1, NULL), (2, 2);
	SQL
$db->create_stream_table('probed',
	'SELECT id, value FROM probe JOIN target USING (id) WHERE value IS NOT NULL');
$db->set_config('freshet.wal_max_changes_per_poll', 1);
$db->assert_matches_query('a join with a partitioned table is built');
my %later_ddl = (
	1 => 'UPDATE target SET value = 1 WHERE id = 1; ALTER TABLE target ALTER value SET NOT NULL',
	2 =>
	  'ALTER TABLE target DETACH PARTITION target_1; ALTER TABLE target DETACH PARTITION target_2;
		WITH moved AS (DELETE FROM target_1 WHERE id = 2 RETURNING *) INSERT INTO target_2 TABLE moved;
		ALTER TABLE target ATTACH PARTITION target_1 FOR VALUES IN (1);
		ALTER TABLE target ATTACH PARTITION target_2 FOR VALUES IN (2, 3)');
for my $id (sort keys %later_ddl)
{
	$db->stop_applier;
	$db->run_sql("INSERT INTO probe VALUES ($id); BEGIN; $later_ddl{$id}; COMMIT");
	$db->start_applier->assert_matches_query("a probe does not trust later constraint $id");
}
$db->set_config('freshet.wal_max_changes_per_poll', undef);

# A commit that waits for a standby has been decoded, but other backends still see it as running.
$db->create_stream_table('total', 'SELECT sum(balance) FROM account');
$db->assert_matches_query('a sum is built');
$db->set_config('synchronous_standby_names', 'absent');
my $committer = IPC::Run::start(
	[ qw(psql -Xq -d), $db->connstr, '-c', 'UPDATE account SET balance = balance + 1' ],
	'&>', '/dev/null');
$db->wait_until(
	q{SELECT count(*) = 1 FROM pg_locks JOIN freshet.applier_status USING (pid)
	WHERE NOT granted AND locktype = 'transactionid'});
is($db->get_differences, '', 'the applier waits for a commit that is not yet visible');
$db->set_config('synchronous_standby_names', undef);
$committer->finish;
$db->assert_matches_query('and then applies it');
is($db->run_sql('SELECT count(*) FROM account'), 3000, 'the source has kept all its rows');

# A forged message lists a running transaction as a committed subtransaction.
$db->stop_applier;
$db->wait_until('NOT (SELECT is_running FROM freshet.applier_status)');
my $writer = Freshet::Transaction->begin($db, 'INSERT INTO account VALUES (5000, 1, 0)');
my ($finished_xid, $lsn) = split /\|/,
  $db->run_sql(q{SELECT pg_current_xact_id()::xid, pg_current_wal_insert_lsn() - '0/0'});
my $message =
	"\x08"
  . encode_varint($lsn) . "\x10"
  . encode_varint($finished_xid) . "\x60"
  . encode_varint($writer->{xid} % $XID_COUNT);
my $batch = unpack 'H*', pack 'N/a', $message;
$db->run_sql(
	"SELECT freshet.attach(2, true);
	SELECT freshet.apply_batch(0, '\\x$batch', '0/0'::pg_lsn + $lsn, '0/0', -1)");
$db->assert_error(
	'no snapshot is made that treats a running transaction as finished',
	q{SELECT freshet.explain_stream_table('total', with_analyze => true)},
	qr/stream snapshot would treat running transaction \d+ as finished/);
$writer->commit;
is($db->run_sql('SELECT count(*) FROM account WHERE id = 5000'),
	1, 'the row of that transaction survives');

done_testing();
