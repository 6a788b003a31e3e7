# Random aggregate calls and GROUP BY clauses.
package Freshet::Random::Aggregate;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Generator;
use Freshet::Random::Expression;
use Freshet::Random::Fragment;
use Freshet::Random::Types;

our @EXPORT = qw(generate_aggregate generate_unordered_aggregate generate_group_by);

my @statistical_aggregates = qw(avg avg avg var_pop var_samp stddev_pop stddev_samp);
my @regression_aggregates =
  qw(corr covar_pop covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy);

# Returns an aggregate call of $type whose result does not depend on row order. $over is the OVER
# clause, for a window call.
sub generate_unordered_aggregate
{
	my ($scope, $type, $over) = @_;
	my $make_call = sub {
		my ($name, $argument) = @_;
		my $distinct =
			!$over
		  && $argument ne '*'
		  && generate_random_bool(20) ? make_optional_fragment('DISTINCT ') : '';

		return [ "$name(", $distinct, $argument, ')', _generate_filter($scope), $over // '' ];
	};
	my $generate_argument =
	  sub { generate_expression(_remove_outer_columns($scope), choose_random_item(@_)) };
	my $generate_number = sub { $generate_argument->(qw(int bigint numeric)) };
	my %is_type = map { $_ => 0 + ($_ eq $type) } qw(int bigint numeric text bool);

	return choose_weighted_item(
		!$is_type{bool} * 3 =>
		  sub { $make_call->(choose_random_item(qw(min max)), $generate_argument->($type)) },
		$is_type{bool} * 1 => sub {
			$make_call->(
				choose_random_item(qw(bool_and bool_or every)),
				$generate_argument->('bool'));
		},
		$is_type{int} * 1 => sub {
			$make_call->(
				choose_random_item(qw(bit_or bit_and bit_xor)),
				$generate_argument->('int'));
		},
		$is_type{int} * 2 => sub { [ $make_call->('count', '*'), '::int' ] },
		$is_type{int} * 2 => sub { [ $make_call->('sum', $generate_argument->('int')), '::int' ] },
		$is_type{bigint} * 8 => sub {
			$make_call->(
				'count', generate_random_bool(40) ? '*' : $generate_argument->(generate_type()));
		},
		$is_type{bigint} * 6 => sub { $make_call->('sum', $generate_argument->('int')) },
		$is_type{numeric} * 5 => sub { $make_call->('sum', $generate_argument->('numeric')) },
		$is_type{numeric} * 4 => sub {
			[
				'round(',
				$make_call->(
					choose_random_item(@statistical_aggregates, 'sum'),
					$generate_number->()),
				', 1)'
			]
		},

		# The addend keeps a rounding error in the last digit from changing the rounded value.
		$is_type{numeric} * 2 => sub {
			[
				'round(', choose_random_item(@regression_aggregates),
				'(', $generate_argument->('int'),
				', ', $generate_argument->('int'),
				')', _generate_filter($scope),
				$over // '', '::numeric + 0.0001234, 2)'
			]
		},
		$is_type{text} * 6 => sub {
			[
				$make_call->(choose_random_item(@statistical_aggregates), $generate_number->()),
				'::text'
			]
		},
		$is_type{text} * 1 => sub {
			my $mixed_scales = [
				'coalesce(', $generate_argument->('numeric'),
				', ', $generate_argument->('int'),
				')'
			];

			[ 'sum(', $mixed_scales, ')', $over // '', '::text' ];
		});
}

# Returns $scope without outer columns. An aggregate that references only outer columns would belong
# to the outer query level.
sub _remove_outer_columns
{
	my ($scope) = @_;

	return $scope->copy_with_overrides(outer => []);
}

# Returns a FILTER clause or an empty string.
sub _generate_filter
{
	my ($scope) = @_;

	# In a windowed level, columns may be aggregate calls, which FILTER does not allow.
	return '' if !generate_random_bool(20) || grep { !$_->{is_plain} } @{ $scope->{columns} };
	my $condition =
	  @{ $scope->{outer} } && @{ $scope->{columns} } && generate_random_bool(30)
	  ? generate_column_comparison($scope->{columns}, $scope->{outer},
		generate_comparison_operator())
	  : generate_condition(_remove_outer_columns($scope), 1);
	return make_optional_fragment(' FILTER (WHERE ', $condition, ')');
}

# Returns a call of $name with ORDER BY. The argument is the last sort key, so that ties do not
# affect the result.
sub _generate_ordered_aggregate
{
	my ($scope, $name, $type, $extra_arguments) = @_;
	my $value = generate_expression(_remove_outer_columns($scope), $type);
	my $is_distinct = generate_random_bool(25);
	my $first_key =
	  !$is_distinct && generate_random_bool(50)
	  ? make_optional_fragment($scope->choose_column->{sql}, generate_sort_direction())
	  : '';

	return [
		"$name(", $is_distinct ? make_optional_fragment('DISTINCT ') : '',
		$value, $extra_arguments // '',
		' ORDER BY ', make_list($first_key, [ $value, generate_sort_direction() ]),
		')', _generate_filter($scope)
	];
}

# Returns $call with a WITHIN GROUP clause that sorts a value of $type.
sub _generate_ordered_set_aggregate
{
	my ($scope, $call, $type) = @_;
	my $value = generate_expression(_remove_outer_columns($scope), $type);

	return [
		"$call WITHIN GROUP (ORDER BY ", $value, generate_sort_direction(),
		')', _generate_filter($scope)
	];
}

# Returns any aggregate call whose result is of $type.
sub generate_aggregate
{
	my ($scope, $type) = @_;
	my %is_type = map { $_ => 0 + ($_ eq $type) } qw(bigint numeric text int[]);

	return choose_weighted_item(
		20 => sub { generate_unordered_aggregate($scope, $type) },
		2 => sub {
			_generate_ordered_set_aggregate($scope,
				choose_random_item('mode()', map { "percentile_disc($_)" } 0.5, 0.9), $type);
		},
		$is_type{bigint} * 1 => sub {
			_generate_ordered_set_aggregate($scope, choose_random_item('rank(2)', 'dense_rank(1)'),
				'int');
		},

		# The midpoint of two integers is exact in floating point.
		$is_type{numeric} * 2 => sub {
			[
				'round(',
				_generate_ordered_set_aggregate($scope, 'percentile_cont(0.5)', 'int'),
				'::numeric, 1)'
			];
		},
		$is_type{text} * 6 =>
		  sub { _generate_ordered_aggregate($scope, 'string_agg', 'text', ", ','") },
		$is_type{text} * 3 => sub {
			[
				_generate_ordered_aggregate(
					$scope,
					choose_random_item(qw(json_agg jsonb_agg)),
					choose_random_item(qw(int numeric date))),
				'::text'
			];
		},
		$is_type{'int[]'} * 60 => sub { _generate_ordered_aggregate($scope, 'array_agg', 'int') });
}

# Returns a rank() WITHIN GROUP call. Its direct argument is the group key $key, which is NULL in
# the grouping sets that omit it.
sub _generate_hypothetical_rank
{
	my ($scope, $key) = @_;
	my $value = generate_expression(_remove_outer_columns($scope), $key->{type});

	return [
		'rank(', $key->{sql}, ') WITHIN GROUP (ORDER BY ',
		$value, generate_sort_direction(), ')'
	];
}

# Returns ROLLUP, CUBE or GROUPING SETS over @keys.
sub _generate_grouping_sets
{
	my (@keys) = @_;
	my $generate_subset = sub {
		[
			'(',
			make_list(
				map { make_optional_fragment($_) }
				  choose_random_sample(generate_random_int(0, 2), @keys)),
			')'
		]
	};
	my ($first, @rest) = @keys;
	my $sets = choose_weighted_item(
		2 => sub { [ 'ROLLUP (', make_list(@keys), ')' ] },
		1 => sub { [ 'CUBE (', make_list(@keys), ')' ] },
		(@rest > 0) * 1 => sub {
			[ $first, ', ', choose_random_item('ROLLUP', 'CUBE'), ' (', make_list(@rest), ')' ]
		},
		2 => sub {
			my @sets = (
				[ '(', make_list(@keys), ')' ],
				map { $generate_subset->() } 1 .. generate_random_int(1, 2));

			[
				choose_random_item('', '', 'DISTINCT '),
				'GROUPING SETS (',
				make_list(map { make_optional_fragment($_) } @sets), ')'
			];
		});

	return make_choice_fragment($sets, make_list(@keys));
}

# Returns $column or an expression over it, as a column.
sub _generate_group_key
{
	my ($scope, $column) = @_;
	my $type = $column->{type};

	return $column if generate_random_bool(80);
	my $sql = [
		'coalesce(', $column->{sql}, ', ',
		generate_expression(_remove_outer_columns($scope), $type, 1), ')'
	];
	$sql = [ '(', $column->{sql}, ' % 2)' ] if $type =~ /int$/ && generate_random_bool(60);
	return { type => $type, sql => make_choice_fragment($sql, $column->{sql}) };
}

# Returns a GROUP BY clause with up to $key_count keys, the scope of the grouped level, and whether
# the clause has grouping sets.
sub generate_group_by
{
	my ($scope, $key_count, $may_have_sets) = @_;
	my $has_sets =
		 $key_count
	  && $may_have_sets
	  && generate_random_bool(28)
	  && $scope->consume_budget('products');

	# Before PostgreSQL 18, the value of an expression key in a grouping set depends on the plan.
	my @keys = map { $has_sets ? $_ : _generate_group_key($scope, $_) }
	  choose_random_sample($key_count, @{ $scope->{columns} });
	my @sql = map { make_optional_fragment($_->{sql}) } @keys;
	my $generate_call = sub {
		my ($type) = @_;

		return _generate_hypothetical_rank($scope, choose_random_item(@keys))
		  if @keys && $type eq 'bigint' && generate_random_bool($has_sets ? 40 : 5);
		return generate_aggregate($scope, $type)
		  unless $has_sets && $type eq 'int' && generate_random_bool(40);
		return [ 'GROUPING(', make_list(choose_random_sample(2, @sql)), ')' ];
	};

	return (make_clause(' GROUP BY ', ', ', $has_sets ? _generate_grouping_sets(@sql) : @sql),
		$scope->copy_with_overrides(columns => \@keys, generate_call => $generate_call), $has_sets);
}

1;
