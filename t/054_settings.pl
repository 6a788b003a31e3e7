# Each setting takes effect without a server restart, and none changes a query result.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('settings'))->start_applier;
my @source_tables = qw(a b c d);

sub get_last_refresh_reason
{
	return $db->run_sql(
		q{SELECT reason FROM freshet.refresh_history WHERE name = 'joined'::regclass
		ORDER BY started_at DESC LIMIT 1});
}

sub count_log_matches
{
	my ($pattern) = @_;

	return scalar(() = $db->read_applier_log =~ /$pattern/g);
}

# Recreates stream table joined, which discards its measured costs, and waits until it is in the
# main lane.
sub recreate_joined_table
{
	$db->run_sql('VACUUM ANALYZE ' . join ', ', @source_tables);
	$db->run_sql('DROP TABLE IF EXISTS joined');
	$db->create_stream_table(
		'joined',
		'SELECT id, a.n + b.n + c.n + d.n AS n FROM a JOIN b USING (id) '
		  . 'JOIN c USING (id) JOIN d USING (id)',
		'auto');
	$db->wait_for_table('joined', q{lane = 'main'});
	return;
}

# Returns a transaction that updates the first $row_count rows of each of @tables.
sub build_update_transaction
{
	my ($row_count, @tables) = @_;

	return join '', 'BEGIN;', map({ "UPDATE $_ SET n = n + 1 WHERE id <= $row_count;" } @tables),
	  'COMMIT';
}

