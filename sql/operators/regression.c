/*
 * Accumulators for corr, covar_* and regr_*. They keep exact decimal sums of x, y and their
 * products, and round once at the end.
 */
#include "postgres.h"

#include <math.h>

#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/geo_decls.h"

#include "sql/operators/accumulator.h"

/* Bucket keys. Bucket 0 counts the points. Each axis then has AXIS_BUCKET_COUNT of these. */
enum
{
	BUCKET_SUM = 1,
	BUCKET_POSITIVE, /* counts infinity and NaN */
	BUCKET_NEGATIVE, /* counts -infinity and NaN */
	AXIS_BUCKET_COUNT = BUCKET_NEGATIVE,
	BUCKET_PRODUCTS = 2 * AXIS_BUCKET_COUNT + 1 /* plus the sum of two axes */
};

typedef enum Axis
{
	AXIS_X,
	AXIS_Y
} Axis;

static int32
get_axis_key(Axis axis, int32 bucket)
{
	return (int32) axis * AXIS_BUCKET_COUNT + bucket;
}

static void
add_decimal(Accumulator *accumulator, int32 key, Datum value, Datum factor)
{
	add_value_to_bucket(accumulator,
	                    (AccumulatorBucket){.key = key,
	                                        .numeric_sum = DatumGetNumeric(
												DirectFunctionCall2(numeric_mul, value, factor))});
}

static void
accumulate_point(Accumulator *accumulator, Datum value, int64 weight)
{
	const float8 coordinates[] = {DatumGetPointP(value)->x, DatumGetPointP(value)->y};
	Datum decimals[2], factor = make_numeric_datum(weight);

	accumulate_count(accumulator, value, weight);
	for (Axis axis = AXIS_X; axis <= AXIS_Y; axis++)
	{
		float8 coordinate = coordinates[axis];

		decimals[axis] = convert_float_to_decimal(isfinite(coordinate) ? coordinate : 0);
		add_decimal(accumulator, get_axis_key(axis, BUCKET_SUM), decimals[axis], factor);
		if (!(coordinate < get_float8_infinity()))
			add_value_to_bucket(accumulator,
			                    (AccumulatorBucket){.key = get_axis_key(axis, BUCKET_POSITIVE),
			                                        .integer_sum = weight});
		if (!(coordinate > -get_float8_infinity()))
			add_value_to_bucket(accumulator,
			                    (AccumulatorBucket){.key = get_axis_key(axis, BUCKET_NEGATIVE),
			                                        .integer_sum = weight});
		for (Axis other = AXIS_X; other <= axis; other++)
			add_decimal(accumulator, (int32) (BUCKET_PRODUCTS + axis + other),
			            DirectFunctionCall2(numeric_mul, decimals[axis], decimals[other]), factor);
	}
}

/* Returns the sum in bucket `key`, at a scale that does not depend on removed values. */
static Datum
get_decimal_sum(const Accumulator *accumulator, int32 key)
{
	Numeric sum = get_bucket_totals(accumulator, key).numeric_sum;

	return sum != NULL ? DirectFunctionCall1(numeric_trim_scale, NumericGetDatum(sum))
	                   : make_numeric_datum(0);
}

/* Returns the sum of the infinities and NaNs on `axis`, or 0 if there are none. */
static float8
compute_nonfinite_sum(const Accumulator *accumulator, Axis axis)
{
	float8 sum = 0;

	if (get_bucket_totals(accumulator, get_axis_key(axis, BUCKET_POSITIVE)).integer_sum > 0)
		sum += get_float8_infinity();
	if (get_bucket_totals(accumulator, get_axis_key(axis, BUCKET_NEGATIVE)).integer_sum > 0)
		sum -= get_float8_infinity();
	return isnan(sum) ? get_float8_nan() : sum;
}

