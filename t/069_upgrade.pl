# Builds the previous release, creates stream tables with it, and upgrades as described in
# docs/operations.md.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $archive = "$ENV{TESTDIR}/release.tar";
-e $archive
  or BAIL_OUT('this test builds commit 5684618, so it needs a clone with the full history');

# The test replaces installed files, so it uses a private copy of the server installation.
my $directory = PostgreSQL::Test::Utils::tempdir();
local $ENV{PG_CONFIG} = $ENV{BASE_PG_CONFIG};
local $ENV{PATH} = "$directory/server" . ($ENV{PG_CONFIG} =~ s{/pg_config$}{}r) . ":$ENV{PATH}";
delete local @ENV{qw(MAKEFLAGS MFLAGS MAKELEVEL BUILD SANITIZERS)};

# Copies the installation tree $root over the private server installation.
sub install_files
{
	my ($root) = @_;

	system_or_bail(qw(cp -R --remove-destination), "$root/.", "$directory/server");
	return;
}

system_or_bail('t/bin/copy-server', "$directory/server");
system_or_bail('tar', '-xf', $archive, "--one-top-level=$directory/release");
system_or_bail(qw(make -s -j2 COPT=-O0 install -C),
	"$directory/release", "DESTDIR=$directory/install");
install_files("$directory/install");

my $node = start_server('upgrade');
my $db = Freshet::Database->new_without_extension($node);
my $source = Freshet::Database->new_without_extension($node, 'source');
my $insert_sql = 'INSERT INTO item SELECT max(id) + 1, max(id) % 3, 0.1 FROM item';
my $create_table_sql =
  'CREATE TABLE item (id int PRIMARY KEY, kind int, price float8); INSERT INTO item VALUES (1, 1, 1)';
my $user = $db->run_sql('SELECT current_user');

$_->run_sql($create_table_sql) for $db, $source;
$db->run_sql('CREATE ROLE applier LOGIN; CREATE ROLE reader');
$node->command_ok([ qw(freshet setup --role applier -d), $db->connstr ], 'version 0.1 is set up');
$db->start_applier('user=applier');
$db->import_foreign_schema($source, 'remote', "user '$user', password 'hunter''2\\'");
$db->create_stream_table('kinds',
	'SELECT kind, count(*) FROM item WHERE price < 1.0000000000000002::float8 GROUP BY kind');
$db->create_stream_table('stacked', 'SELECT max(count) FROM kinds');
$db->create_stream_table('by_key', 'SELECT id, kind, count(*) FROM item GROUP BY id');
$db->create_stream_table('of_remote', 'SELECT kind, count(*) FROM remote.item GROUP BY kind');
$db->run_sql(
	q{SELECT freshet.create_stream_table('manual', 'SELECT count(*) FROM item', 'manual');
	SELECT freshet.create_stream_table('unreferenced_manual', 'SELECT count(*) FROM item', 'manual');
	SELECT freshet.create_stream_table('paused', 'SELECT count(*) FROM item');
	SELECT freshet.create_stream_table('referenced', 'SELECT id FROM item'); CREATE UNIQUE INDEX ON referenced (id);
	GRANT SELECT ON kinds TO reader; CREATE UNIQUE INDEX kinds_kind ON kinds (kind);
	CREATE VIEW overview AS SELECT name, status FROM freshet.stream_tables;
	REVOKE EXECUTE ON FUNCTION freshet.create_stream_table FROM PUBLIC});
$db->create_stream_table('over_manual', 'SELECT count + 1 AS next FROM manual');
$db->run_sql(
	q{SELECT freshet.sync(); SELECT freshet.alter_stream_table('paused', status => 'suspended')});
$db->assert_matches_query('version 0.1 maintains the stream tables', "$insert_sql; $insert_sql");
$db->run_sql(
	q{CREATE TABLE note (id int REFERENCES referenced (id));
	SELECT freshet.alter_stream_table('referenced', status => 'suspended')});
$node->command_ok([ qw(pg_dump -f), "$directory/dump.sql", $db->connstr ],
	'pg_dump succeeds on version 0.1');

my $all_rows_query = join '',
  map { "SELECT array_agg(t ORDER BY t) FROM $_ t;" } sort(keys %{ $db->{queries} }),
  qw(manual unreferenced_manual paused);
my $rows_before = $db->run_sql($all_rows_query);
my $slots_before = $db->run_sql('SELECT slot_name FROM pg_replication_slots ORDER BY 1');

install_files("$ENV{TESTDIR}/install");
is( $db->get_error(
		'CREATE TABLE unrelated (n int); ALTER TABLE unrelated ADD m int; DROP TABLE unrelated CASCADE'
	),
	'no error',
	'DDL works after the new files are installed and before ALTER EXTENSION UPDATE');
$db->assert_error(
	'sync fails with a hint to update the extension',
	'SELECT freshet.sync()',
	'ALTER EXTENSION freshet UPDATE');
