# Seeded random choices. Perl's rand() yields the same sequence on every platform.
package Freshet::Random::Generator;

use strict;
use warnings;

use Digest::MD5 qw(md5);
use Exporter qw(import);
use List::Util qw(min pairs pairkeys sum);

our @EXPORT =
  qw(set_seed generate_random_bool generate_random_int choose_random_item choose_random_sample choose_weighted_item);

# Seeds rand() with a hash of $seed, because consecutive seeds would start with similar values.
sub set_seed
{
	my ($seed) = @_;

	srand unpack 'N', md5($seed);
	return;
}

# Returns true with a probability of $percent percent.
sub generate_random_bool
{
	my ($percent) = @_;

	return rand(100) < $percent;
}

# Returns an integer from $min to $max, inclusive.
sub generate_random_int
{
	my ($min, $max) = @_;

	return $min + int rand($max - $min + 1);
}

# Returns one of @items, or undef if there are none.
sub choose_random_item
{
	my (@items) = @_;

	return $items[ rand @items ];
}

# Returns up to $count of @items, without replacement and in random order.
sub choose_random_sample
{
	my ($count, @items) = @_;

	return map { splice @items, rand @items, 1 } 1 .. min($count, scalar @items);
}

# Takes weight => function pairs, calls one function with a probability proportional to its weight,
# and returns its result. A false weight counts as 0.
sub choose_weighted_item
{
	my (@options) = @_;
	my $remaining_weight = rand sum map { $_ || 0 } pairkeys @options;

	for my $option (pairs @options)
	{
		return $option->value->() if ($remaining_weight -= $option->key || 0) < 0;
	}
	die 'all weights are zero';
}

1;
