# Tests that invalid plugin options raise specific errors and do not advance the slot.
use strict;
use warnings;

use Freshet::Server;
use Freshet::Slot;
use Test::More;

my $node = start_server('source');
my $slot = Freshet::Slot->new($node);

$slot->run_sql(
	'CREATE TABLE t (id int); CREATE PUBLICATION p FOR TABLE t; INSERT INTO t VALUES (1)');

# Peeks at the slot with plugin options @options, and returns psql's stderr.
sub get_option_error
{
	my (@options) = @_;
	my (undef, undef, $error) =
	  $node->psql('postgres', $slot->build_changes_query('peek', @options));

	return $error;
}

my $malformed_columns_error =
  qr/ERROR: +invalid value for option "columns".*\nHINT: +Write each table/;
my $publication_count_error = qr/ERROR: +option "publication" takes the name of one publication/;

for my $case (
	[ qr/ERROR: +freshet_decoder has no option "colour"\nHINT: +The options are/, colour => 'red' ],
	[ qr/ERROR: +option "as_text" takes on or off/, as_text => 'maybe' ],
	[ qr/ERROR: +option "commit_time" takes on or off/, commit_time => '' ],
	[ $publication_count_error, publication => '' ],
	[ $publication_count_error, publication => 'p, q' ],
	[ $publication_count_error, publication => 'p', publication => 'p' ],
	[ qr/ERROR: +table "missing" in option "columns" does not exist/, columns => 'missing(id)' ],
	[
		qr/ERROR: +table "missing" in option "columns_table" does not exist/,
		columns_table => 'missing'
	],
	[
		qr/ERROR: +.*"columns_table" must start with a column of type text/,
		columns_table => 'public.t'
	],
	[ qr/ERROR: +column "missing" in option "columns" does not exist/, columns => 't(missing)' ],
	[ qr/ERROR: +column "ctid" in option "columns" does not exist/, columns => 't(ctid)' ],
	[ qr/ERROR: +value "99999" is out of range/, columns => 't(99999)' ],
	[ qr/WARNING: +publication "missing" does not exist/, publication => 'missing' ],
	map { [ $malformed_columns_error, columns => $_ ] } '',
	't', 't(id', 't(id,)', '(id)', '"t(id)',
	't(id) t')
{
	my ($expected, @options) = @$case;

	like(get_option_error(@options), $expected, "invalid options are reported: @options");
}

$node->command_fails_like(
	[
		'pg_recvlogical', '--dbname',
		$node->connstr('postgres'),
		qw(--slot=postgres --start --no-loop --file=- --option=columns)
	],
	qr/columns requires a parameter/,
	'an option without a value is rejected over the replication protocol');
$node->poll_query_until('postgres', 'SELECT NOT active FROM pg_replication_slots')
  or die 'timed out waiting for the replication slot to become inactive';

my $invalid_query = $slot->build_changes_query('get', columns => 't(id) missing(id)');
my $valid_query = $slot->build_changes_query('peek');
my (undef, $output) = $node->psql(
	'postgres',
	"$invalid_query; ALTER TABLE t OWNER TO CURRENT_USER; $valid_query",
	on_error_stop => 0);
is($output, $slot->run_sql($valid_query), 'a session can decode again after an option error');

$slot->assert_data_events(
	'the slot still has its changes, and option names are case-insensitive',
	'', 'I t (id=1)',
	PUBLICATION => 'P',
	As_Text => 'OFF');

done_testing();
