# The SQL functions work through PgBouncer in transaction mode.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

my $node = start_server('pgbouncer');
my $db = Freshet::Database->new($node)->start_applier;
my $socket_directory = PostgreSQL::Test::Utils::tempdir_short();
my $user = $db->run_sql('SELECT current_user');
my ($host, $port) = ($node->host, $node->port);

# Transactions are assigned round-robin to three server connections.
append_to_file("$socket_directory/pgbouncer.ini", <<~"INI");
	[databases]
	postgres = host=$host port=$port user=$user
	[pgbouncer]
	unix_socket_dir = $socket_directory
	listen_port = $port
	auth_type = any
	pool_mode = transaction
	min_pool_size = 3
	server_round_robin = 1
	INI
my $pooler =
  IPC::Run::start([ '/usr/sbin/pgbouncer', "$socket_directory/pgbouncer.ini" ], '<', \undef);
END { local $? = 0; $pooler->kill_kill if $pooler }
sleep 0.05 while !-S "$socket_directory/.s.PGSQL.$port" && $pooler->pumpable;

# Runs $script through PgBouncer, and returns its output.
sub run_pooled_sql
{
	my ($script) = @_;

	return $node->safe_psql('postgres', $script,
		connstr => "host=$socket_directory port=$port dbname=postgres");
}

my $backend_pids = run_pooled_sql(q{SELECT pg_backend_pid() FROM pg_sleep(0.1);} x 20);
cmp_ok(scalar keys %{ { map { $_ => 1 } split /\n/, $backend_pids } },
	'>', 1, 'the transactions of one client run on several backends');

is( run_pooled_sql(
		<<~'SQL') =~ s/\n+/ /gr, 'total 3 0 t 30 0', 'the SQL functions work through PgBouncer');
	CREATE TABLE item (id int PRIMARY KEY, n int);
	SELECT freshet.create_stream_table('total', 'SELECT sum(n) FROM item');
	INSERT INTO item VALUES (1, 1), (2, 2);
	SELECT FROM freshet.sync();
	TABLE total;
	SELECT freshet.verify_stream_table('total');
	SELECT freshet.explain_stream_table('total', with_analyze => true) ~ 'Aggregate';
	SELECT freshet.alter_stream_table('total', 'SELECT sum(n * 10) FROM item', schedule => 'manual');
	SELECT freshet.refresh_stream_table('total');
	TABLE total;
	SELECT freshet.drop_stream_table('total');
	SELECT count(*) FROM freshet.health_check() WHERE severity = 'error';
	SQL
is( $db->run_sql(
		q{SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE state = 'idle' AND application_name <> 'freshet'}
	),
	0,
	'no idle pooled backend holds a lock');

done_testing();
