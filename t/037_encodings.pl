# Tests a character with no UTF-8 equivalent (byte 0x81 in WIN1252) in local and remote sources.
use strict;
use warnings;

use Freshet::Database;
use Freshet::Server;
use Test::More;

my $node = start_server('encodings');
my $options = q{TEMPLATE template0 ENCODING 'WIN1252'};
my $db = Freshet::Database->new($node, 'target', $options)->start_applier;
my $source = Freshet::Database->new_without_extension($node, 'source', $options);
my $unicode = Freshet::Database->new($node, 'unicode')->start_applier;
my $create_tables = q{CREATE TABLE item (name text PRIMARY KEY, tags text[], n int);
	CREATE TABLE other (id int PRIMARY KEY, name text)};
my $insert = q{INSERT INTO item VALUES (E'a\x81', ARRAY[E'\x81\xe9'], 1)};
my $add_column = q{DO $$ BEGIN EXECUTE format('ALTER TABLE other ADD %I int', E'b\x81'); END $$};

$_->run_sql($create_tables) for $db, $source;
$db->import_foreign_schema($source, 'remote');
$db->create_stream_table('local_items',
	q{SELECT md5(name), md5(tags::text) AS tags, 1 / n AS inverse FROM item});
$db->create_stream_table('local_others', 'SELECT md5(other::text) FROM other');
$db->create_stream_table('remote_items',
	q{SELECT md5(name), md5(tags::text) AS tags FROM remote.item});
$db->assert_matches_query('the stream tables match their queries initially');

$source->run_sql($insert);
$db->assert_matches_query('an INSERT of values containing byte 0x81 is applied', $insert);
$source->run_sql(q{UPDATE item SET tags = tags || name});
$db->assert_matches_query('an UPDATE of a row whose key contains byte 0x81 is applied',
	q{UPDATE item SET tags = tags || name});
unlike($db->read_applier_log, qr/reloading|dropping/,
	'byte 0x81 causes no reload and no slot drop');
$db->assert_matches_query(
	'changes are applied to a table with byte 0x81 in a column name',
	"$add_column; INSERT INTO other VALUES (1, 'x', 2); DELETE FROM item");

$db->create_stream_table('numbers', 'SELECT name::int FROM other WHERE id > 1');
$db->run_sql(q{INSERT INTO other VALUES (2, E'\x81')});
$db->wait_for_table('numbers', q{status = 'failing'});
$db->drop_stream_table('numbers');
$db->assert_matches_query('byte 0x81 in an error message does not affect other stream tables',
	$insert);

$source->run_sql("DELETE FROM item; $add_column");
$unicode->run_sql(
	qq{CREATE EXTENSION postgres_fdw;
	CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '@{[ $node->host ]}', port '@{[ $node->port ]}', dbname 'source');
	CREATE USER MAPPING FOR CURRENT_USER SERVER remote OPTIONS (user '@{[ $db->run_sql('SELECT current_user') ]}');
	CREATE FOREIGN TABLE item (name text) SERVER remote; CREATE FOREIGN TABLE other (id int, name text) SERVER remote}
);
$unicode->create_stream_table($_ . 's', "TABLE $_") for qw(item other);
$unicode->assert_matches_query(
	'a UTF-8 database can read other columns of a table with byte 0x81 in a column name');
$source->run_sql($insert . q{; INSERT INTO other VALUES (5, E'\xe9')});
$unicode->wait_for_source('item', q{status = 'blocked'});
$unicode->remove_expected_query('items');
is($unicode->get_differences(q{SELECT freshet.sync(name => 'others')}),
	'', 'a value that cannot be converted to UTF-8 blocks only its own source');
unlike(
	$unicode->read_applier_log,
	qr/dropping the replication slot/,
	'the conversion error does not drop the replication slot');

done_testing();
