/* Parses the column-wise fields of a Rows message into rows. */
#include "proto/environment.h"

#include "proto/rows_reader.h"

void
begin_rows_reader(RowsReader *reader, const WireRelation *relation, const WireRows *rows)
{
	*reader = (RowsReader){.relation = relation, .rows = rows};
	reader->d_row = palloc(2 * relation->n_columns * sizeof(WireValue));
	reader->i_row = reader->d_row + relation->n_columns;
}

void
end_rows_reader(RowsReader *reader)
{
	pfree(reader->d_row);
}

/* Reads the next value from the field for `encoding`. Returns false if that field is exhausted. */
static bool
read_value(RowsReader *reader, WireEncoding encoding, WireValue *value)
{
	const WireRows *rows = reader->rows;
	size_t value_index = reader->next.value++;

	value->isnull =
		value_index / 8 < rows->nulls.len && is_mask_bit_set(rows->nulls.data, value_index);
	if (value->isnull)
		return true;

	switch (encoding)
	{
		case ENCODING(INTEGER):
			if (reader->next.integer == rows->n_integers)
				return false;
			value->integer = rows->integers[reader->next.integer++];
			return true;
		case ENCODING(FLOAT):
			if (reader->next.float4_value == rows->n_floats)
				return false;
			value->float4_value = rows->floats[reader->next.float4_value++];
			return true;
		case ENCODING(DOUBLE):
			if (reader->next.float8_value == rows->n_doubles)
				return false;
			value->float8_value = rows->doubles[reader->next.float8_value++];
			return true;
		default:
			if (reader->next.length == rows->n_lengths)
				return false;
			value->length = rows->lengths[reader->next.length++];
			if (value->length > rows->data.len - reader->next.data)
				return false;
			value->data = value->length ? (const char *) rows->data.data + reader->next.data : "";
			reader->next.data += value->length;
			return true;
	}
}

/* Reads the columns of `row` that have is_present set. Returns false if a value is missing. */
static bool
read_row(RowsReader *reader, WireValue *row)
{
	for (size_t i = 0; i < reader->relation->n_columns; i++)
		if (row[i].is_present &&
		    !read_value(reader, reader->relation->columns[i]->encoding, &row[i]))
			return false;
	return true;
}

/* Reads the next action and its rows into `reader`. Returns false if they are malformed. */
static bool
read_change(RowsReader *reader)
{
	const ProtobufCBinaryData *masks = &reader->rows->changed_cols;
	size_t column_count = reader->relation->n_columns;
	WireAction action = reader->rows->actions[reader->next.action++];

	reader->action = action;
	reader->changed_cols = NULL;
	if (action == ACTION(DI))
	{
		if (MASK_BYTES(column_count) > masks->len - reader->next.changed_cols)
			return false;
		reader->changed_cols =
			column_count ? masks->data + reader->next.changed_cols : (uint8 *) "";
		reader->next.changed_cols += MASK_BYTES(column_count);
	}
	else if (action != ACTION(I) && action != ACTION(D))
		return false;

	for (size_t i = 0; i < column_count; i++)
	{
		reader->d_row[i].is_present =
			action != ACTION(I) && is_column_in_delete_row(reader->relation, i);
		reader->i_row[i].is_present =
			action == ACTION(DI) ? is_mask_bit_set(reader->changed_cols, i) : action == ACTION(I);
	}
	return read_row(reader, reader->d_row) && read_row(reader, reader->i_row);
}

bool
read_next_change(RowsReader *reader)
{
	if (reader->next.action == reader->rows->n_actions)
		return false;
	reader->is_malformed = !read_change(reader);
	return !reader->is_malformed;
}
