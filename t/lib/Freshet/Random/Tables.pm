# Random source tables, rows and transactions.
#
# No statement can fail, whatever ran before it, so shrinking may remove any of them.
package Freshet::Random::Tables;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Generator;
use Freshet::Random::Types;

our @EXPORT = qw(generate_table generate_row generate_transaction);

my %column_types = (
	id => 'int',
	i => 'int',
	j => 'int',
	b => 'bigint',
	s => 'text',
	n => 'numeric',
	f => 'bool',
	d => 'date');

# Returns a partitioning method on $column, followed by each partition's bound.
sub _generate_partitioning
{
	my ($column) = @_;

	return choose_weighted_item(
		1 => sub {
			("RANGE ($column)", 'FOR VALUES FROM (MINVALUE) TO (2)', 'DEFAULT');
		},
		1 => sub {
			("LIST ($column)", 'FOR VALUES IN (1, 3)', 'FOR VALUES IN (0, NULL)', 'DEFAULT');
		},
		1 => sub {
			("HASH ($column)", map { "FOR VALUES WITH (MODULUS 2, REMAINDER $_)" } 0, 1);
		});
}

# Returns the partitions' names, and the statements that create the table with them.
sub _generate_ddl
{
	my ($name, $columns, $key) = @_;
	my @elements = map { "$_ $column_types{$_}" } @$columns;
	my ($method, @bounds) =
	  generate_random_bool(15) ? _generate_partitioning($key->[0] // 'i') : ();
	my @leaves = $method ? map { "${name}_$_" } 0 .. $#bounds : $name;

	push @elements, 'PRIMARY KEY (' . join(', ', @$key) . ')' if @$key;
	return (
		$method ? \@leaves : [],
		"CREATE TABLE $name ("
		  . join(', ', @elements) . ')'
		  . ($method ? " PARTITION BY $method;" : ';'),
		(map { "CREATE TABLE $leaves[$_] PARTITION OF $name $bounds[$_];" } 0 .. $#bounds),
		(   !@$key
			  || generate_random_bool(15) ? map { "ALTER TABLE $_ REPLICA IDENTITY FULL;" }
			  @leaves : ()));
}

# Returns a table description: name, key, columns, types, percent_null, partitions, and definition
# (its DDL).
sub generate_table
{
	my ($name) = @_;
	my @key = @{ choose_random_item(['id'], ['id'], ['id'], [qw(i j)], [qw(j s)], [], []) };
	my %is_included = map { $_ => 1 } @key, 'i',
	  choose_random_sample(generate_random_int(2, 5), qw(j b s n f d));
	my @columns = choose_random_sample(scalar keys %is_included, sort keys %is_included);
	my ($partitions, @definition) = _generate_ddl($name, \@columns, \@key);

	return {
		name => $name,
		key => \@key,
		columns => \@columns,
		types => \%column_types,
		percent_null => choose_random_item(10, 20, 35),
		partitions => $partitions,
		definition => \@definition
	};
}

sub _is_key_column
{
	my ($table, $column) = @_;

	return scalar grep { $_ eq $column } @{ $table->{key} };
}

sub _generate_column_value
{
	my ($table, $column) = @_;

	return generate_random_int(0, 9) if $column eq 'id';
	return generate_value($column_types{$column},
		_is_key_column($table, $column) ? 0 : $table->{percent_null});
}

sub _generate_value_list
{
	my ($table, @columns) = @_;

	return '(' . join(', ', map { _generate_column_value($table, $_) } @columns) . ')';
}

# Returns a parenthesized row of values, and its key as text (empty if $table has no key).
sub generate_row
{
	my ($table) = @_;
	my %row = map { $_ => _generate_column_value($table, $_) } @{ $table->{columns} };

	return ('(' . join(', ', @row{ @{ $table->{columns} } }) . ')',
		join ',', @row{ @{ $table->{key} } });
}

# Returns a condition that matches at most one row of $table.
sub _generate_single_row_condition
{
	my ($table) = @_;
	my $name = $table->{name};
	my $identity = join(', ', @{ $table->{key} }) || 'tableoid, ctid';
	my $offset = choose_random_item(0, 0, 1, 2, 3, 4);

	return
		"($identity) = (SELECT $identity FROM $name ORDER BY $name"
	  . choose_random_item('', ' DESC')
	  . ($offset ? " OFFSET $offset" : '')
	  . ' LIMIT 1)';
}

sub _generate_where
{
	my ($table) = @_;
	my $column = choose_random_item(@{ $table->{columns} });
	my $value = _generate_column_value($table, $column);

	return ' WHERE ' . _generate_single_row_condition($table) if generate_random_bool(35);
	return " WHERE $column IS NULL" if $value eq 'NULL';
	return " WHERE $column " . choose_random_item(qw(= = = = < >)) . " $value";
}

sub _generate_insert
{
	my ($table) = @_;
	my @rows = map { (generate_row($table))[0] } 1 .. generate_random_int(1, 3);
	my $key = join ', ', @{ $table->{key} };
	my $column = choose_random_item(grep { !_is_key_column($table, $_) } @{ $table->{columns} });
	my $insert = "INSERT INTO $table->{name} VALUES";

	return "$insert $rows[0], $rows[-1];" unless $key;
	return "$insert $rows[0] ON CONFLICT ($key) DO UPDATE SET $column = excluded.$column;"
	  if generate_random_bool(20);
	return "$insert " . join(', ', @rows) . ' ON CONFLICT DO NOTHING;';
}

sub _generate_assignment
{
	my ($table, $column) = @_;

	return "$column = ($column + 1) % 4"
	  if $column_types{$column} =~ /int/ && generate_random_bool(30);
	return "$column = "
	  . (generate_random_bool(5) ? $column : _generate_column_value($table, $column));
}

sub _generate_update
{
	my ($table) = @_;
	my @columns = choose_random_sample(choose_random_item(1, 1, 2, 3),
		grep { !_is_key_column($table, $_) } @{ $table->{columns} });

	return
		"UPDATE $table->{name} SET "
	  . join(', ', map { _generate_assignment($table, $_) } @columns)
	  . (generate_random_bool(8) ? '' : _generate_where($table)) . ';';
}

# Returns an UPDATE that gives one row a new key, unless that key exists.
sub _generate_key_update
{
	my ($table) = @_;
	my $key = join ', ', @{ $table->{key} };
	my $new_key = _generate_value_list($table, @{ $table->{key} });

	return
		"UPDATE $table->{name} SET ($key) = ROW$new_key WHERE "
	  . _generate_single_row_condition($table)
	  . " AND NOT EXISTS (SELECT FROM $table->{name} WHERE ($key) = $new_key);";
}

# Returns two UPDATEs that swap key values between rows, through unused temporary values.
sub _generate_key_swap
{
	my ($table) = @_;
	my ($name, $column) = ($table->{name}, $table->{key}[0]);
	my $low = generate_random_int(0, 2);

	return "UPDATE $name SET $column = $column + 100 WHERE $column IN ($low, $low + 1); "
	  . "UPDATE $name SET $column = 101 + 2 * $low - $column WHERE $column >= 100;";
}

sub _generate_statement
{
	my ($table) = @_;
	my $has_key = @{ $table->{key} } > 0;

	return choose_weighted_item(
		32 => sub { _generate_insert($table) },
		28 => sub { _generate_update($table) },
		20 => sub { "DELETE FROM $table->{name}" . _generate_where($table) . ';' },
		$has_key * 10 => sub { _generate_key_update($table) },
		$has_key * 4 => sub { _generate_key_swap($table) },
		!$has_key * 6 => sub {
			"INSERT INTO $table->{name} SELECT * FROM $table->{name} WHERE "
			  . _generate_single_row_condition($table) . ';';
		},
		(@{ $table->{partitions} } > 0) * 12 =>
		  sub { 'TRUNCATE ' . choose_random_item(@{ $table->{partitions} }) . ';' },
		2 => sub { choose_random_item('TRUNCATE', 'DELETE FROM') . " $table->{name};" });
}

# Returns a list of statements, each a hash of table and sql.
sub generate_transaction
{
	my (@tables) = @_;

	return map { { table => $_->{name}, sql => _generate_statement($_) } }
	  map { choose_random_item(@tables) } 1 .. choose_random_item(1, 2, 3, 4, 6);
}

1;
