# Tests stream tables with triggers, foreign keys, row-level security, and the commands that test
# fixtures use to bypass triggers.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server('ordinary_table');
my $db = Freshet::Database->new($node)->start_applier;

$db->run_sql(
	q{CREATE TABLE item (id int PRIMARY KEY, price int, name text);
	INSERT INTO item SELECT g, g, 'a' FROM generate_series(1, 3) g;
	CREATE TABLE event (id serial, description text);
	CREATE FUNCTION log_event() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO event (description) VALUES (TG_NAME || ' ' || TG_OP); RETURN NULL; END $$;
	CREATE FUNCTION log_transition() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO event (description) SELECT concat(TG_NAME, ' ', array_agg(price ORDER BY price)) FROM changed;
		RETURN NULL; END $$});
$db->create_stream_table('copy', 'TABLE item');
$db->assert_matches_query('the stream table matches its query initially');

# The expected events come from the same triggers on the ordinary table "oracle".
my @triggers = (
	'price_row AFTER UPDATE OF price ON %s FOR EACH ROW EXECUTE FUNCTION log_event()',
	'name_statement AFTER UPDATE OF name ON %s EXECUTE FUNCTION log_event()',
	'before_statement BEFORE INSERT OR UPDATE OR DELETE ON %s EXECUTE FUNCTION log_event()',
	'after_statement AFTER INSERT OR UPDATE OR DELETE ON %s EXECUTE FUNCTION log_event()',
	'inserted AFTER INSERT ON %s REFERENCING NEW TABLE changed EXECUTE FUNCTION log_transition()',
	'old_rows AFTER UPDATE ON %s REFERENCING OLD TABLE changed EXECUTE FUNCTION log_transition()',
	'new_rows AFTER UPDATE ON %s REFERENCING NEW TABLE changed FOR EACH ROW EXECUTE FUNCTION log_transition()',
	'deleted AFTER DELETE ON %s REFERENCING OLD TABLE changed EXECUTE FUNCTION log_transition()');
my $consume_events =
  q{WITH consumed AS (DELETE FROM event RETURNING *) SELECT string_agg(description, '; ' ORDER BY id) FROM consumed};
$db->run_sql('CREATE TABLE oracle AS TABLE item');
for my $table (qw(copy oracle))
{
	$db->run_sql(join ';', map { sprintf "CREATE TRIGGER $_", $table } @triggers);
}
for my $statement (
	'UPDATE %s SET price = price + 10 WHERE id < 3',
	q{UPDATE %s SET name = 'b'},
	'INSERT INTO %s SELECT g, g FROM generate_series(4, 300) g',
	'DELETE FROM %s WHERE id > 2')
{
	my $expected = $db->run_sql(sprintf($statement, 'oracle') . "; $consume_events");

	$db->assert_matches_query("a stream table with triggers matches its query after $statement",
		sprintf $statement, 'item');
	is($db->run_sql($consume_events), $expected, 'the triggers fire as on an ordinary table');
}
$db->drop_stream_table('copy');

$db->create_stream_table('copy', 'TABLE item');
$db->run_sql(
	q{ALTER TABLE copy ADD UNIQUE (price) DEFERRABLE INITIALLY DEFERRED; CREATE UNIQUE INDEX ON copy (id);
	CREATE CONSTRAINT TRIGGER deferred AFTER UPDATE ON copy INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION log_event()}
);
$db->assert_matches_query(
	'a stream table with a deferred trigger and constraint is maintained',
	q{SELECT freshet.sync(); UPDATE item SET name = 'c' WHERE id = 1});
is( $db->run_sql($consume_events),
	'deferred UPDATE',
	'the deferred trigger fires at the end of the refresh');

$db->assert_error("a foreign key on or to a stream table is rejected: $_",
	$_, 'foreign key .* cannot involve stream table')
  for 'CREATE TABLE note (id int REFERENCES copy (id) ON DELETE CASCADE)',
  'ALTER TABLE oracle ADD FOREIGN KEY (id) REFERENCES copy (id) INITIALLY DEFERRED NOT VALID',
  'ALTER TABLE copy ADD FOREIGN KEY (id) REFERENCES item',
  'CREATE SCHEMA notes CREATE TABLE note (id int REFERENCES public.copy (id))';
