# Partitioned sources are read in place, and partition DDL costs no scan of the other partitions.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('partitions', 'autovacuum = off'))->start_applier;
my $changes = 'UPDATE readings SET value = value + 1 WHERE customer = 50;
	UPDATE customers SET region = region + 1 WHERE id = 100';
my %queries = (
	rollup =>
	  'SELECT day, count(*), sum(value), avg(price), stddev(price) FROM readings GROUP BY 1',
	total => 'SELECT count(*), sum(value::float8), bool_and(value > 1) FROM readings',
	by_price => 'SELECT price::float8, sum(price) FROM readings GROUP BY price',
	extremes =>
	  'SELECT customer % 5, min(value), max(day), count(DISTINCT day) FROM readings GROUP BY 1',
	joined => 'SELECT region, sum(value) FROM readings JOIN customers ON id = customer GROUP BY 1',
	filtered => 'SELECT value % 3 FROM readings WHERE customer < 60',
	by_leaf => 'SELECT tableoid AS leaf, count(*) FROM readings GROUP BY 1',
	latest => 'SELECT DISTINCT ON (customer) customer, day FROM readings ORDER BY 1, 2 DESC');

sub add_rows
{
	my ($table, $day) = @_;

	return "INSERT INTO $table (day, customer, value, price)
		SELECT $day, id, id * $day, round(id % 4, $day) FROM generate_series(1, 3000) id";
}

$db->run_sql(
	<<~'SQL' . join(';', add_rows('readings', 1), add_rows('day_2', 2), add_rows('readings', 9)));
	CREATE TABLE customers (id int PRIMARY KEY, region int);
	INSERT INTO customers SELECT id, id % 7 FROM generate_series(1, 3000) id;
	CREATE TABLE readings (day int, customer int, value int, price numeric, PRIMARY KEY (customer, day))
	    PARTITION BY LIST (day);
	CREATE TABLE day_1 PARTITION OF readings FOR VALUES IN (1);
	CREATE TABLE day_2 (price numeric, value int, customer int NOT NULL, day int NOT NULL);
	CREATE TABLE day_9 PARTITION OF readings FOR VALUES IN (9);
	SQL
$db->create_stream_table($_, $queries{$_}) for sort keys %queries;
$db->create_stream_table('lagging', $queries{joined});
$db->assert_matches_query('stream tables over a partitioned table are built');
is($db->get_source_status('readings', 'source_access'), 'in_place', 'it is read in place');

# The lagging table meets all the commands in one refresh.
$db->alter_stream_table('lagging', q{status => 'suspended'});
$db->remove_expected_query('lagging');
my $scan_count_query = q{SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'day_9'};
for my $command (
	'ALTER TABLE readings ATTACH PARTITION day_2 FOR VALUES IN (2)',
	'CREATE TABLE day_3 PARTITION OF readings FOR VALUES IN (3);' . add_rows('readings', 3),
	'UPDATE readings SET day = 3, customer = -customer WHERE day = 2 AND customer > 2900',
	'ALTER TABLE readings DETACH PARTITION day_2 CONCURRENTLY',
	'BEGIN; TRUNCATE day_3; INSERT INTO readings VALUES (3, 50, 1, 1); COMMIT',
	'DELETE FROM day_2 WHERE customer < 20; ALTER TABLE readings ATTACH PARTITION day_2 FOR VALUES IN (2)',
	'DROP TABLE day_1')
{
	$db->assert_matches_query('after ' . ($command =~ s/\s+/ /gr),
		"$changes; SELECT freshet.sync(); $command; SELECT freshet.sync(); $changes");
}
$db->alter_stream_table('lagging', q{status => 'active'});
$db->set_expected_query('lagging', $queries{joined});
$db->assert_matches_query('a suspended table catches up');
is($db->run_sql('SELECT name FROM freshet.stream_tables WHERE full_refreshes > 0'),
	'', 'nothing was recomputed');

my $scan_count = $db->query_final_statistics($scan_count_query);
$db->run_sql('SELECT freshet.sync(); DROP TABLE day_2; SELECT freshet.sync()');
is($db->query_final_statistics($scan_count_query),
	$scan_count, 'dropping a partition scans no other');
$db->assert_matches_query('the tables are right after that');
is( $db->run_sql('SELECT sum(freshet.verify_stream_table(name::text)) FROM freshet.stream_tables'),
	0, 'they verify');

$db->alter_stream_table('joined', q{source_access => 'mirror'});
$db->assert_matches_query('one table changes to a mirror', $changes);
unlike($db->run_sql(q{SELECT freshet.explain_stream_table('joined')}),
	qr/PartialAggregate/, 'it keeps no state by partition');
$db->drop_stream_table('joined');

# A self join's rows derive from two partitions.
my $self_join = 'SELECT count(*) FROM readings a JOIN readings b USING (customer)';
{
	local $Freshet::Database::source_access = 'in_place';
	$db->create_stream_table('forced', $self_join);
}
$db->create_stream_table('pairs', $self_join);
$db->wait_for_source('readings', q{source_access = 'both'});
$db->assert_matches_query('a self join is built');
$db->assert_matches_query('it loses a partition', 'DROP TABLE day_3');
is($db->run_sql('SELECT name FROM freshet.stream_tables WHERE full_refreshes > 0'),
	'forced', 'it is recomputed only if it may not use a mirror');

done_testing();
