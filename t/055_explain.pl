# Output formats, suggestions and the analyze option of explain_stream_table.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use JSON::PP;
use Test::More;

my $db = Freshet::Database->new(start_server('explain'));

# Returns the output of explain_stream_table for $name. $analyze is 't' or 'f' (the default).
sub explain_table
{
	my ($name, $format, $analyze) = @_;

	return $db->run_sql(
		"SELECT freshet.explain_stream_table('$name', '$format', '" . ($analyze // 'f') . "')");
}

# Returns the Rule of plan node $node and of its descendants, in preorder.
sub collect_rule_names
{
	my ($node) = @_;

	return $node->{Rule}, map { collect_rule_names($_) } @{ $node->{Inputs} // [] };
}

$db->run_sql(<<~'SQL');
	CREATE TABLE shop (id int PRIMARY KEY, "to""wn <b>" text);
	CREATE TABLE sale (id int PRIMARY KEY, shop int, amount int);
	INSERT INTO shop SELECT g, 'town ' || g % 7 FROM generate_series(1, 100) g;
	INSERT INTO sale SELECT g, CASE WHEN g > 1000 THEN 1 ELSE g % 100 END, g
	  FROM generate_series(1, 20000) g;
	SQL
$db->create_stream_table('revenue',
	'SELECT "to""wn <b>", sum(amount) FROM sale JOIN shop ON shop.id = shop GROUP BY 1');
like(
	explain_table('revenue', 'text'),
	qr/Aggregate.*not built yet.*Join.*Delta SQL.*LATERAL/s,
	'explain works without an applier');
$db->assert_error(
	'analyze is rejected before the initial build',
	q{SELECT freshet.explain_stream_table('revenue', 'text', true)},
	'cannot analyze a refresh of stream table "revenue".*still being built');

$db->start_applier->assert_matches_query('the stream table is initialized');
my $report = decode_json(explain_table('revenue', 'JSON'));
is( join(' ', collect_rule_names($report->{Plan})),
	'Materialize Aggregate Join Scan Scan',
	'JSON output has the plan tree');
is($report->{Complexity}, 'O(change * matching rows)', 'JSON output has the complexity');
my $aggregate_node = $report->{Plan}{Inputs}[0];
is( $db->run_sql("SELECT pg_total_relation_size('$aggregate_node->{State}')"),
	$aggregate_node->{'State Size'},
	'JSON output has the name and size of the state table');
is(scalar @{ $report->{Statements}[0]{'Delta SQL'} },
	2, 'JSON output has one delta statement per join term');
like(
	explain_table('revenue', 'mermaid'),
	qr/^flowchart BT\n.*to#34;#34;wn #60;b#62;/s,
	'Mermaid output escapes special characters in names');
$db->assert_error(
	'an unknown format is rejected',
	q{SELECT freshet.explain_stream_table('revenue', 'xml')},
	q{'text', 'json' or 'mermaid'});

my %slow_queries = (
	'has no key' => 'SELECT id, ntile(4) OVER (ORDER BY id) FROM shop',
	'reads all of an input' => 'SELECT a.id FROM shop a, shop b WHERE a.id * b.id = 12',
	'recomputed for this form of WITH RECURSIVE' => 'WITH RECURSIVE r AS (SELECT id FROM shop UNION
		SELECT DISTINCT id + 1 FROM r WHERE id < 200) TABLE r');
for my $suggestion (sort keys %slow_queries)
{
	$db->create_stream_table('slow', $slow_queries{$suggestion}, 'auto');
	like(
		explain_table('slow', 'text'),
		qr/Suggestions:\n- .*$suggestion/,
		"the suggestions include: $suggestion");
	$db->drop_stream_table('slow');
}
like(
	$db->run_sql(
		q{LOAD 'freshet'; SET freshet.deep_join_threshold = 2;
		SELECT freshet.create_stream_table('deep', 'SELECT id FROM shop a JOIN shop b USING (id) JOIN shop c USING (id)');
		SELECT freshet.explain_stream_table('deep')}),
	qr/Thresholds Crossed:\n- a join has 3 inputs, and freshet.deep_join_threshold is 2/,
	'exceeded thresholds are shown with their values');

$db->run_sql('SELECT freshet.sync()');
my $state_query = 'SELECT xmin, * FROM revenue ORDER BY 2;
	SELECT incremental_refreshes, full_refreshes FROM freshet.stream_tables ORDER BY name';
my $state_before = $db->run_sql($state_query);
$report = decode_json(explain_table('revenue', 'json', 't'));
like(
	$report->{Analyzed},
	qr/sample rows of each input/,
	'a table without pending changes is analyzed on a sample');
like($report->{'Slowest Node'}, qr/^node \d: \w+/, 'analyze reports the slowest node');
cmp_ok($report->{'Pages Hit'} + $report->{'Pages Read'},
	'>', 100, 'analyze reports pages hit and read');
like(
	$report->{'Row Estimates 10x Off'}[0],
	qr/node 3.*estimated/,
	'analyze reports row estimates that are off by 10x');
ok($report->{Statements}[0]{Executions}[0]{Plan}{'Actual Loops'},
	'analyze includes the executor plans');
is($db->run_sql($state_query),
	$state_before, 'analyze changes neither the rows nor the refresh counters');
$db->assert_matches_query('the table is still maintained after analyze',
	'UPDATE sale SET amount = 0 WHERE id = 1');

$db->alter_stream_table('revenue', q{status => 'suspended'});
$db->run_sql('DELETE FROM sale WHERE id < 4; SELECT freshet.sync()');
$state_before = $db->run_sql($state_query);
like(
	explain_table('revenue', 'text', 't'),
	qr/Analyzed: pending changes\nRows In: 3\n.*actual time/s,
	'a lagging table is analyzed on its pending changes');
is($db->run_sql($state_query), $state_before, 'analyze does not apply the pending changes');
$db->alter_stream_table('revenue', q{status => 'active'});
$db->assert_matches_query('the pending changes are applied when the table is resumed');

done_testing();
