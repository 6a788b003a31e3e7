# Tests relation descriptions and their updates after DDL, TRUNCATE, and table rewrites.
use strict;
use warnings;

use Freshet::Server;
use Freshet::Slot;
use Test::More;

my $node = start_server('source');
my $slot = Freshet::Slot->new($node);

my @relations = map { @{ $_->{relations} } } $slot->consume_messages(
	q{CREATE SCHEMA "Odd schema";
	CREATE TABLE "Odd schema"."a.b" (dropped int, "Code" char(3), total numeric(8, 2), id int8,
		PRIMARY KEY (id, "Code"));
	ALTER TABLE "Odd schema"."a.b" DROP dropped;
	INSERT INTO "Odd schema"."a.b" VALUES ('a', 1, 1), ('b', 1, 1);
	DELETE FROM "Odd schema"."a.b"});
my @columns = @{ $relations[0]{columns} };
is(scalar @relations, 1, 'a relation description is sent once per decoding session');
is( "@{ $relations[0] }{qw(oid schema name)}",
	$slot->run_sql(q{SELECT '"Odd schema"."a.b"'::regclass::oid}) . ' Odd schema a.b',
	'the description has the OID, schema and name of the table');
is( join("\n", map { join '|', @$_{qw(name attnum type_oid type_modifier)} } @columns),
	$slot->run_sql(
		qq{SELECT attname, attnum, atttypid, atttypmod FROM pg_attribute
		WHERE attrelid = $relations[0]{oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum}),
	'the described columns match pg_attribute');
is_deeply(
	[ map { "@$_{qw(encoding width key)}" } @columns ],
	[ 'PADDED_TEXT 3 1', 'TEXT 0 0', 'INTEGER 0 1' ],
	'each column has its encoding, width and key flag');

$slot->assert_events(
	'DDL sends a description at commit, without a row change, only if the description changed', q{
	CREATE TABLE t (id int PRIMARY KEY, a int);
	INSERT INTO t VALUES (1, 1);
	CREATE INDEX ON t (a); GRANT SELECT ON t TO PUBLIC; ANALYZE t;
	ALTER TABLE t ADD b text DEFAULT 'fast';
	ALTER TABLE t DROP a;
	ALTER TABLE t RENAME b TO c;
	ALTER TABLE t REPLICA IDENTITY FULL;
	ALTER TABLE t DROP CONSTRAINT t_pkey;
	CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s;
	ALTER SCHEMA s RENAME TO z;
	ALTER TABLE z.t RENAME TO u;
	DELETE FROM z.u;
	DROP TABLE z.u}, q{
	table public.t KEY (id* a)
	I t (id=1 a=1)
	table public.t KEY (id* a b)
	table public.t KEY (id* b)
	table public.t KEY (id* c)
	table public.t FULL (id* c)
	table public.t FULL (id c)
	table s.t FULL (id c)
	table z.t FULL (id c)
	table z.u FULL (id c)
	D u (id=1 c=fast)
	withdrawn u});

$slot->assert_events(
	'rows between DDL commands in one transaction use the description current at the change', q{
	BEGIN;
	CREATE TABLE t (id int PRIMARY KEY);
	INSERT INTO t VALUES (1);
	ALTER TABLE t ADD a text;
	INSERT INTO t VALUES (2, 'x');
	ALTER TABLE t REPLICA IDENTITY NOTHING;
	DELETE FROM t WHERE id = 1;
	ALTER TABLE t REPLICA IDENTITY DEFAULT;
	SAVEPOINT s; ALTER TABLE t DROP a; INSERT INTO t VALUES (3); ROLLBACK TO s;
	UPDATE t SET a = 'y';
	SAVEPOINT s; ALTER TABLE t ADD b int; RELEASE s;
	COMMIT}, q{
	table public.t KEY (id*)
	I t (id=1)
	table public.t KEY (id* a)
	I t (id=2 a=x)
	table public.t NOTHING (id* a)
	D t ()
	table public.t KEY (id* a)
	DI t (id=2) (a=y)
	table public.t KEY (id* a b)});

$slot->assert_events(
	'DDL on a table in the columns option is reported before any of its rows are sent',
	'BEGIN; SAVEPOINT s; ALTER TABLE t DROP b; COMMIT',
	'table public.t KEY (id* a)',
	columns => 'public.t(a)');

$slot->assert_data_events(
	'TRUNCATE is sent in order with row changes, and includes cascaded tables', q{
	CREATE TABLE child (id int REFERENCES t);
	BEGIN;
	INSERT INTO t VALUES (3, 'before');
	TRUNCATE t CASCADE;
	INSERT INTO t VALUES (4, 'after');
	COMMIT;
	DROP TABLE child}, q{
	I t (id=3 a=before)
	truncated t
	truncated child
	I t (id=4 a=after)
	withdrawn child});

$slot->assert_data_events(
	'TRUNCATE is sent before a later DROP TABLE in the same transaction', q{
	CREATE TABLE transient (id int);
	BEGIN; INSERT INTO transient VALUES (1); TRUNCATE transient; DROP TABLE transient; COMMIT}, q{
	I transient (id=1)
	truncated transient
	withdrawn transient});

$slot->assert_data_events(
	'a table rewrite that may change values is reported without the rewritten rows', q{
	INSERT INTO t VALUES (5, 'x');
	BEGIN;
	DELETE FROM t WHERE id = 5;
	ALTER TABLE t ALTER id TYPE int USING id + 1;
	DELETE FROM t WHERE id = 5;
	COMMIT}, q{
	I t (id=5 a=x)
	D t (id=5)
	rewritten t
	D t (id=5)});

$slot->consume_messages(
	q{INSERT INTO t SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 500) n});
