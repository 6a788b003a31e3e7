# Tests how the plugin maps transactions to messages: grouping, splitting, order and fences.
use strict;
use warnings;

use Freshet::Server;
use Freshet::Slot;
use List::Util qw(max min uniq);
use Test::More;

my $node = start_server(
	'source',
	'logical_decoding_work_mem = 64kB',
	'track_commit_timestamp = on',
	'max_prepared_transactions = 1',
	q{listen_addresses = '127.0.0.1'});
my $slot = Freshet::Slot->new($node, 'postgres', '127.0.0.1');

$slot->run_sql(
	q{CREATE TABLE a (id int PRIMARY KEY, note text);
	CREATE TABLE b (id int PRIMARY KEY)});

my @messages = $slot->consume_messages(
	q{BEGIN;
	INSERT INTO a SELECT generate_series(1, 100);
	INSERT INTO b SELECT generate_series(1, 100);
	DELETE FROM a;
	COMMIT}, commit_time => 'on');
is(scalar @messages, 1, 'a small transaction is one message');
is(scalar @{ $messages[0]{changes} }, 300, 'the message contains the changes to both tables');
ok(!$messages[0]{continues}, 'the message does not have the continues flag');
is( "$messages[0]{xid}|$messages[0]{commit_time}",
	$slot->run_sql(
		q{SELECT xmin,
			(extract(epoch FROM pg_xact_commit_timestamp(xmin) - '2000-01-01 00:00Z') * 1e6)::bigint
		FROM b LIMIT 1}),
	'the message has the xid and commit timestamp that the server recorded');

$slot->run_sql('INSERT INTO b VALUES (0)');
my $commit_end_lsn = $slot->run_sql(
	q{SELECT lsn - '0/0' FROM pg_logical_slot_peek_binary_changes('postgres', NULL, NULL)});
@messages = $slot->consume_messages('');
is($messages[0]{commit_lsn}, $commit_end_lsn, 'commit_lsn is the end LSN of the commit record');
is($messages[0]{commit_time}, 0, 'commit_time is not sent unless its option is on');

my $row_count = 3000;
@messages = $slot->consume_messages(
	qq{BEGIN;
	INSERT INTO a SELECT id, repeat('x', id % 100) FROM generate_series(1, $row_count) id;
	DO 'BEGIN FOR n IN 1 .. $row_count LOOP UPDATE a SET id = -id WHERE id = n; END LOOP; END';
	COMMIT});
my @sizes = map { $_->{size} } @messages[ 0 .. $#messages - 1 ];
my @changes = map { @{ $_->{changes} } } @messages;
cmp_ok(scalar @messages,
	'>', 3, 'a large transaction that spills to disk is split into several messages');
cmp_ok(min(@sizes), '>', 32_000, 'every message but the last exceeds 32000 bytes');
cmp_ok(max(@sizes), '<', 70_000, 'every message but the last is under 70000 bytes');
is_deeply(
	[ map { $_->{continues} ? 1 : 0 } @messages ],
	[ (1) x $#messages, 0 ],
	'every message but the last has the continues flag');
is(scalar uniq(map { "$_->{xid} $_->{commit_lsn}" } @messages),
	1, 'all messages have the same xid and commit_lsn');
is_deeply(
	[
		map {
			[ $_->{action}, map { $_->[1] } @{ $_->{d_row} // [] }, @{ $_->{i_row} } ]
		} @changes
	],
	[
		(map { [ 'I', $_, 'x' x ($_ % 100) ] } 1 .. $row_count),
		(map { [ 'DI', $_, -$_, 'x' x ($_ % 100) ] } 1 .. $row_count)
	],
	'every change is sent once and in order, and no UPDATE is split across messages');

@messages = $slot->consume_messages(q{INSERT INTO a VALUES (0, repeat('x', 100000))});
is_deeply(
	[ map { [ scalar @{ $_->{changes} }, $_->{continues} ? 1 : 0 ] } @messages ],
	[ [ 1, 1 ], [ 0, 0 ] ],
	'an empty final message follows when the last change fills a message');

$slot->assert_data_events(
	'transactions are sent in commit order, without rolled-back changes', q{
	BEGIN; INSERT INTO b VALUES (-1); PREPARE TRANSACTION 'first to begin';
	BEGIN; INSERT INTO b VALUES (-2); ROLLBACK;
	BEGIN;
	SAVEPOINT s; INSERT INTO b VALUES (-3); ROLLBACK TO s; INSERT INTO b VALUES (-4);
	COMMIT;
	COMMIT PREPARED 'first to begin'}, q{
	I b (id=-4)
	I b (id=-1)});

$slot->assert_data_events(
	'only a committed transactional message with prefix freshet produces a fence', q{
	SELECT pg_logical_emit_message(true, 'freshet', '');
	SELECT pg_logical_emit_message(false, 'freshet', '');
	SELECT pg_logical_emit_message(true, 'freshet2', '');
	BEGIN; SELECT pg_logical_emit_message(true, 'freshet', ''); ROLLBACK;
	BEGIN; SELECT pg_logical_emit_message(true, 'freshet', 'x'); INSERT INTO b VALUES (-5); COMMIT;
	INSERT INTO b VALUES (-6)}, q{
	fence
	I b (id=-5)
	fence
	I b (id=-6)});

$slot->assert_data_events(
	'rows written under a replication origin are sent', q{
	SELECT pg_replication_origin_create('upstream');
	SELECT pg_replication_origin_session_setup('upstream');
	INSERT INTO b VALUES (-7)}, 'I b (id=-7)');

# The origin's old commit timestamp makes the walsender appear to lag, so it batches its writes.
$slot->assert_data_events(
	'a backlog of small transactions that share TCP packets is received completely', q{
	SELECT pg_replication_origin_session_setup('upstream');
	DO $$ BEGIN FOR id IN 1001 .. 3000 LOOP
		PERFORM pg_replication_origin_xact_setup('0/1', '2020-01-01');
		INSERT INTO b VALUES (id);
		COMMIT;
	END LOOP; END $$}, join "\n", map { "I b (id=$_)" } 1001 .. 3000);

@messages = $slot->consume_messages(
	q{CREATE TEMPORARY TABLE scratch AS SELECT 1;
	CREATE UNLOGGED TABLE unlogged AS SELECT 1;
	CREATE MATERIALIZED VIEW summary AS SELECT 1;
	REFRESH MATERIALIZED VIEW summary;
	SELECT pg_current_xact_id();
	ANALYZE a});
is(scalar @messages, 0, 'transactions that change no permanent user table send no message');

done_testing();
