# Minimizes a failing case and its query, while preserving the kind of failure.
package Freshet::Random::Shrinker;

use strict;
use warnings;

use Exporter qw(import);
use Freshet::Random::Fragment qw(render_fragment list_edits);
use List::Util qw(min);

our @EXPORT = qw(shrink_failure);

my $QUERIES_PER_RUN = 20;

sub _has_time_remaining
{
	my ($self) = @_;

	return time < $self->{deadline};
}

# Returns the index of the first of @queries that reproduces the failure on $case, or undef.
sub _find_failing_query
{
	my ($self, $case, @queries) = @_;
	my @failures =
	  grep { $_->{kind} eq $self->{failure}{kind} } $self->{find_failures}->($case, @queries);
	my ($failure) = sort { $a->{query} <=> $b->{query} } @failures or return;

	if (defined $failure->{query} || @queries == 1)
	{
		$self->{failure} = $failure;
		return $failure->{query} // 0;
	}

	# A crash does not identify its query, so bisect.
	my @second_half = splice @queries, @queries / 2;
	my $index = $self->_find_failing_query($case, @queries);
	return $index if defined $index;
	$index = $self->_find_failing_query($case, @second_half);
	return defined $index ? @queries + $index : undef;
}

# Replaces %fields of the current case if the failure still reproduces. Returns true if it does.
sub _try_case
{
	my ($self, %fields) = @_;
	my $case = $self->{case}->copy_with_overrides(%fields);

	return 0
	  unless $self->_has_time_remaining && defined $self->_find_failing_query($case, $self->{text});
	$self->{case} = $case;
	return 1;
}

# Calls $try_items with @items minus one chunk, for decreasing chunk lengths. Keeps each removal for
# which it returns true.
sub _minimize_list
{
	my ($try_items, @items) = @_;

	for (
		my $chunk_length = @items;
		$chunk_length > 0;
		$chunk_length = $chunk_length > 1 ? int(($chunk_length + 1) / 2) : 0)
	{
		my $start = 0;

		while ($start < @items)
		{
			my @remaining = @items;

			splice @remaining, $start, $chunk_length;
			if ($try_items->(@remaining)) { @items = @remaining }
			else { $start += $chunk_length }
		}
	}
	return;
}

# Tries the case without the tables that the query does not reference.
sub _drop_unread_tables
{
	my ($self) = @_;
	my $case = $self->{case};
	my %is_read = map { $_ => 1 } $self->{text} =~ /\b(t\d+)\b/g;
	my $filter_read_tables = sub {
		[ grep { $is_read{ $_->{table} // $_->{name} } } @{ $_[0] } ]
	};

	return if keys %is_read == @{ $case->{tables} };
	return $self->_try_case(
		tables => $filter_read_tables->($case->{tables}),
		rows => $filter_read_tables->($case->{rows}),
		steps => [ grep { @$_ } map { $filter_read_tables->($_) } @{ $case->{steps} } ]);
}

# Merges the transactions of one step and removes statements from it, where the failure persists.
sub _shrink_step
{
	my ($self, $step_index) = @_;
	my $try_items = sub {
		my (@statements) = @_;
		my @steps = @{ $self->{case}{steps} };

		$steps[$step_index] = \@statements;
		return @statements && $self->_try_case(steps => \@steps);
	};
	my @step = @{ $self->{case}{steps}[$step_index] };

	# A single transaction is always applied in one batch, which makes the case independent of
	# timing.
	$try_items->(map { +{ %$_, transaction => 1 } } @step) if grep { $_->{transaction} > 1 } @step;
	_minimize_list($try_items, @{ $self->{case}{steps}[$step_index] });
	return;
}

# Removes tables, steps, statements and initial rows, where the failure persists.
sub _shrink_data
{
	my ($self) = @_;

	$self->_drop_unread_tables;
	_minimize_list(sub { $self->_try_case(steps => [@_]) }, @{ $self->{case}{steps} });
	$self->_shrink_step($_) for 0 .. $#{ $self->{case}{steps} };
	_minimize_list(sub { $self->_try_case(rows => [@_]) }, @{ $self->{case}{rows} });
	return;
}

# Returns the shorter queries that one untried edit produces, shortest first.
sub _list_candidates
{
	my ($self, $is_tried) = @_;
	my (@candidates, %is_seen);

	for my $edit (grep { !$is_tried->{"@$_"} } list_edits(@$self{qw(query edits)}))
	{
		my $edits = { %{ $self->{edits} }, @$edit };
		my $text = render_fragment($self->{query}, $edits);

		push @candidates, { key => "@$edit", edits => $edits, text => $text }
		  if length $text < length $self->{text}
		  && $text !~ /SELECT (?:DISTINCT )? FROM/
		  && !$is_seen{$text}++;
	}
	@candidates = sort { length $a->{text} <=> length $b->{text} } @candidates;
	return @candidates;
}

# Applies edits to the query for as long as one preserves the failure and time remains.
sub _shrink_query
{
	my ($self) = @_;
	my %is_tried;

	while ($self->_has_time_remaining && (my @candidates = $self->_list_candidates(\%is_tried)))
	{
		splice @candidates, min($QUERIES_PER_RUN, scalar @candidates);
		my $index = $self->_find_failing_query($self->{case}, map { $_->{text} } @candidates);

		$is_tried{ $_->{key} } = 1 for @candidates[ 0 .. $index // $#candidates ];
		@$self{qw(edits text)} = @{ $candidates[$index] }{qw(edits text)} if defined $index;
	}
	return;
}

# Takes the named arguments case, failure, queries (candidate fragments), timeout (in seconds) and
# find_failures (a function that runs a case with query texts). Returns the minimized case, query
# text and failure, or nothing if no single query reproduces the failure.
sub shrink_failure
{
	my (%arguments) = @_;
	my $self = bless { %arguments, edits => {}, deadline => time + $arguments{timeout} },
	  __PACKAGE__;
	my @queries = @{ $arguments{queries} };
	my $index = $self->_find_failing_query($self->{case}, map { render_fragment($_, {}) } @queries)
	  // return;
	my $previous_text = '';

	$self->{query} = $queries[$index];
	$self->{text} = render_fragment($self->{query}, {});
	$self->_try_case(steps => [ @{ $self->{case}{steps} }[ 0 .. $self->{failure}{step} - 1 ] ])
	  if defined $self->{failure}{step};

	while (
		$previous_text ne (my $current_text = $self->{case}->format_case_file('', $self->{text})))
	{
		$previous_text = $current_text;
		$self->_shrink_query;
		$self->_shrink_data;
	}
	return @$self{qw(case text failure)};
}

1;
