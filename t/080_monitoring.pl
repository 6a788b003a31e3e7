# freshet status, the metrics endpoint, LISTEN notifications and systemd readiness notification.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use HTTP::Tiny;
use IO::Socket::UNIX;
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_server('monitoring');
my $db = Freshet::Database->new($node);
my @status_command = (qw(freshet status -d), $db->connstr);
my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();
my $special_name = qq{"a""b\\c\ne\e"};

# Returns the HTTP::Tiny response for $path on the applier's metrics address.
sub fetch_http_path
{
	my ($path) = @_;

	return HTTP::Tiny->new(no_proxy => '127.0.0.1')->get("http://$address$path");
}

$db->run_sql(
	'CREATE ROLE applier LOGIN; CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 1)'
);
command_ok(
	[ qw(freshet setup --role applier -d), $db->connstr ],
	'setup succeeds for a non-superuser applier role');
$db->create_stream_table('ratio', 'SELECT 10 / n AS ratio FROM item');
$db->run_sql(
	"SELECT freshet.create_stream_table(\$\$$special_name\$\$, 'TABLE item', refresh_mode => 'full')"
);
command_like(
	\@status_command,
	qr/not running.*item +\| blocked .*\[ {20}\] 0% \| no applier is running/s,
	'freshet status works without an applier');

my $listener = $db->open_session;
$listener->query_safe('LISTEN freshet_status');
{
	local $ENV{NOTIFY_SOCKET} = PostgreSQL::Test::Utils::tempdir_short() . '/notify';
	my $systemd = IO::Socket::UNIX->new(Local => $ENV{NOTIFY_SOCKET}, Type => SOCK_DGRAM)
	  or die "could not bind socket $ENV{NOTIFY_SOCKET}: $!";

	$db->start_applier('user=applier', '--metrics', $address);
	$systemd->recv(my $message, 100);
	is($message, 'READY=1', 'the applier sends READY=1 to NOTIFY_SOCKET');
}
$db->assert_matches_query('the stream table is initialized');

my $notifications = '';

# Asserts that a notification reports $status for $name before the timeout. $kind is source or
# stream_table.
sub assert_notification
{
	my ($kind, $name, $status) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my $expected_payload =
	  qr/"(?:$kind": "public.$name", "status": "$status|status": "$status", "$kind": "public.$name)"/;

	$notifications .= $listener->query_safe('SELECT pg_sleep(0.05)')
	  while $notifications !~ $expected_payload && time < $deadline;
	return like($notifications, $expected_payload, "a notification reports that $name is $status");
}
assert_notification(source => item => 'streaming');
assert_notification(stream_table => ratio => 'active');
$notifications = '';
$db->run_sql('UPDATE item SET n = 0');
assert_notification(stream_table => ratio => 'failing');
unlike($notifications, qr/streaming|division/,
	'notifications omit unchanged statuses and error messages');
$listener->quit;

my ($status_output) = run_command(\@status_command);
like(
	$status_output,
	qr/is running.*ratio +\| failing .*division by zero/s,
	'freshet status shows the error of a failing table');
unlike($status_output, qr/\e/, 'freshet status prints no terminal escape characters from names');
my ($json) = run_command([ @status_command, '--json' ]);
is_deeply(
	[ map { $_->{status} } map { @$_ } @{ decode_json($json) }{qw(sources stream_tables)} ],
	[qw(streaming active failing)],
	'--json reports the status of sources and stream tables');

my $watch_output = '';
my $watch_process = IPC::Run::start([ @status_command, '--watch' ],
	'>', \$watch_output, IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
$watch_process->pump until $watch_output =~ /stream table/;
$db->assert_matches_query('the failing table recovers once the data is fixed',
	'UPDATE item SET n = 2; INSERT INTO item SELECT generate_series(2, 1000), 1');
$watch_process->pump until $watch_output =~ /Throughput: [1-9]\d* changes per second/;
$watch_process->signal('INT');
ok($watch_process->finish, '--watch shows throughput, and exits with status 0 on SIGINT');

my $metrics = fetch_http_path('/metrics')->{content};
like($metrics, qr/^freshet_$_(\{.*\})? [\d.]+$/m, "the metrics include $_")
  for
  qw(slot_lag_bytes retained_wal_bytes poll_duration_seconds staleness_seconds fallback_tables cost_cache_hits_total);
like(
	$metrics,
	qr/^freshet_rows_decoded_total 1001$/m,
	'rows_decoded_total counts the decoded changes');
ok(index($metrics, <<'LABEL' =~ s/\n//r) > 0, 'special characters in a label value are escaped');
table="public.\"a\"\"b\\c\ne
LABEL
is(fetch_http_path('/')->{status}, 404, 'a path other than /metrics returns 404');
$node->stop('smart');
is(fetch_http_path('/metrics')->{status},
	503, '/metrics returns 503 after a smart shutdown, which the applier does not block');

command_fails_like(
	[ qw(freshet run --metrics), $address ],
	qr/could not listen.*in use/,
	'--metrics fails if the port is in use');
command_fails_like(
	[ qw(freshet run --metrics), $_ ],
	qr/expected HOST:PORT/,
	"--metrics rejects the address $_") for qw(9188 :9188 localhost:99999);
like(
	$db->read_applier_log,
	qr/\A(freshet: (info|warning|error): .*\n)+\z/,
	'every log line has a severity level');

done_testing();