$db->run_sql(
	q{SET check_function_bodies = off; SET client_min_messages = error;
	CREATE TABLE note (id int CONSTRAINT link REFERENCES copy (id) ON DELETE CASCADE); INSERT INTO note VALUES (1)}
);
my $drop_constraint = 'ALTER TABLE public.note DROP CONSTRAINT link';
$db->assert_error(
	'a foreign key created with the settings of pg_restore blocks the stream table',
	'UPDATE item SET price = -price; SELECT freshet.sync()',
	$drop_constraint);
like(
	$db->get_table_status('copy', 'status, wait_reason'),
	qr/^blocked\|.*$drop_constraint/,
	'stream_tables reports the blocked status and the fix');
$db->assert_finding('health_check reports the blocked table and the fix',
	"blocked_table.*$drop_constraint");
$db->assert_matches_query('refresh resumes once the foreign key is dropped', $drop_constraint);
is($db->run_sql('TABLE note'), 1, 'ON DELETE CASCADE deleted no referencing row');

my $as_replica = 'SET session_replication_role = replica;';
$db->assert_matches_query('a stream table is rebuilt after a DELETE under DISABLE TRIGGER ALL',
	'ALTER TABLE copy DISABLE TRIGGER ALL; DELETE FROM copy; ALTER TABLE copy ENABLE TRIGGER ALL');
$db->assert_error(
	'after ENABLE TRIGGER ALL, writes are still rejected with session_replication_role = replica',
	"$as_replica DELETE FROM copy",
	'cannot change stream table');
$db->assert_matches_query(
	'DISABLE TRIGGER is detected with session_replication_role = replica',
	"$as_replica ALTER TABLE copy DISABLE TRIGGER USER; DELETE FROM copy; ALTER TABLE copy ENABLE TRIGGER USER"
);
$db->run_sql(
	q{CREATE OR REPLACE TRIGGER freshet_refuse_write BEFORE INSERT ON copy EXECUTE FUNCTION freshet.refuse_write()}
);
$db->assert_error(
	'refresh fails after freshet_refuse_write is replaced with an INSERT-only trigger',
	'SELECT freshet.sync()',
	'missing or disabled');
$db->drop_stream_table('copy');

$db->run_sql(
	q{CREATE ROLE owner; CREATE ROLE tenant; GRANT CREATE ON SCHEMA public TO owner; SET ROLE owner;
	ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO tenant;
	CREATE TABLE invoice (id int PRIMARY KEY, tenant name); INSERT INTO invoice VALUES (1, 'tenant'), (2, 'other');
	ALTER TABLE invoice ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON invoice USING (tenant = current_user)}
);
my (undef, undef, $notices) = $node->psql('postgres',
		'SET ROLE owner;'
	  . Freshet::Database::build_create_statement('invoices', 'TABLE invoice', 'auto')
	  . Freshet::Database::build_create_statement('stacked', 'TABLE invoices', 'auto'));
like(
	$notices,
	qr/NOTICE: +enabling row-level security.*CREATE POLICY readers ON public.invoices/s,
	'a stream table over a source with row-level security has it enabled, with a NOTICE');
$db->set_expected_query($_, 'TABLE invoice') for qw(invoices stacked);
$db->assert_matches_query('stream tables with row-level security are maintained',
	q{INSERT INTO invoice VALUES (3, 'other')});
is($db->run_sql('SET ROLE tenant; TABLE invoices UNION ALL TABLE stacked'),
	'', 'without a policy, another role sees no rows');
is( $db->run_sql(
		'CREATE POLICY own ON invoices USING (tenant = current_user); SET ROLE tenant; TABLE invoices'
	),
	'1|tenant',
	'with a policy, that role sees only its own rows');
$db->run_sql('ALTER TABLE invoices DISABLE ROW LEVEL SECURITY');
$db->assert_finding('health_check warns when row-level security is disabled on such a stream table',
	'row_security.warning.stream table public.invoices ');

done_testing();
