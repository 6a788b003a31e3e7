/* Updates and serializes the groups of an Aggregate operator. */
#include "postgres.h"

#include "libpq/pqformat.h"

#include "sql/operators/groups.h"

/* Returns the entry of group->key_images for the image of key, appending one if there is none. */
static KeyImage *
find_or_add_key_image(const AggregateOp *aggregate, AggregateGroup *group, Row key)
{
	KeyImage *new_image;

	foreach_ptr(KeyImage, image, group->key_images)
		if (is_same_row(aggregate->keys.tupdesc, image->key, key))
			return image;
	new_image = palloc(sizeof(KeyImage));
	*new_image = (KeyImage){copy_row(aggregate->keys.tupdesc, key), 0};
	group->key_images = lappend(group->key_images, new_image);
	return new_image;
}

AggregateGroup *
create_group(const AggregateOp *aggregate, Row key)
{
	int result_count = list_length(aggregate->results);
	AggregateGroup *group =
		palloc0(offsetof(AggregateGroup, accumulators) + result_count * sizeof(Accumulator));

	foreach_ptr(AggregateColumn, result, aggregate->results)
		group->accumulators[foreach_current_index(result)] =
			(Accumulator){CurrentMemoryContext, result->result_tupdesc};
	find_or_add_key_image(aggregate, group, key);
	return group;
}

void
add_group_row(const AggregateOp *aggregate, AggregateGroup *group, int input, Row row, int64 weight)
{
	if (input == 0)
		((KeyImage *) linitial(group->key_images))->row_count += weight;
	else
		group->other_row_count += weight;
	foreach_ptr(AggregateColumn, result, aggregate->results)
	{
		Accumulator *accumulator = &group->accumulators[foreach_current_index(result)];

		if (result->accumulator_type == NULL || result->input != input)
			continue;
		if (result->column < 0)
			result->accumulator_type->accumulate(accumulator, 0, weight);
		else if (!row.nulls[result->column])
			result->accumulator_type->accumulate(accumulator, row.values[result->column], weight);
	}
}

void
add_group_state(const AggregateOp *aggregate, AggregateGroup *group, Row row, int column_count,
                int64 weight)
{
	StringInfoData bytes = get_bytea_contents(row.values[column_count - 1]);
	int sign = weight < 0 ? -1 : 1;

	for (int64 repetition = 0; repetition < sign * weight; repetition++)
	{
		bytes.cursor = 0;
		for (int i = 0; i < list_length(aggregate->results); i++)
			add_serialized_accumulator(&group->accumulators[i], &bytes, weight < 0);
		group->other_row_count += sign * pq_getmsgint64(&bytes);
		find_or_add_key_image(aggregate, group, row)->row_count += sign * pq_getmsgint64(&bytes);
		while (bytes.cursor < bytes.len)
		{
			Row key = unpack_row(&bytes, aggregate->keys.tupdesc->natts);

			find_or_add_key_image(aggregate, group, key)->row_count +=
				sign * pq_getmsgint64(&bytes);
		}
	}
}

int64
count_group_rows(const AggregateGroup *group)
{
	int64 row_count = group->other_row_count;

	foreach_ptr(KeyImage, image, group->key_images)
	{
		if (image->row_count < 0)
			return -1;
		row_count += image->row_count;
	}
	return row_count;
}

/* Returns the oldest key image with a nonzero row_count, or else the first. */
static const KeyImage *
get_output_key_image(const AggregateGroup *group)
{
	foreach_ptr(KeyImage, image, group->key_images)
		if (image->row_count != 0)
			return image;
	return linitial(group->key_images);
}

Row
make_group_state_row(const AggregateOp *aggregate, const AggregateGroup *group)
{
	const KeyImage *output_image = get_output_key_image(group);
	int state_column = aggregate->op.table_tupdesc->natts - 1;
	Row row = make_null_row(state_column + 1);
	StringInfoData bytes;

	initStringInfo(&bytes);
	for (int i = 0; i < list_length(aggregate->results); i++)
		serialize_accumulator(&group->accumulators[i], &bytes);
	pq_sendint64(&bytes, group->other_row_count);
	pq_sendint64(&bytes, output_image->row_count);
	foreach_ptr(KeyImage, image, group->key_images)
		if (image != output_image && image->row_count != 0)
		{
			pack_row(&bytes, aggregate->keys.tupdesc, image->key);
			pq_sendint64(&bytes, image->row_count);
		}
	copy_row_values(row, output_image->key, aggregate->keys.tupdesc->natts);
	row.values[state_column] = make_bytea_datum(&bytes);
	row.nulls[state_column] = false;
	return row;
}

Row
make_group_result_row(const AggregateOp *aggregate, const AggregateGroup *group)
{
	Row row = make_group_state_row(aggregate, group);

	foreach_ptr(AggregateColumn, result, aggregate->results)
	{
		const Accumulator *accumulator = &group->accumulators[foreach_current_index(result)];
		int column = aggregate->keys.tupdesc->natts + foreach_current_index(result);

		row.nulls[column] = result->accumulator_type == NULL ||
		                    count_values(accumulator) < result->accumulator_type->min_value_count ||
		                    (result->accumulator_type->is_undefined != NULL &&
		                     result->accumulator_type->is_undefined(accumulator));
		if (!row.nulls[column])
			row.values[column] = result->accumulator_type->finalize(accumulator);
	}
	return row;
}
