# Tests the initial load of mirrors under concurrent writes.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

local $Freshet::Database::source_access = 'mirror';

my $node = start_server('loads', 'max_prepared_transactions = 2');
my $db = Freshet::Database->new($node)->start_applier;
my $row_count = 120_000;

# Creates a stream table for $query while pgbench runs $script (its built-in script if undef), and
# asserts that the result is correct without a reload.
sub test_concurrent_load
{
	my ($name, $script, $query) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$db->start_writers($script, '--rate', 1000);
	$db->create_uninitialized_table('result', $query);
	$db->run_sql('SELECT freshet.sync()');
	ok($db->stop_writers, "$name: no pgbench client failed");
	$db->assert_matches_query("$name: the stream table matches its query");
	is($db->get_table_status('result', 'full_refreshes'),
		0, "$name: no full refresh follows the initial load");
	$db->drop_stream_table('result');
	return;
}

$node->command_ok([qw(pgbench -iq -s 2 postgres)], 'pgbench initialization succeeds');
test_concurrent_load(
	'a join with an aggregate', undef,
	'SELECT tid, tbalance, count(*), sum(abalance)
	FROM pgbench_accounts JOIN pgbench_tellers ON tid = aid % 20 + 1 GROUP BY tid, tbalance');

# One row in 500 has a TOAST value. The script updates those rows most often and changes their keys,
# so that they move between the loaded and unloaded key ranges.
my %keys = (
	'a composite key' => 'a, b, id',
	'a text key' => 'b',
	'a descending key' => 'a DESC, id, b DESC');
for my $name (sort keys %keys)
{
	$db->run_sql(
		"CREATE TABLE wide (id int NOT NULL, a int NOT NULL, b text NOT NULL, n int, body text);
		ALTER TABLE wide ALTER body SET STORAGE EXTERNAL;
		INSERT INTO wide SELECT i, i % 7, md5(i::text), 0,
			CASE WHEN i % 500 = 0 THEN repeat(md5(i::text), 100) END
			FROM generate_series(1, $row_count) i;
		CREATE INDEX ON wide (id);
		CREATE UNIQUE INDEX identity ON wide ($keys{$name});
		ALTER TABLE wide REPLICA IDENTITY USING INDEX identity");
	test_concurrent_load(
		$name, "\\set any random(1, $row_count)
		\\set toasted 500 * random(1, $row_count / 500)
		UPDATE wide SET n = n + 1 WHERE id = :toasted;
		UPDATE wide SET a = (a + 3) % 7, b = md5(b) WHERE id = :toasted AND n % 2 = 0;
		UPDATE wide SET a = (a + 5) % 7, b = md5(b) WHERE id = :any;
		DELETE FROM wide WHERE id = :any + 1;
		INSERT INTO wide VALUES (:any, 3, gen_random_uuid(), 0, 'new');",
		'SELECT id % 1000 AS part, count(*), sum(hashtext(concat(a, b, n, body))) FROM wide
		GROUP BY 1');
	$db->run_sql('DROP TABLE wide');
}

$db->run_sql(
	"CREATE TABLE duplicates (id int, n int); ALTER TABLE duplicates REPLICA IDENTITY FULL;
	INSERT INTO duplicates SELECT i / 3, 0 FROM generate_series(1, $row_count) i; CREATE INDEX ON duplicates (id)"
);
test_concurrent_load(
	'no key', '\set any random(1, 5000)
	INSERT INTO duplicates VALUES (:any, 0), (:any, 0);
	UPDATE duplicates SET n = n + 1 WHERE id = :any + 1;
	DELETE FROM duplicates WHERE id = :any + 2;',
	'SELECT n, count(*), sum(id) FROM duplicates GROUP BY n');

$db->run_sql(
	'CREATE TABLE parted (id int, n int, note text) PARTITION BY RANGE (id);
	CREATE TABLE keyed (note text, dropped int, n int, id int PRIMARY KEY);
	ALTER TABLE keyed DROP dropped;
	CREATE TABLE other_key (n int, serial uuid PRIMARY KEY, id int, note text);
	ALTER TABLE other_key DROP serial, ALTER note SET NOT NULL, ADD PRIMARY KEY (note);
	CREATE TABLE keyless PARTITION OF parted DEFAULT;
	ALTER TABLE keyless REPLICA IDENTITY FULL;
	ALTER TABLE parted ATTACH PARTITION keyed FOR VALUES FROM (0) TO (20000);
	ALTER TABLE parted ATTACH PARTITION other_key FOR VALUES FROM (20000) TO (40000);
	INSERT INTO parted SELECT i, 0, i FROM generate_series(0, 19999) i;
	CREATE INDEX ON parted (note)');
test_concurrent_load(
	'partitions with different column orders and replica identities',
	q{\set any 2 * random(0, 999) + :client_id
	UPDATE parted SET id = (id + 20000) % 60000, n = n + 1 WHERE note = :any::text;},
	'SELECT tableoid AS part, n, count(*), sum(id), sum(note::int) AS notes
	FROM parted GROUP BY 1, 2');

# This stream table keeps the slot, so that below it is the load that waits for open transactions,
# not slot creation.
$db->create_stream_table('sizes', 'SELECT tableoid AS part, count(*) FROM parted GROUP BY 1');
$db->assert_matches_query('a stream table over a partitioned source matches its query');

for my $identity ('PRIMARY KEY', '')
{
	my $writer = $db->open_session;

	$db->run_sql(
		"CREATE TABLE late (id int $identity); INSERT INTO late VALUES (1);
		BEGIN; INSERT INTO late VALUES (2); PREPARE TRANSACTION 'older'");
	$writer->query_safe('BEGIN; INSERT INTO late VALUES (3)');
	$db->create_stream_table('result', 'TABLE late');
	$db->wait_for_source('late', q{publication_state = 'published'});
	$writer->query_safe('INSERT INTO late VALUES (4); COMMIT');
	$db->assert_error(
		'the initial load waits for write transactions that began earlier',
		q{SELECT freshet.sync('300ms')},
		'timed out');
	$db->assert_matches_query(
		'transactions that were open during creation are included in the result',
		q{COMMIT PREPARED 'older'});
	$writer->quit;
	$db->drop_stream_table('result');
	$db->run_sql('DROP TABLE late');
}

my %offline_ddl = (
	'a partition is detached' => 'ALTER TABLE parted DETACH PARTITION keyless',
	'a partition is attached' => 'ALTER TABLE parted ATTACH PARTITION keyless DEFAULT',
	'a partition is dropped' => 'DROP TABLE other_key');
for my $name ('a partition is detached', 'a partition is attached', 'a partition is dropped')
{
	$db->stop_applier;
	$db->run_sql("DELETE FROM keyed WHERE id = (SELECT min(id) FROM keyed); $offline_ddl{$name}");
	$db->start_applier->assert_matches_query(
		"the result is correct after $name while the applier is down");
}

$db->run_sql('CREATE TABLE log (n int); INSERT INTO log VALUES (1)');
$db->create_stream_table('logged', 'SELECT n FROM log');
$db->assert_matches_query('no replica identity: the initial load is correct');
$db->assert_matches_query('no replica identity: INSERT is applied',
	'INSERT INTO log VALUES (1), (2)');
is($db->get_table_status('logged', 'full_refreshes'),
	0, 'no replica identity: INSERT causes no full refresh');
$db->assert_matches_query('no replica identity: the result is correct after UPDATE',
	'UPDATE log SET n = 3 WHERE n = 1');
$db->assert_matches_query('no replica identity: the result is correct after DELETE',
	'DELETE FROM log WHERE n = 2');
$db->start_writers('UPDATE log SET n = n + 1;', '--rate', 2000);
$db->wait_for_source('log', q{status = 'blocked'});
my $reason = $db->get_source_status('log', 'blocked_reason');
like(
	$reason,
	qr/ALTER TABLE public.log REPLICA IDENTITY FULL$/,
	'no replica identity: blocked_reason suggests REPLICA IDENTITY FULL');
$db->run_sql($reason =~ s/.*run: //r);
$db->wait_for_source('log', q{status = 'streaming'});
ok($db->stop_writers, 'no replica identity: no pgbench client failed');
$db->assert_matches_query('no replica identity: the result is correct after the suggested command');

done_testing();
