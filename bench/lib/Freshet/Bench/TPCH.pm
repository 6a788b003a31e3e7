# The TPC-H schema, and deterministic batches of changes to it.
package Freshet::Bench::TPCH;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Bench;
use PostgreSQL::Test::Utils;

our @EXPORT = qw(read_tpch_queries load_tpch build_tpch_batches build_mixed_batch);

my %columns = (
	region => 'r_regionkey int PRIMARY KEY, r_name text, r_comment text',
	nation => 'n_nationkey int PRIMARY KEY, n_name text, n_regionkey int, n_comment text',
	supplier => q{s_suppkey int PRIMARY KEY, s_name text, s_address text, s_nationkey int,
		s_phone text, s_acctbal numeric(15, 2), s_comment text},
	customer => q{c_custkey int PRIMARY KEY, c_name text, c_address text, c_nationkey int,
		c_phone text, c_acctbal numeric(15, 2), c_mktsegment text, c_comment text},
	part => q{p_partkey int PRIMARY KEY, p_name text, p_mfgr text, p_brand text, p_type text,
		p_size int, p_container text, p_retailprice numeric(15, 2), p_comment text},
	partsupp => q{ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost numeric(15, 2),
		ps_comment text, PRIMARY KEY (ps_partkey, ps_suppkey)},
	orders => q{o_orderkey int PRIMARY KEY, o_custkey int, o_orderstatus text,
		o_totalprice numeric(15, 2), o_orderdate date, o_orderpriority text, o_clerk text,
		o_shippriority int, o_comment text},
	lineitem => q{l_orderkey int, l_partkey int, l_suppkey int, l_linenumber int,
		l_quantity numeric(15, 2), l_extendedprice numeric(15, 2), l_discount numeric(15, 2),
		l_tax numeric(15, 2), l_returnflag text, l_linestatus text, l_shipdate date,
		l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text,
		l_comment text, PRIMARY KEY (l_orderkey, l_linenumber)});

# Those that the queries need as PostgreSQL executes them. A probe with no index gets a mirror.
my @indexes = (
	'lineitem (l_partkey, l_suppkey)',
	'lineitem (l_suppkey)',
	'orders (o_custkey)',
	'partsupp (ps_suppkey)');

# Returns a list of name => SQL pairs. Exits successfully if $directory is not set.
sub read_tpch_queries
{
	my ($directory) = @_;

	if (!$directory)
	{
		print_lines('Skipping TPC-H: set BENCH_TPCH to the directory of its tables and queries.',
			'');
		exit;
	}
	die "BENCH_TPCH must be the absolute path of a world-readable directory: $directory\n"
	  unless $directory =~ m{^/} && -d $directory;
	return map { ("q$_", slurp_file("$directory/q$_.sql") =~ s/;\s*\z//r) } split ' ',
	  get_setting('queries', join ' ', 1 .. 22);
}

# Creates and loads each table from <table>.csv in $directory. A header line is optional.
sub load_tpch
{
	my ($client, $directory) = @_;

	for my $table (sort keys %columns)
	{
		my $path = "$directory/$table.csv";

		open my $file, '<', $path or die "could not open $path: $!\n";
		my $has_header = readline($file) =~ /^"?[a-z]/i ? 'true' : 'false';
		close $file;
		$path =~ s/'/''/g;
		$client->run_sql("CREATE TABLE $table ($columns{$table});\n"
			  . "\\copy $table FROM '$path' (FORMAT csv, HEADER $has_header)");
	}
	$client->run_sql("CREATE INDEX ON $_") for @indexes;
	$client->run_sql('VACUUM ANALYZE');
	return;
}

# Returns an ANY (...) expression for $count values of $key, possibly with duplicates. The sample
# depends on $seed and not on the plan.
sub _build_key_sample
{
	my ($count, $key, $table, $seed) = @_;

	return "ANY (ARRAY(SELECT (SELECT min($key) FROM $table WHERE $key >= start)
		FROM generate_series(1, $count) n,
		     LATERAL (SELECT abs(hashint8extended(n, $seed) % (SELECT max($key) FROM $table))::int) s (start)))";
}

# Returns SQL that copies $count orders with their line items. The copies get different prices,
# because a tie at a query's LIMIT would make its result nondeterministic.
sub _build_order_inserts
{
	my ($count, $seed) = @_;
	my $orders = _build_key_sample($count, 'o_orderkey', 'orders', $seed);

	return qq{
		WITH keys AS (
			SELECT *, (SELECT max(o_orderkey) FROM orders)
				+ row_number() OVER (ORDER BY o_orderkey) AS new_key
			FROM orders WHERE o_orderkey = $orders),
		new_orders AS (
			INSERT INTO orders
			SELECT new_key, o_custkey, o_orderstatus, o_totalprice + new_key % 9973 / 100.0 + 1,
				o_orderdate, o_orderpriority, o_clerk, o_shippriority, o_comment FROM keys)
		INSERT INTO lineitem
		SELECT new_key, l_partkey, l_suppkey, l_linenumber, l_quantity,
			l_extendedprice + new_key % 9973 / 100.0 + 1, l_discount, l_tax, l_returnflag,
			l_linestatus, l_shipdate, l_commitdate, l_receiptdate, l_shipinstruct, l_shipmode,
			l_comment
		FROM lineitem JOIN keys ON o_orderkey = l_orderkey};
}

