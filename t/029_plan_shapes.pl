# Checks how much state the compiler's plans keep, and which indexes their joins use.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use List::Util qw(uniq);
use Test::More;

my $db = Freshet::Database->new(start_server('plan_shapes', 'autovacuum = off'))->start_applier;

# Returns how many operators of stream table "result" have the rule $rule.
sub count_operators
{
	my ($rule) = @_;
	my $explanation = $db->run_sql(q{SELECT freshet.explain_stream_table('result', 'json')});

	return scalar uniq $explanation =~ /"Node": (\d+),\s*"Rule": "$rule"/g;
}

# Creates "result", checks it before and after $change, calls $check, and drops it. Only the
# comparison runs without JIT, which takes minutes for the CUBE.
sub check_query
{
	my ($name, $query, $change, $check) = @_;

	$db->create_stream_table('result', $query);
	$db->assert_matches_query("$name: is built", 'SET jit = off');
	$db->assert_matches_query("$name: applies a change", "SET jit = off; $change");
	is($db->get_table_status('result', 'full_refreshes'), 0, "$name: is not recomputed");
	$check->();
	$db->drop_stream_table('result');
	return;
}

$db->run_sql(<<~'SQL');
	CREATE TABLE part (id int PRIMARY KEY, next int, weight int);
	CREATE INDEX ON part (next);
	INSERT INTO part SELECT id, nullif(id + 1, 7), id % 5 FROM generate_series(1, 3000) id;
	CREATE TABLE flags (id int PRIMARY KEY); INSERT INTO flags VALUES (5), (1234), (4095);
	SELECT freshet.create_stream_table('kept', 'TABLE flags');
	SQL
my $part_change =
  'UPDATE part SET next = next + 1, weight = 9 WHERE id % 500 = 3; DELETE FROM part WHERE id = (SELECT max(id) - 40 FROM part)';
my %stateless_queries = (
	'NOT EXISTS' =>
	  'SELECT id FROM part a WHERE NOT EXISTS (SELECT FROM part WHERE next = a.id AND weight < 4)',
	'IN' => 'SELECT id FROM part WHERE id IN (SELECT next FROM part)',
	'FULL JOIN' => 'SELECT a.id, b.weight FROM part a FULL JOIN part b ON b.id = a.next',
	'a chain of 30 LEFT JOINs' => 'SELECT p0.id, p29.weight FROM part p0 '
	  . join(' ', map { "LEFT JOIN part p$_ ON p$_.id = p@{[ $_ - 1 ]}.next" } 1 .. 29));
for my $name (sort keys %stateless_queries)
{
	check_query($name, $stateless_queries{$name},
		$part_change,
		sub { is($db->get_table_status('result', 'state_bytes'), 0, "$name: stores nothing") });
}

check_query(
	'a CTE that is read twice',
	'WITH totals AS (SELECT weight, count(*), sum(id) FROM part GROUP BY 1)
	SELECT a.count, b.sum FROM totals a JOIN totals b ON b.weight > a.weight',
	$part_change,
	sub { is(count_operators('Aggregate'), 1, 'its references share one Aggregate') });

my $bits = join ', ', map { 'id & ' . 2**$_ } 0 .. 11;
my $names = join ', ', map { "b$_" } 1 .. 12;
check_query(
	'a CUBE of 12 columns',
	"SELECT $names, count(*), GROUPING(b1, b3) FROM (SELECT $bits FROM flags) bits ($names) GROUP BY CUBE ($names)",
	'UPDATE flags SET id = 77 WHERE id = 5',
	sub { is(count_operators('Aggregate'), 2, 'its sets with a key share one Aggregate') });

# Without GROUPING, only the set's number distinguishes a NULL key from an omitted one.
check_query(
	'a CUBE of nullable columns',
	'SELECT a, b, c, d, e, f, count(*) FROM (SELECT '
	  . join(', ', map { "nullif(id % $_, 0)" } 2 .. 7)
	  . ' FROM flags) remainders (a, b, c, d, e, f) GROUP BY CUBE (a, b, c, d, e, f)',
	'UPDATE flags SET id = 5 WHERE id = 77',
	sub { is(count_operators('Aggregate'), 2, 'its sets with a key share one Aggregate') });

# Joins on operators that only GiST and GIN serve.
$db->run_sql(<<~'SQL');
	CREATE TABLE booking (id int PRIMARY KEY, during int4range, tags int[], area box);
	CREATE TABLE request (LIKE booking INCLUDING INDEXES);
	INSERT INTO booking SELECT id, int4range(id, id + 2), ARRAY[id, id + 1], box(point(id, 0), point(id + 1, 1))
	  FROM generate_series(1, 3000) id;
	INSERT INTO request SELECT * FROM booking WHERE id % 100 = 0;
	SQL
my $request_change =
  'UPDATE request r SET (during, tags, area) = (SELECT during, tags, area FROM booking WHERE id = lower(r.during) + 1)';
for my $case ([qw(during gist)], [qw(tags gin)], [qw(area gist)])
{
	my ($column, $method) = @$case;
	my $index = "CREATE INDEX CONCURRENTLY ON public.booking USING $method ($column)";
	my $assert_index_scan = sub {
		my $plan =
		  $db->run_sql(q{SELECT freshet.explain_stream_table('result', with_analyze => true)});

		like($plan, qr/Index Cond: \(.*&&/, "$column: a probe uses the index of $_[0]");
	};

	check_query(
		"a join on $column",
		"SELECT r.id, b.id AS booking FROM request r JOIN booking b ON b.$column && r.$column",
		$request_change,
		sub {
			$assert_index_scan->('a mirror');
			like($db->get_source_status('booking', 'advice'),
				qr/\Q$index\E/, "$column: advice names the index");
			$db->run_sql($index);
			$db->wait_for_source('booking', q{source_access = 'in_place'});
			$db->assert_matches_query("$column: the join continues in place", $request_change);
			$assert_index_scan->('the source');
		});
}

done_testing();
