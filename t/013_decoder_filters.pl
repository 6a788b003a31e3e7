# Tests the plugin options publication, columns and columns_table.
use strict;
use warnings;

use Freshet::Server;
use Freshet::Slot;
use Test::More;

my $slot = Freshet::Slot->new(start_server('source', 'max_prepared_transactions = 1'));
my @publication_option = (publication => 'p');

$slot->run_sql(
	q{CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);
	CREATE TABLE root (id int PRIMARY KEY, kept text, secret text) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF root FOR VALUES FROM (0) TO (10);
	CREATE TABLE middle PARTITION OF root FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
	CREATE TABLE high (secret text, kept text, id int PRIMARY KEY);
	ALTER TABLE middle ATTACH PARTITION high FOR VALUES FROM (10) TO (20)});

$slot->assert_events(
	'only fences are sent if the publication does not exist', q{
	INSERT INTO a VALUES (0); SELECT pg_logical_emit_message(true, 'freshet', '')},
	'fence', @publication_option);

$slot->assert_events(
	'a table is sent while it is in the publication', q{
	INSERT INTO a VALUES (1);
	CREATE PUBLICATION p FOR TABLE a WITH (publish = '');
	INSERT INTO a VALUES (2); INSERT INTO b VALUES (2);
	TRUNCATE a, b;
	INSERT INTO b VALUES (3); ALTER TABLE b ALTER id TYPE int8;
	ALTER PUBLICATION p SET TABLE b;
	INSERT INTO a VALUES (4); INSERT INTO b VALUES (4);
	ALTER PUBLICATION p RENAME TO q;
	INSERT INTO b VALUES (5);
	ALTER PUBLICATION q RENAME TO p;
	DROP PUBLICATION p;
	INSERT INTO b VALUES (6)}, q{
	table public.a KEY (id*)
	I a (id=2)
	truncated a
	withdrawn a
	table public.b KEY (id*)
	I b (id=4)
	withdrawn b
	table public.b KEY (id*)
	withdrawn b}, @publication_option);

$slot->assert_data_events(
	'FOR ALL TABLES and FOR TABLES IN SCHEMA publications select their tables', q{
	CREATE SCHEMA s; CREATE TABLE s.c (id int);
	CREATE PUBLICATION "P" FOR ALL TABLES;
	INSERT INTO a VALUES (7);
	DROP PUBLICATION "P";
	CREATE PUBLICATION "P" FOR TABLES IN SCHEMA s;
	INSERT INTO a VALUES (8); INSERT INTO s.c VALUES (8);
	ALTER TABLE s.c SET SCHEMA public;
	INSERT INTO c VALUES (9)}, q{
	I a (id=7)
	withdrawn a
	I c (id=8)
	withdrawn c}, publication => '"P"');

$slot->assert_events(
	'a table published with a row filter or a column list is not sent', q{
	CREATE PUBLICATION p FOR TABLE a WHERE (id > 0), b (id) WITH (publish = '');
	INSERT INTO a VALUES (10); INSERT INTO b VALUES (10)}, '', @publication_option);

$slot->assert_data_events(
	'changes are sent under the leaf partition while one of its ancestors is published', q{
	ALTER PUBLICATION p SET TABLE root;
	INSERT INTO root VALUES (1, 'k', 's');
	UPDATE root SET id = 11;
	ALTER TABLE root DETACH PARTITION middle;
	DELETE FROM high;
	ALTER TABLE root ATTACH PARTITION middle FOR VALUES FROM (10) TO (20);
	INSERT INTO root VALUES (12, 'k', 's');
	TRUNCATE middle}, q{
	I low (id=1 kept=k secret=s)
	D low (id=1)
	I high (secret=s kept=k id=11)
	withdrawn high
	I high (secret=s kept=k id=12)
	truncated middle
	truncated high}, @publication_option);

$slot->assert_data_events(
	'a column filter always includes the key, and applies to partitions by column name', q{
	INSERT INTO root VALUES (1, 'k', 's'), (11, 'k', 's');
	INSERT INTO a VALUES (11)}, q{
	I low (id=1 kept=k)
	I high (kept=k id=11)
	I a (id=11)}, columns => 'public.root(kept)');

$slot->assert_data_events(
	'the column filter of the nearest ancestor applies, even if it is empty', q{
	INSERT INTO root VALUES (2, 'k', 's'), (12, 'k', 's')}, q{
	I low (id=2 kept=k)
	I high (id=12)}, columns => 'public.root(kept), public.middle()');

$slot->consume_messages(
	q{CREATE TABLE "Odd (name)" (id int PRIMARY KEY, "a,b" int, c int, d int);
	INSERT INTO "Odd (name)" VALUES (1, 1, 1, 1)});
my $oid = $slot->run_sql(q{SELECT '"Odd (name)"'::regclass::oid});
my $updates = q{UPDATE "Odd (name)" SET d = d + 1; UPDATE "Odd (name)" SET c = c + 1};

