# The status views, health_check and the sync timeout report what a stream table is waiting for.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Freshet::Transaction;
use Test::More;

my $node = start_server('waits', 'max_prepared_transactions = 2');
my $db = Freshet::Database->new($node)->start_applier;
my $other_db = Freshet::Database->new_without_extension($node, 'other');

$_->run_sql('CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE note (id int PRIMARY KEY)')
  for $db, $other_db;

# Waits until wait_reason of $table matches $reason. Then asserts that health_check, the sync
# timeout and, if $source is defined, its blocked_reason report the same.
sub assert_wait_reason
{
	my ($test_name, $table, $source, $reason) = @_;

	$db->wait_for_table($table, "wait_reason ~ \$\$$reason\$\$");
	like($db->get_source_status($source, 'blocked_reason'),
		qr/$reason/, "$test_name: source_status")
	  if $source;
	$db->assert_finding("$test_name: health_check", ".*$reason");
	$db->assert_error(
		"$test_name: sync",
		"SELECT freshet.sync('300 ms', '$table')",
		"timed out.*$reason");
	return;
}

my $transaction = Freshet::Transaction->begin($other_db, 'INSERT INTO note VALUES (1)');
$db->create_stream_table('items', 'TABLE item');
assert_wait_reason('local slot creation',
	'items',
	'item', "creation of replication slot .* process $transaction->{pid} in database other");
$transaction->commit;
$db->assert_matches_query('the table is initialized after the blocking transaction commits');

$db->run_sql(q{BEGIN; INSERT INTO note VALUES (1); PREPARE TRANSACTION 'pending'});
$db->create_stream_table('notes', 'TABLE note');
assert_wait_reason('local initial load',
	'notes', 'note', q{load of public.note waits for prepared transaction 'pending'});
$db->assert_matches_query('the load completes after COMMIT PREPARED', q{COMMIT PREPARED 'pending'});

$transaction = Freshet::Transaction->begin($db, 'LOCK items IN SHARE MODE');
$db->run_sql('INSERT INTO item VALUES (1)');
assert_wait_reason('locked stream table',
	'items', undef, "lock on public.items, and waits for .* process $transaction->{pid}");
$transaction->commit;
$db->assert_matches_query('the table catches up after the lock is released');

$db->import_foreign_schema($other_db, 'remote');
$transaction = Freshet::Transaction->begin($other_db, 'INSERT INTO note VALUES (2)');
$db->create_stream_table('remote_items', 'TABLE remote.item');
assert_wait_reason(
	'remote slot creation', 'remote_items',
	'remote.item', "creation of replication slot .* process $transaction->{pid}");
$transaction->commit;
$db->assert_matches_query(
	'the table on the remote source is initialized after the blocking transaction commits');

$transaction = Freshet::Transaction->begin($other_db, 'INSERT INTO note VALUES (3)');
$db->create_stream_table('remote_notes', 'TABLE remote.note');
assert_wait_reason('remote initial load',
	'remote_notes',
	'remote.note', "load of public.note on server remote waits for .* process $transaction->{pid}");
$transaction->commit;
$db->assert_matches_query('the remote load completes after the blocking transaction commits');
is($db->run_sql('SELECT count(wait_reason) FROM freshet.stream_tables'),
	0, 'no stream table has a wait_reason at the end');

done_testing();
