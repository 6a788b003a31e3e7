# Tests that the plugin encodes values of every type exactly. The server's output and send functions
# are the oracle.
use strict;
use warnings;

use Freshet::Samples;
use Freshet::Server;
use Freshet::Slot;
use JSON::PP qw(decode_json);
use Test::More;

my $slot = Freshet::Slot->new(start_server('source'));

$slot->run_sql($type_setup);
$slot->consume_messages('');

my $has_array_type = decode_json(
	$slot->run_sql(
		q{SELECT json_object_agg(typname, typarray <> 0) FROM pg_type t
		WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype NOT IN ('c', 'p')
			AND NOT EXISTS (SELECT FROM pg_type WHERE typarray = t.oid)}));
is_deeply(
	[ sort map { /^pg_catalog\."(.*)"/ } keys %samples ],
	[ sort keys %$has_array_type ],
	'the samples cover every built-in type that a column can have');

# Returns the quoted name of the table that stores the samples of $type.
sub get_table_name
{
	my ($type) = @_;

	return '"of ' . ($type =~ s/pg_catalog\.|"//gr) . '"';
}

# Returns SQL that creates the table of $type with one row per sample and one for NULL. Each row has
# the value both as a scalar and in an array.
sub build_sample_table_sql
{
	my ($type) = @_;
	my ($name) = $type =~ /"(.*)"/;
	my $table = get_table_name($type);
	my $array = $name && !$has_array_type->{$name} ? 'NULL::text' : "array_fill(sample, '{2}')";

	return
		"CREATE TABLE $table AS SELECT sample, $array AS sample_array FROM (VALUES "
	  . join(', ', map { "($_\::$type)" } @{ $samples{$type} }, 'NULL')
	  . ') AS samples (sample);';
}

my %send_functions = split /[|\n]/,
  $slot->run_sql(
	q{SELECT t.oid, coalesce(nullif(t.typsend, 0)::regproc::text, '-') FROM pg_type t});

# Returns a SQL expression for the expected value of $column: the result of its output function for
# a text encoding, and otherwise that of its send function in hexadecimal.
sub build_oracle_expression
{
	my ($column) = @_;
	my $name = $column->{name};

	return "CASE WHEN num_nulls($name) = 0 THEN format('%s', $name) END"
	  if $column->{encoding} =~ /TEXT/;
	return "encode($send_functions{ $column->{type_oid} }($name), 'hex')";
}

# Returns the integer in $hex, the big-endian send format of a type with encoding INTEGER. $table
# identifies the types that are unsigned.
sub decode_integer
{
	my ($hex, $table) = @_;
	my $int32_template = $table =~ /^of (?:[ocx]id$|reg)/ ? 'L>' : 'l>';
	my %template = (2 => 'C', 4 => 's>', 8 => $int32_template, 16 => 'q>');

	return unpack $template{ length $hex }, pack 'H*', $hex;
}

# Decodes all samples with plugin options @options and compares them with the oracle. Returns a hash
# reference from type name to encoding.
sub test_types
{
	my ($name, @options) = @_;
	my @messages =
	  $slot->consume_messages(join("\n", map { build_sample_table_sql($_) } sort keys %samples),
		@options);
	my @relations = map { @{ $_->{relations} } } @messages;
	my (%decoded_rows, @oracle_queries);

	for my $change (map { @{ $_->{changes} } } @messages)
	{
		push @{ $decoded_rows{ $change->{table} } }, [ map { $_->[1] } @{ $change->{i_row} } ];
	}
	for my $relation (@relations)
	{
		my $values = join ', ', map { build_oracle_expression($_) } @{ $relation->{columns} };
		push @oracle_queries, qq{SELECT jsonb_agg(ARRAY[$values]) FROM "$relation->{name}";};
	}
	my @oracle_results = split /\n/,
	  $slot->run_sql(join "\n", q{SET TimeZone = 'UTC';}, @oracle_queries);

	is(scalar @relations, scalar keys %samples, "$name: every type's table is sent");
	for my $relation (@relations)
	{
		my $expected = decode_json(shift @oracle_results);

		if ($relation->{columns}[0]{encoding} eq 'INTEGER')
		{
			$_->[0] = decode_integer($_->[0], $relation->{name}) for grep { $_->[0] } @$expected;
		}
		is_deeply($decoded_rows{ $relation->{name} },
			$expected, "$name: values $relation->{name} match the oracle");
	}
	$slot->consume_messages('DROP TABLE ' . join ', ', map { get_table_name($_) } keys %samples);
	return { map { ($_->{name} =~ s/^of //r => $_->{columns}[0]{encoding}) } @relations };
}

my $encodings = test_types('default options');
is( "@$encodings{qw(bool date timestamptz small_positive float4 float8 uuid bytea code numeric)}",
	'INTEGER INTEGER INTEGER INTEGER FLOAT DOUBLE BINARY BINARY PADDED_TEXT TEXT',
	'scalar types use their native encodings, and domains those of their base types');

$encodings = test_types('as_text', as_text => 'on');
is_deeply([ grep { $_ ne 'TEXT' } values %$encodings ],
	[], 'with as_text, every type has encoding TEXT');

done_testing();
