# The choice between reading a source in place and mirroring it.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server('source_access');
my $db = Freshet::Database->new($node)->start_applier;
my $revenue_query = 'SELECT region, sum(cents) FROM orders o JOIN customers c ON c.id = o.customer
	GROUP BY region';
my $changes = 'UPDATE orders SET cents = cents + 1 WHERE id % 100 = 0;
	UPDATE customers SET region = region + 1 WHERE id % 50 = 0';

sub wait_for_access
{
	my ($source, $expected) = @_;

	$db->wait_for_source($source,
		"source_access = '$expected' AND (mirror_bytes = 0) = (source_access = 'in_place')");
	return;
}

$db->run_sql(<<~'SQL');
	CREATE TABLE customers (id int PRIMARY KEY, region int);
	CREATE TABLE orders (id int PRIMARY KEY, customer int, cents int);
	INSERT INTO customers SELECT id, id % 7 FROM generate_series(1, 5000) id;
	INSERT INTO orders SELECT id, id % 5000 + 1, id FROM generate_series(1, 10000) id;
	SQL

# A missing index.
my $index_hint = qr/CREATE INDEX CONCURRENTLY ON public.orders \(customer\)/;
$db->assert_error(
	'in_place refuses a join without an index, and names the index',
	"SELECT freshet.create_stream_table('refused', '$revenue_query', source_access => 'in_place')",
	qr/cannot read table public.orders in place, because a join needs an index on \(customer\).*$index_hint/s
);
$db->assert_error(
	'an unknown source_access is refused',
	q{SELECT freshet.create_stream_table('refused', 'TABLE orders', source_access => 'copy')},
	qr/invalid source_access "copy".*'auto', 'in_place' or 'mirror'/s);
$db->create_stream_table('revenue', $revenue_query);
$db->assert_matches_query('the join is built');
$db->assert_matches_query('one plan mixes a mirror and a source in place', $changes);
is( $db->run_sql('SELECT source, source_access FROM freshet.source_status ORDER BY source::text'),
	"customers|in_place\norders|mirror",
	'only the source without an index is mirrored');
like($db->get_source_status('orders', 'advice'), $index_hint, 'advice names the index');
like($db->run_sql(q{SELECT freshet.explain_stream_table('revenue')}),
	$index_hint, 'explain names the index');
is($db->run_sql(q{SELECT freshet.verify_stream_table('revenue')}), 0, 'a mixed plan verifies');
$db->assert_error(
	'alter_stream_table refuses in_place too',
	q{SELECT freshet.alter_stream_table('revenue', source_access => 'in_place')},
	qr/a join needs an index/);
$db->create_stream_table('total', 'SELECT sum(cents) FROM orders');
wait_for_access('orders', 'both');

for my $method (qw(btree hash))
{
	$db->run_sql("CREATE INDEX by_customer ON orders USING $method (customer)");
	wait_for_access('orders', 'in_place');
	is($db->get_source_status('orders', 'advice'), '', "a $method index removes the advice");
	$db->assert_matches_query("the join uses the new $method index", $changes);
	$db->assert_matches_query('the join continues when its index is dropped',
		"DROP INDEX by_customer; $changes");
	wait_for_access('orders', 'both');
}
is($db->run_sql('SELECT sum(full_refreshes) FROM freshet.stream_tables'),
	0, 'switching between the two recomputed nothing');

# The option.
$db->run_sql('CREATE INDEX by_customer ON orders (customer)');
$db->alter_stream_table($_, q{source_access => ' Mirror '}) for qw(revenue total);
wait_for_access($_, 'mirror') for qw(orders customers);
like(
	$db->run_sql(q{SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = 'total'::regclass}),
	qr/source_access => 'mirror'/,
	'the definition has the option, so a dump has it');
$db->alter_stream_table($_, q{source_access => 'in_place'}) for qw(revenue total);
wait_for_access($_, 'in_place') for qw(orders customers);
$db->run_sql("DROP INDEX by_customer; $changes");
$db->wait_for_table('revenue', q{status = 'failing'});
like($db->get_table_status('revenue', 'last_error'),
	$index_hint, 'in_place fails without its index, and makes no copy');
$db->run_sql('CREATE INDEX ON orders (customer)');
$db->wait_for_table('revenue', q{status = 'active'});
$db->assert_matches_query('and recovers when the index is back');
is($db->run_sql(q{SELECT freshet.verify_stream_table('revenue')}), 0, 'a plan in place verifies');

# A small table needs no index, until it grows.
$db->run_sql(
	'CREATE TABLE tags (id int PRIMARY KEY, customer int); INSERT INTO tags VALUES (0, 50)');
$db->create_stream_table('tagged',
	'SELECT t.id, region FROM tags t JOIN customers c ON c.id = customer');
$db->assert_matches_query('a join with a small table is built');
is($db->get_source_status('tags', 'source_access'), 'in_place',
	'a small table is scanned in place');
