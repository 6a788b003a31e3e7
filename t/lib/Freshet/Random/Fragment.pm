# SQL text as a tree that records its possible simplifications, for shrinking.
#
# A fragment is a string, an array of fragments, or a node from this module. Fragments are
# immutable: a simplified query is the same fragment rendered with a set of edits. So a fragment
# that occurs twice, such as a group key, is edited consistently. An edit may make a query invalid,
# which PostgreSQL reports, but must never make its result nondeterministic.
package Freshet::Random::Fragment;

use strict;
use warnings;
no warnings 'recursion';    ## no critic (ProhibitNoWarnings)

use Exporter qw(import);

our @EXPORT =
  qw(make_choice_fragment make_optional_fragment make_drop_edit make_dependent_fragment join_fragments make_list make_clause allocate_id);
our @EXPORT_OK = qw(render_fragment list_edits);

my $last_id = 0;

# Returns a unique id for a choice, a relation or a column.
sub allocate_id
{
	return ++$last_id;
}

# Returns a node that renders as $fragment, and that an edit may replace with any of @simpler.
sub make_choice_fragment
{
	my ($fragment, @simpler) = @_;

	return { id => allocate_id(), choices => [ $fragment, @simpler ] };
}

# Returns a node that renders as @parts, and that an edit may remove.
sub make_optional_fragment
{
	my (@parts) = @_;

	return make_choice_fragment(\@parts, '');
}

# Returns an alternative for make_choice_fragment that renders as $fragment and drops the relations or
# columns in @$ids.
sub make_drop_edit
{
	my ($ids, $fragment) = @_;

	return { dropped_ids => $ids, parts => [$fragment] };
}

# Returns a node that renders as $fragment, or as $fallback if any of @$ids is dropped.
sub make_dependent_fragment
{
	my ($ids, $fragment, $fallback) = @_;

	return { required_ids => $ids, choices => [ $fragment, $fallback ] };
}

# Returns a node that renders as $keyword and the nonempty @parts joined by $separator, or as
# nothing if all are empty.
sub make_clause
{
	my ($keyword, $separator, @parts) = @_;

	return { keyword => $keyword, separator => $separator, parts => \@parts };
}

# Like make_clause, without a keyword.
sub join_fragments
{
	my ($separator, @parts) = @_;

	return make_clause('', $separator, @parts);
}

# Returns a comma-separated list of the nonempty @parts.
sub make_list
{
	my (@parts) = @_;

	return join_fragments(', ', @parts);
}

# Returns the children of $node that are rendered under $edits.
sub _get_children
{
	my ($node, $edits) = @_;

	return @$node if ref $node eq 'ARRAY';
	return @{ $node->{parts} } if $node->{parts};
	return $node->{choices}[ $edits->{ $node->{id} } // 0 ] if $node->{id};
	return $node->{choices}[ (grep { $edits->{$_} } @{ $node->{required_ids} }) ? 1 : 0 ];
}

# Returns the SQL text of $node with $edits applied.
sub render_fragment
{
	my ($node, $edits) = @_;

	return $node unless ref $node;
	my @texts = grep { $_ ne '' } map { render_fragment($_, $edits) } _get_children($node, $edits);
	return join '', @texts unless ref $node eq 'HASH' && $node->{separator};
	return @texts ? $node->{keyword} . join($node->{separator}, @texts) : '';
}

# Returns the edits that could be added to $edits, each as an array of keys and values.
sub list_edits
{
	my ($node, $edits) = @_;

	return unless ref $node;
	my @candidates = map { list_edits($_, $edits) } _get_children($node, $edits);
	return @candidates if ref $node eq 'ARRAY' || !$node->{id} || $edits->{ $node->{id} };

	for my $choice_index (1 .. $#{ $node->{choices} })
	{
		my $choice = $node->{choices}[$choice_index];
		my $dropped_ids = ref $choice eq 'HASH' && $choice->{dropped_ids} || [];

		push @candidates, [ $node->{id} => $choice_index, map { $_ => 1 } @$dropped_ids ];
	}
	return @candidates;
}

1;
