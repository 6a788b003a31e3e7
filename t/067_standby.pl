# Stream tables on a standby, and a standby that blocks logical decoding.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Cluster;
use Test::More;

my $node = start_server('primary', 'wal_writer_delay = 500ms', 'autovacuum = off');
my $db = Freshet::Database->new($node)->start_applier;
my $insert_sql = 'INSERT INTO item SELECT count(*) FROM item';

$db->run_sql(
	q{CREATE TABLE item (id int PRIMARY KEY); SELECT pg_create_physical_replication_slot('replica_slot')}
);
$db->create_stream_table('total', 'SELECT count(*) FROM item');
$db->assert_matches_query('the stream table is initialized');
$node->backup('backup');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'backup', has_streaming => 1);
$standby->append_conf('postgresql.conf', q{primary_slot_name = 'replica_slot'});
$standby->start;
my $replica = Freshet::Database->new_without_extension($standby);

for my $row_count (1 .. 3)
{
	my $lsn = $db->run_sql("$insert_sql; SELECT freshet.sync()");

	$replica->wait_until("pg_last_wal_replay_lsn() >= '$lsn'");
	is($replica->run_sql('TABLE total'),
		$row_count, 'the standby is current once it has replayed the LSN that sync returned');
}
is($replica->get_table_status('total', 'status'),
	'active', 'the stream table has status active on the standby');
is($replica->get_source_status('item', 'status, blocked_reason'),
	'streaming|', 'the source has status streaming on the standby');
is($replica->run_sql(q{SELECT * FROM freshet.health_check() WHERE severity <> 'info'}),
	'', 'health_check reports no warning or error on the standby');

SKIP:
{
	skip 'synchronized_standby_slots is new in 17', 4
	  if $db->run_sql('SHOW server_version_num') < 170_000;
	my $reason = 'waits for physical replication slot replica_slot in synchronized_standby_slots';

	$db->set_config(synchronized_standby_slots => 'replica_slot');
	$standby->stop;
	$db->run_sql($insert_sql);
	$db->wait_for_source('item', "blocked_reason ~ '$reason'");
	like($db->get_table_status('total', 'status, wait_reason'),
		qr/^blocked\|.*$reason/, 'wait_reason names the slot of the stopped standby');
	$db->assert_finding('health_check names the slot of the stopped standby',
		"applier.error.*$reason");
	$db->assert_error('the sync timeout names the slot of the stopped standby',
		q{SELECT freshet.sync('300 ms')}, $reason);
	$standby->start;
	$db->assert_matches_query('the stream table catches up after the standby restarts');
}

done_testing();
