# Origin filtering: logical decoding skips writes to stream tables, unless a publication or another
# slot needs them. Side effects on source tables are never skipped.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Freshet::Slot;
use Test::More;

my $node = start_server(
	'origin_filtering',
	'shared_preload_libraries = pg_stat_statements',
	'pg_stat_statements.track = all');
allow_plugins($node, 'test_decoding');
my $db = Freshet::Database->new($node)->start_applier;
my $row_count = 20_000;

$db->run_sql(<<~"SQL");
	CREATE TABLE item AS SELECT g AS id, g AS n FROM generate_series(1, $row_count) g;
	ALTER TABLE item ADD PRIMARY KEY (id);
	CREATE TABLE adjustment (id int PRIMARY KEY, addend int);
	INSERT INTO adjustment VALUES (1, 0);
	CREATE TABLE audit (n int);
	CREATE FUNCTION write_audit(n int) RETURNS boolean LANGUAGE sql AS 'INSERT INTO public.audit VALUES (n) RETURNING true';
	CREATE FUNCTION write_audit_immutable(n int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.write_audit(n); END';
	CREATE FUNCTION noop_trigger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
	CREATE FUNCTION audit_trigger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.write_audit(NEW.n); RETURN NULL; END';
	SQL
$db->create_stream_table('audited', 'SELECT count(*), sum(n) FROM audit');
$db->create_stream_table('total', 'SELECT sum(n + addend) FROM item, adjustment');

# Syncs, and returns total_bytes of Freshet's replication slot.
sub get_decoded_bytes
{
	$db->run_sql('SELECT freshet.sync()') for 1 .. 2;
	return $db->run_sql(
		q{SELECT total_bytes FROM pg_stat_replication_slots WHERE slot_name = freshet.get_slot_name()}
	);
}

# Runs $script, and returns true if about $row_count rows or more were decoded. The reorder buffer
# accounts for about 130 bytes per row.
sub is_write_decoded
{
	my ($script) = @_;
	my $bytes_before = get_decoded_bytes();

	$db->run_sql($script);
	return get_decoded_bytes() - $bytes_before > 50 * $row_count;
}

my $query = 'SELECT item.id, n + addend AS n FROM item, adjustment';
my $update_sql = 'UPDATE adjustment SET addend = addend + 1';

ok(!is_write_decoded(Freshet::Database::build_create_statement('copy', $query, 'differential')),
	'rows written by create_stream_table are not decoded');
$db->set_expected_query('copy', $query);
ok( !is_write_decoded(
		"SELECT freshet.create_stream_table('uninitialized', '$query', initialize => false)"),
	'rows written by a background build are not decoded');
ok( !is_write_decoded(
		"SELECT freshet.alter_stream_table('uninitialized', 'SELECT n, id FROM item')"),
	'rows written after a query change are not decoded');
$db->drop_stream_table('uninitialized');
$db->run_sql('CREATE UNIQUE INDEX ON copy (id)');
ok(!is_write_decoded($update_sql), 'rows written by a refresh are not decoded');
$db->assert_matches_query('the refreshed tables match their queries');

for my $publication ('TABLE copy', 'TABLES IN SCHEMA public', 'ALL TABLES')
{
	$db->run_sql("CREATE PUBLICATION user_publication FOR $publication WITH (publish = '')");
	ok(is_write_decoded($update_sql),
		"stream table rows are decoded under a publication FOR $publication");
	$db->run_sql('DROP PUBLICATION user_publication');
}

my $slot = Freshet::Slot->new($node);
ok(!is_write_decoded($update_sql),
	'stream table rows are still skipped while another freshet_decoder slot exists');
my @inserts = grep { /^D?I / } $slot->consume_events('SELECT');
is(scalar(grep { /^D?I copy / } @inserts),
	$row_count, 'that slot, which has no publication, receives all stream table rows');
is(scalar(grep { !/^D?I (copy|adjustment|total) / } @inserts),
	0, 'that slot receives no rows of private tables');

$db->run_sql(
	q{SELECT pg_drop_replication_slot('postgres'), pg_create_logical_replication_slot('other', 'test_decoding')}
);
is( $db->run_sql(
		qq{$update_sql; SELECT FROM freshet.sync(); SELECT FROM pg_switch_wal();
	SELECT count(*) FROM pg_logical_slot_get_changes('other', NULL, NULL, 'only-local', 'on')
	 WHERE data ~ '^table public.copy: (INSERT|UPDATE)'}) =~ s/\s//gr,
	$row_count,
	'test_decoding with only-local receives all stream table rows');
$db->run_sql(q{SELECT pg_drop_replication_slot('other')});

$db->run_sql('DELETE FROM item WHERE id > 300');
for my $case (
	[ 'a constraint', 'ALTER TABLE copy ADD CHECK (write_audit(n))' ],
	[ 'an index expression', 'CREATE INDEX ON copy (write_audit_immutable(n))' ],
	[ 'an index predicate', 'CREATE INDEX ON copy (n) WHERE write_audit_immutable(n)' ],
	[
		'a trigger',
		'CREATE TRIGGER t AFTER INSERT OR UPDATE ON copy FOR EACH ROW EXECUTE FUNCTION audit_trigger()'
	],
	[
		'a trigger WHEN condition',
		'CREATE TRIGGER t AFTER INSERT OR UPDATE ON copy FOR EACH ROW WHEN (write_audit(NEW.n)) EXECUTE FUNCTION noop_trigger()'
	])
{
	my ($name, $ddl) = @$case;

	$db->drop_stream_table('copy');
	$db->create_stream_table('copy', $query);
	$db->run_sql("SELECT freshet.sync(); $ddl; TRUNCATE audit; $update_sql; SELECT freshet.sync()");
	$db->assert_matches_query("source rows written by $name are decoded");
	is($db->run_sql('SELECT count >= 300 FROM audited'),
		't', "$name wrote an audit row for each stream table row");
}
$db->drop_stream_table('copy');

$db->assert_matches_query(
	'source rows written by the defining query during population are decoded',
	q{SELECT freshet.create_stream_table('side_effects', 'SELECT write_audit_immutable(n) FROM item', 'manual'); DROP TABLE side_effects}
);

# The last row exceeds the page size, which is only detected when it is inserted.
my $oversized_columns = join ', ', map { "CASE WHEN id = 300 THEN 'x'::name END AS c$_" } 1 .. 130;
my $create_sql =
  Freshet::Database::build_create_statement('wide', "SELECT $oversized_columns FROM item", 'auto');
my (undef, undef, $error) =
  $node->psql('postgres', "$create_sql INSERT INTO audit VALUES (1)", on_error_stop => 0);
like($error, qr/row is too big/, 'population fails while it inserts a row');
$db->assert_matches_query('later writes of the same session are decoded');
$db->assert_matches_query(
	'later writes are decoded if PL/pgSQL catches the error',
	"DO \$\$ BEGIN EXECUTE \$creation\$$create_sql\$creation\$;
	 EXCEPTION WHEN program_limit_exceeded THEN INSERT INTO audit VALUES (2); END \$\$");

$db->run_sql(<<~'SQL');
	CREATE EXTENSION pg_stat_statements;
	SELECT freshet.create_stream_table('tracked', 'SELECT n, count(*), max(id) FROM item GROUP BY n;');
	SELECT freshet.alter_stream_table('tracked', 'SELECT n, min(id), max(id), count(*) FROM item GROUP BY n;');
	SQL
is($db->run_sql('SELECT bool_and(query IS NOT NULL) FROM pg_stat_statements'),
	't', 'pg_stat_statements has valid query texts after population');

# The first and last rows record the backend's allocated memory, so their difference is what the
# inserts in between leaked.
is($db->run_sql(<<~'SQL') =~ s/.*\n//sr, 't', 'population frees the memory of compressed rows');
	CREATE FUNCTION get_allocated_bytes(int) RETURNS int8 IMMUTABLE LANGUAGE sql
	    AS 'SELECT sum(total_bytes) FROM pg_backend_memory_contexts';
	SELECT freshet.create_stream_table('compressed_rows', $$
	    SELECT CASE WHEN g IN (1, 20000) THEN get_allocated_bytes(g) END AS bytes, repeat('x', 3000) AS repetitive,
	           (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 45) n) AS incompressible
	      FROM item, generate_series(1, 20000) g WHERE id = 1$$, 'manual');
	SELECT max(bytes) - min(bytes) < 8e6 FROM compressed_rows;
	SQL

done_testing();
