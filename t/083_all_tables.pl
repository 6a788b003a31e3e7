# A publication FOR ALL TABLES, and tools that refresh every materialized view.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server('publisher');
my $db = Freshet::Database->new($node)->start_applier;
my $subscriber =
  Freshet::Database->new(start_server('subscriber', 'client_min_messages = warning'));
my $query = 'SELECT n % 2 AS parity, count(DISTINCT n) FROM item GROUP BY 1';

$_->run_sql('CREATE TABLE item (id int PRIMARY KEY, n int)') for $db, $subscriber;
$subscriber->run_sql('CREATE TABLE total (parity int, count bigint)');
$db->run_sql('CREATE PUBLICATION all_tables FOR ALL TABLES');
my (undef, undef, $notices) =
  $node->psql('postgres', Freshet::Database::build_create_statement('total', $query, 'auto'));
like(
	$notices,
	qr/NOTICE: +publication "all_tables" includes stream table "total"/,
	'create_stream_table raises a NOTICE that names the publication');
$db->set_expected_query('total', $query);
$db->assert_matches_query('the stream table is initialized');
is( $db->run_sql(
		q{SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables WHERE pubname = 'all_tables'}
	),
	'item total',
	'no relation of the extension is published');

$subscriber->run_sql(
	'CREATE SUBSCRIPTION all_tables CONNECTION $$' . $db->connstr . '$$ PUBLICATION all_tables');
$subscriber->{node}->wait_for_subscription_sync($node, 'all_tables');
$db->assert_matches_query(
	'the published stream table is maintained',
	'INSERT INTO item SELECT g, g % 50 FROM generate_series(1, 200) g; DELETE FROM item WHERE n = 1'
);
$db->run_sql(
	q{SELECT freshet.alter_stream_table('total', 'SELECT n % 2 AS parity, count(DISTINCT id) FROM item GROUP BY 1');
	SELECT freshet.sync(); SELECT pg_switch_wal()});
$node->wait_for_catchup('all_tables');
my $all_rows_query = 'TABLE item ORDER BY 1; TABLE total ORDER BY 1';
is( $subscriber->run_sql($all_rows_query),
	$db->run_sql($all_rows_query),
	'the subscriber receives the rows of the source and the stream table');

$db->assert_error(
	"REFRESH MATERIALIZED VIEW is rejected for $_",
	"REFRESH MATERIALIZED VIEW $_",
	'stores rows of extension')
  for 'freshet.table_definition_storage',
  $db->run_sql('SELECT min(storage)::regclass FROM freshet.mirror');

$db->run_sql('CREATE TABLE copy (id int, n int)');
$subscriber->run_sql(
	q{SELECT freshet.create_stream_table('copy', 'TABLE item');
	ALTER SUBSCRIPTION all_tables REFRESH PUBLICATION WITH (copy_data = false)});
like(
	$subscriber->get_table_status('copy', 'status, wait_reason'),
	qr/^blocked\|a subscription writes to it/,
	'a stream table that is the target of a subscription is blocked');

done_testing();
