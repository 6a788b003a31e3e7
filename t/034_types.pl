# Tests that values of every type reach a stream table unchanged, through both the initial load and
# logical decoding, under non-default database settings.
use strict;
use warnings;

use Encode qw(encode_utf8);
use Freshet::Database;
use Freshet::Samples;
use Freshet::Server;
use List::Util qw(max);
use Test::More;

my $node = start_server('types');
my @nondefault_settings = (
	q{DateStyle = 'SQL, DMY'},
	q{IntervalStyle = sql_standard},
	q{TimeZone = 'Pacific/Chatham'},
	q{extra_float_digits = -10},
	q{bytea_output = escape},
	q{array_nulls = off},
	q{xmloption = document},
	q{quote_all_identifiers = on},
	q{search_path = public, information_schema},
	q{standard_conforming_strings = off},
	q{default_transaction_isolation = serializable},
	q{statement_timeout = '30s'});
local $ENV{PGCLIENTENCODING} = 'UTF8';

# Skip the samples read from catalogs: their types have no usable input function, so decoded values
# cannot be applied.
my @types = grep { $samples{$_}[0] !~ /^\(SELECT/ } sort keys %samples;
my $last_row_index = max map { $#$_ } values %samples;

# Returns a SELECT of each type's sample at $row_index, both as a scalar and in an array.
sub build_sample_row
{
	my ($row_index) = @_;
	my @values;

	for my $type (@types)
	{
		my $value = ($samples{$type}[$row_index] // 'NULL') . "::$type";

		push @values, $value, $samples{$type}[0] eq 'NULL' ? 0 : "array_fill($value, '{2}')";
	}
	return "SELECT $row_index AS id, " . join ', ', map { "$values[$_] AS c$_" } 0 .. $#values;
}

# Runs the tests in a new database $name, created with $options. Characters that match
# $unencodable_pattern are removed from the samples.
sub test_types
{
	my ($name, $options, $unencodable_pattern) = @_;
	my $db = Freshet::Database->new($node, $name, $options);
	my $rows = join ' UNION ALL ', map { build_sample_row($_) } 0 .. $last_row_index;
	my $set_float_digits = 'SET extra_float_digits = 3;';

	$rows =~ s/$unencodable_pattern//g if $unencodable_pattern;
	$db->run_sql(
		encode_utf8(
			"$type_setup; CREATE TABLE samples_table AS $rows;
			CREATE TABLE keyed AS TABLE samples_table; ALTER TABLE keyed ADD PRIMARY KEY (id);
			CREATE TABLE keyless AS TABLE samples_table; ALTER TABLE keyless REPLICA IDENTITY FULL;"));
	$db->run_sql(join '', map { "ALTER DATABASE $name SET $_;" } @nondefault_settings);
	$db->create_uninitialized_table("of_$_", "TABLE $_") for qw(keyed keyless);
	$db->start_applier;

	my $sync =
	  "$set_float_digits SET default_transaction_isolation = 'read committed'; SELECT freshet.sync()";
	is($db->get_differences($sync), '', "$name: values are unchanged by the initial load");
	for my $change ('INSERT INTO %s TABLE samples_table', 'UPDATE %s SET id = id + 200')
	{
		my $script = join ';',
		  map { sprintf "UPDATE $_ SET id = id + 20; $change", $_ } qw(keyed keyless);

		is($db->get_differences("$script; $sync"),
			'', "$name: values are unchanged by decoding of $change");
	}
	unlike($db->read_applier_log, qr/reloading/, "$name: no source was reloaded");
	return;
}

test_types('unicode', '');
test_types('latin', 'ENCODING LATIN1 TEMPLATE template0', qr/[^\x00-\xff]/);

done_testing();