# Returns SQL that deletes $count orders with their line items.
sub _build_order_deletes
{
	my ($count, $seed) = @_;
	my $orders = _build_key_sample($count, 'o_orderkey', 'orders', $seed);

	return qq{
		WITH deleted AS (DELETE FROM orders WHERE o_orderkey = $orders RETURNING o_orderkey)
		DELETE FROM lineitem USING deleted WHERE l_orderkey = o_orderkey};
}

# Returns SQL that updates $count orders with their line items. l_quantity may exceed dbgen's
# maximum of 50; otherwise almost no order would reach the threshold of query 18.
sub _build_order_updates
{
	my ($count, $seed) = @_;
	my $orders = _build_key_sample($count, 'o_orderkey', 'orders', $seed);

	return qq{
		UPDATE lineitem SET l_quantity = (l_quantity + 24) % 60 + 1,
			l_discount = (l_discount + 0.03) % 0.11, l_returnflag = translate(l_returnflag, 'AR', 'RA'),
			l_shipdate = l_shipdate + 20, l_receiptdate = l_receiptdate + 20
		WHERE l_orderkey = $orders;
		UPDATE orders SET o_orderdate = o_orderdate + 20,
			o_orderstatus = translate(o_orderstatus, 'FO', 'OF')
		WHERE o_orderkey = $orders};
}

# Returns SQL that updates $count customers and parts, and $count / 10 suppliers. Customers and
# parts copy the next key's values, so that they stay in the domains that the queries filter on.
sub _build_dimension_updates
{
	my ($count, $seed) = @_;
	my $customers = _build_key_sample($count, 'c_custkey', 'customer', $seed);
	my $parts = _build_key_sample($count, 'p_partkey', 'part', $seed);
	my $suppliers = _build_key_sample("$count / 10", 's_suppkey', 'supplier', $seed);

	return qq{
		UPDATE customer c SET (c_nationkey, c_phone, c_acctbal, c_mktsegment) =
			(o.c_nationkey, o.c_phone, o.c_acctbal, o.c_mktsegment)
		FROM customer o WHERE o.c_custkey = c.c_custkey + 1 AND c.c_custkey = $customers;
		UPDATE part p SET (p_name, p_brand, p_type, p_size, p_container) =
			(o.p_name, o.p_brand, o.p_type, o.p_size, o.p_container)
		FROM part o WHERE o.p_partkey = p.p_partkey + 1 AND p.p_partkey = $parts;
		UPDATE partsupp SET ps_availqty = (ps_availqty + 5000) % 10000,
			ps_supplycost = (ps_supplycost + 500) % 1000 WHERE ps_partkey = $parts;
		UPDATE supplier SET s_nationkey = (s_nationkey + 1) % 25, s_acctbal = s_acctbal + 1
		WHERE s_suppkey = $suppliers};
}

# Returns SQL that moves one nation to another region.
sub _build_nation_update
{
	my ($seed) = @_;

	return 'UPDATE nation SET n_regionkey = (n_regionkey + 1) % 5 WHERE n_nationkey = '
	  . _build_key_sample(1, 'n_nationkey', 'nation', $seed);
}

# Returns SQL that rotates the names of all regions.
sub _build_region_update
{
	return q{UPDATE region r SET r_name = o.r_name FROM region o
		WHERE o.r_regionkey = (r.r_regionkey + 1) % 5};
}

# Returns SQL that deletes, inserts and reprices $count orders each, and updates about 30 dimension
# rows.
sub build_mixed_batch
{
	my ($count, $seed) = @_;
	my $repriced = _build_key_sample($count, 'o_orderkey', 'orders', 3 * $seed + 2);

	return join ';', _build_order_deletes($count, 3 * $seed),
	  _build_order_inserts($count, 3 * $seed + 1),
	  "UPDATE lineitem SET l_extendedprice = l_extendedprice + 1, l_discount = (l_discount + 0.03) % 0.11 WHERE l_orderkey = $repriced",
	  "UPDATE orders SET o_totalprice = o_totalprice + 1 WHERE o_orderkey = $repriced",
	  _build_dimension_updates(5, $seed) =~ s{5 / 10}{1}r;
}

# Returns a list of [title, script], one for each kind of batch. The small batches change $count
# orders. The large ones also affect highly selective queries.
sub build_tpch_batches
{
	my ($count, $seed) = @_;

	return (
		[ "$count new orders", _build_order_inserts($count, 3 * $seed) ],
		[ "$count deleted orders", _build_order_deletes($count, 3 * $seed + 1) ],
		[ "$count updated orders", _build_order_updates($count, 3 * $seed + 2) ],
		[ '10 customers, 10 parts and a supplier', _build_dimension_updates(10, $seed) ],
		[
			'a tenth of the orders',
			_build_order_updates('(SELECT count(*) / 10 FROM orders)', -$seed)
		],
		[
			'a tenth of the parts, and customers and suppliers',
			_build_dimension_updates('(SELECT count(*) / 10 FROM part)', -$seed)
		],
		[ 'a nation moves to another region', _build_nation_update($seed) ],
		[ 'all regions are renamed', _build_region_update() ]);
}

1;
