# A replication slot that uses freshet_decoder. Its messages are read with both pg_recvlogical and
# the SQL functions, which must return the same bytes, and are decoded with Python's protobuf.
package Freshet::Slot;

use strict;
use warnings;

use Encode qw(encode_utf8);
use IPC::Run;
use JSON::PP qw(decode_json);
use List::Util qw(pairmap);
use PostgreSQL::Test::Utils ();
use Test::More;

# Creates a slot named after $database. pg_recvlogical connects to $host, by default the node's.
sub new
{
	my ($class, $node, $database, $host) = @_;
	my $self = bless { node => $node, database => $database // 'postgres' }, $class;

	$self->{host} = $host // $node->host;
	$self->run_sql(
		q{SELECT pg_create_logical_replication_slot(current_database(), 'freshet_decoder')});
	return $self;
}

# Runs $sql with client encoding UTF8 and returns its output. Dies on an error.
sub run_sql
{
	my ($self, $sql) = @_;

	local $ENV{PGCLIENTENCODING} = 'UTF8';
	return $self->{node}->safe_psql($self->{database}, encode_utf8($sql));
}

# Returns a query for the slot's pending messages in hexadecimal. $read_mode is 'get' or 'peek', and
# @options are name/value pairs for the plugin.
sub build_changes_query
{
	my ($self, $read_mode, @options) = @_;
	my $arguments = join '', map { ", \$option\$$_\$option\$" } @options;

	return "SELECT encode(data, 'hex')
		FROM pg_logical_slot_${read_mode}_binary_changes('$self->{database}', NULL, NULL $arguments)";
}

# Returns pg_recvlogical's output in hexadecimal. It reads a copy, so the slot does not advance.
sub read_recvlogical_output
{
	my ($self, @options) = @_;

	# pg_recvlogical exits after the first message at --endpos, which could cut a transaction short.
	# End on a transaction for which the plugin sends nothing.
	my $end_lsn = $self->run_sql(
		qq{SELECT FROM pg_logical_emit_message(true, 'end', '');
		SELECT pg_current_wal_flush_lsn()
		FROM pg_copy_logical_replication_slot('$self->{database}', 'copy')});
	my $recvlogical_hex = _run_command(
		'', 'pg_recvlogical',
		"--host=$self->{host}", '--port=' . $self->{node}->port,
		"--dbname=$self->{database}", qw(--slot=copy --start --no-loop --file=-),
		'--endpos=' . ($end_lsn =~ s/\s//gr), pairmap { "--option=$a=$b" } @options);

	$self->{node}->poll_query_until($self->{database},
		q{SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'copy'})
	  or die 'timed out waiting for replication slot "copy" to become inactive';
	$self->run_sql(q{SELECT pg_drop_replication_slot('copy')});
	return unpack 'H*', $recvlogical_hex;
}

# Runs $sql, consumes the slot and returns the messages as decoded by read_wire.py. Each call starts
# a new decoding session, so relation descriptions are sent again.
sub consume_messages
{
	my ($self, $sql, @options) = @_;

	$self->run_sql($sql);
	my $recvlogical_hex = $self->read_recvlogical_output(@options);
	my $sql_hex = $self->run_sql($self->build_changes_query('get', @options));

	# pg_recvlogical ends each message with a newline.
	die "pg_recvlogical output:\n$recvlogical_hex\ndiffers from SQL function output:\n$sql_hex"
	  if $recvlogical_hex ne join '', map { $_ . '0a' } split /\n/, $sql_hex;
	return _decode_messages($sql_hex);
}

# Like consume_messages, but returns one line of text per event (see _format_events).
sub consume_events
{
	my ($self, $sql, @options) = @_;

	return map { _format_events($_) } $self->consume_messages($sql, @options);
}

# Asserts that $sql produces the event lines in $expected, ignoring indentation.
sub assert_events
{
	my ($self, $name, $sql, $expected, @options) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return _assert_lines([ $self->consume_events($sql, @options) ], $expected, $name);
}

# Like assert_events, but ignores relation descriptions. Withdrawals are still compared.
sub assert_data_events
{
	my ($self, $name, $sql, $expected, @options) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return _assert_lines([ grep { !/^table / } $self->consume_events($sql, @options) ], $expected,
		$name);
}

# Asserts that @$lines equals the non-blank lines of $expected, without their indentation.
sub _assert_lines
{
	my ($lines, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(join("\n", @$lines), join("\n", $expected =~ /^\s*(\S.*)$/mg), $name);
}

# Runs @command with $input on stdin and returns its stdout. Dies on failure or timeout.
sub _run_command
{
	my ($input, @command) = @_;
	my $output;

	IPC::Run::run(\@command, '<', \$input, '>', \$output,
		IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default))
	  or die "command \"@command\" failed with wait status $?";
	return $output;
}

my $protobuf_directory;

# Decodes $hex_lines, one message per line, with read_wire.py. Returns a list of hash references.
sub _decode_messages
{
	my ($hex_lines) = @_;

	if (!$protobuf_directory)
	{
		$protobuf_directory = PostgreSQL::Test::Utils::tempdir;
		_run_command('', 'protoc', '--proto_path=proto', "--python_out=$protobuf_directory",
			'freshet.proto');
	}
	local $ENV{PYTHONPATH} = $protobuf_directory;
	my $python = $ENV{PYTHON} // '/usr/bin/python3';
	return @{ decode_json(_run_command($hex_lines, $python, 't/lib/read_wire.py')) };
}

# Returns "withdrawn NAME" or "table SCHEMA.NAME IDENTITY (COLUMNS)", with * after key columns.
sub _format_relation
{
	my ($relation) = @_;
	my $columns = join ' ', map { $_->{name} . ($_->{key} ? '*' : '') } @{ $relation->{columns} };
	my $descendant_count = @{ $relation->{descendants} };

	return "withdrawn $relation->{name}" if $relation->{withdrawn};
	return "table $relation->{schema}.$relation->{name} $relation->{identity} ($columns)"
	  . ($descendant_count ? " descendants=$descendant_count" : '');
}

# Returns "(column=value ...)".
sub _format_row
{
	my ($row) = @_;

	return '(' . join(' ', map { "$_->[0]=" . ($_->[1] // 'NULL') } @$row) . ')';
}

# Returns the action and the table name, followed by the D row and the I row if present.
sub _format_change
{
	my ($change) = @_;

	return join ' ', @$change{qw(action table)},
	  map { _format_row($_) } grep { defined } @$change{qw(d_row i_row)};
}

# Returns one line for each relation, truncation, rewrite, row change and fence in $message.
sub _format_events
{
	my ($message) = @_;

	return (
		(map { _format_relation($_) } @{ $message->{relations} }),
		(map { "truncated $_" } @{ $message->{truncated} }),
		(map { "rewritten $_" } @{ $message->{rewritten} }),
		(map { _format_change($_) } @{ $message->{changes} }),
		$message->{fence} ? 'fence' : ());
}

1;