$slot->assert_events('VACUUM FULL and CLUSTER produce no events',
	'VACUUM FULL t; CLUSTER t USING t_pkey', '');
$slot->assert_events(
	'a rewrite that adds a column to a table with TOAST values sends the new description', q{
	ALTER TABLE t ADD b float8 DEFAULT random()}, q{
	table public.t KEY (id* a b)
	rewritten t});

$slot->assert_data_events(
	'a table is withdrawn while it is unlogged', q{
	CREATE TABLE toggled AS SELECT 1 AS id;
	ALTER TABLE toggled SET UNLOGGED;
	DELETE FROM toggled;
	ALTER TABLE toggled SET LOGGED;
	INSERT INTO toggled VALUES (2)}, q{
	I toggled (id=1)
	withdrawn toggled
	I toggled (id=2)});

$slot->run_sql(
	q{CREATE TABLE root (id int) PARTITION BY RANGE (id);
	CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY RANGE (id);
	CREATE TABLE parent (id int)});
$slot->consume_messages('');
$slot->assert_events(
	'a partitioned table is described again when a partition at any depth is added or removed', q{
	CREATE TABLE leaf PARTITION OF middle FOR VALUES FROM (0) TO (10);
	ALTER TABLE middle DETACH PARTITION leaf CONCURRENTLY;
	ALTER TABLE middle ATTACH PARTITION leaf FOR VALUES FROM (0) TO (10);
	DROP TABLE leaf;
	DROP TABLE middle}, q{
	table public.root NOTHING (id) descendants=2
	table public.root NOTHING (id) descendants=1
	table public.root NOTHING (id) descendants=2
	table public.root NOTHING (id) descendants=1
	table public.root NOTHING (id)}, columns => 'public.root(id)');
$slot->assert_events(
	'an inheritance parent is described again when a child is added or removed', q{
	CREATE TABLE child_table () INHERITS (parent);
	ALTER TABLE child_table NO INHERIT parent;
	ALTER TABLE child_table INHERIT parent}, q{
	table public.parent NOTHING (id) descendants=1
	table public.parent NOTHING (id)
	table public.parent NOTHING (id) descendants=1}, columns => 'public.parent(id)');

$slot->assert_data_events(
	'values are output using the type definitions current at the change', q{
	CREATE TYPE mood AS ENUM ('sad');
	CREATE TYPE pair AS (a int, b int);
	CREATE TABLE typed (m mood, p pair);
	INSERT INTO typed VALUES ('sad', '(1,2)');
	ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
	ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE c text;
	INSERT INTO typed VALUES ('blue', '(2,x)');
	DROP TABLE typed;
	DROP TYPE mood, pair}, q{
	I typed (m=sad p=(1,2))
	I typed (m=blue p=(2,x))
	withdrawn typed});

SKIP:
{
	skip 'virtual generated columns require PostgreSQL 18', 1
	  if $slot->run_sql('SHOW server_version_num') < 180000;
	$slot->assert_data_events(
		'a virtual generated column is not sent', q{
		CREATE TABLE derived (a int, b int GENERATED ALWAYS AS (a + 1) VIRTUAL, c int);
		INSERT INTO derived (a, c) VALUES (1, 3)}, 'I derived (a=1 c=3)');
}

done_testing();
