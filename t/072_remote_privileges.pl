# A managed source server: no superuser, no freshet_decoder, TLS and SCRAM. Each stream table owner
# has only the remote privileges of its user mapping.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use PostgreSQL::Test::Utils;
use Test::More;

my $managed = start_server(
	'managed',
	"dynamic_library_path = '" . create_library_path_without_plugin() . q{'},
	q{listen_addresses = '127.0.0.1'},
	'max_slot_wal_keep_size = -1');
my $source = Freshet::Database->new_without_extension($managed);
my $db = Freshet::Database->new(start_server('target', 'wal_level = replica'));
my ($data_directory, $port) = ($managed->data_dir, $managed->port);

# Creates stream table $name as $role, and registers $query as its expected query.
sub create_table_as_role
{
	my ($role, $name, $query) = @_;

	$db->run_sql("SET SESSION AUTHORIZATION $role;"
		  . Freshet::Database::build_create_statement($name, $query, 'differential'));
	$db->set_expected_query($name, $query);
	return;
}

# Runs the SQL that blocked_reason of source $name suggests, as superuser on the source server.
sub run_suggested_sql
{
	my ($name) = @_;

	$source->run_sql($db->get_source_status($name, 'blocked_reason') =~ s/.*Run on [\w ]+: //r);
	return;
}

command_ok(
	[
		qw(openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout),
		"$data_directory/server.key", '-out', "$data_directory/server.crt"
	],
	'a server certificate is generated for the source');
chmod 0600, "$data_directory/server.key";
$source->run_sql(<<~'SQL');
	ALTER SYSTEM SET ssl = on;
	CREATE ROLE streamer LOGIN PASSWORD 'it''s \hunter2';
	CREATE ROLE restricted LOGIN PASSWORD 'hunter2';
	CREATE ROLE trusted LOGIN;
	CREATE TABLE pay (id int PRIMARY KEY, team int, salary int);
	INSERT INTO pay VALUES (1, 1, 100);
	GRANT SELECT ON pay TO streamer, trusted;
	GRANT SELECT (id, team) ON pay TO restricted;
	SQL
unlink "$data_directory/pg_hba.conf";
$managed->append_conf('pg_hba.conf',
	"local all all trust\nhostssl all trusted 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256"
);
$managed->restart;

$db->import_foreign_schema($source, 'oracle')->run_sql(<<~"SQL");
	CREATE ROLE applier LOGIN; CREATE ROLE ann; CREATE ROLE bob; CREATE ROLE eve;
	GRANT CREATE ON SCHEMA public TO PUBLIC;
	CREATE SERVER managed FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '$port',
	    dbname 'postgres', sslmode 'verify-full', sslrootcert '$data_directory/server.crt');
	CREATE USER MAPPING FOR CURRENT_USER SERVER managed OPTIONS (user 'trusted');
	CREATE USER MAPPING FOR ann SERVER managed OPTIONS (user 'streamer', password 'it''s \\hunter2');
	CREATE USER MAPPING FOR bob SERVER managed OPTIONS (user 'restricted', password 'hunter2');
	IMPORT FOREIGN SCHEMA public FROM SERVER managed INTO public;
	GRANT SELECT ON pay TO PUBLIC;
	SQL
command_like(
	[ qw(freshet setup --target --role applier -d), $db->connstr ],
	qr/\A(?!.*wal_level).*server managed/s,
	'setup --target does not require wal_level = logical');
$db->start_applier('user=applier');

create_table_as_role(ann => 'salaries', 'SELECT team, sum(salary) FROM pay GROUP BY team');
$db->assert_error(
	'sync fails while the remote max_slot_wal_keep_size is unlimited',
	'SELECT freshet.sync()',
	'server managed: max_slot_wal_keep_size');
$source->run_sql(q{ALTER SYSTEM SET max_slot_wal_keep_size = '1GB'; SELECT pg_reload_conf()});
$db->wait_for_source('pay', q{blocked_reason ~ 'REPLICATION'});
$source->run_sql('ALTER ROLE streamer REPLICATION');
$db->assert_error(
	'sync reports a missing privilege for CREATE PUBLICATION',
	'SELECT freshet.sync()',
	'permission denied.*CREATE PUBLICATION');
run_suggested_sql('pay');
$db->assert_matches_query('the source is loaded after a superuser creates the publication');
$source->run_sql('INSERT INTO pay VALUES (2, 1, 50)');
$db->assert_matches_query('changes are streamed over TLS with SCRAM authentication');
is( $source->run_sql(
		q{SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'streamer'}
	),
	't',
	'every connection of the mapped role uses TLS');

$source->run_sql('CREATE TABLE extra (id int PRIMARY KEY); GRANT SELECT ON extra TO PUBLIC');
$db->run_sql(
	'IMPORT FOREIGN SCHEMA public LIMIT TO (extra) FROM SERVER managed INTO public; GRANT SELECT ON extra TO ann'
);
create_table_as_role(ann => 'extras', 'TABLE extra');
$db->assert_error(
	'sync reports a missing privilege for ALTER PUBLICATION',
	'SELECT freshet.sync()',
	'must be owner.*ALTER PUBLICATION \w+ ADD TABLE ONLY public.extra');
run_suggested_sql('extra');
$db->assert_matches_query('the source is loaded after a superuser adds it to the publication');

create_table_as_role(bob => 'teams', 'SELECT team, count(*) FROM pay GROUP BY team');
$db->assert_matches_query('a second owner can read the columns granted to its mapped role');
is($source->run_sql('SELECT count(*) FROM pg_replication_slots'),
	1, 'both owners share one replication slot');
create_table_as_role(bob => 'denied_column', 'SELECT salary FROM pay');
$db->assert_error(
	'the second owner cannot read other columns',
	'SELECT freshet.sync()',
	'may not read column salary');
$db->assert_error(
	'the stream table on the denied column stays unpopulated',
	'TABLE denied_column',
	'has not been populated');
$db->drop_stream_table('denied_column');
$db->assert_matches_query('the other stream tables are still maintained');

my %access_revocations = (
	'REVOKE' => [
		'REVOKE SELECT (team) ON pay FROM restricted',
		'permission denied',
		'GRANT SELECT (team) ON pay TO restricted'
	],
	'row security' => [
		'ALTER TABLE pay ENABLE ROW LEVEL SECURITY',
		'row-level security',
		'ALTER TABLE pay DISABLE ROW LEVEL SECURITY'
	]);

for my $name (sort keys %access_revocations)
{
	my ($revoke_sql, $expected_error, $restore_sql) = @{ $access_revocations{$name} };
	my $rows_before = $db->run_sql('TABLE teams');

	$source->run_sql("$revoke_sql; INSERT INTO pay SELECT max(id) + 1, 1, 1 FROM pay");
	$db->assert_error(
		"$name on the source blocks the stream table",
		q{SELECT freshet.sync(name => 'teams')},
		$expected_error);
	is($db->run_sql('TABLE teams'), $rows_before,
		"$name: rows inserted afterwards are not visible");
	$source->run_sql($restore_sql);
	$db->assert_matches_query("$name: maintenance resumes when access is restored");
}

create_table_as_role(eve => 'unauthorized', 'SELECT salary FROM pay');
my %mappings = (
	'has no user mapping' => '',
	'must have a password' => q{user 'trusted'},
	'did not request a password' => q{user 'trusted', password 'hunter2'},
	'password authentication failed' => q{user 'streamer', password 'hunter2'});
for my $reason (sort keys %mappings)
{
	$db->run_sql(
		'SET client_min_messages = warning; DROP USER MAPPING IF EXISTS FOR eve SERVER managed;'
		  . (
			$mappings{$reason}
			  && "CREATE USER MAPPING FOR eve SERVER managed OPTIONS ($mappings{$reason})"));
	$db->assert_error("a missing or invalid user mapping is rejected: $reason",
		q{SELECT freshet.sync(name => 'unauthorized')}, $reason);
}
$db->assert_error(
	'the stream table stays unpopulated under all rejected mappings',
	'TABLE unauthorized',
	'has not been populated');
$db->drop_stream_table('unauthorized');

$db->run_sql('ALTER TABLE salaries OWNER TO bob');
$db->assert_error(
	'after OWNER TO, the user mapping of the new owner applies',
	q{SELECT freshet.sync(name => 'salaries')},
	'may not read column salary');
$db->assert_error(
	'pg_read_all_data cannot read freshet.source_db',
	'CREATE ROLE reader IN ROLE pg_read_all_data; SET ROLE reader; TABLE freshet.source_db',
	'permission denied');
is($db->find_stored_text('hunter'), '', 'no table of the extension contains a password');
unlike(
	$db->read_applier_log
	  . $db->run_sql('TABLE freshet.source_status; SELECT * FROM freshet.health_check()'),
	qr/hunter/,
	'the log, source_status and health_check contain no password');

done_testing();
