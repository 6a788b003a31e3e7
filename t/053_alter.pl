# alter_stream_table changes a table in place.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('alter'))->start_applier;
my $insert_sql = 'INSERT INTO item SELECT max(id) + 1, max(id) % 5, 3 FROM item';
my $table_properties_query =
  q{SELECT 'totals'::regclass::oid, has_table_privilege('ann', 'totals', 'SELECT'),
	to_regclass('by_kind')};

# Changes the defining query of totals, and its expected query, to $query.
sub alter_query
{
	my ($query) = @_;

	$db->alter_stream_table('totals', "query => \$\$$query\$\$");
	$db->set_expected_query('totals', $query);
	return;
}

$db->run_sql(<<~'SQL');
	CREATE ROLE ann;
	CREATE TABLE item (id int PRIMARY KEY, kind int, amount int);
	INSERT INTO item SELECT g, g % 3, g FROM generate_series(1, 100) g;
	SQL
$db->create_stream_table('totals', 'SELECT kind, sum(amount) FROM item GROUP BY kind');
$db->create_stream_table('largest', 'SELECT max(sum) FROM totals');
$db->run_sql('GRANT SELECT ON totals TO ann; CREATE UNIQUE INDEX by_kind ON totals (kind)');
$db->assert_matches_query('both stream tables are initialized');
my $properties_before = $db->run_sql($table_properties_query);

$db->stop_applier;
my $rows_before = $db->run_sql('TABLE totals ORDER BY 1');
alter_query('SELECT kind, sum(amount * 2) FROM item WHERE id > 50 GROUP BY kind');
is($db->run_sql('TABLE totals ORDER BY 1'),
	$rows_before, 'the old rows stay readable until the table is rebuilt');
$db->start_applier->assert_matches_query('the applier rebuilds the table for the new query');
$db->assert_matches_query('the new query is maintained', $insert_sql);
is($db->run_sql($table_properties_query),
	$properties_before, 'the OID, privileges and indexes survive a query change');

alter_query('SELECT kind, sum(amount), count(*) FROM item GROUP BY kind');
$db->assert_matches_query('a new query can add a column', $insert_sql);
alter_query('SELECT kind::bigint, sum(amount) FROM item GROUP BY 1');
$db->assert_matches_query('a new query can drop a column and change the type of another',
	$insert_sql);
is($db->run_sql($table_properties_query),
	$properties_before, 'the OID, privileges and indexes survive column changes');

$db->assert_error(
	'a column that a dependent table reads cannot be dropped',
	q{SELECT freshet.alter_stream_table('totals', 'SELECT kind FROM item GROUP BY 1')},
	'cannot alter the columns of stream table public.totals');
$db->run_sql(
	q{BEGIN; SELECT freshet.alter_stream_table('totals', 'SELECT 1::bigint AS kind, 2::bigint AS sum, 3 AS more');
	ROLLBACK});
$db->assert_matches_query('a rolled-back query change has no effect', $insert_sql);

$db->drop_stream_table('largest');
alter_query('SELECT sum(amount), kind FROM item GROUP BY kind');
$db->assert_matches_query('a new query can reorder the columns', $insert_sql);
is($db->run_sql($table_properties_query),
	$properties_before, 'the OID, privileges and indexes survive reordering');
$db->create_stream_table('largest', 'SELECT kind, sum FROM totals WHERE kind > 1');
$db->assert_matches_query('a new dependent table reads the reordered columns', $insert_sql);

$db->alter_stream_table('totals', q{refresh_mode => 'FULL'});
$db->assert_matches_query('the table is maintained after refresh_mode changes to full',
	$insert_sql);
is($db->get_table_status('totals', 'refresh_mode, strategy'),
	'full|full', 'refresh_mode full selects strategy full');
$db->alter_stream_table('totals', q{refresh_mode => 'auto'});
$db->assert_matches_query('the table is maintained after refresh_mode changes to auto',
	$insert_sql);
is($db->get_table_status('totals', 'strategy'),
	'differential', 'refresh_mode auto selects strategy differential');

my %expected_errors = (
	q{'totals', status => 'paused'} => q{invalid status "paused".*'active' or 'suspended'},
	q{'totals', schedule => 'often'} => 'invalid schedule',
	q{'totals', 'DELETE FROM item'} => 'must be one SELECT',
	q{'totals', 'SELECT random()'} => 'cannot maintain a stream table that uses function random',
	q{'item', status => 'active'} => 'is not a stream table');
$db->assert_error(
	"invalid arguments are rejected: $_",
	"SELECT freshet.alter_stream_table($_)",
	$expected_errors{$_}) for sort keys %expected_errors;
$db->assert_error(
	"${_}_stream_table requires ownership",
	"SET ROLE ann; SELECT freshet.${_}_stream_table('totals')",
	'must be owner') for qw(alter refresh explain);
$db->assert_matches_query('the rejected calls changed nothing', $insert_sql);

done_testing();
