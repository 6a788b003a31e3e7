# Random FROM items. Each is a hash of sql, columns, ids (by which shrinking drops it), and names
# (the column names and types that USING can reference).
package Freshet::Random::Relation;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Generator;
use Freshet::Random::Expression;
use Freshet::Random::Fragment;
use Freshet::Random::Types;

our @EXPORT = qw(generate_relation generate_table_reference generate_set_returning_call);

# Returns a FROM item for $sql with a new alias. If shrinking drops it, references to its columns
# become constants.
sub _make_aliased_relation
{
	my ($scope, $sql, $outputs, $after_alias) = @_;
	my ($alias, $id) = ($scope->allocate_name('a'), allocate_id());
	my @columns = map {
		{
			type => $_->{type},
			is_plain => 1,
			sql => make_dependent_fragment(
				[ $id, $_->{id} // () ],
				"$alias.$_->{name}", get_simplest_constant($_->{type}))
		}
	} @$outputs;

	return {
		sql => [ $sql, " $alias", $after_alias // '' ],
		columns => \@columns,
		ids => [$id],
		names => $outputs
	};
}

# Returns a FROM item for a random source table.
sub generate_table_reference
{
	my ($scope) = @_;
	my $table = choose_random_item(@{ $scope->{query_state}{tables} });

	return _make_aliased_relation($scope, $table->{name},
		[ map { { name => $_, type => $table->{types}{$_} } } @{ $table->{columns} } ]);
}

# Returns a subquery that aggregates whole-row references, so that the plan stores values of the
# table's row type.
sub _generate_whole_row_aggregate
{
	my ($scope) = @_;
	my $table = choose_random_item(@{ $scope->{query_state}{tables} });
	my $key = choose_random_item(@{ $table->{columns} });

	return _make_aliased_relation(
		$scope,
		"(SELECT $key AS c1, jsonb_agg(r ORDER BY r)::text AS c2 FROM $table->{name} r GROUP BY 1)",
		[ { name => 'c1', type => $table->{types}{$key} }, { name => 'c2', type => 'text' } ]);
}

# Returns a recursive subquery that only its LIMIT terminates.
sub _generate_limited_recursion
{
	my ($scope) = @_;
	my $table = generate_table_reference($scope);
	my $start = convert_column(choose_random_item(@{ $table->{columns} }), 'int');

	return _make_aliased_relation(
		$scope,
		[
			'(WITH RECURSIVE counter (c1) AS (SELECT min(',
			$start,
			') FROM ',
			$table->{sql},
			' UNION ALL SELECT c1 + 1 FROM counter) SELECT c1 FROM counter LIMIT ',
			generate_random_int(1, 3),
			')'
		],
		[ { name => 'c1', type => 'int' } ]);
}

sub _generate_derived_table
{
	my ($scope) = @_;
	my $outputs =
	  Freshet::Random::Query::make_outputs('int',
		map { generate_type() } 1 .. generate_random_int(0, 3));

	return _make_aliased_relation($scope,
		[ '(', Freshet::Random::Query::generate_query($scope, $outputs), ')' ], $outputs);
}

# Returns a subquery that filters on a ranking window function.
sub _generate_top_n_per_group
{
	my ($scope) = @_;
	my $outputs = Freshet::Random::Query::make_outputs('bigint', 'int', generate_type());
	my $ranked = Freshet::Random::Query::generate_query($scope, $outputs, 'ranked');
	my $filter = make_optional_fragment(' WHERE c1 ', choose_random_item('= 1', '<= 2', '< 4'));

	return _make_aliased_relation($scope,
		[ '(SELECT * FROM (', $ranked, ') ranked', $filter, ')' ], $outputs);
}

sub _generate_values_list
{
	my ($scope) = @_;
	my @outputs =
	  ({ name => 'column1', type => 'int' }, { name => 'column2', type => generate_type() });
	my @rows = map {
		make_optional_fragment('(',
			make_list(map { generate_expression($scope, $_->{type}, 0) } @outputs), ')')
	} 1 .. generate_random_int(1, 3);

	return _make_aliased_relation($scope, [ '(VALUES ', make_list(@rows), ')' ], \@outputs);
}

# Returns a call that yields a few integers.
sub generate_set_returning_call
{
	my ($scope) = @_;
	my $generate_int = sub { generate_expression($scope, 'int', 0) };

	return choose_weighted_item(
		3 => sub {
			[ 'generate_series(', generate_random_int(0, 1), ', ', $generate_int->(), ' % 4)' ]
		},
		2 => sub { [ 'unnest(ARRAY[', $generate_int->(), ', ', $generate_int->(), '])' ] },
		1 => sub { [ 'unnest((', generate_expression($scope, 'int[]', 0), ')[1:3])' ] });
}

# Returns a set-returning function in FROM, possibly with ROWS FROM or WITH ORDINALITY.
sub _generate_function_scan
{
	my ($scope) = @_;
	my $argument_scope = $scope->copy_with_overrides(columns => $scope->{outer});
	my @outputs = ({ name => 'i', type => 'int' });
	my $call = generate_set_returning_call($argument_scope);

	if (generate_random_bool(20))
	{
		$call = [ 'ROWS FROM (', $call, ', ', generate_set_returning_call($argument_scope), ')' ];
		push @outputs, { name => 'j', type => 'int' };
	}
	if (generate_random_bool(30))
	{
		$call = [ $call, ' WITH ORDINALITY' ];
		push @outputs, { name => 'b', type => 'bigint' };
	}
	return _make_aliased_relation($scope, $call, \@outputs,
		[ ' (', make_list(map { $_->{name} } @outputs), ')' ]);
}

# Returns an aliased USING clause as a FROM item, or nothing if the inputs have no unambiguous
# column in common.
sub _generate_using_clause
{
	my ($scope, $first, $second) = @_;
	my @all_names = (@{ $first->{names} }, @{ $second->{names} });
	my @shared = grep {
		my ($name, $type) = @$_{qw(name type)};

		(grep { $_->{name} eq $name } @all_names) == 2
		  && grep { $_->{name} eq $name && $_->{type} eq $type } @{ $second->{names} };
	} @{ $first->{names} };
	my @merged = choose_random_sample(choose_random_item(1, 1, 2), @shared) or return;
	my %is_merged = map { $_->{name} => 1 } @merged;
	my $using =
	  _make_aliased_relation($scope, [ ' USING (', make_list(map { $_->{name} } @merged), ') AS' ],
		\@merged);

	return { %$using, names => [ @merged, grep { !$is_merged{ $_->{name} } } @all_names ] };
}

sub _generate_on_clause
{
	my ($scope, $join_type, $first, $second) = @_;
	my @sides = ($first->{columns}, $second->{columns});
	my $join_scope = $scope->copy_with_overrides(columns => [ map { @$_ } @sides ]);

	# PostgreSQL can execute a FULL JOIN only with an equality condition.
	my $is_equijoin =
	  $join_type eq 'FULL' || generate_random_bool(75) || !$scope->consume_budget('products');
	my $main_condition = choose_weighted_item(
		$is_equijoin * 1 => sub { generate_column_comparison(@sides, ' = ') },
		!$is_equijoin * 3 => sub {
			generate_column_comparison(@sides,
				choose_random_item(generate_comparison_operator(), ' IS NOT DISTINCT FROM '));
		},
		!$is_equijoin * 1 => sub {
			join_fragments(' OR ',
				map { make_optional_fragment(generate_column_comparison(@sides, ' = ')) } 1, 2);
		},
		!$is_equijoin * 1 => sub { generate_condition($join_scope) });
	my @extra_conditions = choose_weighted_item(
		6 => sub { () },
		1 => sub { generate_column_comparison(@sides, generate_comparison_operator()) },
		3 => sub { generate_condition($join_scope, 1) });

	return [
		' ON ',
		make_choice_fragment(
			join_fragments(
				' AND ', map { make_optional_fragment($_) } $main_condition,
				@extra_conditions),
			'true')
	];
}

# Returns the FROM item for the join $sql. Shrinking may replace it with either input.
sub _make_join_relation
{
	my ($first, $second, $sql, $using) = @_;
	my @using_ids = $using ? @{ $using->{ids} } : ();

	return {
		sql => make_choice_fragment(
			[ '(', $sql, ')' ],
			make_drop_edit([ @using_ids, @{ $second->{ids} } ], $first->{sql}),
			make_drop_edit([ @using_ids, @{ $first->{ids} } ], $second->{sql})),
		columns => [ map { @{ $_->{columns} } } $first, $second, $using // () ],
		ids => [ @using_ids, map { @{ $_->{ids} } } $first, $second ],
		names => $using ? $using->{names} : [ map { @{ $_->{names} } } $first, $second ]
	};
}

sub _generate_join
{
	my ($scope) = @_;
	my ($first, $second) = map { generate_relation($scope, $_) } 0.6, 0.4;

	return _make_join_relation($first, $second, [ $first->{sql}, ' CROSS JOIN ', $second->{sql} ])
	  if generate_random_bool(5) && $scope->consume_budget('products');

	my $join_type = choose_random_item(qw(INNER INNER INNER LEFT LEFT LEFT RIGHT FULL FULL));
	my $using = generate_random_bool(15) ? _generate_using_clause($scope, $first, $second) : undef;
	my $join = make_choice_fragment(" $join_type JOIN ", ' JOIN ', ' LEFT JOIN ');
	my $condition =
	  $using ? $using->{sql} : _generate_on_clause($scope, $join_type, $first, $second);

	return _make_join_relation($first, $second,
		[ $first->{sql}, $join, $second->{sql}, $condition ], $using);
}

sub _generate_lateral_join
{
	my ($scope) = @_;

	$scope->consume_budget('products');
	my $first = generate_relation($scope, 0.4);
	my $lateral_scope =
	  $scope->copy_with_overrides(columns => $first->{columns})->make_subquery_scope;
	my $second =
		generate_random_bool(70) ? _generate_derived_table($lateral_scope)
	  : generate_random_bool(75) ? _generate_function_scan($lateral_scope)
	  : _generate_values_list($lateral_scope);
	my $join = make_choice_fragment(choose_random_item(' LEFT JOIN', ' JOIN'), ' JOIN');
	my $on =
	  generate_random_bool(75) ? ' ON true' : _generate_on_clause($scope, 'LEFT', $first, $second);

	return _make_join_relation($first, $second,
		[ $first->{sql}, $join, ' LATERAL ', $second->{sql}, $on ]);
}

# Returns a FROM item. $nesting_weight scales the probability of joins and subqueries, which consume
# the `operators` budget.
sub generate_relation
{
	my ($scope, $nesting_weight) = @_;
	my $cte = choose_random_item(@{ $scope->{ctes} });
	my $weight = $scope->has_budget('operators') * $nesting_weight;
	my $with_budget = sub {
		my ($generate) = @_;

		return sub { $scope->consume_budget('operators'); $generate->($scope) };
	};

	return choose_weighted_item(
		30 => sub { generate_table_reference($scope) },
		($cte ? 50 : 0) => sub { _make_aliased_relation($scope, $cte->{name}, $cte->{outputs}) },
		0.7 => sub { _generate_values_list($scope) },
		0.5 => sub { _generate_function_scan($scope) },
		0.7 => sub { _generate_whole_row_aggregate($scope) },
		0.4 => sub { _generate_limited_recursion($scope) },
		$weight * 36 => $with_budget->(\&_generate_join),
		$weight * 16 => $with_budget->(\&_generate_derived_table),
		$weight * 3 => $with_budget->(\&_generate_top_n_per_group),
		$weight * $scope->has_budget('products') * 10 => $with_budget->(\&_generate_lateral_join));
}

1;
