# How long Freshet holds back vacuum, what a restart recomputes, and how long DDL waits.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Freshet::Transaction;
use Test::More;

my $node = start_server('xmin_holder', 'autovacuum = off');
my $db = Freshet::Database->new($node, 'shop');
my $holder_query = q{FROM pg_stat_activity WHERE backend_type = 'freshet xmin holder'};
my $changes = 'INSERT INTO inserted SELECT max(id) + 1, 1 FROM inserted;
	UPDATE full_identity SET value = value + 1; UPDATE updated SET value = value + 1';

# Returns the full refreshes since the last call, for the tables over the three sources.
sub consume_full_refreshes
{
	my @counts = map { $db->get_table_status("${_}_sum", 'full_refreshes') }
	  qw(inserted full_identity updated);
	my @previous = @{ $db->{full_refreshes} // [ 0, 0, 0 ] };

	$db->{full_refreshes} = \@counts;
	return join ',', map { $counts[$_] - $previous[$_] } 0 .. $#counts;
}

sub wait_for_holder_exit
{
	$db->wait_until("SELECT count(*) = 0 $holder_query");
	return;
}

for my $source (qw(inserted full_identity updated))
{
	$db->run_sql(
		"CREATE TABLE $source (id int PRIMARY KEY, value int); INSERT INTO $source VALUES (1, 1)");
	$db->create_stream_table("${source}_sum", "SELECT sum(value) FROM $source");
}
$db->run_sql('ALTER TABLE full_identity REPLICA IDENTITY FULL');
$db->start_applier;
$db->assert_matches_query('the stream tables are built');

# The last transaction writes no source, so only the idle stream can move the xmin past it.
$db->assert_matches_query('they follow their sources', $changes);
my $last_xid = $db->run_sql('CREATE TABLE unrelated (); SELECT pg_current_xact_id()');
$db->wait_until("SELECT backend_xmin::text::bigint > $last_xid $holder_query");
like(
	$db->get_error('VACUUM VERBOSE updated; SELECT 1 / 0'),
	qr/tuples: 1 removed, 1 remain/,
	'an idle applier lets vacuum remove all dead rows');
$db->wait_until(q{SELECT xmin_age = '0' FROM freshet.applier_status});

# A short restart.
$db->stop_applier('KILL');
$db->run_sql("$changes; VACUUM FREEZE");
$db->wait_until(q{SELECT count(*) = 1 FROM freshet.health_check() WHERE check_name = 'xmin_age'});
$db->assert_finding('health_check shows the age', qr/xmin_age\|warning\|.* vacuum for \d+ s/);
like(
	$db->run_sql('SELECT freshet.metrics()'),
	qr/^freshet_xmin_age_seconds [1-9]/m,
	'the metrics show the age');
$db->start_applier;
$db->assert_matches_query('the applier resumes with the held xmin');
is(consume_full_refreshes(), '0,0,0', 'a short restart recomputes nothing');

# The holder gives up by itself.
$db->set_config('freshet.max_xmin_age', '3s');
$db->assert_matches_query('the holder has the new limit', $changes);
kill 'STOP', $db->get_applier_pid;
wait_for_holder_exit();
is( $db->run_sql(q{SELECT count(backend_xmin) FROM pg_stat_activity WHERE pid <> pg_backend_pid()}),
	0, 'no xmin is held for an applier that hangs');
$db->run_sql("$changes; VACUUM FREEZE; $changes");
kill 'CONT', $db->get_applier_pid;
$db->assert_matches_query('the applier resumes without the xmin');
is(consume_full_refreshes(), '0,0,1', 'only a table that needs old rows is recomputed, once');
$db->set_config('freshet.max_xmin_age', undef);

$db->stop_applier;
$db->run_sql($changes);
$node->restart;
$db->run_sql($changes);
$db->start_applier;
$db->assert_matches_query('the applier resumes after a server restart');
is(consume_full_refreshes(), '0,0,1', 'that has the same cost');

$db->run_sql("SELECT pg_terminate_backend(pid, 10000) $holder_query; $changes");
$db->assert_matches_query('a holder that is terminated is replaced', $changes);
is($db->run_sql("SELECT count(*) $holder_query"), 1, 'there is one holder');
consume_full_refreshes();

# A lock on one source.
$db->stop_applier;
$db->run_sql($changes);
my $locker = Freshet::Transaction->begin($db, 'LOCK updated');
$db->start_applier;
$db->run_sql('INSERT INTO inserted VALUES (0, 100)');
$db->wait_until('(TABLE inserted_sum) = (SELECT sum(value) FROM inserted)');
$locker->commit;
$db->assert_matches_query('a locked source delays only its own readers');
is(consume_full_refreshes(), '0,0,0', 'and causes no recomputation');

$db->stop_applier;
$db->run_sql($changes);
$locker = Freshet::Transaction->begin($db, 'LOCK updated');
$db->start_applier->wait_for_table('updated_sum', q{lane = 'pool'});
$db->stop_applier('KILL');
$locker->commit;
$db->start_applier;
$db->assert_matches_query('the changes that waited for a lock are not lost with the applier');

# A build that would take forever.
$db->run_sql(<<~'SQL');
	CREATE FUNCTION sleep_for(seconds int) RETURNS int IMMUTABLE LANGUAGE plpgsql
	    AS 'BEGIN PERFORM pg_sleep(seconds); RETURN seconds; END';
	CREATE TABLE delays AS SELECT 3600 AS seconds;
	SQL
$db->create_uninitialized_table('slow', 'SELECT sleep_for(seconds) FROM delays');
$db->wait_until(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
is($db->get_error(q{SET lock_timeout = '20s'; BEGIN; LOCK delays; COMMIT}),
	'no error', 'a build gives way to DDL on its source');
for (1, 2)
{
	$db->wait_until(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
	$db->run_sql(q{SET lock_timeout = '20s'; BEGIN; LOCK delays; COMMIT});
}
$db->wait_for_source('delays', 'mirror_bytes > 0');
$db->run_sql('TRUNCATE delays');
$db->alter_stream_table('slow', q{query => 'SELECT sleep_for(seconds) FROM delays WHERE true'});
$db->assert_matches_query('a build that DDL keeps canceling uses a mirror');

# The holder is a session of the database.
$db->stop_applier;
$db->wait_until('SELECT count(*) = 0 FROM pg_replication_slots WHERE active');
is($db->run_sql("SELECT count(*) $holder_query"), 1, 'the holder outlives the applier');
is($node->psql('postgres', 'DROP DATABASE shop'), 0, 'but does not prevent DROP DATABASE');

done_testing();