$node->command_ok([ qw(freshet setup -d), $db->connstr ],
	'setup updates the extension while the old applier is running');
is($db->run_sql($all_rows_query), $rows_before, 'the update preserves all stream table rows');
is($db->find_stored_text('hunter'), '', 'no password remains in the tables of the extension');
is( $db->run_sql(
		q{SELECT count(*) FROM pg_class WHERE relnamespace::regnamespace::text ~ '^freshet' AND pg_relation_is_publishable(oid)}
	),
	0,
	'no relation of the extension is publishable');

$db->stop_applier;
$db->start_applier('user=applier')->assert_matches_query('the new applier takes over');
is($db->run_sql($all_rows_query),
	$rows_before, 'the new applier does not refresh manual or suspended tables');
$source->run_sql($insert_sql);
$db->assert_matches_query('local and remote changes are applied after the update', $insert_sql);
is($db->get_source_status('item', 'source_access, mirror_bytes'),
	'in_place|0', 'a local source is now read in place');
is($db->run_sql('SELECT slot_name FROM pg_replication_slots ORDER BY 1'),
	$slots_before, 'the replication slots are unchanged');
$db->set_expected_query($_, 'SELECT count(*) FROM item') for qw(manual unreferenced_manual paused);
$db->assert_matches_query(
	'manual and suspended tables catch up when refreshed or resumed',
	q{SELECT freshet.alter_stream_table('paused', status => 'active');
	SELECT freshet.refresh_stream_table('manual'); SELECT freshet.refresh_stream_table('unreferenced_manual')}
);
is( $db->run_sql(
		q{SELECT has_table_privilege('reader', 'kinds', 'SELECT'), to_regclass('kinds_kind'), count(*),
		has_function_privilege('reader', 'freshet.create_stream_table'::regproc, 'EXECUTE') FROM overview}
	),
	't|kinds_kind|9|f',
	'grants, revocations, indexes and views on freshet.stream_tables are preserved');
$db->alter_stream_table('referenced', q{status => 'active'});
like(
	$db->get_table_status('referenced', 'status, wait_reason'),
	qr/^blocked.*DROP CONSTRAINT note_id_fkey/,
	'a stream table that a foreign key references is blocked');
$db->run_sql('DROP TABLE note');

# pg_dump emits extension members only with --binary-upgrade, so compare them in the catalog.
my $members_query = q{SELECT pg_describe_object(classid, objid, 0), md5(CASE classid
		WHEN 'pg_proc'::regclass THEN pg_get_functiondef(objid) WHEN 'pg_class'::regclass THEN pg_get_viewdef(objid) END)
	  FROM pg_depend JOIN pg_extension e ON (e.oid, extname) = (refobjid, 'freshet')
	 WHERE deptype = 'e' AND pg_describe_object(classid, objid, 0) !~ 'freshet_state\.' ORDER BY 1};
is( $db->run_sql($members_query),
	Freshet::Database->new($node, 'fresh')->run_sql($members_query),
	'the updated extension has the same members as a new installation');
like(
	(run_command([ qw(pg_dump --schema-only), $db->connstr ]))[0],
	qr/GRANT ALL ON FUNCTION freshet.attach.* TO applier/,
	'a new dump includes the privileges of the applier role');

my $restored = Freshet::Database->new_without_extension($node, 'restored');
$node->command_ok([ qw(psql -Xq -v ON_ERROR_STOP=1 -f), "$directory/dump.sql", $restored->connstr ],
	'the dump of version 0.1 restores into the new version');
is($restored->run_sql($all_rows_query),
	$rows_before, 'the restored stream tables have all their rows');
is( $restored->run_sql(
		q{SELECT has_function_privilege('reader', oid, 'EXECUTE'), pg_get_function_identity_arguments(oid)
		FROM pg_proc WHERE proname = 'create_stream_table'}),
	'f|name text, query text, schedule text, refresh_mode text, initialize boolean, source_access text',
	'a revocation under the old signature is restored');
my $grants_query =
  q{SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc, aclexplode(proacl)
	WHERE grantee = 'applier'::regrole AND proname <> 'drop_private_tables'};
is( $restored->run_sql($grants_query),
	$db->run_sql($grants_query),
	'the grants to the applier role move to the renamed routines');
$restored->run_sql('GRANT EXECUTE ON ALL ROUTINES IN SCHEMA freshet TO reader WITH GRANT OPTION');
is( $restored->run_sql(
		q{SELECT has_function_privilege('reader', 'freshet.run_scheduler'::regproc, 'EXECUTE WITH GRANT OPTION'),
		has_function_privilege('reader', 'freshet.tend'::regproc, 'EXECUTE')}),
	't|f',
	'a grant on all routines leaves none on a placeholder');
$restored->{queries} = $db->{queries};
$restored->remove_expected_query(qw(manual unreferenced_manual paused));
$restored->start_applier('user=applier')
  ->assert_matches_query('the restored stream tables are maintained', $insert_sql);

done_testing();
