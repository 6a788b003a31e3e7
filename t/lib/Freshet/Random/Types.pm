# The data types under test, each with few values so that joins match. Equal values of one type
# always have the same text form: every numeric has scale 1, and a result with another scale is cast
# to text.
package Freshet::Random::Types;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Generator;

our @EXPORT = qw(generate_type generate_value generate_constant get_simplest_constant);

my %values = (
	int => [ 0, 1, 2, 3, 0, 1, 2, 3, 1, 2, -1 ],
	bigint => [ 0, 1, 2, 3, 0, 1, 2, 3, -2, 3_000_000_000 ],
	text => [ q('a'), q('b'), q('c'), q('a'), q('b'), q('ab'), q('') ],
	numeric => [qw(0.0 1.0 2.0 1.0 2.0 0.5 -1.5)],
	bool => [qw(true false)],
	date => [ map { "'2024-$_'" } qw(01-31 02-01 02-02 02-29) ],
	'int[]' => [ q('{1}'), q('{}'), q('{1,2}'), q('{0,3,3}'), q('{2,NULL}') ]);

sub generate_type
{
	return choose_random_item(
		('int') x 9,
		('bigint') x 4,
		('text') x 4,
		('numeric') x 3,
		qw(bool bool date int[]));
}

# Returns an uncast literal of $type, or NULL with a probability of $percent_null percent.
sub generate_value
{
	my ($type, $percent_null) = @_;

	return generate_random_bool($percent_null) ? 'NULL' : choose_random_item(@{ $values{$type} });
}

# Returns $value, with a cast unless the parser would infer $type.
sub _format_literal
{
	my ($type, $value) = @_;

	$value = "($value)" if $value =~ /^-/;
	return $value ne 'NULL' && $type =~ /^(?:int|numeric|bool)$/ ? $value : "${value}::$type";
}

# Returns a random constant expression of $type.
sub generate_constant
{
	my ($type) = @_;

	return _format_literal($type, generate_value($type, 4));
}

# Returns the constant that shrinking substitutes for an expression of $type. It is never an uncast
# integer, which ORDER BY and GROUP BY would interpret as a column position.
sub get_simplest_constant
{
	my ($type) = @_;

	return $type eq 'int' ? '1::int' : _format_literal($type, $values{$type}[0]);
}

1;
