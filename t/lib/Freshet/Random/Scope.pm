# The names that a part of a query may reference, and the query's remaining size budgets.
#
#   columns        this query level's columns: type, sql, and is_plain if subqueries may read it
#   outer          the columns of the enclosing levels
#   ctes           the visible CTEs
#   generate_call  in a grouped or windowed level, generates an aggregate or window call by type
#   query_state    shared by all scopes of one query
package Freshet::Random::Scope;

use strict;
use warnings;

use Freshet::Random::Generator;

# Each join, subquery and set operation consumes one unit of the `operators` budget. A construct
# that multiplies rows also consumes one of `products`, which bounds the result size.
sub new
{
	my ($class, $tables, $operator_budget) = @_;
	my $query_state = {
		tables => $tables,
		operators => $operator_budget,
		products => 2,
		name_count => 0,
		subqueries => []
	};

	return bless { columns => [], outer => [], ctes => [], query_state => $query_state }, $class;
}

# Returns a shallow copy with %fields replaced.
sub copy_with_overrides
{
	my ($self, %fields) = @_;

	return bless { %$self, %fields }, ref $self;
}

# Returns the scope of a subquery, in which this level's plain columns are outer references.
sub make_subquery_scope
{
	my ($self) = @_;
	my @outer = ((grep { $_->{is_plain} } @{ $self->{columns} }), @{ $self->{outer} });

	return $self->copy_with_overrides(columns => [], outer => \@outer, generate_call => undef);
}

# Returns 1 if any of $resource remains, otherwise 0, for use as a factor in weights.
sub has_budget
{
	my ($self, $resource) = @_;

	return $self->{query_state}{$resource} > 0 ? 1 : 0;
}

# Consumes one unit of $resource. Returns false if none remains.
sub consume_budget
{
	my ($self, $resource) = @_;

	return $self->has_budget($resource) && $self->{query_state}{$resource}--;
}

# Returns $prefix with a number that is unique within the query.
sub allocate_name
{
	my ($self, $prefix) = @_;

	return $prefix . ++$self->{query_state}{name_count};
}

# Returns a random column of this level, of $type if that is given, or undef if there is none.
sub choose_column
{
	my ($self, $type) = @_;

	return choose_random_item(grep { !$type || $_->{type} eq $type } @{ $self->{columns} });
}

1;
