/*
 * The built-in aggregates that have an accumulator, with their transition (accumulate_*) and final
 * (compute_*) functions. Each final function uses the same arithmetic as PostgreSQL's.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "proto/compat.h"
#include "sql/operators/accumulator.h"

#define BIT_COUNT 64
#define SIGN_BIT (UINT64CONST(1) << (BIT_COUNT - 1))

/* Bucket keys for the fields of an interval. */
enum
{
	BUCKET_MICROSECONDS,
	BUCKET_DAYS,
	BUCKET_MONTHS
};

void
accumulate_count(Accumulator *accumulator, Datum value, int64 weight)
{
	add_value_to_bucket(accumulator, (AccumulatorBucket){.value_count = weight});
}

static void
accumulate_int8(Accumulator *accumulator, Datum value, int64 weight)
{
	add_value_to_bucket(accumulator,
	                    (AccumulatorBucket){.value_count = weight,
	                                        .integer_sum = (int128) DatumGetInt64(value) * weight});
}

static void
accumulate_int4(Accumulator *accumulator, Datum value, int64 weight)
{
	accumulate_int8(accumulator, Int64GetDatum(DatumGetInt32(value)), weight);
}

static void
accumulate_int2(Accumulator *accumulator, Datum value, int64 weight)
{
	accumulate_int8(accumulator, Int64GetDatum(DatumGetInt16(value)), weight);
}

static void
accumulate_float4(Accumulator *accumulator, Datum value, int64 weight)
{
	accumulate_float(accumulator, DatumGetFloat4(value), weight);
}

static void
accumulate_float8(Accumulator *accumulator, Datum value, int64 weight)
{
	accumulate_float(accumulator, DatumGetFloat8(value), weight);
}

/* Sums each field of a finite interval in its own bucket. Infinite intervals are only counted. */
static void
accumulate_interval(Accumulator *accumulator, Datum value, int64 weight)
{
	const Interval *interval = DatumGetIntervalP(value);

	if (get_interval_infinity_sign(interval) != 0)
	{
		add_value_to_bucket(accumulator,
		                    (AccumulatorBucket){.value_count = weight,
		                                        .key = get_interval_infinity_sign(interval) > 0
		                                                   ? BUCKET_POSITIVE_INFINITY
		                                                   : BUCKET_NEGATIVE_INFINITY});
		return;
	}
	add_value_to_bucket(accumulator,
	                    (AccumulatorBucket){.value_count = weight,
	                                        .integer_sum = (int128) interval->time * weight});
	add_value_to_bucket(
		accumulator,
		(AccumulatorBucket){.key = BUCKET_DAYS, .integer_sum = (int128) interval->day * weight});
	add_value_to_bucket(accumulator,
	                    (AccumulatorBucket){.key = BUCKET_MONTHS,
	                                        .integer_sum = (int128) interval->month * weight});
}

static Datum
compute_count(const Accumulator *accumulator)
{
	return Int64GetDatum(count_values(accumulator));
}

/* Returns the sum of integer values as a numeric. */
static Datum
compute_sum_as_numeric(const Accumulator *accumulator)
{
	return make_numeric_datum(get_bucket_totals(accumulator, 0).integer_sum);
}

/* Returns the sum of integer or money values as an int8. Raises an error on overflow. */
static Datum
compute_sum_as_int8(const Accumulator *accumulator)
{
	int128 sum = get_bucket_totals(accumulator, 0).integer_sum;

	if (sum != (int64) sum)
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE), errmsg("sum out of range"));
	return Int64GetDatum((int64) sum);
}

/* Returns the numeric sum divided by the number of values in accumulator. */
static Datum
divide_sum_by_count(Datum sum, const Accumulator *accumulator)
{
	return DirectFunctionCall2(numeric_div, sum, make_numeric_datum(count_values(accumulator)));
}

static Datum
compute_integer_avg(const Accumulator *accumulator)
{
	return divide_sum_by_count(compute_sum_as_numeric(accumulator), accumulator);
}

static Datum
compute_numeric_avg(const Accumulator *accumulator)
{
	return divide_sum_by_count(compute_numeric_sum(accumulator), accumulator);
}

static Datum
compute_float8_sum(const Accumulator *accumulator)
{
	return Float8GetDatum(compute_float_sum(accumulator));
}

static Datum
compute_float4_sum(const Accumulator *accumulator)
{
	return DirectFunctionCall1(dtof, compute_float8_sum(accumulator));
}

/* Adds 0.0 because PostgreSQL's avg() starts its sum from 0, so that the sum is never -0. */
static Datum
compute_float_avg(const Accumulator *accumulator)
{
	return Float8GetDatum((0.0 + compute_float_sum(accumulator)) /
	                      (float8) count_values(accumulator));
}

