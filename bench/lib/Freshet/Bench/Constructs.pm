# A query and a one-row change for each SQL construct, and the tables that they read.
package Freshet::Bench::Constructs;

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT = qw(get_constructs build_tables_sql);

# Returns SQL that creates the tables with $order_count orders.
#
# At any size a region has 10 customers, and a customer has 10 orders, scattered over the heap.
# Every tenth customer has no orders, and a tenth of the orders have no customer. A customer with an
# even id has one refund. placed_at steps by a day every 100 orders, so no row crosses a time filter
# during verification. By manager, the orders form a tree whose root is the last.
sub build_tables_sql
{
	my ($order_count) = @_;
	my $customer_count = int $order_count / 10;
	my $last_order = $customer_count * 10 - 1;

	return qq{
		CREATE AGGREGATE total (int) (sfunc = int4pl, stype = int);
		CREATE TABLE regions AS
		SELECT id, 'region ' || id AS name, nullif(id / 10 * 10, id) AS parent
		FROM generate_series(0, $customer_count / 10) id;
		CREATE TABLE customers AS
		SELECT id, id / 10 AS region, 500 AS credit FROM generate_series(0, $customer_count - 1) id;
		CREATE TABLE refunds AS
		SELECT id, id AS customer, 100 AS amount FROM generate_series(0, $customer_count - 1, 2) id;
		CREATE TABLE orders AS
		SELECT id, CASE WHEN id % 10 = 9 THEN -1 ELSE 1 END * (id % $customer_count) AS customer,
			1000 + id / $customer_count * 10 + id % 7 AS amount, id AS score, true AS paid,
			ARRAY[id % 5, id % 7] AS tags, now() - id / 100 * interval '1 day' AS placed_at,
			'' AS note, nullif($last_order - ($last_order - id - 1) / 10, id) AS manager
		FROM generate_series(0, $customer_count * 10 - 1) id;
		ALTER TABLE regions ADD PRIMARY KEY (id);
		ALTER TABLE customers ADD PRIMARY KEY (id);
		ALTER TABLE refunds ADD PRIMARY KEY (id);
		ALTER TABLE orders ADD PRIMARY KEY (id);
		CREATE INDEX ON regions (parent);
		CREATE INDEX ON refunds (customer);
		CREATE INDEX ON orders (customer);
		CREATE INDEX ON orders (manager);
		VACUUM ANALYZE regions, customers, refunds, orders};
}

# Each statement changes one row. :step counts from 0 and :id is 10 * :step, so order :id has the
# lowest amount of customer :id, who has a refund.
my $increase_amount = 'UPDATE orders SET amount = amount + 500 WHERE id = :id';
my $clear_paid = 'UPDATE orders SET paid = false WHERE id = :id';
my $reassign_order = 'UPDATE orders SET customer = customer + 9 WHERE id = :id';
my $change_region = 'UPDATE customers SET region = region + 1 WHERE id = :id';
my $orphan_refund = 'UPDATE refunds SET customer = -1 - id WHERE id = :id';
my $reassign_refund = 'UPDATE refunds SET customer = customer + 9 WHERE id = :id';
my $increase_min_score = 'UPDATE orders SET score = score + 1000 WHERE id = :step';
my $increment_score = 'UPDATE orders SET score = score + 1 WHERE id = :id';

