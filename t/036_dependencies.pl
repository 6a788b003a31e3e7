# Tests that DDL on any object that a query depends on rebuilds its stream table, and that unrelated
# DDL does not. Also tests the errors for dependencies that cannot be tracked.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $db = Freshet::Database->new(start_server('dependencies', 'client_min_messages = warning'))
  ->start_applier;
my $version = $db->run_sql('SHOW server_version_num');
my $create_item =
  q{CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 1), (2, 2);};
my $create_types =
  q{CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE feeling AS (mood mood, n int);};
my $swap_labels = q{BEGIN; ALTER TYPE mood RENAME VALUE 'sad' TO 'spare';
	ALTER TYPE mood RENAME VALUE 'glad' TO 'sad'; ALTER TYPE mood RENAME VALUE 'spare' TO 'glad'; COMMIT};

# Returns CREATE OR REPLACE FUNCTION for an immutable function. $language defaults to sql.
sub build_function_ddl
{
	my ($signature, $body, $language) = @_;

	return
		"CREATE OR REPLACE FUNCTION $signature IMMUTABLE LANGUAGE "
	  . ($language // 'sql')
	  . " AS \$\$$body\$\$;";
}

# Each case has a name, setup SQL, a query, a repeatable write, and one or more DDL commands.
my @cases = (
	[
		'a whole-row reference to a partition',
		q{CREATE TABLE p (id int PRIMARY KEY, x int) PARTITION BY LIST (id);
		CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 1)},
		'SELECT to_jsonb(p1) FROM p1', 'INSERT INTO p (id) SELECT max(id) + 1 FROM p',
		'ALTER TABLE p ADD y int DEFAULT 5', 'ALTER TABLE p RENAME x TO z', 'ALTER TABLE p DROP z'
	],
	[
		'a column of a row type',
		q{CREATE TABLE b (x int, y int); CREATE TABLE a (id int PRIMARY KEY, value b); INSERT INTO a VALUES (1, (1, 2))},
		'SELECT value, to_jsonb(value), count(*) FROM a GROUP BY 1',
		'INSERT INTO a SELECT id + 1, value FROM a ORDER BY id DESC LIMIT 1',
		'ALTER TABLE b DROP y',
		'ALTER TABLE b ADD z text',
		'ALTER TABLE b RENAME x TO w'
	],
	[
		'a whole-row reference',
		q{CREATE DOMAIN code AS int; CREATE TABLE a (id int PRIMARY KEY, code code, name varchar(9), n int);
		INSERT INTO a VALUES (1, 1, 'one', 1)},
		'SELECT id % 2 AS parity, jsonb_agg(a ORDER BY id) FROM a GROUP BY 1',
		'INSERT INTO a (id) SELECT max(id) + 1 FROM a',
		'DROP DOMAIN code CASCADE', 'ALTER TABLE a ALTER name TYPE text',
		'ALTER TABLE a ALTER n TYPE text',
		'ALTER TABLE a ADD serial_number serial'
	],
	[
		'the default text search configuration',
		q{CREATE TABLE a (id serial PRIMARY KEY, body text); INSERT INTO a (body) VALUES ('running dogs')},
		'SELECT to_tsvector(body) FROM a',
		q{INSERT INTO a (body) VALUES ('cats')},
		'ALTER TEXT SEARCH CONFIGURATION english ALTER MAPPING FOR asciiword WITH simple'
	],
	[
		'a text search configuration stored in a column and passed to a function',
		q{CREATE TEXT SEARCH DICTIONARY words (TEMPLATE = simple);
		CREATE TEXT SEARCH CONFIGURATION own (COPY = simple);
		ALTER TEXT SEARCH CONFIGURATION own ALTER MAPPING FOR asciiword WITH words;
		CREATE TABLE a (id serial PRIMARY KEY, config regconfig DEFAULT 'own'); INSERT INTO a DEFAULT VALUES;}
		  . build_function_ddl(
			'parse(regconfig) RETURNS tsvector',
			q{SELECT to_tsvector($1, 'the dog')}),
		'SELECT parse(config) FROM a',
		'INSERT INTO a DEFAULT VALUES',
		'ALTER TEXT SEARCH DICTIONARY words (STOPWORDS = english)'
	],
	[
		'the name of a regclass or regrole',
		q{CREATE TABLE b (); CREATE ROLE ann;
		CREATE TABLE a (id serial PRIMARY KEY, target regclass DEFAULT 'b', roles regrole[] DEFAULT '{ann}');
		INSERT INTO a DEFAULT VALUES},
		'SELECT to_jsonb(target), concat(roles) FROM a', 'INSERT INTO a DEFAULT VALUES',
		'ALTER TABLE b RENAME TO c', 'ALTER ROLE ann RENAME TO anna'
	],
	[
		'a cast to json',
		$create_types
		  . q{CREATE TABLE a (id serial PRIMARY KEY, feeling feeling DEFAULT '(sad,1)'); INSERT INTO a DEFAULT VALUES;}
		  . build_function_ddl('encode_mood(mood) RETURNS json', q{SELECT '1'::json}),
		'SELECT to_jsonb(feeling) FROM a',
		'INSERT INTO a DEFAULT VALUES',
		'CREATE CAST (mood AS json) WITH FUNCTION encode_mood',
		build_function_ddl('encode_mood(mood) RETURNS json', q{SELECT '2'::json}),
		'DROP CAST (mood AS json)',
		$swap_labels
	],
	[
		'an operator and an overload in a function body',
		$create_item
		  . build_function_ddl('combine(int, int) RETURNS int', 'SELECT $1 + $2')
		  . 'CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = combine);'
		  . build_function_ddl('"Scale It"(bigint) RETURNS int', 'SELECT 1')
		  . build_function_ddl('compute(int) RETURNS int', 'SELECT $1 ### "Scale It"($1)'),
		'SELECT sum(compute(n)) FROM item',
		'UPDATE item SET n = n + 1 WHERE id = 1',
		build_function_ddl('combine(int, int) RETURNS int', 'SELECT $1 * $2'),
		build_function_ddl('"Scale It"(int) RETURNS int', 'SELECT 7')
	],
	[
		'a function called through dynamic SQL',
		$create_item
		  . build_function_ddl('rate_1() RETURNS int', 'SELECT 2')
		  . build_function_ddl(
			'compute(n int) RETURNS int',
			q{DECLARE r int; BEGIN EXECUTE 'SELECT rate_' || 1 || '()' INTO r; RETURN r * n; END},
			'plpgsql'),
		'SELECT compute(n) FROM item',
		'UPDATE item SET n = n + 1 WHERE id = 1',
		build_function_ddl('rate_1() RETURNS int', 'SELECT 3')
	],
	[
		'an enum referenced only in a function body',
		$create_item
		  . $create_types
		  . build_function_ddl('is_sad(int) RETURNS bool',
			q{SELECT 'sad'::mood < 'glad' AND $1 > 0}),
		'SELECT is_sad(n) FROM item',
		'UPDATE item SET n = n + 1 WHERE id = 1',
		$swap_labels
	],
	[
		'an aggregate and a parameter default',
		$create_item
		  . build_function_ddl('get_step() RETURNS int', 'SELECT 1')
		  . build_function_ddl('add(a int, b int) RETURNS int', 'SELECT a + b')
		  . build_function_ddl('shift(a int, b int DEFAULT get_step()) RETURNS int', 'SELECT a + b')
		  . q{CREATE AGGREGATE total(int) (SFUNC = add, STYPE = int, INITCOND = '0')},
		'SELECT total(shift(n)) FROM item',
		'UPDATE item SET n = n + 1 WHERE id = 1',
		build_function_ddl('add(a int, b int) RETURNS int', 'SELECT a + 2 * b'),
		build_function_ddl('get_step() RETURNS int', 'SELECT 5')
	],
	[
		'a new hash operator class',
		'CREATE EXTENSION ltree'
		  . ($version >= 170_000 ? q{ VERSION '1.2';} : ';')
		  . q{CREATE TABLE a (id serial PRIMARY KEY, path ltree); INSERT INTO a (path) VALUES ('a.b'), ('a.c');}
		  . build_function_ddl(
			'hash_path(ltree) RETURNS int',
			'SELECT hashtext(public.ltree2text($1))'),
		'SELECT path, count(*) FROM a GROUP BY path',
		q{INSERT INTO a (path) VALUES ('a.b')},
		$version >= 170_000
		? 'ALTER EXTENSION ltree UPDATE'
		: 'CREATE OPERATOR CLASS hash_ops DEFAULT FOR TYPE ltree USING hash AS OPERATOR 1 =, FUNCTION 1 hash_path(ltree)'
	]);

