/*
 * An accumulator is an aggregate transition state from which values can be subtracted exactly.
 * Values are partitioned into buckets, each with a count and an exact sum. Whatever subtraction
 * could not remove from a sum gets its own bucket: NaN, each infinity, and each numeric scale. The
 * result therefore depends only on the current values, never on removed ones.
 */
#ifndef FRESHET_ACCUMULATOR_H
#define FRESHET_ACCUMULATOR_H

#include "utils/numeric.h"

#include "sql/util/row.h"

typedef struct AccumulatorBucket
{
	int64 value_count;
	int128 integer_sum;
	int32 key;           /* identifies the bucket within its accumulator */
	Numeric numeric_sum; /* NULL means 0 */
	bytea *byte_sum;     /* bytewise sum without carry; NULL means 0 */
} AccumulatorBucket;

typedef struct Accumulator
{
	MemoryContext context;    /* holds the buckets */
	TupleDesc result_tupdesc; /* one column, of the aggregate's result type */
	List *buckets;            /* AccumulatorBucket */
} Accumulator;

/* The transition and final functions that replace those of aggregate aggfnoid. */
typedef struct AccumulatorType
{
	Oid aggfnoid;
	void (*accumulate)(Accumulator *accumulator, Datum value, int64 weight); /* never a NULL */
	Datum (*finalize)(const Accumulator *accumulator);
	int64 min_value_count;                                /* with fewer values the result is NULL */
	bool (*is_undefined)(const Accumulator *accumulator); /* if set and true, it is NULL too */
} AccumulatorType;

/* Returns the accumulator type for an aggregate function, or NULL if there is none. */
extern const AccumulatorType *find_accumulator_type(Oid aggfnoid);

/*
 * For subqueries. any_value returns whether a value exists. at_most_one does too, but raises a
 * cardinality violation for several values. only_value returns the single value, or NULL if there
 * is none, and raises the same error.
 */
extern const AccumulatorType any_value_accumulator;
extern const AccumulatorType only_value_accumulator;
extern const AccumulatorType at_most_one_accumulator;

/* Adds the count and sums of addend to the bucket with addend.key, creating it if needed. */
extern void add_value_to_bucket(Accumulator *accumulator, AccumulatorBucket addend);

/* Appends the nonempty buckets of accumulator to out. */
extern void serialize_accumulator(const Accumulator *accumulator, StringInfo out);

/* Reads one serialized accumulator from in, and adds it to accumulator, or subtracts it. */
extern void add_serialized_accumulator(Accumulator *accumulator, StringInfo in, bool is_negated);

/* Returns a shallow copy of the bucket with this key, or an empty bucket if there is none. */
extern AccumulatorBucket get_bucket_totals(const Accumulator *accumulator, int32 key);

/* Returns the sum of value_count over all buckets. */
extern int64 count_values(const Accumulator *accumulator);

/* Adds weight to the value count, and ignores value. */
extern void accumulate_count(Accumulator *accumulator, Datum value, int64 weight);

/* numeric_sum.c */

/* Returns value as a numeric. */
extern Datum make_numeric_datum(int128 value);

/* Adds weight copies of the numeric value. */
extern void accumulate_numeric(Accumulator *accumulator, Datum value, int64 weight);

/* Returns the numeric sum, at the largest scale of the current values. */
extern Datum compute_numeric_sum(const Accumulator *accumulator);

/* Like accumulate_numeric, but also maintains the sum of squares. */
extern void accumulate_variance_numeric(Accumulator *accumulator, Datum value, int64 weight);

/* Returns the sample or population variance as a numeric, or its square root if is_stddev. */
extern Datum compute_variance(const Accumulator *accumulator, bool is_sample, bool is_stddev);

/* Returns the NaN or infinity that a bucket key denotes, parsed by a type's input_function. */
extern Datum make_special_value(PGFunction input_function, int32 key);

/* Returns `value` as the shortest decimal that converts back to it. */
extern Datum convert_float_to_decimal(float8 value);

/* regression.c */

/* The aggregates of two arguments, which accumulate point(x, y). The last entry is zeroed. */
extern const AccumulatorType regression_accumulator_types[];

/* float_sum.c */

/* Adds weight copies of value, without rounding. */
extern void accumulate_float(Accumulator *accumulator, float8 value, int64 weight);

/* Returns the exact sum, rounded once to float8. Raises an error on overflow. */
extern float8 compute_float_sum(const Accumulator *accumulator);

/* Keys of the buckets for special values, which have a count but no sum. */
enum
{
	BUCKET_NAN = PG_INT32_MIN,
	BUCKET_POSITIVE_INFINITY,
	BUCKET_NEGATIVE_INFINITY,
	BUCKET_NEGATIVE_ZERO,
	LAST_SPECIAL_BUCKET = BUCKET_NEGATIVE_ZERO
};

#endif
