/* Accumulator types for subqueries in expressions (SubLinks). */
#include "postgres.h"

#include "utils/builtins.h"

#include "proto/compat.h"
#include "sql/operators/accumulator.h"

/* Returns a boolean Datum: whether accumulator holds any value. */
static Datum
compute_exists_result(const Accumulator *accumulator)
{
	return BoolGetDatum(count_values(accumulator) > 0);
}

/*
 * Like compute_exists_result, but raises a cardinality violation if there is more than one value.
 */
static Datum
check_at_most_one_value(const Accumulator *accumulator)
{
	if (count_values(accumulator) > 1)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
		        errmsg("more than one row returned by a subquery used as an expression"));
	return compute_exists_result(accumulator);
}

/*
 * Adds the binary image of value to byte_sum and its length to integer_sum, both multiplied by
 * weight. When exactly one value remains, the sums are that value's image and length.
 */
static void
accumulate_image(Accumulator *accumulator, Datum value, int64 weight)
{
	StringInfoData image;

	initStringInfo(&image);
	pack_row(&image, accumulator->result_tupdesc, (Row){&value, &(bool){false}});
	for (int i = 0; i < image.len; i++)
		image.data[i] = (char) ((uint8) image.data[i] * (uint8) weight);
	add_value_to_bucket(accumulator, (AccumulatorBucket){.value_count = weight,
	                                                     .integer_sum = (int128) image.len * weight,
	                                                     .byte_sum = (bytea *) DatumGetPointer(
															 make_bytea_datum(&image))});
}

/* Returns the single value, decoded from byte_sum. Raises an error if there are several. */
static Datum
extract_only_value(const Accumulator *accumulator)
{
	AccumulatorBucket bucket = get_bucket_totals(accumulator, 0);
	StringInfoData image = {.len = (int) bucket.integer_sum};

	check_at_most_one_value(accumulator);
	image.data = palloc0(image.len);
	memcpy(image.data, VARDATA(bucket.byte_sum),
	       Min(VARSIZE(bucket.byte_sum) - VARHDRSZ, (size_t) image.len));
	return unpack_row(&image, 1).values[0];
}

const AccumulatorType any_value_accumulator = {InvalidOid, accumulate_count, compute_exists_result,
                                               0};
const AccumulatorType at_most_one_accumulator = {InvalidOid, accumulate_count,
                                                 check_at_most_one_value, 0};
const AccumulatorType only_value_accumulator = {InvalidOid, accumulate_image, extract_only_value,
                                                1};