$db->assert_matches_query('the small table grows',
	"INSERT INTO tags SELECT id, id FROM generate_series(1, 5000) id; $changes");
wait_for_access('tags', 'mirror');

# A table with no replica identity is read in place while it only gets inserts.
$db->run_sql('CREATE TABLE events (kind int, labels text[])');
$db->create_stream_table('by_kind', 'SELECT kind, labels, count(*) FROM events GROUP BY 1, 2');
$db->assert_matches_query('a table with no key is built');
$db->assert_matches_query('it gets inserts', q{INSERT INTO events VALUES (1, '{a}'), (2, '{b}')});
is($db->get_source_status('events', 'source_access'), 'in_place', 'it is read in place');
$db->assert_matches_query('it gets a DELETE', 'DELETE FROM events WHERE kind = 1');
wait_for_access('events', 'mirror');

$db->run_sql('CREATE TABLE visits (id int, seconds int); INSERT INTO visits VALUES (1, 1)');
$db->create_stream_table('visit_time', 'SELECT sum(seconds) FROM visits');
$db->assert_matches_query('another table with no key is built');
$db->assert_matches_query('it gets a key',
	'ALTER TABLE visits ADD PRIMARY KEY (id); UPDATE visits SET seconds = 2');
my $full_refresh_count = $db->get_table_status('visit_time', 'full_refreshes');
$db->assert_matches_query('it gets an UPDATE', 'UPDATE visits SET seconds = 3');
is($db->get_table_status('visit_time', 'full_refreshes'),
	$full_refresh_count, 'the new key is used to find the old row');

# Values that a message does not carry exactly come from the source.
$db->run_sql(<<~'SQL');
	CREATE TABLE documents (id text PRIMARY KEY, revision int, body text, scores int[]);
	ALTER TABLE documents ALTER body SET STORAGE EXTERNAL;
	SQL
$db->create_stream_table('copies', 'TABLE documents');
$db->assert_matches_query('a copy of a table with TOAST values is built');
$db->assert_matches_query("after $_", $_)
  for (
	q{INSERT INTO documents SELECT 'd' || n, 0, repeat('x', 50000), '{1,NULL}' FROM generate_series(1, 5) n},
	q{UPDATE documents SET revision = 1, scores[2] = 2},
	q{UPDATE documents SET id = id || '!'; VACUUM documents},
	q{BEGIN; UPDATE documents SET id = 'd0' WHERE id = 'd1!'; UPDATE documents SET id = 'd1!' WHERE id = 'd2!'; COMMIT},
	q{DELETE FROM documents WHERE id > 'd3'});
is($db->get_table_status('copies', 'full_refreshes'), 0, 'none of that was recomputed');

# Without their xids in the stream, only the next sample of running transactions would show these.
for my $command ('VACUUM FULL documents', 'REINDEX TABLE CONCURRENTLY documents')
{
	$db->assert_matches_query(
		"updates follow $command",
		"$command; SELECT freshet.sync(); UPDATE documents SET revision = revision + 1; SELECT freshet.sync();"
		  x 5);
	is($db->get_table_status('copies', 'full_refreshes'), 0, "$command recomputed nothing");
}

# A trigger's write to a source must count only when the stream delivers it.
$db->run_sql(<<~'SQL');
	CREATE TABLE requests (id int PRIMARY KEY);
	CREATE TABLE replies (id int PRIMARY KEY);
	CREATE FUNCTION add_reply() RETURNS trigger LANGUAGE plpgsql
	    AS 'BEGIN INSERT INTO public.replies VALUES (NEW.id); RETURN NULL; END';
	SQL
$db->create_stream_table('pending', 'TABLE requests');
$db->create_stream_table('answered', 'SELECT id FROM pending JOIN replies USING (id)');
$db->run_sql(
	'CREATE TRIGGER reply AFTER INSERT ON pending FOR EACH ROW EXECUTE FUNCTION add_reply()');
$db->assert_matches_query('the tables with a trigger are built');
$db->assert_matches_query(
	'a row that a trigger writes to a source is joined once',
	'INSERT INTO requests VALUES (1), (2); SELECT freshet.sync()');
is($db->run_sql('SELECT count(*) FROM answered'), 2, 'both requests are answered');

# Server settings.
$db->drop_stream_table(qw(revenue total));
my @settings = ([ 'max_worker_processes = 0', 'no background worker slot is free' ]);
push @settings, [ 'old_snapshot_threshold = 10', 'old_snapshot_threshold is set' ]
  if $db->run_sql(q{SELECT current_setting('old_snapshot_threshold', true)});
for my $setting (@settings)
{
	my ($line, $reason) = @$setting;

	$node->append_conf('postgresql.conf', "max_worker_processes = 8\n$line");
	$node->restart;
	wait_for_access('documents', 'mirror');
	$db->wait_for_source('documents', "advice ~ '$reason'");
	$db->assert_matches_query("mirrors are used with $line",
		'UPDATE documents SET revision = revision + 1');
}

done_testing();
