# Random subqueries in expressions.
package Freshet::Random::Subquery;

use strict;
use warnings;

use Freshet::Random::Generator;
use Freshet::Random::Expression;
use Freshet::Random::Fragment;
use Freshet::Random::Types;

# Returns a parenthesized, possibly correlated query with columns of @$types. See
# Freshet::Random::Query for $constraint.
sub _generate_subquery
{
	my ($scope, $types, $constraint) = @_;
	my $inner = $scope->make_subquery_scope;
	my $outputs = Freshet::Random::Query::make_outputs(@$types);

	$inner = $inner->copy_with_overrides(outer => []) if generate_random_bool(25);
	return [ '(', Freshet::Random::Query::generate_query($inner, $outputs, $constraint), ')' ];
}

# Returns a scalar or ARRAY subquery of $type.
sub generate_value_subquery
{
	my ($scope, $type) = @_;

	$scope->consume_budget('operators');
	return [ 'ARRAY', _generate_subquery($scope, ['int'], 'sorted') ] if $type eq 'int[]';
	return [
		'ARRAY', _generate_subquery($scope, [ choose_random_item(qw(int text numeric)) ], 'sorted'),
		'::text'
	  ]
	  if $type eq 'text' && generate_random_bool(50);
	return [ 'cardinality(ARRAY', _generate_subquery($scope, ['int']), ')' ]
	  if $type eq 'int' && generate_random_bool(8);
	return _generate_subquery($scope, [$type], 'one row');
}

# Returns an IN, NOT IN, ANY, ALL or row comparison with a subquery.
sub _generate_quantified_comparison
{
	my ($scope) = @_;
	my @types =
	  map { $_ ? $_->{type} : 'int' }
	  map { $scope->choose_column } 1 .. choose_random_item(1, 1, 1, 2);
	my $row = [ '(', make_list(map { generate_expression($scope, $_, 1) } @types), ')' ];
	my ($operator, $constraint) = choose_weighted_item(
		3 => sub { ' IN ' },
		3 => sub { ' NOT IN ' },
		4 => sub { generate_comparison_operator() . choose_random_item('ANY ', 'ALL ') },
		(@types > 1) * 2 => sub { (generate_comparison_operator(), 'one row') });

	return [ '(', $row, $operator, _generate_subquery($scope, \@types, $constraint), ')' ];
}

# Returns an EXISTS test or a quantified comparison.
sub generate_subquery_predicate
{
	my ($scope) = @_;

	$scope->consume_budget('operators');
	return _generate_quantified_comparison($scope) if generate_random_bool(60);
	return [
		'(', make_optional_fragment(choose_random_item('', 'NOT ')),
		'EXISTS ', _generate_subquery($scope, [ generate_type() ]), ')'
	];
}

1;
