# The stream_table materialization, under dbt-postgres.
use strict;
use warnings;

use Cwd qw(getcwd);
use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('dbt');
my $db = Freshet::Database->new($node)->start_applier;
my $project_directory = PostgreSQL::Test::Utils::tempdir();
my $table_versions_query =
  q{SELECT string_agg(concat_ws(' ', stream_table::oid, version), ', ' ORDER BY 1) FROM freshet.table_definition};

system_or_bail($ENV{PYTHON}, '-m', 'venv', "$project_directory/python");
system_or_bail("$project_directory/python/bin/pip",
	qw(install --quiet --no-cache-dir dbt-core==1.9.* dbt-postgres==1.9.*));
local $ENV{DO_NOT_TRACK} = 1;

# Replaces the contents of file $name in the project directory with $text.
sub write_file
{
	my ($name, $text) = @_;

	unlink "$project_directory/$name";
	append_to_file("$project_directory/$name", $text);
	return;
}

# Runs dbt with @arguments on the project, and asserts that it succeeds.
sub run_dbt
{
	my (@arguments) = @_;

	return command_ok(
		[
			"$project_directory/python/bin/dbt", @arguments,
			map { ("--$_-dir", $project_directory) } qw(project profiles)
		],
		"dbt @arguments");
}

# Writes dbt model $name, and registers $query, with ref() resolved, as its expected query.
sub write_model
{
	my ($name, $config, $query) = @_;

	write_file("models/$name.sql", "{{ config($config) }}\n$query");
	$db->set_expected_query($name, $query =~ s/\{\{ ref\('(\w+)'\) \}\}/$1/gr);
	return;
}

mkdir "$project_directory/models" or die "could not create directory $project_directory/models: $!";
write_file('dbt_project.yml', "name: shop\nprofile: shop\nmodels: {+materialized: stream_table}\n");
write_file('packages.yml', 'packages: [{local: ' . getcwd() . "/sql/dbt}]\n");
write_file(
	'profiles.yml',
	sprintf
	  q{shop: {target: test, outputs: {test: {type: postgres, host: %s, port: %d, user: %s, password: '', dbname: postgres, schema: public}}}},
	$node->host,
	$node->port,
	$db->run_sql('SELECT current_user'));
$db->run_sql(
	'CREATE ROLE reader; CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 1); CREATE VIEW total AS SELECT 1'
);

write_model(
	'total',
	q{grants={'select': ['reader']}},
	q{SELECT 'it''s \ $$' AS note, sum(n) FROM item -- all});
write_model(
	'twice',
	q{refresh_mode='differential'},
	q{SELECT 2 * sum AS twice FROM {{ ref('total') }}});
run_dbt('deps');
run_dbt('run');
$db->assert_matches_query('models become stream tables, and replace an existing view',
	'INSERT INTO item VALUES (2, 2)');
is($db->run_sql(q{SELECT has_table_privilege('reader', 'total', 'SELECT')}),
	't', 'configured grants are applied');

my $versions_before = $db->run_sql($table_versions_query);
run_dbt('run');
$db->assert_matches_query('the tables are correct after a second run');
is($db->run_sql("$table_versions_query; SELECT sum(full_refreshes) FROM freshet.stream_tables"),
	"$versions_before\n0", 'the second run neither recreates nor rebuilds a table');

write_model('total', q{schedule='continuous'}, q{SELECT 'new' AS note, sum(n + 1) FROM item});
run_dbt('run');
$db->assert_matches_query('a changed model is altered in place');
run_dbt('run', '--full-refresh');
$db->assert_matches_query('the tables are correct after --full-refresh');
isnt($db->run_sql($table_versions_query), $versions_before, '--full-refresh recreates the tables');

my $index_query =
  q{SELECT string_agg(regexp_replace(indexdef, 'INDEX .* USING', 'INDEX'), '; ' ORDER BY indexdef COLLATE "C" DESC)
	FROM pg_indexes WHERE tablename = 'over_view' AND indexname !~ 'freshet'};
my $over_view_query = q{SELECT id, n FROM {{ ref('staged') }}};

write_model('staged', q{materialized='view'}, 'SELECT id, n FROM item');
write_model('over_view',
	q{indexes=[{'columns': ['id'], 'unique': True}, {'columns': ['n'], 'type': 'hash'}]},
	$over_view_query);
write_model('indexed', q{indexes=[{'columns': ['id']}]}, 'SELECT id, n FROM item');
for my $run (1, 2)
{
	run_dbt('run');
	$db->assert_matches_query("run $run: a stream table reads a view model",
		"INSERT INTO item VALUES (10 + $run, 1)");
	is( $db->run_sql($index_query),
		'CREATE UNIQUE INDEX btree (id); CREATE INDEX hash (n)',
		"run $run: the stream table has the configured indexes");
}
write_model('indexed', q{indexes=[{'columns': ['n', 'id']}]}, 'SELECT id, n FROM item');
run_dbt('run', '--select', 'indexed');
is( $db->run_sql(
		q{SELECT substring(indexdef FROM '\(.*') FROM pg_indexes WHERE tablename = 'indexed' AND indexname ~ '^dbt'}
	),
	'(n, id)',
	'a changed index configuration replaces the index');

done_testing();