static float8
compute_axis_sum(const Accumulator *accumulator, Axis axis)
{
	return compute_nonfinite_sum(accumulator, axis) +
	       DatumGetFloat8(DirectFunctionCall1(
			   numeric_float8, get_decimal_sum(accumulator, get_axis_key(axis, BUCKET_SUM))));
}

/* Returns the sum of the products of the deviations from the means of axes `a` and `b`. */
static float8
compute_comoment(const Accumulator *accumulator, Axis a, Axis b)
{
	int64 count = count_values(accumulator);
	Datum scaled;

	if (compute_nonfinite_sum(accumulator, a) != 0 || compute_nonfinite_sum(accumulator, b) != 0)
		return get_float8_nan();
	scaled = DirectFunctionCall2(
		numeric_sub,
		DirectFunctionCall2(numeric_mul, make_numeric_datum(count),
	                        get_decimal_sum(accumulator, (int32) (BUCKET_PRODUCTS + a + b))),
		DirectFunctionCall2(numeric_mul, get_decimal_sum(accumulator, get_axis_key(a, BUCKET_SUM)),
	                        get_decimal_sum(accumulator, get_axis_key(b, BUCKET_SUM))));
	return DatumGetFloat8(DirectFunctionCall1(numeric_float8, scaled)) / (float8) count;
}

/* The final functions use the names and formulas of PostgreSQL's. */
#define N ((float8) count_values(accumulator))
#define SX compute_axis_sum(accumulator, AXIS_X)
#define SY compute_axis_sum(accumulator, AXIS_Y)
#define SXX compute_comoment(accumulator, AXIS_X, AXIS_X)
#define SXY compute_comoment(accumulator, AXIS_X, AXIS_Y)
#define SYY compute_comoment(accumulator, AXIS_Y, AXIS_Y)

#define DEFINE_FINALIZE(name, formula)                                                             \
	static Datum compute_##name(const Accumulator *accumulator)                                    \
	{                                                                                              \
		return Float8GetDatum(formula);                                                            \
	}

DEFINE_FINALIZE(avgx, SX / N)
DEFINE_FINALIZE(avgy, SY / N)
DEFINE_FINALIZE(sxx, SXX)
DEFINE_FINALIZE(sxy, SXY)
DEFINE_FINALIZE(syy, SYY)
DEFINE_FINALIZE(covar_pop, SXY / N)
DEFINE_FINALIZE(covar_samp, SXY / (N - 1))
DEFINE_FINALIZE(slope, SXY / SXX)
DEFINE_FINALIZE(intercept, (SY - SX * SXY / SXX) / N)
DEFINE_FINALIZE(corr, SXY / sqrt((SXX) * (SYY)))
DEFINE_FINALIZE(r2, SYY == 0 ? 1 : (SXY) * (SXY) / ((SXX) * (SYY)))

static bool
is_x_constant(const Accumulator *accumulator)
{
	return SXX == 0;
}

static bool
is_x_or_y_constant(const Accumulator *accumulator)
{
	return SXX == 0 || SYY == 0;
}

const AccumulatorType regression_accumulator_types[] = {
	{F_REGR_AVGX, accumulate_point, compute_avgx, 1},
	{F_REGR_AVGY, accumulate_point, compute_avgy, 1},
	{F_REGR_SXX, accumulate_point, compute_sxx, 1},
	{F_REGR_SXY, accumulate_point, compute_sxy, 1},
	{F_REGR_SYY, accumulate_point, compute_syy, 1},
	{F_COVAR_POP, accumulate_point, compute_covar_pop, 1},
	{F_COVAR_SAMP, accumulate_point, compute_covar_samp, 2},
	{F_REGR_SLOPE, accumulate_point, compute_slope, 1, is_x_constant},
	{F_REGR_INTERCEPT, accumulate_point, compute_intercept, 1, is_x_constant},
	{F_REGR_R2, accumulate_point, compute_r2, 1, is_x_constant},
	{F_CORR, accumulate_point, compute_corr, 1, is_x_or_y_constant},
	{InvalidOid},
};
