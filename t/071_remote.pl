# A target without wal_level = logical reads two remote servers: east has freshet_decoder, and west
# has only pgoutput.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my %sources = (
	east => Freshet::Database->new_without_extension(start_server('east')),
	west => Freshet::Database->new_without_extension(
		start_server(
			'west', "dynamic_library_path = '" . create_library_path_without_plugin() . q{'}),
		'latin',
		'ENCODING LATIN1 TEMPLATE template0'));
my ($east, $west) = @sources{qw(east west)};
my $node = start_server('target', 'wal_level = replica');
my $db = Freshet::Database->new($node)->start_applier;
my $replication_object_count_query =
  'SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_publication)';
my $create_enum_sql = q{SET client_encoding = UTF8; CREATE TYPE mood AS ENUM ('sad', 'glad');};

# Runs $script on $source, and asserts that the target's stream tables match their queries.
sub assert_matches_after_script
{
	my ($source, $script, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$source->run_sql($script);
	return $db->assert_matches_query($test_name);
}

$db->run_sql($create_enum_sql);
for my $name (sort keys %sources)
{
	my $source = $sources{$name};

	$source->{node}->command_ok([ qw(pgbench -iq -s 1), $source->{name} ],
		"$name: pgbench tables are initialized");
	$source->run_sql(<<~"SQL");
		$create_enum_sql
		ALTER TABLE pgbench_history REPLICA IDENTITY FULL;
		CREATE TABLE note (id int PRIMARY KEY, unmapped int, body text, mood mood, at timestamptz, cost numeric(6, 2));
		ALTER TABLE note ALTER body SET STORAGE EXTERNAL;
		INSERT INTO note VALUES (1, 1, repeat(U&'\\00E9', 5000), 'sad', now(), 1.5), (2, 2, NULL, NULL, 'infinity', 'NaN');
		CREATE TABLE event (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
		CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM (0) TO (100);
		INSERT INTO event VALUES (1, 1);
		CREATE TABLE log (n int);
		CREATE VIEW log_view AS TABLE log;
		SQL
	$db->import_foreign_schema($source, $name);
	$source->start_writers(undef, '--rate', 300);
}

$db->create_stream_table(
	'joined_accounts', 'SELECT bid, count(*), sum(e.abalance) AS east, sum(w.abalance) AS west
	FROM east.pgbench_accounts e JOIN west.pgbench_accounts w USING (aid, bid) GROUP BY bid');
$db->create_stream_table("${_}_difference",
	"SELECT (SELECT sum(tbalance) FROM $_.pgbench_tellers) - sum(delta) AS difference FROM $_.pgbench_history"
) for sort keys %sources;
$db->run_sql('SELECT freshet.sync()');
is($db->run_sql('TABLE east_difference UNION TABLE west_difference;' x 30) =~ s/0\n?//gr,
	'', 'remote transactions are applied atomically');
ok($_->stop_writers, 'no pgbench client aborted') for $east, $west;
$db->assert_matches_query('a join across both servers, created under load, matches its query');
is( $db->run_sql(
		q{SELECT DISTINCT server, plugin, status, publication_state, slot_active FROM freshet.source_status ORDER BY 1}
	),
	"east|freshet_decoder|streaming|published|t\nwest|pgoutput|streaming|published|t",
	'east streams with freshet_decoder, and west with pgoutput');
is($_->run_sql($replication_object_count_query), 2, 'the source has one slot and one publication')
  for $east, $west;
is($db->run_sql($replication_object_count_query), 0, 'the target has no slot or publication');
is($db->run_sql(q{SELECT count(*) FROM freshet.health_check() WHERE severity = 'error'}),
	0, 'health_check reports no errors');
is($db->run_sql(q{SELECT freshet.verify_stream_table('joined_accounts')}),
	0, 'verify_stream_table finds no incorrect rows');
$db->drop_stream_table('joined_accounts');

for my $name (sort keys %sources)
{
	my $source = $sources{$name};

	$db->run_sql(
		"CREATE FOREIGN TABLE memo (cost numeric, words text OPTIONS (column_name 'body'), mood mood, at timestamptz)
		SERVER $name OPTIONS (table_name 'note')");
	$db->create_stream_table('memos', 'SELECT md5(words), mood, at, cost FROM memo');
	$db->assert_matches_query(
		"$name: a foreign table can rename and omit columns, including the key");
	assert_matches_after_script(
		$source,
		q{UPDATE note SET id = id + 10, mood = 'glad'; UPDATE note SET cost = 2},
		"$name: unchanged TOAST values survive updates");
	assert_matches_after_script(
		$source,
		'ALTER TABLE note DROP unmapped, ADD more int; ALTER TABLE note ALTER cost TYPE numeric(6, 2) USING cost + 1',
		"$name: a remote table rewrite is detected");
	$source->run_sql('ALTER TABLE note ALTER cost TYPE text');
	$db->assert_error(
		"$name: a column type mismatch blocks the source",
		'SELECT freshet.sync()',
		'cost has type numeric here, and type text');
	assert_matches_after_script(
		$source,
		'ALTER TABLE note ALTER cost TYPE numeric USING 7',
		"$name: the source recovers once the types match");
	$source->run_sql(q{ALTER TYPE mood ADD VALUE 'odd'; UPDATE note SET mood = 'odd'});
	$db->assert_error(
		"$name: an enum label that the target lacks blocks the source",
		'SELECT freshet.sync()',
		'invalid input value for enum');
	$source->run_sql(q{UPDATE note SET mood = 'sad'});
	$db->wait_for_source('memo', q{status = 'streaming'});
	$source->run_sql('ALTER PUBLICATION '
		  . $db->get_source_status('memo', 'publication_name')
		  . ' DROP TABLE note; DELETE FROM note WHERE id = 11');
	$db->assert_error(
		"$name: removal from the publication blocks the source",
		'SELECT freshet.sync()',
		'removed from publication');
	assert_matches_after_script(
		$source,
		$db->get_source_status('memo', 'blocked_reason') =~ s/.*Run on server \w+: //r,
		"$name: the SQL in blocked_reason unblocks the source");
	$db->run_sql('DROP FOREIGN TABLE memo CASCADE');
	$db->remove_expected_query('memos');

	$db->create_stream_table('events', "TABLE $name.event");
	$db->assert_matches_query("$name: a partitioned table is loaded");
	assert_matches_after_script(
		$source,
		'CREATE TABLE event_2 PARTITION OF event DEFAULT; INSERT INTO event VALUES (200, 2);
		UPDATE event SET id = 300 WHERE id = 1', "$name: a new partition is detected");
	assert_matches_after_script(
		$source,
		'INSERT INTO event SELECT g, g FROM generate_series(1000, 200000) g',
		"$name: a large transaction is applied");
	assert_matches_after_script(
		$source,
		'TRUNCATE event_2; INSERT INTO event VALUES (5, 5), (500, 5); ALTER TABLE event DETACH PARTITION event_1',
		"$name: TRUNCATE and DETACH PARTITION are applied");
	$db->drop_stream_table('events');

	$db->create_stream_table('over_view', "TABLE $name.log_view");
	$db->assert_error(
		"$name: a remote view is rejected as a source",
		'SELECT freshet.sync()',
		'not an ordinary, logged table');
	$db->drop_stream_table('over_view');
}

$db->create_stream_table('logs', 'TABLE east.log UNION ALL TABLE west.log');
$db->assert_error(
	'with pgoutput, a source without a replica identity is blocked',
	'SELECT freshet.sync()',
	'ALTER TABLE public.log REPLICA IDENTITY FULL');
is($west->get_error('INSERT INTO log VALUES (1); DELETE FROM log'),
	'no error', 'INSERT and DELETE on the blocked source still succeed');
assert_matches_after_script(
	$west,
	'ALTER TABLE log REPLICA IDENTITY FULL; INSERT INTO log VALUES (2)',
	'REPLICA IDENTITY FULL unblocks the source');
assert_matches_after_script(
	$east,
	'INSERT INTO log VALUES (3), (4); DELETE FROM log WHERE n = 3',
	'freshet_decoder does not require a replica identity');
$west->run_sql('ALTER TABLE log REPLICA IDENTITY NOTHING');
$west->wait_until(q{SELECT count(*) = 0 FROM pg_publication_tables WHERE tablename = 'log'});
is($west->get_error('DELETE FROM log'),
	'no error', 'DELETE succeeds once a table that lost its replica identity is unpublished');
$db->drop_stream_table('logs');

$east->run_sql('CREATE TABLE shard (id int PRIMARY KEY, n int); INSERT INTO shard VALUES (1, 1)');
$west->run_sql('CREATE TABLE shard (id int PRIMARY KEY, n int); INSERT INTO shard VALUES (101, 2)');
$db->run_sql(
	q{CREATE TABLE sharded (id int, n int) PARTITION BY RANGE (id);
	CREATE FOREIGN TABLE shard_1 PARTITION OF sharded FOR VALUES FROM (0) TO (100) SERVER east OPTIONS (table_name 'shard')}
);
$db->create_stream_table('total', 'SELECT tableoid AS shard, sum(n) FROM sharded GROUP BY 1');
$db->assert_matches_query('a table with a foreign partition is loaded');
$db->assert_matches_query(
	'a new foreign partition on another server is loaded',
	q{CREATE FOREIGN TABLE shard_2 PARTITION OF sharded DEFAULT SERVER west OPTIONS (table_name 'shard')}
);
assert_matches_after_script(
	$west,
	'INSERT INTO shard VALUES (102, 5)',
	'changes to the new foreign partition are applied');

my $other_db = Freshet::Database->new($node, 'other')->start_applier;
$other_db->run_sql($create_enum_sql);
$other_db->import_foreign_schema($east, 'east')->create_stream_table('copy', 'TABLE east.shard');
$east->run_sql('UPDATE shard SET n = 4');
$_->assert_matches_query('two target databases can read one source') for $db, $other_db;
$other_db->run_sql('DROP EXTENSION freshet CASCADE');
$east->wait_until("($replication_object_count_query) = 2");
pass('DROP EXTENSION drops the remote slot and publication');
$other_db->stop_applier;

$west->{node}->stop;
$db->wait_for_source('shard_2', q{blocked_reason ~ 'server west: .*(connection|terminating)'});
is( $db->run_sql(
		q{SELECT string_agg(name::text, ' ' ORDER BY name::text) FROM freshet.stream_tables WHERE status = 'blocked'}
	),
	'total west_difference',
	'a stopped server blocks the stream tables that read it');
$east->run_sql('UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 1');
is($db->run_sql(q{SELECT FROM freshet.sync(name => 'east_difference'); TABLE east_difference}),
	1, 'a stream table on the other server is still maintained');
$db->assert_error(
	'the sync timeout names the stopped server',
	q{SELECT freshet.sync('300ms')},
	'timed out: server west');
$db->assert_finding('health_check names the stopped server', 'applier\|error\|server west');
$west->{node}->start;
assert_matches_after_script(
	$west,
	'DELETE FROM shard WHERE id = 101',
	'maintenance resumes after the server restarts');

my @stopped_pids = split /\n/,
  $west->run_sql(q{SELECT pid FROM pg_stat_activity WHERE application_name = 'freshet'});
kill 'STOP', @stopped_pids;
$db->wait_until(q{pg_read_file('} . $db->get_applier_log_path . q{') ~ 'did not answer within'});
kill 'CONT', @stopped_pids;
assert_matches_after_script(
	$west,
	'UPDATE shard SET n = 6',
	'an unresponsive connection times out and is replaced');

$east->{node}->backup('backup');
my $replica = PostgreSQL::Test::Cluster->new('replica');
$replica->init_from_backup($east->{node}, 'backup', has_streaming => 1);
$replica->append_conf('postgresql.conf', "log_statement = all\nmax_standby_streaming_delay = 0");
$replica->start;
$db->import_foreign_schema(Freshet::Database->new_without_extension($replica), 'east_replica')
  ->run_sql(q{SELECT freshet.set_replica('east', 'east_replica')});
$replica->safe_psql('postgres', 'SELECT pg_wal_replay_pause()');
$east->run_sql('UPDATE pgbench_accounts SET abalance = 1 WHERE aid < 10');
$db->create_stream_table('balances', 'SELECT sum(abalance) FROM east.pgbench_accounts');
$db->wait_for_source('east.pgbench_accounts', q{blocked_reason ~ 'replica has not caught up'});
$db->set_config('freshet.max_load_rate', 50_000);

# Use psql, not safe_psql: a recovery conflict from the resumed replay may cancel this statement.
$replica->psql('postgres', 'SELECT pg_wal_replay_resume()');
$east->run_sql(
	'BEGIN; LOCK pgbench_accounts; COMMIT; UPDATE pgbench_accounts SET abalance = 2 WHERE aid = 99')
  until slurp_file($replica->logfile) =~ /conflict with recovery/;
$db->assert_matches_query(
	'an initial load waits for the replica, and survives recovery conflicts there');
like(
	slurp_file($replica->logfile),
	qr/DECLARE chunk.*pgbench_accounts t WHERE/,
	'the load reads the replica in key ranges');

$db->stop_applier;
command_ok([ qw(freshet teardown --yes -d), $db->connstr ], 'teardown succeeds');
is($_->run_sql($replication_object_count_query),
	0, 'teardown removes the slot and publication from the source')
  for $east, $west;

done_testing();