# Drops and recreates schema public, which drops the stream table "result" too.
sub reset_schema
{
	$db->remove_expected_query('result');
	$db->run_sql('DROP SCHEMA public CASCADE; CREATE SCHEMA public');
	return;
}

# A stream table outside schema public keeps the slot from being recreated for each case.
$db->run_sql(
	q{CREATE SCHEMA kept; CREATE TABLE kept.source (); SELECT freshet.create_stream_table('kept.copy', 'TABLE kept.source')}
);
for my $case (@cases)
{
	my ($name, $setup, $query, $write, @commands) = @$case;

	eval {
		$db->run_sql($setup);
		$db->create_stream_table('result', $query);
		$db->assert_matches_query("$name: matches its query before DDL", $write);
		for my $command (@commands)
		{
			$db->assert_matches_query("$name: matches its query after " . ($command =~ s/\s+/ /gr),
				$command);
			$db->assert_matches_query("$name: writes after the DDL are applied", $write);
		}
		is($db->get_table_status('result', 'status'), 'active', "$name: status is active");
	} or fail("$name: $@");
	reset_schema();
}

$db->run_sql($create_item
	  . $create_types
	  . build_function_ddl('double(int) RETURNS mood', q{SELECT 'sad'::mood}));
$db->create_stream_table('result', 'SELECT double(n), to_jsonb(item) FROM item');
$db->assert_matches_query('a stream table that depends on a function and a type matches its query');
$db->assert_matches_query(
	'the stream table matches its query after unrelated DDL',
	build_function_ddl('other() RETURNS int', 'SELECT 1')
	  . q{CREATE TEMP TABLE mood (); CREATE TABLE unread (n int); ALTER TYPE public.mood ADD VALUE 'grim';
	GRANT SELECT (n) ON item TO PUBLIC; ALTER TABLE item ALTER n SET DEFAULT 3; VACUUM FULL item;
	SELECT freshet.sync(); DISCARD TEMP; VACUUM FREEZE; UPDATE item SET n = 0});
