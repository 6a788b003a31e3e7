# Tests the old (D) and new (I) rows that the plugin sends under each replica identity, and
# unchanged TOAST values.
use strict;
use warnings;

use Freshet::Server;
use Freshet::Slot;
use Test::More;

my $slot = Freshet::Slot->new(start_server('source'));

my $writes = q{
	INSERT INTO t VALUES (1, 10, 'a');
	UPDATE t SET note = NULL;
	UPDATE t SET id = 2;
	UPDATE t SET code = 20;
	UPDATE t SET code = code;
	DELETE FROM t;};

# Recreates table t, runs $ddl and $writes, and asserts that the events are $expected.
sub test_replica_identity
{
	my ($name, $ddl, $expected) = @_;

	return $slot->assert_events(
		$name, "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, code int NOT NULL, note text);
		$ddl; $writes", $expected);
}

test_replica_identity(
	'default replica identity: the D row has the primary key columns',
	'ALTER TABLE t ADD PRIMARY KEY (id) INCLUDE (code)', q{
	table public.t KEY (id* code note)
	I t (id=1 code=10 note=a)
	DI t (id=1) (code=10 note=NULL)
	DI t (id=1) (id=2 code=10 note=NULL)
	DI t (id=2) (code=20 note=NULL)
	DI t (id=2) (code=20 note=NULL)
	D t (id=2)});

test_replica_identity(
	'REPLICA IDENTITY USING INDEX takes precedence over the primary key',
	q{ALTER TABLE t ADD PRIMARY KEY (id), ADD UNIQUE (code);
	ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key}, q{
	table public.t KEY (id code* note)
	I t (id=1 code=10 note=a)
	DI t (code=10) (id=1 note=NULL)
	DI t (code=10) (id=2 note=NULL)
	DI t (code=10) (id=2 code=20 note=NULL)
	DI t (code=20) (id=2 note=NULL)
	D t (code=20)});

test_replica_identity(
	'REPLICA IDENTITY FULL: the I row has only changed columns, and a no-op UPDATE is omitted',
	'ALTER TABLE t REPLICA IDENTITY FULL', q{
	table public.t FULL (id code note)
	I t (id=1 code=10 note=a)
	DI t (id=1 code=10 note=a) (note=NULL)
	DI t (id=1 code=10 note=NULL) (id=2)
	DI t (id=2 code=10 note=NULL) (code=20)
	D t (id=2 code=20 note=NULL)});

my $keyless_changes = q{
	I t (id=1 code=10 note=a)
	DI t () (id=1 code=10 note=NULL)
	DI t () (id=2 code=10 note=NULL)
	DI t () (id=2 code=20 note=NULL)
	DI t () (id=2 code=20 note=NULL)
	D t ()};

test_replica_identity(
	'a table without a key has empty D rows',
	'',
	"table public.t NOTHING (id code note)$keyless_changes");
test_replica_identity(
	'REPLICA IDENTITY NOTHING gives empty D rows despite a primary key',
	'ALTER TABLE t ADD PRIMARY KEY (id), REPLICA IDENTITY NOTHING',
	"table public.t NOTHING (id* code note)$keyless_changes");
test_replica_identity(
	'a deferrable primary key is not used as the replica identity',
	'ALTER TABLE t ADD PRIMARY KEY (id) DEFERRABLE',
	"table public.t NOTHING (id code note)$keyless_changes");
test_replica_identity(
	'dropping the replica identity index gives identity NOTHING',
	'CREATE UNIQUE INDEX i ON t (code); ALTER TABLE t REPLICA IDENTITY USING INDEX i; DROP INDEX i',
	"table public.t NOTHING (id code note)$keyless_changes");

$slot->assert_data_events(
	'a value that compares equal but differs in binary counts as changed', q{
	CREATE TABLE prices (price numeric, doc json); ALTER TABLE prices REPLICA IDENTITY FULL;
	INSERT INTO prices VALUES (1.0, '[]');
	UPDATE prices SET price = 1.00}, q{
	I prices (price=1.0 doc=[])
	DI prices (price=1.0 doc=[]) (price=1.00)});

$slot->assert_data_events(
	'changed-column masks and NULL bitmaps can exceed one byte', q{
	CREATE TABLE wide (a int, b int, c int, d int, e int, f int, g int, h int, i int);
	ALTER TABLE wide REPLICA IDENTITY FULL;
	BEGIN; INSERT INTO wide (h) VALUES (8); UPDATE wide SET i = 9; UPDATE wide SET a = 1; COMMIT},
	q{
	I wide (a=NULL b=NULL c=NULL d=NULL e=NULL f=NULL g=NULL h=8 i=NULL)
	DI wide (a=NULL b=NULL c=NULL d=NULL e=NULL f=NULL g=NULL h=8 i=NULL) (i=9)
	DI wide (a=NULL b=NULL c=NULL d=NULL e=NULL f=NULL g=NULL h=8 i=9) (a=1)});

$slot->assert_data_events(
	'changes to a table with no columns are sent', q{
	CREATE TABLE no_columns (); INSERT INTO no_columns DEFAULT VALUES; DELETE FROM no_columns}, q{
	I no_columns ()
	D no_columns ()});

$slot->assert_data_events(
	'INSERT ON CONFLICT and COPY are sent, with stored generated columns', qq{
	CREATE TABLE doubled (id int PRIMARY KEY, n int, double int GENERATED ALWAYS AS (2 * n) STORED);
	INSERT INTO doubled VALUES (1, 1) ON CONFLICT DO NOTHING;
	INSERT INTO doubled VALUES (1, 1) ON CONFLICT DO NOTHING;
	INSERT INTO doubled VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = 5;
	COPY doubled FROM STDIN (FORMAT csv);\n2,\n3,3\n\\.\n}, q{
	I doubled (id=1 n=1 double=2)
	DI doubled (id=1) (n=5 double=10)
	I doubled (id=2 n=NULL double=NULL)
	I doubled (id=3 n=3 double=6)});

# EXTERNAL storage moves a long value out of line without compressing it.
my ($long_value, $other_long_value, $long_key) = ('l' x 9000, 'o' x 9000, 'k' x 2500);
$slot->run_sql(
	q{CREATE TABLE documents (id text PRIMARY KEY, n int, body text);
	ALTER TABLE documents ALTER id SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL});

$slot->assert_data_events(
	'an unchanged TOAST value is omitted, and is distinguishable from NULL', qq{
	INSERT INTO documents VALUES ('a', 1, '$long_value');
	UPDATE documents SET n = 2;
	UPDATE documents SET id = 'b';
	UPDATE documents SET body = '$other_long_value';
	UPDATE documents SET body = NULL;
	DELETE FROM documents;
	VACUUM documents}, qq{
	I documents (id=a n=1 body=$long_value)
	DI documents (id=a) (n=2)
	DI documents (id=a) (id=b n=2)
	DI documents (id=b) (n=2 body=$other_long_value)
	DI documents (id=b) (n=2 body=NULL)
	D documents (id=b)});

$slot->assert_data_events(
	'an out-of-line key value is sent in full', qq{
	INSERT INTO documents VALUES ('$long_key', 1, 'short');
	UPDATE documents SET n = 2;
	DELETE FROM documents;
	VACUUM documents}, qq{
	I documents (id=$long_key n=1 body=short)
	DI documents (id=$long_key) (n=2 body=short)
	D documents (id=$long_key)});

$slot->assert_data_events(
	'under REPLICA IDENTITY FULL the D row contains the TOAST value', qq{
	ALTER TABLE documents REPLICA IDENTITY FULL;
	INSERT INTO documents VALUES ('a', 1, '$long_value');
	UPDATE documents SET n = 2;
	UPDATE documents SET n = 3, body = '$long_value';
	UPDATE documents SET body = '$other_long_value'}, qq{
	I documents (id=a n=1 body=$long_value)
	DI documents (id=a n=1 body=$long_value) (n=2)
	DI documents (id=a n=2 body=$long_value) (n=3)
	DI documents (id=a n=3 body=$long_value) (body=$other_long_value)});

my $huge_value = 'h' x 1_000_000;
$slot->assert_data_events(
	'inline and out-of-line compressed values are sent decompressed', qq{
	CREATE TABLE compressed (body text);
	INSERT INTO compressed VALUES ('$long_value'), (repeat('h', 1000000))}, qq{
	I compressed (body=$long_value)
	I compressed (body=$huge_value)});

done_testing();