/* Returns the sum of the intervals, infinite ones included. Raises an error on overflow. */
static Datum
compute_interval_sum(const Accumulator *accumulator)
{
	int128 time = get_bucket_totals(accumulator, BUCKET_MICROSECONDS).integer_sum;
	int128 days = get_bucket_totals(accumulator, BUCKET_DAYS).integer_sum;
	int128 months = get_bucket_totals(accumulator, BUCKET_MONTHS).integer_sum;
	Interval *finite_sum = palloc(sizeof(Interval));
	Datum sum = IntervalPGetDatum(finite_sum);

	*finite_sum = (Interval){.time = (int64) time, .day = (int32) days, .month = (int32) months};
	if (finite_sum->time != time || finite_sum->day != days || finite_sum->month != months)
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
		        errmsg("interval out of range"));
	foreach_ptr(AccumulatorBucket, bucket, accumulator->buckets)
		if (bucket->key <= LAST_SPECIAL_BUCKET && bucket->value_count != 0)
			sum =
				DirectFunctionCall2(interval_pl, sum, make_special_value(interval_in, bucket->key));
	return sum;
}

static Datum
compute_interval_avg(const Accumulator *accumulator)
{
	return DirectFunctionCall2(interval_div, compute_interval_sum(accumulator),
	                           Float8GetDatum((float8) count_values(accumulator)));
}

/* Counts true and false values in separate buckets. */
static void
accumulate_bool(Accumulator *accumulator, Datum value, int64 weight)
{
	add_value_to_bucket(accumulator,
	                    (AccumulatorBucket){.key = DatumGetBool(value), .value_count = weight});
}

static Datum
compute_bool_and(const Accumulator *accumulator)
{
	return BoolGetDatum(get_bucket_totals(accumulator, false).value_count == 0);
}

static Datum
compute_bool_or(const Accumulator *accumulator)
{
	return BoolGetDatum(get_bucket_totals(accumulator, true).value_count > 0);
}

/*
 * Bucket n + 1 counts the values that differ from their sign in bit n, and the last bucket all
 * negative ones. A negative value counts as -1. So a small value of either sign uses few buckets.
 */
static void
accumulate_bits(Accumulator *accumulator, Datum value, int64 weight)
{
	int length = TupleDescAttr(accumulator->result_tupdesc, 0)->attlen;
	int64 integer = length == sizeof(int64) ? DatumGetInt64(value) : DatumGetInt32(value);

	accumulate_count(accumulator, value, weight);
	for (uint64 bits = integer < 0 ? ~(uint64) integer | SIGN_BIT : (uint64) integer; bits != 0;
	     bits &= bits - 1)
		add_value_to_bucket(accumulator,
		                    (AccumulatorBucket){.key = pg_rightmost_one_pos64(bits) + 1,
		                                        .integer_sum = integer < 0 ? -weight : weight});
}

/* Returns the number of values that have the 0-based `bit` set. */
static int64
count_set_bits(const Accumulator *accumulator, int bit)
{
	int128 negative_count = -get_bucket_totals(accumulator, BIT_COUNT).integer_sum;

	return (int64) (bit == BIT_COUNT - 1
	                    ? negative_count
	                    : negative_count + get_bucket_totals(accumulator, bit + 1).integer_sum);
}

/* Defines the final function <name>, which sets each bit for whose set_count `condition` holds. */
#define DEFINE_BITS_FINALIZE(name, condition)                                                      \
	static Datum name(const Accumulator *accumulator)                                              \
	{                                                                                              \
		uint64 bits = 0;                                                                           \
		for (int bit = 0; bit < BIT_COUNT; bit++)                                                  \
		{                                                                                          \
			int64 set_count = count_set_bits(accumulator, bit);                                    \
			bits |= (uint64) (condition) << bit;                                                   \
		}                                                                                          \
		return Int64GetDatum((int64) bits);                                                        \
	}

DEFINE_BITS_FINALIZE(compute_bit_and, set_count == count_values(accumulator))
DEFINE_BITS_FINALIZE(compute_bit_or, set_count > 0)
DEFINE_BITS_FINALIZE(compute_bit_xor, set_count % 2 == 1)

/* The decimal differs from value by less than the precision of a float8 sum. */
static void
accumulate_variance_float8(Accumulator *accumulator, Datum value, int64 weight)
{
	accumulate_variance_numeric(accumulator, convert_float_to_decimal(DatumGetFloat8(value)),
	                            weight);
}

/* Defines accumulate_variance_<type>, which converts its value and passes it to accumulate. */
#define DEFINE_VARIANCE_ACCUMULATE(type, convert, accumulate)                                      \
	static void accumulate_variance_##type(Accumulator *accumulator, Datum value, int64 weight)    \
	{                                                                                              \
		accumulate(accumulator, DirectFunctionCall1(convert, value), weight);                      \
	}

DEFINE_VARIANCE_ACCUMULATE(int2, int2_numeric, accumulate_variance_numeric)
DEFINE_VARIANCE_ACCUMULATE(int4, int4_numeric, accumulate_variance_numeric)
DEFINE_VARIANCE_ACCUMULATE(int8, int8_numeric, accumulate_variance_numeric)
DEFINE_VARIANCE_ACCUMULATE(float4, ftod, accumulate_variance_float8)

