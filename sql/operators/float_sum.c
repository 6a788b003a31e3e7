/*
 * Exact sums of floats. Only the final result is rounded, so rounding errors never accumulate.
 * Every float is an integer multiple of 2^MIN_EXPONENT. Bucket n holds digit n of the sum in base
 * 2^32, with carries not yet propagated.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "utils/float.h"

#include "sql/operators/accumulator.h"

#define MIN_EXPONENT (DBL_MIN_EXP - 2 * DBL_MANT_DIG)
#define DIGIT_BITS 32
#define BASE ((int128) 1 << DIGIT_BITS)
#define DIGIT_COUNT ((DBL_MAX_EXP - MIN_EXPONENT) / DIGIT_BITS + 1)

void
accumulate_float(Accumulator *accumulator, float8 value, int64 weight)
{
	AccumulatorBucket bucket = {.value_count = weight};
	int exponent;

	if (isnan(value))
		bucket.key = BUCKET_NAN;
	else if (isinf(value))
		bucket.key = value > 0 ? BUCKET_POSITIVE_INFINITY : BUCKET_NEGATIVE_INFINITY;
	else if (value == 0 && signbit(value))
		bucket.key = BUCKET_NEGATIVE_ZERO;
	else
	{
		int64 mantissa = (int64) ldexp(frexp(value, &exponent), DBL_MANT_DIG);

		exponent -= DBL_MANT_DIG + MIN_EXPONENT;
		bucket.key = exponent / DIGIT_BITS;
		bucket.integer_sum = (int128) mantissa * ((int64) 1 << exponent % DIGIT_BITS) * weight;
	}
	add_value_to_bucket(accumulator, bucket);
}

/* Propagates the carries and returns the sum of the finite values, rounded to float8. */
static float8
compute_finite_sum(const Accumulator *accumulator)
{
	const int128 min_magnitude = (int128) 1 << (DBL_MANT_DIG + 2);
	int128 digits[DIGIT_COUNT] = {0};
	int128 sum = 0;
	int remaining_digit_count = DIGIT_COUNT;
	float8 rounded;

	foreach_ptr(AccumulatorBucket, bucket, accumulator->buckets)
		if (bucket->key > LAST_SPECIAL_BUCKET)
			digits[bucket->key] = bucket->integer_sum;
	for (int i = 0; i < DIGIT_COUNT; i++)
	{
		sum += digits[i];
		digits[i] = sum & (BASE - 1);
		sum >>= DIGIT_BITS;
	}
	while (remaining_digit_count > 0 && sum < min_magnitude && sum > -min_magnitude)
		sum = sum * BASE + digits[--remaining_digit_count];
	/* The remaining digits only set a sticky bit, which breaks a tie in rounding. */
	for (int i = 0; i < remaining_digit_count; i++)
		sum |= digits[i] != 0;
	rounded = ldexp((float8) sum, MIN_EXPONENT + remaining_digit_count * DIGIT_BITS);
	if (isinf(rounded))
		float_overflow_error();
	return rounded;
}

float8
compute_float_sum(const Accumulator *accumulator)
{
	float8 infinite_sum = 0;

	if (get_bucket_totals(accumulator, BUCKET_NEGATIVE_ZERO).value_count ==
	    count_values(accumulator))
		return -0.0;
	if (get_bucket_totals(accumulator, BUCKET_NAN).value_count > 0)
		return get_float8_nan();
	if (get_bucket_totals(accumulator, BUCKET_POSITIVE_INFINITY).value_count > 0)
		infinite_sum += get_float8_infinity();
	if (get_bucket_totals(accumulator, BUCKET_NEGATIVE_INFINITY).value_count > 0)
		infinite_sum -= get_float8_infinity();
	if (isnan(infinite_sum))
		return get_float8_nan();
	return infinite_sum != 0 ? infinite_sum : compute_finite_sum(accumulator);
}