my @constructs = (
	[
		'filter and projection',
		'SELECT id, amount * 2 AS twice FROM orders WHERE paid',
		$increase_amount
	],
	[
		'unreferenced column',
		'SELECT customer, sum(amount) FROM orders GROUP BY 1',
		q{UPDATE orders SET note = 'seen' WHERE id = :id}
	],

	[
		'inner join', 'SELECT o.id, region FROM orders o JOIN customers c ON c.id = customer',
		$change_region
	],
	[
		'LEFT JOIN',
		'SELECT c.id, o.id AS item FROM customers c LEFT JOIN orders o ON c.id = customer',
		$reassign_order
	],
	[
		'RIGHT JOIN', 'SELECT o.id, r.amount FROM refunds r RIGHT JOIN orders o USING (customer)',
		$orphan_refund
	],
	[
		'FULL JOIN',
		'SELECT c.id, o.id AS item FROM customers c FULL JOIN orders o ON c.id = customer',
		$reassign_order
	],
	[
		'nested outer joins under an aggregate',
		q{SELECT name, count(o.id) FROM regions r
		LEFT JOIN (customers c LEFT JOIN orders o ON c.id = customer) ON r.id = region GROUP BY 1},
		$change_region
	],
	[
		'LEFT JOIN with an inequality',
		q{SELECT c.id, o.id AS item FROM customers c
		LEFT JOIN orders o ON c.id = customer AND amount > 3 * credit - 100}, $increase_amount
	],

	[
		'EXISTS',
		'SELECT id FROM customers c WHERE EXISTS (SELECT FROM orders WHERE customer = c.id)',
		$reassign_order
	],
	[
		'NOT EXISTS',
		'SELECT id FROM customers c WHERE NOT EXISTS (SELECT FROM orders WHERE customer = c.id)',
		$reassign_order
	],
	[
		'IN', 'SELECT id FROM orders WHERE customer IN (SELECT customer FROM refunds)',
		$orphan_refund
	],
	[
		'NOT IN', 'SELECT id FROM orders WHERE customer NOT IN (SELECT customer FROM refunds)',
		$orphan_refund
	],
	[
		'ANY',
		q{SELECT id FROM customers c
		WHERE credit + 900 < ANY (SELECT amount FROM orders WHERE customer = c.id)}, $increase_amount
	],
	[
		'ALL',
		q{SELECT id FROM customers c
		WHERE credit + 900 > ALL (SELECT amount FROM orders WHERE customer = c.id)}, $increase_amount
	],
	[
		'EXISTS under OR',
		q{SELECT id FROM customers c
		WHERE credit = 0 OR EXISTS (SELECT FROM orders WHERE customer = c.id)}, $reassign_order
	],
	[
		'IN under CASE',
		q{SELECT id, CASE WHEN customer IN (SELECT customer FROM refunds) THEN 0 ELSE amount END
		FROM orders}, $orphan_refund
	],
	[
		'correlated scalar subquery',
		'SELECT id, (SELECT sum(amount) FROM orders WHERE customer = c.id) FROM customers c',
		$increase_amount
	],
	[
		'uncorrelated scalar subquery',
		'SELECT id, (SELECT sum(amount) FROM orders) FROM regions WHERE id < 10',
		$increase_amount
	],
	[
		'ARRAY subquery',
		q{SELECT id, ARRAY(SELECT amount FROM orders WHERE customer = c.id ORDER BY 1) AS amounts
		FROM customers c}, $increase_amount
	],
	[
		'LATERAL',
		q{SELECT id, amount FROM customers c,
		LATERAL (SELECT amount FROM orders WHERE customer = c.id ORDER BY 1 DESC LIMIT 2) largest},
		$increase_amount
	],
	[
		'set-returning function',
		'SELECT id, tag FROM orders, unnest(tags) tag',
		'UPDATE orders SET tags = tags || 9 WHERE id = :id'
	],
	[
		'CTE referenced twice',
		q{WITH totals AS (SELECT customer, sum(amount) FROM orders GROUP BY 1)
		SELECT a.customer, a.sum - b.sum AS lead
		FROM totals a JOIN totals b ON b.customer = a.customer + 1}, $increase_amount
	],

	[
		'SUM(CASE)',
		'SELECT customer, sum(CASE WHEN paid THEN amount ELSE 0 END) FROM orders GROUP BY 1',
		$clear_paid
	],
	[
		'SUM(CASE) over one group',
		'SELECT sum(CASE WHEN paid THEN amount ELSE 0 END) FROM orders', $clear_paid
	],
	[
		'SUM(CASE) over a FULL JOIN',
		q{SELECT c.id, sum(CASE WHEN paid THEN amount ELSE 0 END)
		FROM customers c FULL JOIN orders ON c.id = customer GROUP BY 1}, $clear_paid
	],
	[
		'FILTER', 'SELECT customer, count(*) FILTER (WHERE paid) FROM orders GROUP BY 1',
		$clear_paid
	],
	[
		'variance and stddev',
		'SELECT customer, variance(amount), stddev(amount) FROM orders GROUP BY 1',
		$increase_amount
	],
	[
		'bool_and and bool_or',
		'SELECT customer, bool_and(paid), bool_or(NOT paid) FROM orders GROUP BY 1', $clear_paid
	],
	[
		'DISTINCT aggregate',
		'SELECT customer, sum(DISTINCT amount) FROM orders GROUP BY 1',
		$increase_amount
	],
	[
		'MIN and MAX', 'SELECT customer, min(amount), max(amount) FROM orders GROUP BY 1',
		$increase_amount
	],
	[ 'MIN over one group', 'SELECT min(score) FROM orders', $increase_min_score ],
	[
		'expression over aggregates',
		'SELECT customer, sum(amount) / count(*) AS mean FROM orders GROUP BY 1 HAVING count(*) > 1',
		$increase_amount
	],
	[
		'GROUPING SETS',
		'SELECT customer, paid, sum(amount) FROM orders GROUP BY GROUPING SETS (customer, paid)',
		$increase_amount
	],
	[
		'ROLLUP', 'SELECT customer, paid, sum(amount) FROM orders GROUP BY ROLLUP (customer, paid)',
		$increase_amount
	],
	[
		'CUBE', 'SELECT customer, paid, sum(amount) FROM orders GROUP BY CUBE (customer, paid)',
		$increase_amount
	],
	[
		'ordered aggregate',
		'SELECT customer, array_agg(id ORDER BY amount, id) FROM orders GROUP BY 1',
		$increase_amount
	],
	[
		'JSON aggregate',
		'SELECT customer, jsonb_object_agg(id, amount) FROM orders GROUP BY 1',
		$increase_amount
	],
	[
		'percentile',
		q{SELECT customer, percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) AS median
		FROM orders GROUP BY 1}, $increase_amount
	],
	[
		'user-defined aggregate',
		'SELECT customer, total(amount) FROM orders GROUP BY 1',
		$increase_amount
	],

	[ 'DISTINCT', 'SELECT DISTINCT customer FROM orders', $reassign_order ],
	[
		'DISTINCT ON',
		'SELECT DISTINCT ON (customer) customer, id FROM orders ORDER BY customer, amount, id',
		$increase_amount
	],
	(   map {
			[ $_, "SELECT customer FROM orders $_ SELECT customer FROM refunds", $reassign_refund ]
		  }
		  map { ($_, "$_ ALL") } qw(UNION INTERSECT EXCEPT)),

	[
		'window function',
		q{SELECT id, rank() OVER by_amount, sum(amount) OVER by_amount FROM orders
		WINDOW by_amount AS (PARTITION BY customer ORDER BY amount)}, $increase_amount
	],
	[ 'LIMIT', 'SELECT id, score FROM orders ORDER BY score, id LIMIT 10', $increase_min_score ],
	[
		'LIMIT with OFFSET',
		'SELECT id, score FROM orders ORDER BY score, id LIMIT 10 OFFSET 20',
		$increase_min_score
	],
	[
		'WITH TIES', 'SELECT id, score FROM orders ORDER BY score FETCH FIRST 10 ROWS WITH TIES',
		$increase_min_score
	],
	[
		'top-N per group',
		q{SELECT customer, id FROM (
			SELECT customer, id, row_number() OVER (PARTITION BY customer ORDER BY amount, id)
			FROM orders) ranked WHERE row_number <= 3}, $increase_amount
	],
	[
		'comparison with a global value',
		q{SELECT customer, sum(score) FROM orders GROUP BY 1
		HAVING sum(score) < (SELECT avg(score) * 10 FROM orders)}, $increment_score
	],

	[
		'filter on now()',
		q{SELECT id, amount FROM orders WHERE placed_at > now() - interval '7 days'},
		$increase_amount
	],
	[
		'filter on current_date',
		'SELECT customer, sum(amount) FROM orders WHERE placed_at > current_date - 7 GROUP BY 1',
		$increase_amount
	],
	[
		'date_trunc on timestamptz',
		q{SELECT date_trunc('hour', placed_at), sum(amount) FROM orders GROUP BY 1},
		$increase_amount
	],
	[
		'WITH RECURSIVE, changed outside it',
		q{WITH RECURSIVE tree AS (
			SELECT id, id AS root FROM regions WHERE parent IS NULL
			UNION ALL SELECT r.id, root FROM regions r JOIN tree ON tree.id = parent)
		SELECT root, sum(credit) FROM tree JOIN customers ON region = tree.id GROUP BY 1},
		'UPDATE customers SET credit = credit + 1 WHERE id = :id'
	],

	# These have all rows in one partition, group or graph.
	(   map { [ "one partition: $_->[0]", "SELECT id, $_->[1] FROM orders", $_->[2] ] } (
			[
				'lag and lead', 'lag(amount) OVER (ORDER BY id), lead(amount) OVER (ORDER BY id)',
				$increase_amount
			],
			[ 'ROWS frame', 'avg(amount) OVER (ORDER BY id ROWS 6 PRECEDING)', $increase_amount ],
			[
				'RANGE frame', 'sum(amount) OVER (ORDER BY score RANGE 6 PRECEDING)',
				$increase_amount
			],
			[ 'rank', 'rank() OVER (ORDER BY score)', $increment_score ],
			[ 'running sum', 'sum(amount) OVER (ORDER BY id DESC)', $increase_amount ],
			[
				'first_value', 'amount - first_value(amount) OVER (ORDER BY id DESC)',
				$increase_amount
			],
			[ 'whole-partition max', 'max(score) OVER () - amount', $increase_amount ])),
	[
		'one partition: top-k',
		'SELECT * FROM (SELECT id, dense_rank() OVER (ORDER BY score) FROM orders) ranked WHERE dense_rank <= 10',
		$increase_min_score
	],
	(   map {
			[ "one group: $_->[0]", "SELECT $_->[1], sum(score) FROM orders", $increase_min_score ]
		} ( [ 'percentile', 'percentile_cont(0.95) WITHIN GROUP (ORDER BY score)' ],
			[ 'mode', 'mode() WITHIN GROUP (ORDER BY score / 10)' ],
			[ 'corr', 'round(corr(score, amount)::numeric, 6)' ],
			[ 'bit_or', 'bit_or(score)' ])),
	(   map {
			[
				"one graph: $_",
				"WITH RECURSIVE chart AS (SELECT id, 0 AS depth FROM orders WHERE manager IS NULL
				$_ SELECT o.id, depth + 1 FROM chart JOIN orders o ON manager = chart.id) TABLE chart",
				'UPDATE orders SET manager = (SELECT max(id) FROM orders) WHERE id = :id'
			]
		} 'UNION ALL',
		'UNION'),

	[
		'three LEFT JOINs',
		q{SELECT o.id, c.credit, r.name, f.amount FROM orders o LEFT JOIN customers c ON c.id = o.customer
		LEFT JOIN regions r ON r.id = c.region LEFT JOIN refunds f ON f.customer = o.customer},
		$reassign_order
	],
	[
		'two FULL JOINs',
		q{SELECT o.id, c.credit, f.amount FROM orders o FULL JOIN customers c ON c.id = o.customer
		FULL JOIN refunds f ON f.customer = c.id}, $reassign_order
	],
	[
		'visits: lag, running sum and GROUP BY',
		q{SELECT customer, visit, count(*) FROM (
			SELECT customer, sum(is_new::int) OVER (PARTITION BY customer ORDER BY id) AS visit FROM (
			SELECT id, customer, amount - lag(amount) OVER (PARTITION BY customer ORDER BY id) > 12 AS is_new
			FROM orders) gaps) visits GROUP BY 1, 2}, $increase_amount
	]);

# Returns a list of [name, query, change].
sub get_constructs
{
	return @constructs;
}

1;
