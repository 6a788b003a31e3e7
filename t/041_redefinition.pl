# Tests that a stream table reflects redefinitions of the objects in its query, keeps the settings
# in effect at its creation, and survives dump and restore.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('redefinition');
my $db = Freshet::Database->new($node)->start_applier;
my $write = q{INSERT INTO item SELECT max(id) + 1, 5, enum_first(NULL::mood), now() FROM item};

$db->run_sql(
	q{CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TABLE item (id int PRIMARY KEY, n int, mood mood, at timestamptz);
	INSERT INTO item VALUES (1, 1, 'sad', '2020-01-01 23:00Z'),
		(2, 20, 'glad', '2020-01-02 01:00Z');
	CREATE TABLE other (id int PRIMARY KEY, n int, mood mood);
	INSERT INTO other VALUES (1, 7, 'sad');
	CREATE VIEW shown AS SELECT id, n::text FROM item;
	CREATE FUNCTION factor() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2';
	CREATE FUNCTION scaled(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
		'BEGIN RETURN n * Factor(); END'});
$db->create_stream_table('of_view', 'TABLE shown');
$db->create_stream_table('of_function', 'SELECT sum(scaled(n)) FROM item');
$db->create_stream_table('of_enum', 'SELECT id, mood, mood::text AS label FROM item');
$db->assert_matches_query('stream tables over a view, a function and an enum match their queries');

my @changes = (
	'replacing a view' =>
	  'CREATE OR REPLACE VIEW shown AS SELECT id, n::text FROM item WHERE n > 1',
	'replacing a view with one over another table' =>
	  'CREATE OR REPLACE VIEW shown AS SELECT id, to_json(other)::text AS n FROM other',
	'renaming a column in a whole-row reference' => 'ALTER TABLE other RENAME n TO m',
	'adding a column to a whole-row reference' => 'ALTER TABLE other ADD extra int DEFAULT 3',
	'replacing a function' => q{CREATE OR REPLACE FUNCTION scaled(n int) RETURNS int IMMUTABLE
		LANGUAGE plpgsql AS 'BEGIN RETURN n + Factor(); END'},
	'replacing an indirectly called function' =>
	  q{CREATE OR REPLACE FUNCTION factor() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 9'},
	'renaming an enum label' => q{ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'},
	'adding an enum label' => q{ALTER TYPE mood ADD VALUE 'grim' BEFORE 'blue'});
while (my ($name, $change) = splice @changes, 0, 2)
{
	$db->assert_matches_query("$name: the stream tables match their queries",
		"$write; $change; $write");
	$db->assert_matches_query("$name: later writes are applied", $write);
}

my %offline_ddl = (
	'swapped' => q{ALTER TYPE mood RENAME VALUE 'grim' TO 'spare';
		ALTER TYPE mood RENAME VALUE 'glad' TO 'grim';
		ALTER TYPE mood RENAME VALUE 'spare' TO 'glad'},
	'renamed' => q{ALTER TYPE mood RENAME VALUE 'grim' TO 'gone';
		ALTER TYPE mood RENAME VALUE 'blue' TO 'grim'});
for my $name (sort keys %offline_ddl)
{
	$db->stop_applier;
	$db->run_sql("$write; UPDATE other SET mood = 'grim'; $offline_ddl{$name}");
	$db->start_applier->assert_matches_query(
		"results are correct when enum labels are $name before earlier WAL is applied");
}

# The error message exceeds the applier's buffer. With one of the two paddings, it is truncated
# within a multibyte character.
$db->run_sql(
	q{CREATE FUNCTION allowed() RETURNS bool LANGUAGE sql AS 'SELECT true';
	CREATE DOMAIN checked AS int CHECK (allowed());
	CREATE TABLE listed (id int PRIMARY KEY, items checked[])});
$db->create_stream_table('of_domain', 'TABLE listed');
$db->assert_matches_query('a stream table with an array of a domain matches its query');
for my $padding ('', 'x')
{
	$db->stop_applier;
	$db->run_sql(
		qq{CREATE OR REPLACE FUNCTION allowed() RETURNS bool LANGUAGE sql AS 'SELECT true';
		INSERT INTO listed VALUES (length('$padding'), '{1}');
		CREATE OR REPLACE FUNCTION allowed() RETURNS bool LANGUAGE plpgsql AS
			\$\$ BEGIN RAISE '$padding%', repeat(chr(233), 3000); END \$\$});
	$db->start_applier->assert_matches_query(
		'a decoded value that now fails its domain check is recovered by a reload');
}
$db->drop_stream_table('of_domain');

my $days_query = 'SELECT at::date AS day, at::text AS shown, count(*) FROM item GROUP BY 1, 2';
my $creation_settings = q{SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German';};
$db->run_sql($creation_settings
	  . Freshet::Database::build_create_statement('days', $days_query, 'differential'));
$db->set_expected_query('days', $days_query);
is( $db->get_differences("$creation_settings SELECT freshet.sync(); $write; SELECT freshet.sync()"),
	'', 'refresh uses the TimeZone and DateStyle in effect at creation');

$db->create_stream_table('chained', 'SELECT count(*) FROM of_enum');
$db->run_sql('CREATE ROLE dumper LOGIN IN ROLE pg_read_all_data; SELECT freshet.sync()');
$db->run_sql('DROP TABLE listed; CREATE DATABASE restored');
my $dump_file = PostgreSQL::Test::Utils::tempdir() . '/dump';
$node->command_ok(
	[ qw(pg_dump -U dumper -Fc -f), $dump_file, $db->connstr ],
	'pg_dump succeeds as a member of pg_read_all_data');
$db->stop_applier;

for my $applier ('after', 'during')
{
	my @restore = ('pg_restore', '--exit-on-error', '-d', $node->connstr('restored'), $dump_file);
	my $restored_db = bless { %$db, name => 'restored' }, ref $db;

	$node->command_ok([ @restore, '--section=pre-data' ],
		'pg_restore of the pre-data section succeeds');
	$node->command_ok([ @restore, '--section=data' ], 'pg_restore of the data section succeeds');
	if ($applier eq 'during')
	{
		# The applier would race the restore to create the publication.
		push @restore, '--no-publications';
		$restored_db->start_applier;
		$restored_db->wait_until(q{SELECT is_running FROM freshet.applier_status});
	}
	$node->command_ok([ @restore, '--section=post-data' ],
		'pg_restore of the post-data section succeeds');
	$restored_db->start_applier if $applier eq 'after';
	is( $restored_db->get_differences(
			"$creation_settings SELECT freshet.sync(); $write; SELECT freshet.sync()"),
		'',
		"restored stream tables are maintained by an applier started $applier the restore");
	$restored_db->stop_applier;
	$db->wait_until('SELECT NOT bool_or(active) FROM pg_replication_slots');
	$db->run_sql('DROP DATABASE restored WITH (FORCE); CREATE DATABASE restored');
}

done_testing();
