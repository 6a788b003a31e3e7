# Stream tables in schema migrations, and as published tables in logical replication.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server('integration');
my $db = Freshet::Database->new($node)->start_applier;
my $query = 'SELECT kind, sum(n) FROM item GROUP BY kind';
my $migration = 'CREATE TABLE item (id int PRIMARY KEY, kind int, n int);
	INSERT INTO item SELECT g, g % 3, g FROM generate_series(1, 9) g;'
  . Freshet::Database::build_create_statement('total', $query, 'auto');
my $object_count_query =
  q{SELECT (SELECT count(*) FROM pg_class WHERE relnamespace IN ('public'::regnamespace, 'freshet_state'::regnamespace))
	+ (SELECT count(*) FROM freshet.stream_tables) + (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_publication)};

is( $db->run_sql("BEGIN; $migration ROLLBACK; SELECT FROM freshet.sync(); $object_count_query") =~
	  s/.*\n//gr,
	0,
	'a rolled-back migration leaves no relation, slot or publication');
$db->set_expected_query('total', $query);
$db->assert_matches_query(
	'a committed migration is maintained, including writes after create_stream_table',
	"BEGIN; $migration UPDATE item SET n = 0 WHERE id = 1; COMMIT");
$db->assert_matches_query(
	'a rolled-back query change and DROP TABLE have no effect',
	q{BEGIN; SELECT freshet.alter_stream_table('total', 'SELECT 1 AS one');
	DROP TABLE total; ROLLBACK; DELETE FROM item WHERE id = 2});
$db->alter_stream_table('total',
	qq{query => 'select  kind, SUM(n) from public.item group by 1; -- again'});
$db->assert_matches_query('the table is correct after it is altered to an equivalent query');
is($db->get_table_status('total', 'full_refreshes'),
	0, 'an equivalent query causes no full refresh');

my $subscriber = Freshet::Database->new_without_extension(start_server('subscriber'));
$db->run_sql('CREATE INDEX ON total (sum); CREATE PUBLICATION totals FOR TABLE total');
$subscriber->run_sql(
	'SET client_min_messages = warning; CREATE TABLE total (kind int, sum bigint);
	CREATE SUBSCRIPTION totals CONNECTION $$' . $db->connstr . '$$ PUBLICATION totals');
$subscriber->{node}->wait_for_subscription_sync($node, 'totals');
$db->assert_matches_query(
	'a published stream table is maintained',
	'UPDATE item SET n = n + 1; DELETE FROM item WHERE kind = 0; INSERT INTO item VALUES (10, 7, 7), (11, NULL, 1)'
);
$db->run_sql('SELECT pg_switch_wal()');
$node->wait_for_catchup('totals');
is( $subscriber->run_sql('TABLE total ORDER BY 1'),
	$db->run_sql("$query ORDER BY 1"),
	'the subscriber receives inserts, updates and deletes');

done_testing();
