# Scheduled, manual and suspended stream tables, and the change buffer that they catch up from.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('schedules'))->start_applier;
my $query = 'SELECT kind, sum(amount) FROM item GROUP BY kind';
my $refresh_sql = q{SELECT freshet.refresh_stream_table('totals')};

# Returns the result of selecting $columns from the change buffer of item.
sub query_change_buffer
{
	my ($columns) = @_;
	my $buffer = $db->run_sql(
		q{SELECT b.storage::regclass FROM freshet.buffer b JOIN freshet.mirror m ON input = m.storage}
	);

	return $db->run_sql("SELECT $columns FROM $buffer");
}

# Returns "strategy|rows_in|rows_out|lane" of the latest refresh of totals.
sub get_last_refresh
{
	return $db->run_sql(
		q{SELECT strategy, rows_in, rows_out, lane FROM freshet.refresh_history
		WHERE name = 'totals'::regclass ORDER BY started_at DESC LIMIT 1});
}

$db->run_sql(<<~'SQL');
	CREATE TABLE item (id int PRIMARY KEY, kind int, amount int, note text);
	INSERT INTO item SELECT g, g % 3, g, '' FROM generate_series(1, 5000) g;
	BEGIN;
	SELECT freshet.create_stream_table('notes', 'SELECT id, note FROM item');
	SELECT freshet.create_stream_table('totals', 'SELECT kind, sum(amount) FROM item GROUP BY kind');
	COMMIT;
	SQL
$db->set_expected_query('totals', $query);
$db->assert_matches_query('the stream tables are initialized');
$db->wait_until(q{SELECT bool_and(lane = 'main') FROM freshet.stream_tables});
$db->wait_until(q{SELECT bool_and(starts_after > 1e18) FROM freshet.buffer});
$db->assert_matches_query('a change is applied in the main lane',
	'UPDATE item SET amount = 0 WHERE id = 1');
is(query_change_buffer('count(*)'), 0, 'a change applied in the main lane is not buffered');

$db->alter_stream_table('totals', q{schedule => 'MANUAL'});
$db->wait_for_table('totals', q{lane = 'pool'});
my $rows_before = $db->run_sql('TABLE totals ORDER BY 1');
$db->run_sql(<<~'SQL');
	INSERT INTO item VALUES (0, 0, 5, ''); SELECT freshet.sync();
	UPDATE item SET amount = 6 WHERE id = 0; SELECT freshet.sync();
	UPDATE item SET note = 'x' WHERE id = 2; SELECT freshet.sync();
	DELETE FROM item WHERE id = 3; SELECT freshet.sync();
	SQL
is($db->run_sql('TABLE totals ORDER BY 1'), $rows_before, 'sync does not refresh a manual table');
is( query_change_buffer(
		q{string_agg(action::text || coalesce(bit_count(changed_cols)::text, '-'), ' ')}),
	'I- D1 I1 D1 I1 D-',
	'the buffer has D and I rows, with a column mask on both rows of an UPDATE');
is($db->get_source_status('item', 'buffered_rows'), 6, 'buffered_rows counts the buffered rows');
is($db->get_differences($refresh_sql),
	'', 'refresh_stream_table brings the manual table up to date');
is(get_last_refresh(), 'differential|2|2|pool',
	'the refresh reads only the net change to the columns that the table uses');
$db->wait_for_source('item', 'buffered_rows = 0');
is(query_change_buffer('count(*)'), 0, 'consumed rows are deleted from the buffer');

$db->alter_stream_table('totals', q{schedule => '300 ms'});
$db->run_sql('UPDATE item SET kind = 7 WHERE id < 10');
$db->wait_until('SELECT count(*) = 4 FROM totals');
is($db->get_differences, '', 'a scheduled table is refreshed automatically');

$db->alter_stream_table('totals', q{schedule => 'continuous', status => 'Suspended'});
$rows_before = $db->run_sql('TABLE totals ORDER BY 1');
$db->run_sql('DELETE FROM item WHERE kind = 7; SELECT freshet.sync()');
is($db->get_table_status('totals', 'status'),
	'suspended', 'sync does not wait for a suspended table');
is($db->run_sql('TABLE totals ORDER BY 1'), $rows_before, 'a suspended table keeps its rows');
$db->assert_error('refresh_stream_table rejects a suspended table',
	$refresh_sql, 'is suspended. Run');
$db->stop_applier('KILL');
$db->start_applier->alter_stream_table('totals', q{status => 'active'});
$db->assert_matches_query('a resumed table catches up, even after an applier restart');

# Only a mirror still has the rows that a TRUNCATE removes.
$db->alter_stream_table('totals', q{source_access => 'mirror'});
$db->run_sql('DROP TABLE notes');
$db->wait_for_source('item', q{source_access = 'mirror'});
$db->alter_stream_table('totals', q{status => 'suspended'});
$db->run_sql('TRUNCATE item; INSERT INTO item SELECT g, g % 2, 1 FROM generate_series(1, 9) g');
$db->alter_stream_table('totals', q{status => 'active', refresh_mode => 'differential'});
$db->assert_matches_query('a resumed table catches up after a TRUNCATE of its source');
is($db->get_table_status('totals', 'full_refreshes'),
	0, 'the table has needed no full refresh so far');

$db->set_config('freshet.change_buffer_limit', 100);
$db->alter_stream_table('totals', q{status => 'suspended'});
$db->wait_for_table('totals', q{lane = 'pool'});
$db->run_sql(
	"INSERT INTO item SELECT $_ * 100 + g, 1, 1 FROM generate_series(1, 60) g;
	SELECT freshet.sync()") for 1 .. 5;
$db->wait_for_source('item', 'buffered_rows <= 100');
$db->wait_until(q{SELECT violations <> '{0,0,0,0,0}' FROM freshet.table_state});
cmp_ok(query_change_buffer('count(*)'), '<=', 120, 'change_buffer_limit bounds the buffer');
$db->alter_stream_table('totals', q{status => 'active'});
$db->assert_matches_query('a table catches up after its unread changes were discarded');
is($db->get_table_status('totals', 'full_refreshes'),
	1, 'discarding unread changes causes one full refresh');
like(
	$db->read_applier_log,
	qr/"totals".*rows behind.*change_buffer_limit is 100/,
	'the log names change_buffer_limit as the cause');

is($db->get_differences(q{SELECT freshet.refresh_stream_table('totals', recompute => true)}),
	'', 'refresh_stream_table can force a full refresh');
like(get_last_refresh(), qr/^full\|0\|0\|/, 'the full refresh writes no unchanged rows');

$db->run_sql(qq{SELECT freshet.create_stream_table('hourly', '$query', '1 hour')});
$db->wait_until(
	q{SELECT built_version = 1 FROM freshet.table_state WHERE stream_table = 'hourly'::regclass});
$db->run_sql(q{UPDATE item SET amount = 3 WHERE id = 1; SELECT freshet.sync(name => 'hourly')});
$db->set_expected_query('hourly', $query);
is($db->get_differences, '', 'a table created with a schedule is refreshed by sync');
is($db->get_table_status('hourly', 'incremental_refreshes, full_refreshes'),
	'1|0', 'its first refresh is incremental');

$db->stop_applier;
$db->assert_error('refresh_stream_table fails without an applier',
	$refresh_sql, 'no applier is running');

done_testing();