$db->run_sql(
	"CREATE TABLE $_ (id int PRIMARY KEY, n int);
	INSERT INTO $_ SELECT g, g FROM generate_series(1, 10000) g") for @source_tables;
is( $db->run_sql(
		q{LOAD 'freshet'; SELECT count(*), count(min_val), count(max_val), count(unit)
		FROM pg_settings WHERE name ~ '^freshet\.'}) =~ s/^(\d+)\|\1\|\1\|[1-9]\d*$/bounded/r,
	'bounded',
	'every setting has a minimum and a maximum');
$db->assert_error(
	'a value out of range is rejected',
	q{LOAD 'freshet'; SET freshet.max_workers = 0},
	'outside the valid range');

$db->set_config('freshet.main_lane_budget', '1min');
recreate_joined_table();
$db->assert_matches_query('an update of 10% of the rows is applied with default thresholds',
	build_update_transaction(1000, @source_tables));
is(get_last_refresh_reason(), 'its sources changed', 'that refresh is incremental');

$db->set_config('freshet.recompute_ratio', 0.01);
recreate_joined_table();
$db->assert_matches_query(
	'the same update is applied with a lower recompute_ratio',
	build_update_transaction(1000, @source_tables));
like(get_last_refresh_reason(), qr/recompute_ratio/,
	'exceeding recompute_ratio causes a full refresh');
$db->assert_matches_query(
	'a second update past recompute_ratio is applied',
	build_update_transaction(1000, @source_tables));
is(count_log_matches('"joined".* 0\.\d+ of its.*recompute_ratio is 0.01.*raise'),
	1, 'exceeding recompute_ratio is logged once');

$db->set_config('freshet.recompute_ratio', 0.2);
$db->set_config('freshet.join_correction_threshold', 2);
recreate_joined_table();
$db->assert_matches_query('the same update is applied with a lower join_correction_threshold',
	build_update_transaction(1000, @source_tables));
like(get_last_refresh_reason(), qr/join_correction_threshold/,
	'the refresh reason names join_correction_threshold');
is(count_log_matches('changed 4 inputs.*join_correction_threshold is 2'),
	1, 'exceeding join_correction_threshold is logged once');
$db->set_config("freshet.$_") for qw(recompute_ratio join_correction_threshold);

my $statement_count_query = q{SELECT jsonb_array_length(
	freshet.explain_stream_table('joined', 'json')::jsonb #> '{Statements,0,Delta SQL}')};
is($db->run_sql($statement_count_query), 4, 'a join has one delta statement per term');
$db->set_config('freshet.deep_join_threshold', 2);
recreate_joined_table();
is($db->run_sql($statement_count_query),
	12, 'past deep_join_threshold, a join has one delta statement per step');
$db->assert_matches_query(
	'the result is correct past deep_join_threshold',
	build_update_transaction(5, @source_tables));
is(count_log_matches('has 4 inputs.*deep_join_threshold is 2'),
	1, 'exceeding deep_join_threshold is logged once');
$db->set_config('freshet.deep_join_threshold');

my $refresh_count = $db->get_table_status('joined', 'incremental_refreshes');
$db->set_config('freshet.wal_max_changes_per_poll', 10);
$db->wait_until(q{now() > pg_conf_load_time() + '1.5 s'});
$db->assert_matches_query('20 transactions are applied with a small wal_max_changes_per_poll',
	join ';', (build_update_transaction(10, 'a')) x 20);
is($db->get_table_status('joined', 'incremental_refreshes') - $refresh_count,
	20, 'wal_max_changes_per_poll ends the batch after each transaction');
is(count_log_matches('reached 10 changes.*wal_max_changes_per_poll is 10'),
	1, 'reaching wal_max_changes_per_poll is logged once');
$db->set_config('freshet.wal_max_changes_per_poll');

$db->set_config('freshet.wal_max_lag_bytes', '64kB');
my $walsender_pid = $db->run_sql('SELECT active_pid FROM pg_replication_slots');
kill 'STOP', $walsender_pid;
$db->run_sql(build_update_transaction(2000, 'a'));
is($db->get_source_status('a', 'status'),
	'behind', 'a source whose lag exceeds wal_max_lag_bytes has status behind');
$db->wait_until(
	"pg_read_file('" . $db->get_applier_log_path . q{') ~ '\d+ bytes behind.*wal_max_lag_bytes'});
kill 'CONT', $walsender_pid;
$db->assert_matches_query('the table catches up after the walsender resumes');
$db->wait_for_source('a', q{status = 'streaming'});

$db->set_config('freshet.main_lane_budget', '1ms');
$db->assert_matches_query('a large update is applied with a main_lane_budget of 1 ms',
	build_update_transaction(10000, 'a'));
$db->run_sql(build_update_transaction(300, @source_tables))
  until $db->get_table_status('joined', 'lane') eq 'pool';
$db->assert_matches_query('the table is correct after it moves to the pool');
$db->set_config('freshet.main_lane_budget');

my $cost_cache_query = 'SELECT cost_cache_capacity, cost_cache_hits > 0, cost_cache_misses > 0,
	cost_cache_collisions > 0 FROM freshet.applier_status';
like($db->run_sql($cost_cache_query), qr/^4096\|t\|t\|/, 'the cost cache counts hits and misses');
$db->set_config('freshet.cost_cache_capacity', 1);
like($db->run_sql($cost_cache_query),
	qr/^4096\|/, 'a reload does not change the capacity of the cost cache');
$db->stop_applier;
is($db->run_sql('SELECT count(*) FROM freshet.applier_status'),
	1, 'applier_status has a row without an applier');
$db->start_applier;
$db->assert_matches_query("a change to table $_ is applied after the restart",
	build_update_transaction(1, $_))
  for qw(a b b);
is($db->run_sql($cost_cache_query),
	'1|t|t|t', 'cost_cache_capacity takes effect when the applier restarts');
is( $db->run_sql(
		q{SELECT is_running, batches > 0, rows_decoded, poll_duration > '0', lag_bytes >= 0,
		fallback_reasons FROM freshet.applier_status}),
	't|t|3|t|t|{}',
	'applier_status reports batch statistics');

$db->run_sql(join '', (build_update_transaction(1, 'a') . '; SELECT freshet.sync();') x 110);
is($db->run_sql('SELECT count(*) FROM freshet.refresh_history'),
	100, 'refresh_history is limited to 100 rows');

$db->set_config('freshet.max_workers', 1);
$db->stop_applier;
$db->create_stream_table("copy_of_$_", "TABLE $_") for @source_tables;
$db->start_applier->assert_matches_query('four tables are initialized with max_workers = 1');
is( $db->run_sql(q{SELECT count(*) FROM pg_stat_activity WHERE query ~ '^ ?CALL freshet.run_job'}),
	1, 'only one worker connection is used');

done_testing();
