# The data of one round: tables, their initial rows, and steps. A step is a list of statements, each
# with its transaction number.
package Freshet::Random::Case;

use strict;
use warnings;

use Freshet::Random::Generator;
use Freshet::Random::Tables;

# Returns rows for $table. Only a table without a key can have duplicates.
sub _generate_initial_rows
{
	my ($table) = @_;
	my (@rows, %is_key_used);

	for (1 .. (generate_random_bool(4) ? 0 : generate_random_int(5, 11)))
	{
		my ($values, $key) = generate_row($table);

		next if @{ $table->{key} } && $is_key_used{$key}++;
		push @rows, { table => $table->{name}, sql => $values };
		push @rows, $rows[-1] if !@{ $table->{key} } && generate_random_bool(15);
	}
	return @rows;
}

# Returns the statements of one to three transactions on @tables.
sub _generate_step
{
	my (@tables) = @_;
	my @statements;

	for my $transaction_number (1 .. choose_random_item(1, 1, 2, 3))
	{
		push @statements,
		  map { +{ %$_, transaction => $transaction_number } } generate_transaction(@tables);
	}
	return \@statements;
}

# Constructor. Returns a random case with $step_count steps.
sub generate_case
{
	my ($class, $step_count) = @_;
	my @tables = map { generate_table("t$_") } 1 .. generate_random_int(2, 4);

	return bless {
		tables => \@tables,
		rows => [ map { _generate_initial_rows($_) } @tables ],
		steps => [ map { _generate_step(@tables) } 1 .. $step_count ]
	}, $class;
}

# Returns a shallow copy with %fields replaced.
sub copy_with_overrides
{
	my ($self, %fields) = @_;

	return bless { %$self, %fields }, ref $self;
}

# Returns SQL that creates the tables and inserts their initial rows.
sub build_setup_sql
{
	my ($self) = @_;
	my @lines;

	for my $table (@{ $self->{tables} })
	{
		my @rows = map { $_->{sql} } grep { $_->{table} eq $table->{name} } @{ $self->{rows} };

		push @lines, @{ $table->{definition} };
		push @lines, "INSERT INTO $table->{name} VALUES " . join(', ', @rows) . ';' if @rows;
	}
	return join '', map { "$_\n" } @lines;
}

# Returns the SQL of $step, with BEGIN and COMMIT around each multi-statement transaction.
sub _build_step_script
{
	my ($step) = @_;
	my %transactions;

	push @{ $transactions{ $_->{transaction} } }, $_->{sql} for @$step;
	return join '', map { /;./s ? "BEGIN;\n$_\nCOMMIT;\n" : "$_\n" }
	  map { join "\n", @{ $transactions{$_} } } sort keys %transactions;
}

# Returns one SQL script per step.
sub build_step_scripts
{
	my ($self) = @_;

	return map { _build_step_script($_) } @{ $self->{steps} };
}

# Returns the case and $query in the file format of t/cases.
sub format_case_file
{
	my ($self, $description, $query) = @_;

	return join '', "-- about: $description\n-- setup\n", $self->build_setup_sql,
	  "-- query\n$query\n",
	  map { "-- step\n$_" } $self->build_step_scripts;
}

1;
