# Random queries with deterministic results.
#
# Where order matters, rows are sorted by all output columns, so that ties do not affect the result.
# The $constraint parameter restricts a query: 'one row' returns at most one row, 'sorted' has an
# ORDER BY, and 'ranked' has a ranking window function as its first column.
package Freshet::Random::Query;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Aggregate;
use Freshet::Random::Generator;
use Freshet::Random::Expression;
use Freshet::Random::Fragment;
use Freshet::Random::Relation;
use Freshet::Random::Scope;
use Freshet::Random::Subquery;
use Freshet::Random::Types;
use Freshet::Random::Window;

our @EXPORT = qw(generate_top_level_query);

# Returns an array of output columns c1, c2, ... of @types.
sub make_outputs
{
	my (@types) = @_;

	return [ map { { name => 'c' . ($_ + 1), type => $types[$_], id => allocate_id() } }
		  0 .. $#types ];
}

# Returns a fragment of @parts that is removed if the column $output is dropped.
sub _add_output_dependency
{
	my ($output, @parts) = @_;

	return make_dependent_fragment([ $output->{id} ], \@parts, '');
}

# Returns a select list that names @values after @$outputs. Shrinking may drop any entry.
sub _build_select_list
{
	my ($outputs, @values) = @_;

	return make_list(
		map {
			my $output = $outputs->[$_];

			make_choice_fragment(
				_add_output_dependency($output, $values[$_], " AS $output->{name}"),
				make_drop_edit([ $output->{id} ], ''))
		} 0 .. $#values);
}

# Returns sort keys for all of @outputs, in random order.
sub _generate_sort_keys
{
	my (@outputs) = @_;

	return
	  map { _add_output_dependency($_, $_->{name}, generate_sort_direction()) }
	  choose_random_sample(scalar @outputs, @outputs);
}

# Returns ORDER BY, LIMIT and OFFSET clauses that satisfy $constraint. @leading_keys need not be
# output columns.
sub _generate_order_and_limit
{
	my ($outputs, $constraint, @leading_keys) = @_;
	my @keys = (@leading_keys, _generate_sort_keys(@$outputs));
	my $order = make_clause(' ORDER BY ', ', ', @keys);
	my $offset =
	  generate_random_bool(25) ? make_optional_fragment(' OFFSET ', generate_random_int(1, 2)) : '';
	my $limit = ' LIMIT ' . choose_random_item(1, 1, 2, 3, 5);

	return [ $order, ' LIMIT 1', $offset ] if $constraint eq 'one row';
	return [ $order, generate_random_bool(25) ? make_optional_fragment($limit, $offset) : '' ]
	  if $constraint eq 'sorted';
	return choose_weighted_item(
		83 => sub { '' },
		11 => sub { make_optional_fragment($order, $limit, $offset) },
		2 => sub { make_optional_fragment($order, $offset) },
		4 => sub {
			make_optional_fragment(
				' ORDER BY ', $keys[0],
				' FETCH FIRST ',
				generate_random_int(1, 3),
				' ROWS WITH TIES');
		});
}

# Returns a comparison of a column with an uncorrelated aggregate. The aggregate changes with the
# data, and some rows are likely to equal it.
sub _generate_threshold_condition
{
	my ($scope) = @_;
	my $table = generate_table_reference($scope);
	my ($outer_value, $inner_value) =
	  map { convert_column(choose_random_item(@{ $_->{columns} }), 'int') } $scope, $table;

	return [
		'(', $outer_value, choose_random_item(' < ', ' <= ', ' > ', ' >= '),
		'(SELECT ', choose_random_item(qw(min max sum count)),
		'(', $inner_value, ') FROM ', $table->{sql}, '))'
	];
}

# Returns a WHERE clause, possibly empty. In a subquery it is usually correlated.
sub _generate_where
{
	my ($scope) = @_;
	my @conditions;

	push @conditions,
	  generate_column_comparison($scope->{columns}, $scope->{outer},
		generate_random_bool(75) ? ' = ' : generate_comparison_operator())
	  if @{ $scope->{outer} } && generate_random_bool(75);
	push @conditions, generate_condition($scope) if generate_random_bool(@conditions ? 25 : 45);
	push @conditions, _generate_threshold_condition($scope)
	  if @{ $scope->{columns} } && generate_random_bool(8);
	return make_clause(' WHERE ', ' AND ', map { make_optional_fragment($_) } @conditions);
}

# Returns a DISTINCT ON clause and its ORDER BY. The DISTINCT ON keys must be the leading sort keys;
# the other sort keys determine which row is kept.
sub _generate_distinct_on
{
	my ($scope, $outputs) = @_;
	my @keys =
	  map { $_->{sql} } choose_random_sample(choose_random_item(1, 1, 2), @{ $scope->{columns} });
	my $order = make_clause(
		' ORDER BY ', ', ',
		(map { [ $_, generate_sort_direction() ] } @keys),
		_generate_sort_keys(@$outputs));

	return (
		make_optional_fragment('DISTINCT ON (', make_list(@keys), ') '),
		[ $order, generate_random_bool(15) ? make_optional_fragment(' LIMIT 2') : '' ]);
}

# Returns a DISTINCT ON query whose last output is an unsorted set-returning call, which PostgreSQL
# evaluates after DISTINCT ON. The row as text is the last sort key, so that no tie remains.
# A set operation can make it evaluate the call first, and then the call's rows tie.
sub _generate_distinct_on_with_srf
{
	my ($outer, $outputs) = @_;
	my $from = generate_table_reference($outer);
	my $scope = $outer->copy_with_overrides(columns => $from->{columns});
	my $key = $scope->choose_column->{sql};
	my @values = map { generate_expression($scope, $_->{type}) } @$outputs[ 0 .. $#$outputs - 1 ];
	my $row = [ 'ROW(', make_list(map { $_->{sql} } @{ $from->{columns} }), ')::text' ];

	return [
		'SELECT DISTINCT ON (', $key,
		') ', _build_select_list($outputs, @values, generate_set_returning_call($scope)),
		' FROM ', $from->{sql},
		_generate_where($scope), ' ORDER BY ',
		$key, ', ',
		$row, generate_sort_direction()
	];
}

# Returns the DISTINCT clause and the ORDER BY and LIMIT clauses. Either may be empty.
sub _generate_modifiers
{
	my ($scope, $outputs, $constraint) = @_;
	my $column = $scope->choose_column;

	return _generate_distinct_on($scope, $outputs)
	  if $column && !$constraint && generate_random_bool(7);
	return (make_optional_fragment('DISTINCT '), _generate_order_and_limit($outputs, $constraint))
	  if generate_random_bool(10);
	return (
		'',
		_generate_order_and_limit(
			$outputs,
			$constraint,
			$column && generate_random_bool(30)
			? make_optional_fragment($column->{sql}, generate_sort_direction())
			: ()));
}

# Returns a SELECT with the columns @$outputs, possibly grouped or windowed.
sub _generate_select
{
	my ($outer, $outputs, $constraint) = @_;

	return _generate_distinct_on_with_srf($outer, $outputs)
	  if !$constraint
	  && !$outer->{in_set_operation}
	  && $outputs->[-1]{type} eq 'int'
	  && generate_random_bool(4)
	  && $outer->consume_budget('products');
	my $from = generate_relation($outer, @{ $outer->{outer} } ? 0.6 : 1);
	my $scope = $outer->copy_with_overrides(columns => $from->{columns});
	my @clauses = (' FROM ', $from->{sql}, _generate_where($scope));
	my $is_plain_aggregate = $constraint eq 'one row' && generate_random_bool(70);
	my @values;

	# Before PostgreSQL 18, the planner may treat a key that WHERE equates to a constant as constant
	# even where a grouping set nulls it, and then sort incorrectly. So a level with grouping sets
	# has nothing that sorts.
	my $has_sets;

	if ($is_plain_aggregate || generate_random_bool(33))
	{
		(my $group_by, $scope, $has_sets) =
		  generate_group_by($scope,
			$is_plain_aggregate ? 0 : choose_random_item(0, 1, 1, 1, 2, 2, 3),
			!$constraint);

		# With no group keys, the query needs an aggregate call to be a grouped query.
		@values = $scope->{generate_call}->($outputs->[0]{type}) if !@{ $scope->{columns} };
		push @clauses, $group_by,
		  generate_random_bool($is_plain_aggregate ? 8 : 30)
		  ? make_optional_fragment(' HAVING ', generate_condition($scope))
		  : ();
	}
	if ($constraint eq 'ranked' || !$is_plain_aggregate && !$has_sets && generate_random_bool(13))
	{
		(my $window, $scope, my $rank) = generate_window_clause($scope);
		@values = $constraint eq 'ranked' ? $rank : $scope->{generate_call}->($outputs->[0]{type});
		push @clauses, $window;
	}
	for my $output (@$outputs[ @values .. $#$outputs ])
	{
		my $returns_set =
			 $output->{type} eq 'int'
		  && !$is_plain_aggregate
		  && generate_random_bool(4)
		  && $scope->consume_budget('products');

		push @values, $returns_set
		  ? generate_set_returning_call($scope)
		  : generate_expression($scope, $output->{type});
	}

	my ($distinct, $order_and_limit) = $is_plain_aggregate
	  || $has_sets ? ('', '') : _generate_modifiers($scope, $outputs, $constraint);
	return [ 'SELECT ', $distinct, _build_select_list($outputs, @values),
		@clauses, $order_and_limit ];
}

# Returns a UNION, INTERSECT or EXCEPT of two queries.
sub _generate_set_operation
{
	my ($scope, $outputs, $constraint) = @_;
	my @operands =
	  map { generate_query($scope->copy_with_overrides(in_set_operation => 1), $outputs) } 1, 2;
	my $operator = [
		choose_random_item(qw(UNION UNION INTERSECT EXCEPT EXCEPT)),
		make_optional_fragment(choose_random_item('', ' ALL'))
	];
	my $sql = [ '(', $operands[0], ') ', $operator, ' (', $operands[1], ')' ];

	return $constraint
	  ? [ $sql, _generate_order_and_limit($outputs, $constraint) ]
	  : make_choice_fragment([ $sql, _generate_order_and_limit($outputs, '') ], @operands);
}

# Returns the body of the recursive CTE $name. It terminates because all values come from a table or
# from the non-recursive term, and UNION removes duplicates.
sub _generate_recursive_union
{
	my ($scope, $name, $outputs) = @_;
	my $edges = generate_table_reference($scope);
	my ($from, $to) = map { convert_column(choose_random_item(@{ $edges->{columns} }), 'int') } 1,
	  2;
	my $select_list = _build_select_list($outputs, "$name.c1", $to);

	# An inner CTE is the only way to read the working table twice.
	return [
		'(',
		generate_query($scope, $outputs),
		") UNION (WITH previous AS (SELECT * FROM $name) SELECT ",
		_build_select_list($outputs, 'x.c1', 'y.c2'),
		' FROM previous x JOIN previous y ON x.c2 = y.c1)'
	  ]
	  if generate_random_bool(10);

	return [
		'(',
		generate_query($scope, $outputs),
		') UNION SELECT ',
		$select_list,
		" FROM $name ",
		choose_random_item('JOIN ', 'JOIN ', 'LEFT JOIN '),
		$edges->{sql},
		" ON $name.c2 = ",
		$from
	];
}

# Returns a query for the walks along the edges of a table, by UNION ALL. A depth limit, a path array or
# a CYCLE clause ends them.
sub _generate_recursive_walks
{
	my ($scope, $outputs) = @_;
	my $name = $scope->allocate_name('walk');
	my $edges = generate_table_reference($scope);
	my ($from, $to) = map { convert_column(choose_random_item(@{ $edges->{columns} }), 'int') } 1,
	  2;
	my $cycle = 'CYCLE node SET is_cycle USING trail';
	my ($condition, $clause) = @{
		choose_random_item(
			[ 'depth < 3', '' ],
			[ [ $to, ' <> ALL (path) AND depth < 4' ], '' ],
			[ 'depth < 4', $cycle ],
			[ 'depth < 4', "SEARCH BREADTH FIRST BY node SET position $cycle" ])
	};

	return [
		"WITH RECURSIVE $name (node, depth, path) AS (SELECT ", $from, ', 0, ARRAY[', $from,
		'] FROM ', $edges->{sql},
		' UNION ALL SELECT ', $to, ', depth + 1, path || ', $to, " FROM $name JOIN ",
		$edges->{sql}, ' ON node = ', $from,
		' WHERE ', $condition, ") $clause SELECT DISTINCT ",
		_build_select_list($outputs, 'node', 'count(*) OVER (PARTITION BY node, depth)::int'),
		" FROM $name"
	];
}

# Returns a query with one CTE, which may be recursive.
sub _generate_with_query
{
	my ($scope, $outputs, $constraint) = @_;
	my $kind =
	  choose_weighted_item(65 => sub { 'plain' }, 20 => sub { 'union' }, 15 => sub { 'walks' });
	my $name = $scope->allocate_name('cte');
	my $columns =
	  make_outputs('int',
		$kind ne 'plain' ? 'int' : map { generate_type() } 1 .. generate_random_int(1, 2));
	my $definition =
		$kind eq 'union' ? _generate_recursive_union($scope, $name, $columns)
	  : $kind eq 'walks' ? _generate_recursive_walks($scope, $columns)
	  : generate_query($scope, $columns);
	my $inner =
	  $scope->copy_with_overrides(
		ctes => [ @{ $scope->{ctes} }, { name => $name, outputs => $columns } ]);

	# A larger budget makes a second reference to the CTE likely.
	$scope->{query_state}{operators}++ if generate_random_bool(50);
	return [
		make_optional_fragment(
			$kind eq 'union' ? 'WITH RECURSIVE' : 'WITH',
			" $name AS ",
			make_optional_fragment(choose_random_item('', 'MATERIALIZED ', 'NOT MATERIALIZED ')),
			'(', $definition, ') '),
		_generate_query_body($inner, $outputs, $constraint)
	];
}

# Returns a SELECT or a set operation.
sub _generate_query_body
{
	my ($scope, $outputs, $constraint) = @_;

	return
		 $constraint ne 'ranked'
	  && generate_random_bool(13)
	  && $scope->consume_budget('operators')
	  ? _generate_set_operation($scope, $outputs, $constraint)
	  : _generate_select($scope, $outputs, $constraint);
}

# Returns a query with the columns @$outputs, and records it as a candidate for shrinking.
sub generate_query
{
	my ($scope, $outputs, $constraint) = @_;
	my $generate = generate_random_bool(9)
	  && $scope->consume_budget('operators') ? \&_generate_with_query : \&_generate_query_body;
	my $sql = $generate->($scope, $outputs, $constraint // '');

	push @{ $scope->{query_state}{subqueries} }, $sql;
	return $sql;
}

# Returns a query over @tables, as a fragment. Shrinking may replace it with any of its subqueries.
sub generate_top_level_query
{
	my (@tables) = @_;
	my $scope =
	  Freshet::Random::Scope->new(\@tables, choose_random_item(1, 1, 2, 2, 3, 3, 4, 5, 7));
	my $sql =
	  generate_query($scope, make_outputs(map { generate_type() } 1 .. generate_random_int(1, 4)));

	return make_choice_fragment($sql, @{ $scope->{query_state}{subqueries} });
}

1;