is($db->get_table_status('result', 'full_refreshes'), 0, 'unrelated DDL causes no full refresh');

$db->run_sql(build_function_ddl('caller() RETURNS int', 'SELECT other()'));
my $ddl_session = $db->open_session;
$ddl_session->query_safe('BEGIN;' . build_function_ddl('other() RETURNS int', 'SELECT 2'));
$db->create_stream_table('concurrent', 'SELECT caller() FROM item');
$db->assert_matches_query(
	'a stream table can be created during an uncommitted replacement of a function it calls');
$ddl_session->query_safe('COMMIT');
$ddl_session->quit;
$db->assert_matches_query('the stream table is rebuilt when the replacement commits');
$db->drop_stream_table('concurrent');

$db->run_sql(
	q{CREATE FUNCTION encode_mood(mood) RETURNS json STABLE LANGUAGE sql AS 'SELECT to_json(now())';
	CREATE CAST (mood AS json) WITH FUNCTION encode_mood});
$db->assert_error(
	"rejected without a schedule: $_",
	Freshet::Database::build_create_statement('refused', $_, 'auto'),
	'give the stream table a schedule')
  for 'SELECT to_jsonb(ARRAY[double(n)]) FROM item', 'SELECT pg_partition_root(tableoid) FROM item',
  'SELECT date_in(textout(n::text)) FROM item';

