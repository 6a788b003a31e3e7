/* Accumulator buckets: addition and serialization. */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/datum.h"

#include "proto/compat.h"
#include "sql/operators/accumulator.h"

/* Returns the bucket with this key, or NULL. */
static AccumulatorBucket *
find_bucket(const Accumulator *accumulator, int32 key)
{
	foreach_ptr(AccumulatorBucket, bucket, accumulator->buckets)
		if (bucket->key == key)
			return bucket;
	return NULL;
}

AccumulatorBucket
get_bucket_totals(const Accumulator *accumulator, int32 key)
{
	AccumulatorBucket *bucket = find_bucket(accumulator, key);

	return bucket != NULL ? *bucket : (AccumulatorBucket){.key = key};
}

int64
count_values(const Accumulator *accumulator)
{
	int64 value_count = 0;

	foreach_ptr(AccumulatorBucket, bucket, accumulator->buckets)
		value_count += bucket->value_count;
	return value_count;
}

static void
add_numeric_to_sum(Accumulator *accumulator, AccumulatorBucket *bucket, Numeric addend)
{
	Numeric old_sum = bucket->numeric_sum;
	Numeric sum = old_sum != NULL ? numeric_add_opt_error(old_sum, addend, NULL) : addend;

	bucket->numeric_sum = MemoryContextAlloc(accumulator->context, VARSIZE(sum));
	memcpy(bucket->numeric_sum, sum, VARSIZE(sum));
	if (old_sum != NULL)
		pfree(old_sum);
}

/* Adds addend to bucket->byte_sum byte by byte, modulo 256, zero-extending the sum if needed. */
static void
add_bytes_to_sum(Accumulator *accumulator, AccumulatorBucket *bucket, const bytea *addend)
{
	bytea *old_sum = bucket->byte_sum;

	if (old_sum == NULL || VARSIZE(old_sum) < VARSIZE(addend))
	{
		bucket->byte_sum = MemoryContextAllocZero(accumulator->context, VARSIZE(addend));
		if (old_sum != NULL)
			memcpy(bucket->byte_sum, old_sum, VARSIZE(old_sum));
		SET_VARSIZE(bucket->byte_sum, VARSIZE(addend));
	}
	for (size_t i = VARHDRSZ; i < VARSIZE(addend); i++)
		((uint8 *) bucket->byte_sum)[i] += ((const uint8 *) addend)[i];
}

void
add_value_to_bucket(Accumulator *accumulator, AccumulatorBucket addend)
{
	AccumulatorBucket *bucket = find_bucket(accumulator, addend.key);

	if (bucket == NULL)
	{
		MemoryContext old_context = MemoryContextSwitchTo(accumulator->context);

		bucket = palloc0(sizeof(AccumulatorBucket));
		bucket->key = addend.key;
		accumulator->buckets = lappend(accumulator->buckets, bucket);
		MemoryContextSwitchTo(old_context);
	}
	bucket->value_count += addend.value_count;
	bucket->integer_sum += addend.integer_sum;
	if (addend.numeric_sum != NULL)
		add_numeric_to_sum(accumulator, bucket, addend.numeric_sum);
	if (addend.byte_sum != NULL)
		add_bytes_to_sum(accumulator, bucket, addend.byte_sum);
}

/* Returns the length of bytes without trailing zeros, or 0 if bytes is NULL. */
static int
count_significant_bytes(const bytea *bytes)
{
	int length = bytes != NULL ? (int) (VARSIZE(bytes) - VARHDRSZ) : 0;

	while (length > 0 && VARDATA(bytes)[length - 1] == 0)
		length--;
	return length;
}

/*
 * Returns true if the count and all sums are zero. The count alone is not enough: in a change that
 * removes one value and adds another, it is zero while the sum is not.
 */
static bool
is_bucket_empty(const AccumulatorBucket *bucket)
{
	return bucket->value_count == 0 && bucket->integer_sum == 0 &&
	       count_significant_bytes(bucket->byte_sum) == 0 &&
	       (bucket->numeric_sum == NULL ||
	        DatumGetBool(DirectFunctionCall2(numeric_eq, NumericGetDatum(bucket->numeric_sum),
	                                         NumericGetDatum(int64_to_numeric(0)))));
}

/* Flags in the first byte of a serialized bucket. A zero byte terminates the accumulator. */
enum
{
	IS_BUCKET = 1,
	HAS_INTEGER_SUM = 2,
	HAS_NUMERIC_SUM = 4,
	HAS_BYTE_SUM = 8
};

static void
write_varlena(StringInfo out, const char *data, int length)
{
	pq_sendint32(out, length);
	pq_sendbytes(out, data, length);
}

/* Reads the length and data that write_varlena wrote, and returns them as a new varlena. */
static void *
read_varlena(StringInfo in)
{
	int length = (int) pq_getmsgint(in, 4);

	return cstring_to_text_with_len(pq_getmsgbytes(in, length), length);
}

void
serialize_accumulator(const Accumulator *accumulator, StringInfo out)
{
	foreach_ptr(AccumulatorBucket, bucket, accumulator->buckets)
	{
		if (is_bucket_empty(bucket))
			continue;
		pq_sendbyte(out, IS_BUCKET | (bucket->integer_sum ? HAS_INTEGER_SUM : 0) |
		                     (bucket->numeric_sum ? HAS_NUMERIC_SUM : 0) |
		                     (bucket->byte_sum ? HAS_BYTE_SUM : 0));
		pq_sendint32(out, bucket->key);
		pq_sendint64(out, bucket->value_count);
		if (bucket->integer_sum != 0)
			pq_sendbytes(out, (char *) &bucket->integer_sum, sizeof(bucket->integer_sum));
		if (bucket->numeric_sum != NULL)
			write_varlena(out, VARDATA(bucket->numeric_sum),
			              (int) (VARSIZE(bucket->numeric_sum) - VARHDRSZ));
		if (bucket->byte_sum != NULL)
			write_varlena(out, VARDATA(bucket->byte_sum),
			              count_significant_bytes(bucket->byte_sum));
	}
	pq_sendbyte(out, 0);
}

static void
negate_bucket(AccumulatorBucket *bucket)
{
	bucket->value_count = -bucket->value_count;
	bucket->integer_sum = -bucket->integer_sum;
	if (bucket->numeric_sum != NULL)
		bucket->numeric_sum = DatumGetNumeric(
			DirectFunctionCall1(numeric_uminus, NumericGetDatum(bucket->numeric_sum)));
	for (int i = count_significant_bytes(bucket->byte_sum) - 1; i >= 0; i--)
		VARDATA(bucket->byte_sum)[i] = (char) -VARDATA(bucket->byte_sum)[i];
}

void
add_serialized_accumulator(Accumulator *accumulator, StringInfo in, bool is_negated)
{
	int flags;

	while ((flags = pq_getmsgbyte(in)) != 0)
	{
		AccumulatorBucket bucket = {.key = (int32) pq_getmsgint(in, 4)};

		bucket.value_count = pq_getmsgint64(in);
		if (flags & HAS_INTEGER_SUM)
			pq_copymsgbytes(in, (char *) &bucket.integer_sum, sizeof(bucket.integer_sum));
		if (flags & HAS_NUMERIC_SUM)
			bucket.numeric_sum = read_varlena(in);
		if (flags & HAS_BYTE_SUM)
			bucket.byte_sum = read_varlena(in);
		if (is_negated)
			negate_bucket(&bucket);
		add_value_to_bucket(accumulator, bucket);
	}
}
