# Tests DDL that commits during replication slot creation. PostgreSQL can decode later transactions
# with a historic snapshot that omits such DDL, and the results must still be correct.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Freshet::Transaction;
use Test::More;

my $db = Freshet::Database->new(start_server('new_slot'))->start_applier;

$db->run_sql(
	'CREATE TABLE first (id int PRIMARY KEY); CREATE TABLE second (id int PRIMARY KEY, n int);
	CREATE TABLE unread (id int)');

# Slot creation waits for two successive sets of running transactions. The DDL commits during the
# first wait.
my $early = Freshet::Transaction->begin($db, 'INSERT INTO unread VALUES (1)');
$db->create_stream_table('firsts', 'SELECT count(*) FROM first');
$early->wait_for_blocked_backend;
my $middle = Freshet::Transaction->begin($db, 'INSERT INTO unread VALUES (2)');
$db->run_sql('ALTER TABLE second ADD m int DEFAULT 1');
$db->create_stream_table('seconds', 'SELECT count(*), sum(n + m) FROM second');
$db->wait_until(q{SELECT freshet.is_published('second'::regclass)});
$early->commit;

# $late is decoded with a snapshot built during the second wait, which does not include the DDL.
$middle->wait_for_blocked_backend;
my $late = Freshet::Transaction->begin($db, 'INSERT INTO second VALUES (1, 1, 1)');
$middle->commit;
$db->wait_for_table('firsts', q{lane = 'main'});
$late->commit;

$db->assert_matches_query('a table published during slot creation is loaded');
$db->assert_matches_query(
	'changes to the table are applied, including the column added during slot creation',
	'INSERT INTO second VALUES (2, 2, 2); UPDATE second SET m = 7 WHERE id = 1');
$db->assert_matches_query('a later DELETE is applied', 'DELETE FROM second WHERE id = 2');

done_testing();
