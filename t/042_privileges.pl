# Tests that Freshet gives no role access to privileges or rows that it does not already have. The
# applier runs as a non-superuser.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('privileges');
my $db = Freshet::Database->new($node);
my $as_ann = 'SET SESSION AUTHORIZATION ann;';
my $as_bob = 'SET SESSION AUTHORIZATION bob;';
my $write = 'INSERT INTO pay SELECT max(id) + 1, 1, 1 FROM pay;';

# Returns SQL that switches to role ann and creates a differential stream table.
sub build_user_create_statement
{
	my ($name, $query) = @_;

	return $as_ann . Freshet::Database::build_create_statement($name, $query, 'differential');
}

# Creates a stream table owned by ann, and registers $query for assert_matches_query.
sub create_table_as_user
{
	my ($name, $query) = @_;

	$db->run_sql(build_user_create_statement($name, $query));
	$db->set_expected_query($name, $query);
	return;
}

$db->run_sql(
	q{CREATE ROLE applier LOGIN; CREATE ROLE ann LOGIN; CREATE ROLE bob;
	CREATE ROLE reader IN ROLE pg_read_all_data;
	GRANT CREATE ON SCHEMA public TO ann, bob; CREATE SCHEMA restricted;
	ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader, applier;}
	  . $as_bob . q{CREATE TABLE pay (id int PRIMARY KEY, team int, salary int);
	INSERT INTO pay VALUES (1, 1, 100), (2, 2, 200);
	CREATE VIEW own_team WITH (security_barrier) AS SELECT id, salary FROM pay WHERE team = 1;
	GRANT SELECT (id, team) ON pay TO ann; GRANT SELECT ON own_team TO ann});
command_ok(
	[ qw(freshet setup --role applier -d), $db->connstr ],
	'freshet setup --role grants the applier privileges');
$db->start_applier('user=applier');

$db->create_stream_table('salaries', 'SELECT team, sum(salary) FROM pay GROUP BY team');
create_table_as_user('teams', 'SELECT team, count(*) FROM pay GROUP BY team');
create_table_as_user('through_view', 'TABLE own_team');
$db->assert_matches_query(
	'a non-superuser can create stream tables over columns and views that it may SELECT');
$db->assert_matches_query('stream tables owned by a non-superuser are maintained', $write);
is( $db->run_sql(
		"$as_ann SELECT FROM freshet.sync(); SELECT name FROM freshet.stream_tables ORDER BY 1") =~
	  s/^\s+//r,
	"teams\nthrough_view",
	'a non-superuser can call sync, and sees only its own rows in stream_tables');

$db->alter_stream_table('salaries', q{source_access => 'mirror'});
$db->wait_for_source('pay', 'mirror_bytes > 0');
my $mirror = $db->run_sql(q{SELECT format('freshet_state.pay_%s_mirror', 'pay'::regclass::oid)});
$db->assert_error("creation without SELECT privilege is denied: $_",
	build_user_create_statement('bad', $_) =~ s/\);$/, initialize => false);/r, 'permission')
  for 'SELECT salary FROM pay', 'SELECT pay FROM pay', 'SELECT id FROM pay WHERE salary > 1',
  'TABLE salaries', 'SELECT id FROM (SELECT id, salary FROM pay) unused',
  'SELECT (SELECT max(salary) FROM pay)', "TABLE $mirror";
$db->assert_error(
	'creation without privileges on the schema is denied',
	build_user_create_statement('restricted.bad', 'SELECT 1'),
	'permission denied');
$db->assert_error("denied to a non-superuser: $_",
	"$as_ann $_", '(permission denied|must be owner)')
  for "TABLE $mirror", 'TABLE freshet.leaf', 'DELETE FROM freshet.table_definition',
  'TABLE salaries', q{SELECT freshet.drop_stream_table('salaries')}, 'DROP PUBLICATION freshet',
  'DROP EXTENSION freshet CASCADE';
is( $db->run_sql(
		q{SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc
		WHERE pronamespace = 'freshet'::regnamespace AND provolatile = 'v'
			AND has_function_privilege('ann', oid, 'EXECUTE')}),
	'alter_columns alter_stream_table create_stream_table drop_stream_table explain_stream_table get_applier_state '
	  . 'get_xmin_age health_check metrics refresh_stream_table refuse_write set_replica sync verify_stream_table',
	'a non-superuser has EXECUTE on only the expected volatile functions');
$db->assert_error(
	'the applier role cannot read a mirror',
	"SET ROLE applier; TABLE $mirror",
	'permission denied');
$db->assert_error("pg_read_all_data cannot run: $_", "SET ROLE reader; $_", 'permission denied')
  for "TABLE $mirror", "COPY (TABLE $mirror) TO STDOUT", 'TABLE freshet.leaf',
  'TABLE freshet.leaf_storage';
is($db->run_sql('SET ROLE reader; SELECT count(*) > 0 FROM freshet.stream_tables'),
	't', 'pg_read_all_data can read stream_tables');
$db->assert_error(
	'pg_write_all_data cannot write the catalog',
	'CREATE ROLE writer IN ROLE pg_write_all_data; SET ROLE writer; INSERT INTO freshet.published_table VALUES (1, 1)',
	'permission denied');
is($db->run_sql("GRANT SELECT ON salaries TO ann; $as_ann SELECT count(*) FROM salaries"),
	2, 'SELECT on a stream table can be granted');
$node->command_ok(
	[ qw(pg_dump -U ann -T pay -T own_team), $db->connstr ],
	'pg_dump succeeds as a non-superuser with the extension installed');

