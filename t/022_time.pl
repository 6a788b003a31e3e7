# Tests time-based refresh: queries that depend on the current time, and scheduled stream tables.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('time'))->start_applier;

$db->run_sql(<<~'SQL');
	CREATE TABLE event (id int PRIMARY KEY, at timestamptz);
	INSERT INTO event SELECT g, now() - g * interval '1 day' + interval '12 hours'
	  FROM generate_series(1, 30) g;
	SQL

my %time_queries = (
	recent => q{SELECT id FROM event WHERE at > now() - interval '7 days' AND at <= now()},
	shifted => q{SELECT id FROM event WHERE at + interval '7 days' > current_timestamp},
	aged => q{SELECT id FROM event WHERE now() - at < interval '7 days'},
	counted => q{SELECT count(*) FILTER (WHERE at > now() - interval '7 days') AS week,
	                    max(id) FILTER (WHERE at BETWEEN now() - interval '1 day' AND now()) AS day
	               FROM event},
	unmatched => q{SELECT g FROM generate_series(90, 110) g WHERE NOT EXISTS (
	                   SELECT FROM event WHERE id = g AND at > now() - interval '7 days')},
	calendar => q{SELECT day::date, count(id)
	                FROM generate_series(current_date - 3, current_date, '1 day') day
	                LEFT JOIN event ON at::date = day::date GROUP BY 1});

$db->create_stream_table($_, $time_queries{$_}) for sort keys %time_queries;
$db->assert_matches_query('queries on the current time are accepted in differential mode');

$db->run_sql(<<~'SQL');
	INSERT INTO event VALUES (100, now() - interval '7 days' + interval '3 s'),
	                         (101, now() + interval '3 s');
	SELECT freshet.sync();
	SQL
is($db->run_sql('SELECT id FROM recent WHERE id >= 100'),
	100, 'the result has the row about to expire, but not the future row');
$db->wait_until('SELECT array_agg(id) = ARRAY[101] FROM recent WHERE id >= 100');
pass('one row expires and the other appears without a write or a sync');
$db->assert_matches_query('all time-dependent tables match their queries afterwards');
is($db->run_sql('SELECT sum(full_refreshes) FROM freshet.stream_tables'),
	0, 'time-based refreshes need no full refresh');

$db->create_stream_table('refresh_time', 'SELECT now() AS at');
is( $db->run_sql(
		<<~'SQL') =~ s/.*\n//sr, 't', 'sync advances now() in a stream table to at least the time of the call');
	SELECT freshet.sync();
	SELECT clock_timestamp() AS called \gset
	SELECT freshet.sync();
	SELECT at >= :'called' FROM refresh_time;
	SQL
$db->drop_stream_table('refresh_time', keys %time_queries);

$db->run_sql(<<~'SQL');
	CREATE UNLOGGED TABLE scratch (n int);
	CREATE MATERIALIZED VIEW scratch_count AS SELECT count(*) AS n FROM scratch;
	CREATE FUNCTION stable_count() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM scratch';
	CREATE FUNCTION volatile_count() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM scratch';
	SQL

# Queries whose result can change without a decodable change, keyed by the dependency that the error
# message names.
my %unmaintainable_queries = (
	'unlogged table' => 'SELECT count(*) AS n FROM scratch',
	'materialized view' => 'TABLE scratch_count',
	'function stable_count' => 'SELECT stable_count() AS n',
	'function volatile_count' => 'SELECT volatile_count() AS n FROM event WHERE id = 1',
	'system catalog' => q{SELECT count(*) AS n FROM pg_class WHERE relname = 'marker'});

# Returns SQL that creates stream table $name with $schedule and refresh mode $mode.
sub build_scheduled_create_statement
{
	my ($name, $query, $schedule, $mode) = @_;

	return "SELECT freshet.create_stream_table('$name', \$\$$query\$\$, '$schedule', '$mode')";
}

for my $dependency (sort keys %unmaintainable_queries)
{
	my ($name, $query) = ($dependency =~ tr/ /_/r, $unmaintainable_queries{$dependency});

	like(
		$db->get_error(build_scheduled_create_statement($name, $query, 'continuous', 'auto')),
		qr/cannot maintain a stream table that uses $dependency.*give the stream table a schedule/s,
		"$dependency: a continuous schedule is rejected");
	like(
		$db->get_error(build_scheduled_create_statement($name, $query, '1s', 'differential')),
		qr/no delta rule for $dependency/,
		"$dependency: differential mode is rejected");
	$db->run_sql(build_scheduled_create_statement($name, $query, '200 ms', 'auto'));
}
$db->run_sql(
	build_scheduled_create_statement('hourly', 'SELECT stable_count() AS n', ' 1H30m ', 'auto'));
$db->run_sql(<<~'SQL');
	SELECT freshet.sync();
	INSERT INTO scratch VALUES (1);
	REFRESH MATERIALIZED VIEW scratch_count;
	CREATE TABLE marker ();
	SQL
for my $name (map { tr/ /_/r } sort keys %unmaintainable_queries)
{
	$db->wait_until("SELECT n = 1 FROM $name");
	is($db->get_table_status($name, 'strategy, full_refreshes > 0'),
		'full|t', "$name: is fully refreshed on its schedule");
}

$db->run_sql('SELECT freshet.sync()');
is($db->run_sql('TABLE hourly'), 0, 'sync does not refresh a scheduled table that is not due');
$db->run_sql(q{SELECT freshet.sync(name => 'hourly')});
is($db->run_sql('TABLE hourly'), 1, 'sync with the table name refreshes it before it is due');

for my $schedule ('soon', '0s', '-5 min', '')
{
	like(
		$db->get_error(build_scheduled_create_statement('never', 'SELECT 1', $schedule, 'auto')),
		qr/invalid schedule.*such as '30s'/s,
		"invalid schedule '$schedule' is rejected");
}

done_testing();
