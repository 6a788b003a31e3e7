# Random expressions and conditions. None can raise an error: divisors are constants, and operands
# are reduced with a modulus before a multiplication or a narrowing cast.
package Freshet::Random::Expression;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Generator;
use Freshet::Random::Fragment;
use Freshet::Random::Types;

our @EXPORT =
  qw(generate_expression generate_condition generate_column_comparison generate_comparison_operator convert_column generate_sort_direction);

sub generate_comparison_operator
{
	return ' ' . choose_random_item(qw(= = <> < <= > >=)) . ' ';
}

# Returns an optional DESC or NULLS suffix for a sort key.
sub generate_sort_direction
{
	return make_optional_fragment(
		choose_random_item('', '', ' DESC', ' DESC', ' NULLS FIRST', ' DESC NULLS LAST'));
}

# The prefix and suffix that convert each type to int, and from int.
my %to_int = (
	int => [ '', '' ],
	bigint => [ '(', ' % 4)::int' ],
	numeric => [ '(', ' % 4)::int' ],
	text => [ 'length(', ')' ],
	bool => [ '(', ')::int' ],
	date => [ '(', " - '2024-01-31')" ],
	'int[]' => [ 'cardinality(', ')' ]);

my %from_int = (
	int => [ '', '' ],
	bigint => [ '(', ')::bigint' ],
	numeric => [ '(', ' * 0.5)' ],
	bool => [ '(', ' > 1)' ],
	date => [ "('2024-01-31'::date + ", ' % 3)' ],
	'int[]' => [ 'ARRAY[', ']' ]);

# Returns an expression that converts $column to $type.
sub convert_column
{
	my ($column, $type) = @_;
	my ($source_type, $sql) = @$column{qw(type sql)};

	return $sql if $source_type eq $type;
	return [ '(', $sql, ')::text' ] if $type eq 'text';
	return [
		$from_int{$type}[0], $to_int{$source_type}[0], $sql,
		$to_int{$source_type}[1], $from_int{$type}[1]
	];
}

# Returns a column, an outer reference, an aggregate or window call, or a constant of $type.
sub _generate_leaf
{
	my ($scope, $type) = @_;
	my $outer = choose_random_item(grep { $_->{type} eq $type } @{ $scope->{outer} });
	my $column = $scope->choose_column($type);

	return $scope->{generate_call}->($type)
	  if $scope->{generate_call} && (!$column || generate_random_bool(55));
	return $outer->{sql} if $outer && generate_random_bool($column ? 10 : 40);
	$column //= $scope->choose_column;
	return $column
	  && generate_random_bool(96) ? convert_column($column, $type) : generate_constant($type);
}

# Templates by result type. Each @ is an operand of that type.
my %operations = (
	int => [ '(@ + @)', '(@ - @)', '(@ % 2)', '(@ / 2)', '(@ % 5 * (@ % 5))', 'abs(@)', '(@ + 1)' ],
	bigint => [ '(@ + @)', '(@ - @)', '(@ % 3)', '(@ + 1)' ],
	numeric => [ '(@ + @)', '(@ - @)', '(@ * 2)', 'round(@ / 3, 1)' ],
	text => [ '(@ || @)', 'left(@, 1)', 'upper(@)', 'concat(@, @)' ],
	date => [ '(@ + 1)', q{date_trunc('month', @::timestamp)::date} ],
	bool => [],
	'int[]' => [ '(@ || @)', 'array_remove(@, NULL)' ]);

# Returns an operator or function call from %operations, or a generic one such as coalesce.
sub _generate_operation
{
	my ($scope, $type, $depth) = @_;
	my $pattern = choose_random_item(
		@{ $operations{$type} },
		('coalesce(@, @)') x 2,
		'nullif(@, @)', 'least(@, @)');
	my @parts = map { $_ eq '@' ? _generate_operand($scope, $type, $depth) : $_ } split /(@)/,
	  $pattern;

	return make_choice_fragment(\@parts, grep { ref } @parts);
}

sub _generate_operand
{
	my ($scope, $type, $depth) = @_;

	return [
		  generate_random_bool(20)
		? generate_constant($type)
		: generate_expression($scope, $type, $depth - 1)
	];
}

sub _generate_case_expression
{
	my ($scope, $type, $depth) = @_;
	my $when = generate_condition($scope, $depth - 1);
	my ($then, $else) = map { _generate_operand($scope, $type, $depth) } 1, 2;

	return make_choice_fragment(
		[
			'CASE WHEN ', $when, ' THEN ', $then,
			generate_random_bool(70) ? make_optional_fragment(' ELSE ', $else) : '', ' END'
		],
		$then, $else,
		$type eq 'bool' ? $when : ());
}