# Asserts that $query is rejected by an error that names $function, has a detail that blames $cause,
# and names no support function of an aggregate. $setup is rolled back with the failed creation.
sub assert_function_rejected
{
	my ($query, $function, $cause, $setup) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $error =
	  $db->get_error('BEGIN;'
		  . ($setup // '')
		  . Freshet::Database::build_create_statement('refused', $query, 'auto'));

	like(
		$error,
		qr/ERROR: +cannot maintain a stream table that uses function \Q$function\E$/m,
		"$query: the error names $function");
	like(
		$error,
		qr/DETAIL: +The result of \Q$cause\E can change/,
		"$query: the detail blames $cause");
	unlike(
		$error,
		qr/volatile_step|stable_final|int8inc|int8_avg|pg_get_userbyid|transfn|finalfn/,
		"$query: the error names no support function");
	return;
}

$db->run_sql(<<~'SQL');
	CREATE FUNCTION volatile_step(int, int) RETURNS int VOLATILE RETURN $1 + $2;
	CREATE FUNCTION stable_final(int) RETURNS int STABLE RETURN $1;
	CREATE AGGREGATE total(int) (SFUNC = volatile_step, STYPE = int, COMBINEFUNC = volatile_step);
	CREATE AGGREGATE finished_total(int) (SFUNC = int4pl, STYPE = int, FINALFUNC = stable_final);
	CREATE AGGREGATE last_role(oid) (SFUNC = oidlarger, STYPE = oid, FINALFUNC = pg_get_userbyid);
	CREATE FUNCTION row_position() RETURNS bigint WINDOW VOLATILE LANGUAGE internal AS 'window_row_number';
	SQL
my $transition = "the aggregate's transition function";
my $final = "the aggregate's final function";
my $conversion = 'type conversion function encode_mood(mood)';

# Each case has a call, and the other arguments of assert_function_rejected. Every built-in aggregate
# has maintainable support functions, unless they are altered.
for my $case (
	[ 'total(n)', 'total(integer)', $transition ],
	[ 'finished_total(n)', 'finished_total(integer)', $final ],
	[ 'last_role(n)', 'last_role(oid)', $final ],
	[ 'count(*)', 'count()', $transition, 'ALTER FUNCTION int8inc VOLATILE;' ],
	[ 'avg(n)', 'avg(integer)', $final, 'ALTER FUNCTION int8_avg VOLATILE;' ],
	[ 'json_agg(double(n))', 'json_agg(anyelement)', $conversion ])
{
	my ($call, @arguments) = @$case;

	assert_function_rejected("SELECT $call$_ FROM item", @arguments) for '', ' OVER (ORDER BY id)';
}
assert_function_rejected('SELECT row_position() OVER () FROM item',
	'row_position()', 'the function');
assert_function_rejected(
	'SELECT rank() OVER () FROM item',
	'rank()',
	'the function',
	'ALTER FUNCTION rank() VOLATILE;');
assert_function_rejected('SELECT to_jsonb(double(n)) FROM item',
	'to_jsonb(anyelement)', $conversion);

$db->run_sql(q{SELECT freshet.create_stream_table('scheduled', 'SELECT total(n) FROM item', '1h')});
is( $db->get_table_status('scheduled', 'fallback_reason'),
	'function total(integer)',
	'fallback_reason names the aggregate, not its transition function');
reset_schema();

# The input string 'now' makes these results depend on the current time, with no write to the
# source.
$db->run_sql(
	q{CREATE TABLE task (id int PRIMARY KEY, due timestamptz, due_text text, fields jsonb);
	INSERT INTO task VALUES (1, '2001-01-01', '2001-01-01', '{"at": "2001-01-01", "note": "buy now"}')}
);
my %time_queries = (
	constant => q{SELECT id FROM task WHERE due < 'now'::text::timestamptz},
	in_row => q{SELECT id FROM task WHERE due < due_text::timestamptz},
	in_json => q{SELECT id FROM task, jsonb_to_record(fields) AS f (at timestamptz) WHERE due < at}
);
$db->create_stream_table($_, $time_queries{$_}) for sort keys %time_queries;
$db->assert_matches_query(
	'stream tables that parse text as timestamps match their queries',
	q{SELECT freshet.sync(); UPDATE task SET due = '2000-01-01'});
is($db->run_sql(q{SELECT sum(full_refreshes) FROM freshet.stream_tables}),
	0, 'stream tables that parse timestamps need no full refresh');
$db->run_sql(
	q{INSERT INTO task VALUES (2, now() + interval '1 s', ' Now', '{"at": "now"}'); SELECT freshet.sync()}
);
$db->wait_until(q{SELECT due < now() FROM task WHERE id = 2});
$db->assert_matches_query('the string "now" in a source row is evaluated as the current time');
$db->assert_matches_query('results are correct after the row containing "now" is deleted',
	'DELETE FROM task WHERE id = 2');
$db->wait_for_table('in_row', q{lane = 'main'});

done_testing();
