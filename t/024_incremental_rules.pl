# Compares windows, percentiles and recursion with their queries under seeded random changes. The
# tables are larger than those of 021_random.pl, so that a change affects only a part of the state.
#
#   RANDOM_SEED    an integer
#   RANDOM_STEPS   the number of changes
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $seed = sin($ENV{RANDOM_SEED} // 1);
my $step_count = $ENV{RANDOM_STEPS} // 30;
my $db = Freshet::Database->new(start_server('incremental_rules'))->start_applier;

# NULL and the smallest integer have the same locator.
$db->run_sql(<<~"SQL");
	CREATE FUNCTION pick(n int) RETURNS int RETURN CASE WHEN random() > 0.1 THEN floor(random() * n) END;
	CREATE TABLE event (id serial PRIMARY KEY,
	    part int DEFAULT nullif(pick(3), 0) - 2147483647 - 2, at int DEFAULT pick(60), tag text DEFAULT 't' || pick(3),
	    n int DEFAULT pick(9) - 2, price numeric(9, 2) DEFAULT pick(500) / 7.0, x float8 DEFAULT pick(99) / 7.0);
	CREATE TABLE edge (id serial PRIMARY KEY, parent int DEFAULT pick(40), child int DEFAULT pick(40));
	CREATE INDEX ON edge (parent);
	SELECT setseed($seed);
	INSERT INTO event SELECT FROM generate_series(1, 300);
	INSERT INTO edge SELECT FROM generate_series(1, 55);
	SQL

my $by_id = 'PARTITION BY part ORDER BY at, id';
my $by_peers = 'PARTITION BY part ORDER BY at';
my %window_calls = (
	offsets =>
	  "lag(n) OVER w, lead(tag, 3, 'none') OVER w, lag(x, -1) OVER w, lag(n, 0) OVER w FROM event WINDOW w AS ($by_id)",
	mixed_order =>
	  'lag(id, 2) OVER w, row_number() OVER w FROM event WINDOW w AS (ORDER BY tag DESC, at NULLS FIRST, n DESC NULLS LAST, id)',
	ranks => "rank() OVER w, dense_rank() OVER w FROM event WINDOW w AS ($by_peers DESC)",
	running =>
	  "sum(n) OVER w, sum(price) OVER w, avg(price) OVER w, avg(n) OVER w, sum(id::int8) OVER w, count(tag) OVER w,
		sum(n * interval '1 h') OVER w, count(*) FILTER (WHERE n > 2) OVER w FROM event WINDOW w AS ($by_peers)",
	running_floats =>
	  "sum(x) OVER w, avg(x) OVER w, stddev(x) OVER w, corr(x, n) OVER w FROM event WINDOW w AS ($by_id ROWS UNBOUNDED PRECEDING)",
	converging =>
	  "max(n) OVER w, min(tag) OVER w, bool_or(n > 5) OVER w, first_value(x) OVER w, nth_value(tag, 4) OVER w,
		last_value(n) OVER w FROM event WINDOW w AS ($by_id)",
	frame_ends =>
	  "count(*) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING), max(n) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 FOLLOWING),
		first_value(n) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) FROM event WINDOW w AS ($by_id)",
	rows_frames =>
	  "sum(x) OVER (w ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING), array_agg(n) OVER (w ROWS BETWEEN 2 FOLLOWING AND 4 FOLLOWING),
		nth_value(n, 2) OVER (w ROWS 2 PRECEDING EXCLUDE CURRENT ROW) FROM event WINDOW w AS ($by_id)",
	range_frames =>
	  "sum(n) OVER (w RANGE BETWEEN 4 PRECEDING AND 2 FOLLOWING EXCLUDE TIES), count(*) OVER (w RANGE BETWEEN 6 PRECEDING AND 3 PRECEDING),
		min(n) OVER (w RANGE BETWEEN UNBOUNDED PRECEDING AND 3 FOLLOWING) FROM event WINDOW w AS ($by_peers)",
	descending_range =>
	  "sum(price) OVER ($by_peers DESC RANGE BETWEEN 5 PRECEDING AND 1 FOLLOWING) FROM event",
	time_range =>
	  "count(*) OVER (ORDER BY date '2000-01-01' + 3 * at RANGE '1 month' PRECEDING) FROM event",
	groups_frames =>
	  "sum(n) OVER (w GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP), count(*) OVER (w RANGE 7 PRECEDING),
		max(n) OVER (w GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) FROM event WINDOW w AS ($by_peers)",
	whole_partition =>
	  "max(n) OVER (PARTITION BY part), sum(price) OVER (PARTITION BY at / 10), count(*) OVER (), last_value(n) OVER w,
		nth_value(tag, 3) OVER w, first_value(x) OVER w FROM event WINDOW w AS ($by_id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
	rescanned =>
	  "ntile(4) OVER w, lag(n) OVER w, rank() OVER (ORDER BY n) FROM event WINDOW w AS ($by_id)");

sub name_columns
{
	my ($select_list) = @_;
	my $number = 0;

	return $select_list =~ s/(OVER (?:w|\([^()]*\)))(?=,| FROM)/"$1 AS c" . ++$number/ger;
}

my $reachable =
  'SELECT child FROM edge WHERE parent < 2 UNION SELECT child FROM r JOIN edge ON parent = node';
my $walk = 'SELECT parent, child, 1 FROM edge WHERE parent < 6
	UNION ALL SELECT e.parent, e.child, depth + 1 FROM r JOIN edge e ON e.parent = r.child WHERE depth < 6';
my %queries = (
	(map { $_ => 'SELECT id, ' . name_columns($window_calls{$_}) } keys %window_calls),
	duplicates =>
	  'SELECT n, row_number() OVER w, lag(n, 2) OVER w, sum(n) OVER (w ROWS UNBOUNDED PRECEDING) FROM event WINDOW w AS (ORDER BY n)',
	(   map {
			("top_$_" =>
				  "SELECT * FROM (SELECT part, at, $_() OVER ($by_peers DESC) AS r FROM event) ranked WHERE r < 4"
			)
		} qw(row_number rank dense_rank)),
	percentiles =>
	  q{SELECT part, percentile_disc(0.9) WITHIN GROUP (ORDER BY price) AS p90, count(*),
		percentile_disc(0.25) WITHIN GROUP (ORDER BY tag DESC) FILTER (WHERE n > 0) AS tag,
		percentile_cont(ARRAY[0, 0.5, 0.95, 1]) WITHIN GROUP (ORDER BY x) AS xs,
		percentile_cont(0.3) WITHIN GROUP (ORDER BY at * interval '1 day' DESC) AS span,
		mode() WITHIN GROUP (ORDER BY at) AS first_mode, mode() WITHIN GROUP (ORDER BY at DESC) AS last_mode
		FROM event GROUP BY ROLLUP (part)},
	small_groups =>
	  'SELECT at, percentile_cont(0.5) WITHIN GROUP (ORDER BY x), bit_and(n), bit_or(n::int2), bit_xor(n * 4294967297),
		regr_count(x, n), '
	  . join(', ',
		map { "round($_(x, n)::numeric + 0.0000001234, 5) AS $_" }
		  qw(corr covar_pop covar_samp regr_avgx regr_avgy regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy)
	  )
	  . ' FROM event GROUP BY at',
	reachable => "WITH RECURSIVE r (node) AS ($reachable) TABLE r",
	closure =>
	  'WITH RECURSIVE r AS (SELECT parent, child FROM edge UNION SELECT r.parent, e.child FROM r JOIN edge e ON e.parent = r.child) TABLE r',
	walks => "WITH RECURSIVE r (parent, child, depth) AS ($walk) TABLE r",
	paths =>
	  'WITH RECURSIVE r (node, path) AS (SELECT child, ARRAY[parent, child] FROM edge WHERE parent < 3
		UNION ALL SELECT child, path || child FROM r JOIN edge ON parent = node WHERE child <> ALL (path)) TABLE r',
	cycles =>
	  'WITH RECURSIVE r (node) AS (SELECT child FROM edge WHERE parent < 3 UNION ALL SELECT child FROM r JOIN edge ON parent = node)
		SEARCH DEPTH FIRST BY node SET position CYCLE node SET is_cycle USING path SELECT node, is_cycle FROM r',
	guarded =>
	  'WITH RECURSIVE r (node) AS (SELECT 1 UNION SELECT child FROM r JOIN edge ON parent = node
		WHERE NOT EXISTS (SELECT FROM event WHERE at = child AND n = 6)) SELECT node % 3, count(*) FROM r GROUP BY 1'
);

