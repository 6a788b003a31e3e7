/*
 * Exact sums of numerics and of their squares. Each bucket holds the values of one scale, which is
 * its key. Values with few digits are summed in integer_sum, in units of 10^-scale, and the others
 * in numeric_sum.
 */
#include "postgres.h"

#include "common/shortest_dec.h"
#include "utils/builtins.h"

#include "proto/decimal.h"
#include "sql/operators/accumulator.h"

/* Key of the bucket that holds the sum of squares. Its value_count stays 0. */
#define BUCKET_SQUARES (-1)

Datum
make_numeric_datum(int128 value)
{
	const int64 base = INT64CONST(1000000000000000000);
	Numeric high;

	if (value == (int64) value)
		return NumericGetDatum(int64_to_numeric((int64) value));
	high = numeric_mul_opt_error(DatumGetNumeric(make_numeric_datum(value / base)),
	                             int64_to_numeric(base), NULL);
	return NumericGetDatum(
		numeric_add_opt_error(high, int64_to_numeric((int64) (value % base)), NULL));
}

Datum
make_special_value(PGFunction input_function, int32 key)
{
	const char *text =
		key == BUCKET_NAN ? "NaN" : (key == BUCKET_POSITIVE_INFINITY ? "infinity" : "-infinity");

	return DirectFunctionCall3(input_function, CStringGetDatum(text), 0, Int32GetDatum(-1));
}

Datum
convert_float_to_decimal(float8 value)
{
	char digits[DOUBLE_SHORTEST_DECIMAL_LEN];

	double_to_shortest_decimal_buf(value, digits);
	return DirectFunctionCall3(numeric_in, CStringGetDatum(digits), 0, Int32GetDatum(-1));
}

/* Returns the addend for weight copies of any numeric value, including NaN and infinities. */
static AccumulatorBucket
make_numeric_addend(Datum value, int64 weight)
{
	Numeric number = DatumGetNumeric(value);
	AccumulatorBucket bucket = {.value_count = weight};

	if (numeric_is_nan(number))
		bucket.key = BUCKET_NAN;
	else if (numeric_is_inf(number))
		bucket.key = DatumGetBool(DirectFunctionCall2(numeric_gt, value, make_numeric_datum(0)))
		                 ? BUCKET_POSITIVE_INFINITY
		                 : BUCKET_NEGATIVE_INFINITY;
	else
	{
		bucket.key = DatumGetInt32(DirectFunctionCall1(numeric_scale, NumericGetDatum(number)));
		bucket.numeric_sum =
			weight == 1 ? number : numeric_mul_opt_error(number, int64_to_numeric(weight), NULL);
	}
	return bucket;
}

void
accumulate_numeric(Accumulator *accumulator, Datum value, int64 weight)
{
	Decimal decimal;

	if (unpack_decimal(value, &decimal))
		add_value_to_bucket(accumulator,
		                    (AccumulatorBucket){.value_count = weight,
		                                        .key = decimal.scale,
		                                        .integer_sum = (int128) decimal.units * weight});
	else
		add_value_to_bucket(accumulator, make_numeric_addend(value, weight));
}

/* Returns the sum of the values in bucket as a numeric, or the special value that it counts. */
static Datum
compute_bucket_sum(const AccumulatorBucket *bucket)
{
	Datum sum;

	if (bucket->key <= LAST_SPECIAL_BUCKET)
		return make_special_value(numeric_in, bucket->key);
	if (bucket->integer_sum == 0 && bucket->numeric_sum != NULL)
		return NumericGetDatum(bucket->numeric_sum);
	sum = DirectFunctionCall2(numeric_mul, make_numeric_datum(bucket->integer_sum),
	                          DirectFunctionCall3(numeric_in,
	                                              CStringGetDatum(psprintf("1e-%d", bucket->key)),
	                                              0, Int32GetDatum(-1)));
	return bucket->numeric_sum
	           ? DirectFunctionCall2(numeric_add, sum, NumericGetDatum(bucket->numeric_sum))
	           : sum;
}

Datum
compute_numeric_sum(const Accumulator *accumulator)
{
	Datum sum = make_numeric_datum(0);

	foreach_ptr(AccumulatorBucket, bucket, accumulator->buckets)
		if (bucket->value_count != 0)
			sum = DirectFunctionCall2(numeric_add, sum, compute_bucket_sum(bucket));
	return sum;
}

static Datum
multiply_numerics(Datum a, Datum b)
{
	return DirectFunctionCall2(numeric_mul, a, b);
}

static bool
is_finite_numeric(Datum value)
{
	return !numeric_is_nan(DatumGetNumeric(value)) && !numeric_is_inf(DatumGetNumeric(value));
}

void
accumulate_variance_numeric(Accumulator *accumulator, Datum value, int64 weight)
{
	accumulate_numeric(accumulator, value, weight);
	if (is_finite_numeric(value))
		add_value_to_bucket(
			accumulator,
			(AccumulatorBucket){.key = BUCKET_SQUARES,
		                        .numeric_sum = DatumGetNumeric(multiply_numerics(
									multiply_numerics(value, value), make_numeric_datum(weight)))});
}

static int
get_numeric_scale(Datum value)
{
	return DatumGetInt32(DirectFunctionCall1(numeric_scale, value));
}

static Datum
round_numeric(Datum value, int scale)
{
	return DirectFunctionCall2(numeric_round, value, Int32GetDatum(scale));
}

/* (n * sum(x^2) - sum(x)^2) / (n * n or n * (n - 1)), at the scale that PostgreSQL uses. */
Datum
compute_variance(const Accumulator *accumulator, bool is_sample, bool is_stddev)
{
	Datum value_count = make_numeric_datum(count_values(accumulator));
	Datum sum = compute_numeric_sum(accumulator);
	Numeric square_sum = get_bucket_totals(accumulator, BUCKET_SQUARES).numeric_sum;
	Datum numerator, variance;

	if (!is_finite_numeric(sum))
		return make_special_value(numeric_in, BUCKET_NAN);
	if (square_sum == NULL)
		return make_numeric_datum(0);
	numerator = DirectFunctionCall2(numeric_sub,
	                                multiply_numerics(value_count, NumericGetDatum(square_sum)),
	                                multiply_numerics(sum, sum));
	if (DatumGetBool(DirectFunctionCall2(numeric_le, numerator, make_numeric_datum(0))))
		return make_numeric_datum(0);
	variance = DirectFunctionCall2(
		numeric_div, round_numeric(numerator, 2 * get_numeric_scale(sum)),
		multiply_numerics(value_count, make_numeric_datum(count_values(accumulator) - is_sample)));
	if (!is_stddev)
		return variance;
	/* Compute the square root with enough extra digits that double rounding has no effect. */
	return round_numeric(
		DirectFunctionCall1(numeric_sqrt,
	                        round_numeric(variance, 2 * get_numeric_scale(variance) + 40)),
		get_numeric_scale(variance));
}