/* Defines the final functions <name>, which returns numeric, and <name>_as_float. */
#define DEFINE_VARIANCE_FINALIZE(name, is_sample, is_stddev)                                       \
	static Datum name(const Accumulator *accumulator)                                              \
	{                                                                                              \
		return compute_variance(accumulator, is_sample, is_stddev);                                \
	}                                                                                              \
	static Datum name##_as_float(const Accumulator *accumulator)                                   \
	{                                                                                              \
		return DirectFunctionCall1(numeric_float8, name(accumulator));                             \
	}

DEFINE_VARIANCE_FINALIZE(compute_var_pop, false, false)
DEFINE_VARIANCE_FINALIZE(compute_var_samp, true, false)
DEFINE_VARIANCE_FINALIZE(compute_stddev_pop, false, true)
DEFINE_VARIANCE_FINALIZE(compute_stddev_samp, true, true)

/* clang-format off */
#define VARIANCE_TYPES(name, finalize, min_value_count) \
	{F_##name##_INT2, accumulate_variance_int2, finalize, min_value_count}, \
	{F_##name##_INT4, accumulate_variance_int4, finalize, min_value_count}, \
	{F_##name##_INT8, accumulate_variance_int8, finalize, min_value_count}, \
	{F_##name##_NUMERIC, accumulate_variance_numeric, finalize, min_value_count}, \
	{F_##name##_FLOAT4, accumulate_variance_float4, finalize##_as_float, min_value_count}, \
	{F_##name##_FLOAT8, accumulate_variance_float8, finalize##_as_float, min_value_count}
#define BITS_TYPES(name, finalize) \
	{F_##name##_INT2, accumulate_bits, finalize, 1}, \
	{F_##name##_INT4, accumulate_bits, finalize, 1}, \
	{F_##name##_INT8, accumulate_bits, finalize, 1}
/* clang-format on */

static const AccumulatorType accumulator_types[] = {
	VARIANCE_TYPES(VAR_POP, compute_var_pop, 1),
	VARIANCE_TYPES(VAR_SAMP, compute_var_samp, 2),
	VARIANCE_TYPES(VARIANCE, compute_var_samp, 2),
	VARIANCE_TYPES(STDDEV_POP, compute_stddev_pop, 1),
	VARIANCE_TYPES(STDDEV_SAMP, compute_stddev_samp, 2),
	VARIANCE_TYPES(STDDEV, compute_stddev_samp, 2),
	BITS_TYPES(BIT_AND, compute_bit_and),
	BITS_TYPES(BIT_OR, compute_bit_or),
	BITS_TYPES(BIT_XOR, compute_bit_xor),
	{F_BOOL_AND, accumulate_bool, compute_bool_and, 1},
	{F_EVERY, accumulate_bool, compute_bool_and, 1},
	{F_BOOL_OR, accumulate_bool, compute_bool_or, 1},
	{F_COUNT_, accumulate_count, compute_count, 0},
	{F_REGR_COUNT, accumulate_count, compute_count, 0},
	{F_COUNT_ANY, accumulate_count, compute_count, 0},
	{F_SUM_INT2, accumulate_int2, compute_sum_as_int8, 1},
	{F_SUM_INT4, accumulate_int4, compute_sum_as_int8, 1},
	{F_SUM_INT8, accumulate_int8, compute_sum_as_numeric, 1},
	{F_SUM_MONEY, accumulate_int8, compute_sum_as_int8, 1},
	{F_SUM_NUMERIC, accumulate_numeric, compute_numeric_sum, 1},
	{F_SUM_FLOAT4, accumulate_float4, compute_float4_sum, 1},
	{F_SUM_FLOAT8, accumulate_float8, compute_float8_sum, 1},
	{F_SUM_INTERVAL, accumulate_interval, compute_interval_sum, 1},
	{F_AVG_INT2, accumulate_int2, compute_integer_avg, 1},
	{F_AVG_INT4, accumulate_int4, compute_integer_avg, 1},
	{F_AVG_INT8, accumulate_int8, compute_integer_avg, 1},
	{F_AVG_NUMERIC, accumulate_numeric, compute_numeric_avg, 1},
	{F_AVG_FLOAT4, accumulate_float4, compute_float_avg, 1},
	{F_AVG_FLOAT8, accumulate_float8, compute_float_avg, 1},
	{F_AVG_INTERVAL, accumulate_interval, compute_interval_avg, 1},
};

const AccumulatorType *
find_accumulator_type(Oid aggfnoid)
{
	for (size_t i = 0; i < lengthof(accumulator_types); i++)
		if (accumulator_types[i].aggfnoid == aggfnoid)
			return &accumulator_types[i];
	for (const AccumulatorType *type = regression_accumulator_types; OidIsValid(type->aggfnoid);
	     type++)
		if (type->aggfnoid == aggfnoid)
			return type;
	return NULL;
}