$db->create_stream_table($_, $queries{$_}) for sort keys %queries;
$db->assert_matches_query('the stream tables are built');

my $changes = <<~'SQL';
	SELECT setseed(:seed), 0.5 * random() ^ 4 AS fraction \gset
	BEGIN;
	DELETE FROM event WHERE random() < :fraction / 4;
	INSERT INTO event SELECT FROM generate_series(1, (:fraction * 70)::int);
	UPDATE event SET n = DEFAULT, x = DEFAULT, price = DEFAULT WHERE random() < :fraction / 4 + 0.002;
	UPDATE event SET at = DEFAULT, part = DEFAULT, tag = DEFAULT WHERE random() < :fraction / 4 + 0.002;
	UPDATE edge SET child = DEFAULT WHERE random() < :fraction / 2 + 0.02;
	UPDATE edge SET parent = DEFAULT WHERE random() < 0.02;
	COMMIT
	SQL
$db->assert_matches_query("after step $_", '\set seed ' . sin($seed + $_) . "\n$changes")
  for 1 .. $step_count;
$db->assert_matches_query('after all rows are deleted', 'DELETE FROM event; DELETE FROM edge');
is($db->run_sql('SELECT name FROM freshet.stream_tables WHERE full_refreshes > 0'),
	'', 'nothing was recomputed');

done_testing();
