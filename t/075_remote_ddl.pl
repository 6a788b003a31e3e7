# Remote DDL that is visible neither in the replication stream nor in the table's own catalog rows.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Freshet::Transaction;
use Freshet::Loopback;
use Test::More;

my $node = start_server('remote_ddl', 'max_replication_slots = 20', 'max_wal_senders = 20');

for my $server (qw(plugin pgoutput))
{
	my $db = Freshet::Database->new($node, "through_$server");
	my $create_types_format =
	  q{CREATE TYPE %1$smood AS ENUM ('sad', 'glad'); CREATE DOMAIN %1$smoods AS %1$smood[];
		CREATE TYPE %1$sfeeling AS (n int, moods %1$smoods);};

	add_loopback($db);
	$db->run_sql(
			sprintf($create_types_format, '')
		  . 'CREATE SCHEMA local;'
		  . sprintf($create_types_format, 'local.')
		  . qq{CREATE TABLE item (id int PRIMARY KEY, feeling feeling, n int); CREATE TABLE unread (id int);
		INSERT INTO item VALUES (1, (1, '{sad}'), 1);
		CREATE FOREIGN TABLE local.item (id int, feeling local.feeling, n int) SERVER $server OPTIONS (schema_name 'public')}
	);
	$db->start_applier->create_stream_table('items', 'TABLE local.item');
	$db->assert_matches_query("$server: the stream table is initialized");
	$db->assert_matches_query(
		"$server: swapping enum labels inside a composite type is detected",
		q{BEGIN; ALTER TYPE mood RENAME VALUE 'sad' TO 'temporary'; ALTER TYPE mood RENAME VALUE 'glad' TO 'sad';
		ALTER TYPE mood RENAME VALUE 'temporary' TO 'glad'; COMMIT});

	$db->run_sql(
		q{ALTER TYPE local.mood ADD VALUE 'draft'; ALTER TYPE local.mood ADD VALUE 'final'});
	$db->stop_applier;
	$db->run_sql(
		q{ALTER TYPE mood ADD VALUE 'draft'; UPDATE item SET feeling = (1, '{draft}');
		ALTER TYPE mood RENAME VALUE 'draft' TO 'final'});
	$db->start_applier->assert_matches_query(
		"$server: a label that is added, used and renamed between two catalog polls is detected");

	# Slot creation waits for two successive sets of transactions. The DDL commits during the first
	# wait.
	$db->stop_applier;
	$db->wait_until('SELECT NOT bool_or(active) FROM pg_replication_slots');
	$db->run_sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
	my $early = Freshet::Transaction->begin($db, 'INSERT INTO unread VALUES (1)');
	$db->start_applier;
	$early->wait_for_blocked_backend;
	my $middle = Freshet::Transaction->begin($db, 'INSERT INTO unread VALUES (2)');
	$db->run_sql('ALTER TABLE item DROP n, ADD n int DEFAULT 7');
	$early->commit;
	$middle->wait_for_blocked_backend;
	my $late = Freshet::Transaction->begin($db, 'INSERT INTO item VALUES (2, NULL, 2)');
	$middle->commit;
	$db->wait_until(
			'SELECT count(*) = 1 FROM pg_replication_slots WHERE confirmed_flush_lsn IS NOT NULL'
		  . " UNION SELECT true FROM pg_locks WHERE NOT granted AND transactionid = '$late->{xid}' ORDER BY 1 DESC LIMIT 1"
	);
	$late->commit;
	$db->assert_matches_query(
		"$server: a column that is replaced during slot creation is detected");
	$db->assert_matches_query(
		"$server: later changes to the replaced column are applied",
		'INSERT INTO item VALUES (3, NULL, 3); UPDATE item SET n = 9 WHERE id = 1');
	$db->stop_applier;
}

done_testing();