$slot->assert_data_events(
	'without the old row, an UPDATE of only filtered-out columns is still sent', $updates, q{
	DI Odd (name) (id=1) (a,b=1 c=1)
	DI Odd (name) (id=1) (a,b=1 c=2)},
	columns => 'public."Odd (name)"("a,b")',
	columns => ' public."Odd (name)" ( C ) ');

$slot->assert_data_events(
	'with an empty column filter, only an UPDATE of the key is sent',
	qq{$updates; UPDATE "Odd (name)" SET id = 2},
	'DI Odd (name) (id=1) (id=2)',
	columns => "$oid()");

$slot->assert_data_events(
	'under REPLICA IDENTITY FULL, an UPDATE of only filtered-out columns is omitted',
	qq{ALTER TABLE "Odd (name)" REPLICA IDENTITY FULL; $updates},
	'DI Odd (name) (id=2 c=3) (c=4)',
	columns => " $oid (3)");

my @messages = $slot->consume_messages('UPDATE "Odd (name)" SET d = 0', columns => "$oid(3)");
is(scalar(grep { @{ $_->{changes} } } @messages), 0, 'an omitted UPDATE produces no empty change');

$slot->assert_data_events(
	'a column filter remains valid when its column or table is renamed or dropped', q{
	ALTER TABLE "Odd (name)" RENAME TO plain;
	ALTER TABLE plain RENAME c TO e;
	INSERT INTO plain VALUES (3, 3, 3, 3);
	ALTER TABLE plain DROP e, ADD e int;
	INSERT INTO plain VALUES (4, 4, 4, 4);
	DROP TABLE plain}, q{
	I plain (id=3 e=3)
	I plain (id=4)
	withdrawn plain}, columns => "$oid(3)");

$slot->assert_events(
	'a column filter does not publish its table',
	'INSERT INTO a VALUES (12)',
	'withdrawn ?', @publication_option, columns => 'public.a(id)');

$slot->assert_events(
	'options may name objects created after the WAL being decoded', q{
	CREATE TABLE late (id int); INSERT INTO late VALUES (1);
	CREATE PUBLICATION later FOR TABLE late WITH (publish = '');
	INSERT INTO late VALUES (2);
	ALTER TABLE late RENAME id TO renamed}, q{
	withdrawn ?
	table public.late NOTHING (id)
	I late (id=2)
	table public.late NOTHING (renamed)},
	publication => 'later',
	columns => 'public.late(renamed)');

$slot->assert_events(
	'a table ends up described after a transaction concurrent with ADD TABLE commits', q{
	BEGIN; INSERT INTO a VALUES (13); PREPARE TRANSACTION 'open';
	ALTER PUBLICATION p ADD TABLE a;
	COMMIT PREPARED 'open'}, q{
	table public.a KEY (id*)
	withdrawn a
	table public.a KEY (id*)}, @publication_option, columns => 'public.a(id)');

$slot->assert_events(
	'a table ends up withdrawn after a transaction concurrent with its unpublishing commits', q{
	BEGIN; INSERT INTO a VALUES (14); PREPARE TRANSACTION 'open';
	ALTER PUBLICATION p DROP TABLE a;
	COMMIT PREPARED 'open'}, q{
	withdrawn ?
	table public.a KEY (id*)
	I a (id=14)
	withdrawn a}, @publication_option, columns => 'public.a(id)');

$slot->consume_messages(
	'CREATE TABLE column_filter (columns text); CREATE TABLE three (id int PRIMARY KEY, x int, y int)'
);
$oid = $slot->run_sql(q{SELECT 'three'::regclass::oid});
$slot->assert_events(
	'a row inserted into columns_table replaces the column filters when it commits', qq{
	ALTER PUBLICATION p SET TABLE three;
	INSERT INTO three VALUES (1, 1, 1);
	BEGIN; INSERT INTO column_filter VALUES ('$oid()'); ROLLBACK;
	BEGIN; INSERT INTO three VALUES (2, 2, 2); PREPARE TRANSACTION 'open';
	INSERT INTO column_filter VALUES ('$oid(3)');
	COMMIT PREPARED 'open';
	UPDATE column_filter SET columns = '$oid()'; DELETE FROM column_filter;
	INSERT INTO three VALUES (3, 3, 3);
	INSERT INTO column_filter VALUES (NULL);
	INSERT INTO three VALUES (4, 4, 4)}, q{
	table public.three KEY (id* x)
	I three (id=1 x=1)
	table public.three KEY (id* y)
	I three (id=2 y=2)
	I three (id=3 y=3)
	table public.three KEY (id* x y)
	I three (id=4 x=4 y=4)},
	@publication_option,
	columns => "$oid(2)",
	columns_table => 'public.column_filter');

done_testing();
