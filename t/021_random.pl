# Compares stream tables with their queries' results, for random tables, queries and transactions.
#
#   RANDOM_SEED            the seed of the first round; each later round adds 1
#   RANDOM_QUERIES         how many queries to run, rounded up to whole rounds
#   RANDOM_REMOTE          plugin or pgoutput, to read foreign tables in every round
#   RANDOM_FAILURES        how many rounds may fail before the run stops
#   RANDOM_SHRINK_SECONDS  the time limit for shrinking each failing case
use strict;
use warnings;

use Freshet::Random::Case;
use Freshet::Random::Generator;
use Freshet::Random::Fragment qw(render_fragment);
use Freshet::Random::Query;
use Freshet::Random::Runner;
use Freshet::Random::Shrinker;
use List::Util qw(sum0 uniq);
use Test::More;

my $QUERIES_PER_ROUND = 25;
my $STEPS_PER_ROUND = 5;
my $MAX_INVALID_PERCENT = 3;

# Indexed by the seed. See Freshet::Random::Runner::set_topology.
my @TOPOLOGIES = (
	{},
	{ lagging => '^q' },
	{ stacked => 1 },
	{},
	{ stacked => 1, lagging => '^q' },
	{ stacked => 1, lagging => '^copies' },
	{ remote => 'plugin' },
	{ remote => 'pgoutput' });

my $first_seed = $ENV{RANDOM_SEED} // 1;
my $requested_query_count = $ENV{RANDOM_QUERIES} // 500;
my $remaining_failures = $ENV{RANDOM_FAILURES} // 1;
my $shrink_timeout = $ENV{RANDOM_SHRINK_SECONDS} // 60;

my $runner = Freshet::Random::Runner->new;
my %counts_by_kind = (unsupported => {}, invalid => {});
my ($query_count, $nonempty_count) = (0, 0);

# Returns true if $outcome fails the test. Only some recursive queries may be unsupported.
sub is_failed_outcome
{
	my ($outcome) = @_;

	return $outcome->{detail} !~
	  /this form of WITH RECURSIVE|WITH RECURSIVE in a correlated subquery/
	  if $outcome->{kind} eq 'unsupported';
	return $outcome->{kind} ne 'invalid' && $outcome->{kind} ne 'nonempty';
}

# Runs the queries in @texts on $case, and returns the outcomes that are failures.
sub find_failures
{
	my ($case, @texts) = @_;

	return grep { is_failed_outcome($_) } $runner->run_case($case, @texts);
}

# Prints $failure, and a shrunk test case in the format of t/cases.
sub report_failure
{
	my ($seed, $case, $queries, $failure) = @_;

	diag "$failure->{kind}: $failure->{detail}";
	diag "To run this round alone: make test-random RANDOM_SEED=$seed RANDOM_QUERIES=1";

	my @candidates = defined $failure->{query} ? $queries->[ $failure->{query} ] : @$queries;
	my @shrunk = shrink_failure(
		case => $case,
		queries => \@candidates,
		failure => $failure,
		timeout => $shrink_timeout,
		find_failures => \&find_failures);
	if (!@shrunk)
	{
		diag 'No single query reproduces the failure, so the case is not shrunk.';
		@shrunk = ($case, join(";\n", map { render_fragment($_, {}) } @candidates), $failure);
	}
	($case, my $text, $failure) = @shrunk;

	# Bypasses diag, whose "#" prefixes would prevent pasting the case into a file.
	print { Test::More->builder->failure_output } "\n",
	  $case->format_case_file(
		"Seed $seed, $failure->{kind}: $failure->{detail}" =~ s/\s+/ /gr, $text),
	  "\n";
	return;
}

# Generates and tests one case with $QUERIES_PER_ROUND queries. Returns true if it passes.
sub run_round
{
	my ($seed) = @_;

	set_seed($seed);
	$runner->set_topology(
		$ENV{RANDOM_REMOTE}
		? (remote => $ENV{RANDOM_REMOTE})
		: %{ $TOPOLOGIES[ $seed % @TOPOLOGIES ] });
	my $case = Freshet::Random::Case->generate_case($STEPS_PER_ROUND);
	my @queries = map { generate_top_level_query(@{ $case->{tables} }) } 1 .. $QUERIES_PER_ROUND;
	my @texts = map { render_fragment($_, {}) } @queries;
	my @outcomes = $runner->run_case($case, @texts);
	my @failures = grep { is_failed_outcome($_) } @outcomes;

	$query_count += @queries;
	$nonempty_count += uniq map { $_->{query} } grep { $_->{kind} eq 'nonempty' } @outcomes;
	for my $outcome (grep { $counts_by_kind{ $_->{kind} } } @outcomes)
	{
		$counts_by_kind{ $outcome->{kind} }{ $outcome->{detail} =~ s/"[^"]*"/"..."/gr }++;
		note "$outcome->{detail}: $texts[$outcome->{query}]" if $outcome->{kind} eq 'invalid';
	}

	return 1 if ok(!@failures, "round with seed $seed");
	report_failure($seed, $case, \@queries, $failures[0]);
	return 0;
}

# Prints the entries of %$counts, most frequent first, and returns their sum.
sub print_counts
{
	my ($title, $counts) = @_;
	my $total = sum0 values %$counts;

	diag "$total $title";
	diag sprintf '%8d  %s', $counts->{$_}, $_
	  for sort { $counts->{$b} <=> $counts->{$a} || $a cmp $b } keys %$counts;
	return $total;
}

for (
	my $seed = $first_seed;
	$query_count < $requested_query_count && $remaining_failures > 0;
	$seed++)
{
	$remaining_failures-- unless run_round($seed);
}

diag sprintf '%d queries from seed %d in %d s, of which %d returned rows in at least one step',
  $query_count, $first_seed, time - $^T, $nonempty_count;
print_counts('unsupported in differential mode', $counts_by_kind{unsupported});
my $invalid_count = print_counts('rejected by PostgreSQL or too large', $counts_by_kind{invalid});

# The constant 2 allows for sampling variance in a short run.
cmp_ok(
	$invalid_count, '<=',
	2 + $query_count * $MAX_INVALID_PERCENT / 100,
	"at most about $MAX_INVALID_PERCENT% of the generated queries are invalid");

done_testing();