# log_user logs current_user from each kind of user-defined code that a refresh can run.
$db->run_sql(
	$as_ann . q{CREATE FUNCTION log_user(context text) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS
		$$ BEGIN RAISE LOG 'log_user: % runs as %', context, current_user; RETURN true; END $$;
	CREATE DOMAIN logged_int AS int CHECK (public.log_user('a domain'));
	CREATE FUNCTION subtract(a int, b int) RETURNS float8 IMMUTABLE LANGUAGE plpgsql AS
		$$ BEGIN PERFORM public.log_user('a range type'); RETURN a - b; END $$;
	CREATE TYPE span AS RANGE (subtype = int, subtype_diff = subtract);
	CREATE FUNCTION run_trigger() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN PERFORM public.log_user('a trigger'); RETURN NULL; END $$;
	CREATE TABLE own (n int, items logged_int[], span span, spans span_multirange);
	ALTER TABLE own REPLICA IDENTITY FULL;
	INSERT INTO own VALUES (1, '{1}', '[1,5)', '{[1,5)}'), (2, '{2}', '[2,9)', '{[2,9)}');
	ANALYZE own});
my $logging_query = q{SELECT *, log_user('a query ' || n) FROM own};
$db->run_sql(
	build_user_create_statement('logged', $logging_query)
	  . q{CREATE INDEX ON logged (log_user('an index ' || n));
	CREATE TRIGGER run_trigger AFTER INSERT ON logged FOR EACH ROW EXECUTE FUNCTION run_trigger()});
$db->run_sql(
	"SELECT freshet.sync(); $as_ann INSERT INTO own VALUES (3, '{3}'); SELECT freshet.sync()");
my $log = slurp_file($node->logfile);
is_deeply([ grep { !/ as ann$/ } $log =~ /LOG: +log_user: (.* runs as \w+)/g ],
	[], 'all user-defined code runs as the stream table owner');
like($log, qr/log_user: $_ runs as ann/, "log_user was called from $_")
  for 'a query 3', 'an index 3', 'a trigger';

my %forbidden_statements = (
	'RESET ROLE' => 'cannot set parameter "role"',
	'RESET SESSION AUTHORIZATION' => 'cannot set parameter "session_authorization"',
	'DEALLOCATE ALL' => 'security-restricted operation',
	'PERFORM freshet.drop_slot()' => 'permission denied');
for my $statement (sort keys %forbidden_statements)
{
	$db->assert_error(
		"a trigger fired by a refresh cannot run $statement", "$as_ann
		CREATE OR REPLACE FUNCTION run_trigger() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN $statement; RETURN NULL; END';
		INSERT INTO own VALUES (4); SELECT freshet.sync()", $forbidden_statements{$statement});
}
$db->assert_error(
	'a deferred trigger has the same restrictions', "$as_ann DROP TRIGGER run_trigger ON logged;
	CREATE CONSTRAINT TRIGGER run_trigger AFTER INSERT ON logged INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION run_trigger();
	INSERT INTO own VALUES (5); SELECT freshet.sync()", 'cannot set parameter "session_authorization"'
);
$db->assert_error(
	'sync does not reveal the refresh error to a role other than the owner',
	"$as_bob SELECT freshet.sync()",
	'its owner can see why');
$db->run_sql(
	"$as_ann DROP TRIGGER run_trigger ON logged;
	CREATE OR REPLACE FUNCTION run_trigger() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN PERFORM pg_advisory_unlock_all(); RETURN NULL; END';
	CREATE TRIGGER run_trigger AFTER INSERT ON logged FOR EACH ROW EXECUTE FUNCTION run_trigger();
	INSERT INTO own VALUES (6); SELECT freshet.sync()");
$db->assert_error(
	'a trigger that releases all advisory locks does not let a second applier attach',
	'SELECT freshet.attach(2, false)',
	'another applier');
$db->run_sql('DROP TABLE logged');

create_table_as_user('over_barrier',
	q{SELECT id FROM own_team WHERE log_user('salary ' || salary)});
$db->assert_matches_query('a stream table over a security_barrier view matches its query');
$db->assert_matches_query(
	'a stream table over a security_barrier view is maintained',
	'INSERT INTO pay VALUES (50, 2, 777), (51, 1, 555)');
$log = slurp_file($node->logfile);
ok( $log =~ /log_user: salary 555 runs as ann/ && $log !~ /log_user: salary (777|200) runs as ann/,
	'a function is not called on rows that the security_barrier view filters out');
$db->drop_stream_table('over_barrier', 'through_view');

my %revocations = (
	'REVOKE' => [
		'REVOKE SELECT (team) ON pay FROM ann',
		'permission denied',
		'GRANT SELECT (team) ON pay TO ann'
	],
	'row security' => [
		'ALTER TABLE pay ENABLE ROW LEVEL SECURITY',
		'row-level security',
		'ALTER TABLE pay DISABLE ROW LEVEL SECURITY'
	]);

for my $name (sort keys %revocations)
{
	my ($revoke, $message, $restore) = @{ $revocations{$name} };
	my $rows_before = $db->run_sql('TABLE teams ORDER BY 1');

	$db->assert_error("$name: refresh fails", "$revoke; $write SELECT freshet.sync()", $message);
	is($db->run_sql('TABLE teams ORDER BY 1'),
		$rows_before, "$name: later changes do not appear in the stream table");
	$db->assert_error("$name: creation fails",
		build_user_create_statement('bad', 'SELECT team FROM pay'), $message);
	$db->assert_matches_query("$name: refresh resumes once access is restored", $restore);
}

done_testing();
