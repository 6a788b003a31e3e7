# Tests that a refresh after a small change reads few rows. Row counts, unlike timings, do not
# depend on the machine.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $ROW_COUNT = 20_000;
my $MAX_ROWS_READ = 200;

my $db = Freshet::Database->new(start_server('rows_read', 'autovacuum = off'))->start_applier;

$db->run_sql(<<~"SQL");
	CREATE TABLE item (id int PRIMARY KEY, shelf int, price int, note text);
	CREATE TABLE threshold (value int PRIMARY KEY);
	CREATE TABLE remark (item int PRIMARY KEY);
	INSERT INTO item SELECT g, g / 10, g, '' FROM generate_series(1, $ROW_COUNT) g;
	INSERT INTO threshold VALUES ($ROW_COUNT / 2);
	INSERT INTO remark SELECT generate_series(1, $ROW_COUNT, 2);
	SQL

# Returns the cumulative number of rows read from tables in freshet_state. The applier is restarted
# because a backend flushes its statistics on exit.
sub get_rows_read
{
	$db->run_sql('SELECT freshet.sync()');
	$db->stop_applier;
	$db->wait_until(
		q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'freshet'});
	my $count = $db->run_sql(<<~'SQL');
		SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_all_tables
		 WHERE schemaname = 'freshet_state'
		SQL

	$db->start_applier;
	return $count;
}

my $delete_first_row = 'DELETE FROM item WHERE id = (SELECT min(id) FROM item)';

# Each entry has a name, a query, and a change to its sources.
my @constructs = (
	[ 'a projection', 'SELECT id, price FROM item', $delete_first_row ],
	[ 'SUM(CASE)', 'SELECT sum(CASE WHEN price > 5 THEN price END) FROM item', $delete_first_row ],
	[ 'MIN', 'SELECT min(price), max(price), count(DISTINCT shelf) FROM item', $delete_first_row ],
	[ 'LIMIT', 'SELECT id FROM item ORDER BY price LIMIT 5 OFFSET 2', $delete_first_row ],
	[
		'DISTINCT ON', 'SELECT DISTINCT ON (id % 2) id FROM item ORDER BY id % 2, price',
		$delete_first_row
	],
	[
		'a window function',
		'SELECT id, rank() OVER (PARTITION BY shelf ORDER BY id) FROM item',
		$delete_first_row
	],
	[
		'lag and a bounded frame',
		'SELECT id, lag(price) OVER w, sum(price) OVER (w ROWS 3 PRECEDING) FROM item WINDOW w AS (ORDER BY id)',
		'UPDATE item SET price = price + 1 WHERE id = 5000'
	],
	[
		'a rank and a running sum, when two rows change places',
		'SELECT id, rank() OVER w, sum(shelf) OVER w FROM item WINDOW w AS (ORDER BY price)',
		'UPDATE item SET price = 12001 - price WHERE id IN (6000, 6001)'
	],
	[
		'a whole-partition aggregate',
		'SELECT id, max(price) OVER (PARTITION BY id % 2) FROM item',
		$delete_first_row
	],
	[
		'top-k by dense_rank',
		'SELECT * FROM (SELECT id, dense_rank() OVER (ORDER BY shelf) FROM item) ranked WHERE dense_rank <= 2',
		$delete_first_row
	],
	[
		'percentiles, mode and corr',
		'SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY price), mode() WITHIN GROUP (ORDER BY shelf),
		round(corr(price, shelf)::numeric, 3), bit_or(price) FROM item',
		$delete_first_row
	],
	(   map {
			[
				"WITH RECURSIVE and $_",
				"WITH RECURSIVE r AS (SELECT id FROM item WHERE id < 100
				$_ SELECT item.id FROM r JOIN item ON shelf = r.id WHERE item.id >= 100) TABLE r",
				'UPDATE item SET shelf = shelf + 1 WHERE id = 1500'
			]
		} 'UNION',
		'UNION ALL'),
	[
		'an ordered aggregate',
		'SELECT array_agg(id ORDER BY id) FROM item GROUP BY shelf',
		$delete_first_row
	],
	[
		'NOT IN',
		'SELECT id FROM item WHERE id NOT IN (SELECT item FROM remark)',
		'INSERT INTO remark VALUES (1000)'
	],
	[
		'a FULL JOIN',
		'SELECT id, item FROM item FULL JOIN remark ON item = id',
		'INSERT INTO remark VALUES (2000)'
	],
	[
		'a comparison with an uncorrelated subquery',
		'SELECT shelf FROM item GROUP BY shelf HAVING avg(price) > (SELECT max(value) FROM threshold)',
		'UPDATE threshold SET value = value + 30'
	],
	[
		'a filter on now()',
		q{SELECT id FROM item WHERE to_timestamp(price) > now() - interval '100 years'},
		'SELECT'
	],
	[
		'an OR across a join',
		'SELECT a.id FROM item a JOIN item b USING (shelf) WHERE (a.price = 55 AND b.price = 56) OR (a.price = 56 AND b.price = 55)',
		'UPDATE item SET price = -price WHERE id % 400 = 0'
	],
	[
		'many inserted rows with one join key',
		'SELECT count(*) FROM item JOIN remark ON item = shelf',
		"INSERT INTO item SELECT $ROW_COUNT + g, 1, g FROM generate_series(1, 5 * $MAX_ROWS_READ) g"
	]);

for my $construct (@constructs)
{
	my ($name, $query, $change) = @$construct;

	$db->create_stream_table('result', $query);
	my $rows_read_before = get_rows_read();
	$db->assert_matches_query("$name: matches its query", $change);
	cmp_ok(get_rows_read() - $rows_read_before,
		'<', $MAX_ROWS_READ, "$name: reads fewer than $MAX_ROWS_READ of $ROW_COUNT rows");
	$db->drop_stream_table('result');
}

$db->create_stream_table('notes', 'SELECT id, note FROM item');
$db->create_stream_table('prices', 'SELECT sum(price) FROM item');
$db->assert_matches_query('two stream tables that share a mirror match their queries');
$db->assert_matches_query(
	'both match after an UPDATE of a column that only one reads',
	q{UPDATE item SET note = 'x' WHERE id % 100 = 0});
is($db->get_table_status('notes', 'incremental_refreshes'),
	1, 'the table that reads the updated column is refreshed');
is($db->get_table_status('prices', 'incremental_refreshes + full_refreshes'),
	0, 'the table that does not read the updated column is not refreshed');

done_testing();
