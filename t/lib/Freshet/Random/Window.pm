# Random window functions.
#
# A function that distinguishes peers, such as row_number, is deterministic only if peer rows are
# identical. So a windowed select list reads only a few columns, and all such functions share one
# window that is sorted by all of them. With two such windows, the pairing of their results on
# duplicate rows would be nondeterministic.
package Freshet::Random::Window;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Aggregate;
use Freshet::Random::Generator;
use Freshet::Random::Expression;
use Freshet::Random::Fragment;

our @EXPORT = qw(generate_window_clause);

# Returns a frame clause in $unit: ROWS, RANGE or GROUPS.
sub _generate_frame
{
	my ($unit, $has_offsets) = @_;
	my @starts =
	  ('UNBOUNDED PRECEDING', 'CURRENT ROW', $has_offsets ? ('1 PRECEDING', '2 PRECEDING') : ());
	my @ends =
	  ('UNBOUNDED FOLLOWING', 'CURRENT ROW', $has_offsets ? ('1 FOLLOWING', '2 FOLLOWING') : ());
	my $exclusion =
	  generate_random_bool(20)
	  ? ' EXCLUDE ' . choose_random_item('CURRENT ROW', 'GROUP', 'TIES')
	  : '';

	return make_optional_fragment(
		" $unit BETWEEN ",
		choose_random_item(@starts),
		' AND ',
		choose_random_item(@ends),
		make_optional_fragment($exclusion));
}

sub _generate_order_by
{
	my (@columns) = @_;

	return make_clause(' ORDER BY ', ', ',
		map { [ $_->{sql}, generate_sort_direction() ] } @columns);
}

# Returns an OVER clause whose frames contain only whole peer groups, so that any sort order is
# deterministic.
sub _generate_peer_window
{
	my ($scope) = @_;
	my @partition = map { make_optional_fragment($_->{sql}) }
	  choose_random_sample(choose_random_item(0, 1, 1, 2), @{ $scope->{columns} });
	my @order = choose_random_sample(choose_random_item(0, 1, 1, 2), @{ $scope->{columns} });
	my $is_number = @order == 1 && $order[0]{type} =~ /^(?:int|bigint|numeric)$/;
	my $frame = choose_weighted_item(
		3 => sub { '' },
		(@order > 0) * 1 => sub { _generate_frame('GROUPS', 1) },
		(@order > 0) * 1 => sub { _generate_frame('RANGE', $is_number) });

	return [
		' OVER (',
		make_clause('PARTITION BY ', ', ', @partition),
		make_optional_fragment(_generate_order_by(@order), $frame), ')'
	];
}

# Returns a window definition that partitions or sorts by every column of $scope.
sub _generate_total_order_window
{
	my ($scope) = @_;
	my @order = choose_random_sample(scalar @{ $scope->{columns} }, @{ $scope->{columns} });
	my @partition = map { $_->{sql} } splice @order, 0, choose_random_item(0, 1, 1, 1, 2);

	return [
		make_clause('PARTITION BY ', ', ', @partition),
		_generate_order_by(@order),
		generate_random_bool(50) ? _generate_frame('ROWS', 1) : ''
	];
}

# Returns a window function call of $type. Calls that distinguish peers use $over_total_order.
sub _generate_window_call
{
	my ($scope, $type, $over_total_order) = @_;
	my $generate_argument = sub { generate_expression($scope, $type, 1) };
	my $convert_result = sub { convert_column({ type => $_[0], sql => $_[1] }, $type) };
	my $is_integer = $type =~ /int$/ ? 1 : 0;

	return choose_weighted_item(
		4 => sub { generate_unordered_aggregate($scope, $type, _generate_peer_window($scope)) },
		2 => sub { generate_unordered_aggregate($scope, $type, $over_total_order) },
		2 => sub {
			[
				choose_random_item(qw[lag( lead(]), $generate_argument->(),
				choose_random_item('', '', ', 2'), ')',
				$over_total_order
			]
		},
		1 => sub {
			[
				choose_random_item(qw[first_value( last_value(]), $generate_argument->(),
				')', $over_total_order
			]
		},
		0.5 => sub { [ 'nth_value(', $generate_argument->(), ', 2)', $over_total_order ] },
		$is_integer * 3 => sub {
			$convert_result->(
				'bigint',
				[ choose_random_item(qw[rank() dense_rank()]), _generate_peer_window($scope) ]);
		},
		$is_integer * 3 =>
		  sub { $convert_result->('bigint', [ 'row_number()', $over_total_order ]) },
		$is_integer * 1 => sub { $convert_result->('int', [ 'ntile(3)', $over_total_order ]) });
}

# Returns a WINDOW clause, the scope of the select list, and a call that numbers or ranks rows.
sub generate_window_clause
{
	my ($scope) = @_;
	my @columns = choose_random_sample(generate_random_int(2, 4), @{ $scope->{columns} });

	push @columns,
	  map { { type => $_, sql => $scope->{generate_call}->($_) } }
	  choose_random_item(qw(bigint numeric))
	  if $scope->{generate_call};

	my $window_scope = $scope->copy_with_overrides(columns => \@columns, generate_call => undef);
	my $name = $scope->allocate_name('w');
	my $rank =
	  generate_random_bool(60)
	  ? "row_number() OVER $name"
	  : [ choose_random_item(qw[rank() dense_rank()]), _generate_peer_window($window_scope) ];

	return (
		make_optional_fragment(
			" WINDOW $name AS (",
			_generate_total_order_window($window_scope), ')'),
		$window_scope->copy_with_overrides(
			generate_call => sub { _generate_window_call($window_scope, $_[0], " OVER $name") }),
		$rank);
}

1;