# Returns an expression of $type, nested at most $depth levels.
sub generate_expression
{
	my ($scope, $type, $depth) = @_;
	my $may_nest = ($depth //= 2) > 0;
	my $sql = choose_weighted_item(
		70 => sub { _generate_leaf($scope, $type) },
		$may_nest * 12 => sub { _generate_operation($scope, $type, $depth) },
		$may_nest * 7 => sub { _generate_case_expression($scope, $type, $depth) },
		$may_nest * ($type eq 'bool') * 70 => sub { generate_condition($scope, $depth - 1) },
		$scope->has_budget('operators') * 7 =>
		  sub { Freshet::Random::Subquery::generate_value_subquery($scope, $type) });
	my $column = $scope->choose_column($type);

	return make_choice_fragment($sql, $column ? $column->{sql} : (), get_simplest_constant($type));
}

# Returns a comparison of one column from each list. Prefers columns of compatible types, and
# otherwise converts both to int.
sub generate_column_comparison
{
	my ($left_columns, $right_columns, $operator) = @_;
	my @pairs;

	for my $left_column (@$left_columns)
	{
		push @pairs, map { [ $left_column, $_ ] } grep {
			$_->{type} eq $left_column->{type}
			  || "$_->{type} $left_column->{type}" =~ /^(?:big)?int (?:big)?int$/
		} @$right_columns;
	}
	return [
		'(',
		join_fragments(
			$operator, map { $_->{sql} } choose_random_sample(2, @{ choose_random_item(@pairs) })),
		')'
	  ]
	  if @pairs;
	return [
		'(',
		join_fragments(
			$operator, map { convert_column(choose_random_item(@$_), 'int') } $left_columns,
			$right_columns),
		')'
	];
}

# Returns a comparison, a null test or an IN list.
sub _generate_comparison
{
	my ($scope, $depth) = @_;
	my $column = $scope->choose_column;
	my $type = $column && generate_random_bool(75) ? $column->{type} : generate_type();
	my $value = generate_expression($scope, $type, $depth);
	my $predicate = choose_weighted_item(
		6 => sub { [ generate_comparison_operator(), generate_constant($type) ] },
		4 => sub { [ generate_comparison_operator(), generate_expression($scope, $type, $depth) ] },
		3 => sub { choose_random_item(' IS NULL', ' IS NOT NULL', ' IS NOT NULL') },
		1 => sub {
			[
				choose_random_item(' IS', ' IS NOT'),
				' DISTINCT FROM ',
				generate_expression($scope, $type, 0)
			]
		},
		1 => sub {
			[
				choose_random_item('', ' NOT'),
				' IN (', make_list(map { generate_constant($type) } 1 .. 3), ')'
			]
		},
		$scope->has_budget('operators') * 3 => sub {
			[
				generate_comparison_operator(),
				Freshet::Random::Subquery::generate_value_subquery($scope, $type)
			];
		});

	return [ '(', $value, $predicate, ')' ];
}

sub _generate_and_or
{
	my ($scope, $depth) = @_;
	my @operands = map { generate_condition($scope, $depth - 1) } 1, 2;

	return make_choice_fragment(
		[ '(', join_fragments(choose_random_item(' OR ', ' OR ', ' AND '), @operands), ')' ],
		@operands);
}

sub _generate_negation
{
	my ($scope, $depth) = @_;
	my $operand = generate_condition($scope, $depth - 1);

	return make_choice_fragment(
		generate_random_bool(60)
		? [ '(NOT ', $operand, ')' ]
		: [ '(', $operand, choose_random_item(' IS NOT TRUE)', ' IS NOT FALSE)', ' IS NULL)') ],
		$operand);
}

# Returns a boolean expression, nested at most $depth levels.
sub generate_condition
{
	my ($scope, $depth) = @_;
	my $may_nest = ($depth //= 2) > 0;
	my $sql = choose_weighted_item(
		10 => sub { _generate_comparison($scope, $may_nest ? 1 : 0) },
		$may_nest * 4 => sub { _generate_and_or($scope, $depth) },
		$may_nest * 1 => sub { _generate_negation($scope, $depth) },
		$may_nest * 1 => sub { _generate_case_expression($scope, 'bool', $depth) },
		$scope->has_budget('operators') * 9 =>
		  sub { Freshet::Random::Subquery::generate_subquery_predicate($scope) });

	return make_choice_fragment($sql, 'true', 'false');
}

1;
