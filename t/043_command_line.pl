# Tests the commands and exit statuses of the freshet program.
use strict;
use warnings;

use Freshet::Server;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('command_line', 'wal_level = replica', 'max_slot_wal_keep_size = -1');
my @database_option = ('-d', $node->connstr('postgres'));
my $server_state_query = q{SELECT (SELECT count(*) FROM pg_extension WHERE extname = 'freshet'),
	current_setting('wal_level'), current_setting('max_slot_wal_keep_size')};

# Asserts that freshet with @$arguments exits with $status and prints $pattern: to stdout if $status
# is 0, otherwise to stderr. The other stream must be empty.
sub assert_exit_status
{
	my ($name, $arguments, $status, $pattern) = @_;
	my @streams = $status == 0 ? ([$pattern], [qr/^$/]) : ([qr/^$/], [$pattern]);

	command_checks_all([ 'freshet', @$arguments ], $status, @streams, $name);
	return;
}

# Starts freshet in the background. Returns the IPC::Run harness and a reference to the buffer that
# collects its stdout and stderr.
sub start_freshet
{
	my @arguments = @_;
	my $output = '';
	my $process = IPC::Run::start([ 'freshet', @arguments ],
		'<', \undef, '>&', \$output, IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));

	return ($process, \$output);
}

assert_exit_status("@$_", $_, 0, qr/Usage: freshet COMMAND.*run.*setup.*tail/s)
  for ['--help'], [qw(run -h)];
assert_exit_status('no command', [], 2, qr/no command given/);
assert_exit_status('an unknown command', ['walk'], 2, qr/unknown command "walk"/);
assert_exit_status('an unknown option', [qw(run --fast)], 2, qr/freshet --help/);
assert_exit_status('an option of another command',
	[qw(run --dry-run)], 2, qr/not valid for command "run"/);
assert_exit_status('an option without its value', [qw(setup -d)], 2, qr/freshet --help/);
assert_exit_status('an unexpected positional argument',
	[qw(setup postgres)], 2, qr/unexpected argument "postgres"/);
assert_exit_status(
	"$_: nonexistent database",
	[ $_, '-d', $node->connstr('missing') ],
	1, qr/"missing" does not exist/) for qw(setup tail);
assert_exit_status(
	"$_: a malformed connection string",
	[ $_, '-d', $node->connstr . ' nonsense=1' ],
	1, qr/invalid connection option/) for qw(setup tail);

$node->safe_psql('postgres', 'CREATE ROLE "The Applier" LOGIN');
assert_exit_status(
	'setup: nonexistent role',
	[ qw(setup --role missing_role), @database_option ],
	1, qr/does not exist/);
assert_exit_status(
	'setup: not a superuser',
	[ 'setup', '-d', "$database_option[1] user='The Applier'" ],
	1, qr/superuser/);
assert_exit_status('tail: wal_level too low', [ 'tail', @database_option ], 1, qr/wal_level/);

my ($applier, $output) = start_freshet('run', @database_option);
$applier->pump until $$output =~ /\n/;
like(
	$$output,
	qr/extension "freshet" is not installed in this database.*freshet setup/,
	'run reports that the extension is not installed');

assert_exit_status(
	'--dry-run', [ qw(setup --dry-run), @database_option ],
	0, qr/wal_level = logical.*Nothing was/s);
$node->restart;
is($node->safe_psql('postgres', $server_state_query), '0|replica|-1', '--dry-run changes nothing');
assert_exit_status('setup', [ 'setup', '--role', 'The Applier', @database_option ],
	0, qr/keep_size.*restart the server/s);
$node->restart;
is($node->safe_psql('postgres', $server_state_query),
	'1|logical|10GB', 'setup configures the server');
assert_exit_status(
	'setup on a configured server',
	[ 'setup', @database_option ],
	0, qr/\A-- The server is ready/);

$applier->pump until $$output =~ /serving database "postgres"/;
$applier->signal('INT');
ok($applier->finish, 'run survives the server restarts and exits with status 0 on SIGINT');

$node->safe_psql('postgres', 'CREATE TABLE item (id int PRIMARY KEY, note text)');
(my $tail, $output) = start_freshet('tail', @database_option);
$tail->pump until $$output =~ /waiting for changes.*\n/;
$$output = '';
$node->safe_psql(
	'postgres', q{BEGIN; INSERT INTO item VALUES (1, NULL); UPDATE item SET note = E'it''s\n';
	DELETE FROM item; TRUNCATE item; COMMIT});
$tail->pump until $$output =~ /COMMIT.*\n/;
is($$output =~ s/COMMIT \w+\/\w+ xid \d+/COMMIT/r, <<~'END', 'tail prints changes');
	I public.item id='1' note=NULL
	D public.item id='1' changed_cols: note
	I public.item note='it\'s\x0a' changed_cols: note
	D public.item id='1'
	TRUNCATE public.item
	COMMIT
	END
$tail->signal('TERM');
ok($tail->finish, 'tail exits with status 0 on SIGTERM');
ok($node->poll_query_until('postgres', 'SELECT count(*) = 0 FROM pg_replication_slots'),
	'tail leaves no replication slot');

($tail, $output) = start_freshet('tail', @database_option);
$tail->pump until $$output =~ /waiting for changes/;
$node->safe_psql('postgres',
	q{ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()});
$tail->finish;
like($$output, qr/synchronous_standby_names/,
	'tail exits when synchronous_standby_names would make it a synchronous standby');
assert_exit_status(
	'tail: synchronous_standby_names matches at startup',
	[ 'tail', @database_option ],
	1, qr/synchronous_standby_names/);

done_testing();
