/* Encodes one INSERT, DELETE or UPDATE as the D and I rows of the wire format. */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "decoder/decoder.h"
#include "proto/compat.h"

typedef struct Row
{
	Datum *values; /* indexed by attnum - 1; NULL if the WAL record has no such tuple */
	bool *nulls;
} Row;

/* Returns the columns of `tuple`, or a Row with NULL arrays if `tuple` is NULL. */
static Row
deform_tuple(HeapTuple tuple, TupleDesc tupdesc)
{
	Row row = {0};

	if (tuple != NULL)
	{
		row.values = palloc(tupdesc->natts * (sizeof(Datum) + sizeof(bool)));
		row.nulls = (bool *) (row.values + tupdesc->natts);
		heap_deform_tuple(tuple, tupdesc, row.values, row.nulls);
	}
	return row;
}

/*
 * Returns false if an UPDATE from `old` to `new` is known not to change relation->columns[column].
 */
static bool
can_value_differ(const WireRelation *relation, size_t column, TupleDesc tupdesc, Row old, Row new)
{
	uint32 i = relation->columns[column]->attnum - 1;
	Form_pg_attribute attribute = TupleDescAttr(tupdesc, i);

	/* An on-disk TOAST pointer means an unchanged value, whose data may no longer exist. */
	if (!new.nulls[i] && attribute->attlen == -1 &&
	    VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(new.values[i])))
		return false;
	if (!is_column_in_delete_row(relation, column))
		return true;
	/* WAL omits the old key if it equals the new key. */
	if (old.values == NULL)
		return false;
	if (old.nulls[i] || new.nulls[i])
		return old.nulls[i] != new.nulls[i];
	return !datum_image_eq(old.values[i], new.values[i], attribute->attbyval, attribute->attlen);
}

/* Returns the changed_cols bitmask of an UPDATE, or NULL if it changed none of the sent columns. */
static uint8 *
build_changed_mask(const WireRelation *relation, TupleDesc tupdesc, Row old, Row new)
{
	uint8 *mask = palloc0(MASK_BYTES(relation->n_columns));
	bool has_changes = false;

	for (size_t column = 0; column < relation->n_columns; column++)
		if (can_value_differ(relation, column, tupdesc, old, new))
		{
			set_mask_bit(mask, column);
			has_changes = true;
		}
	return has_changes ? mask : NULL;
}

/* Writes the value in `row` of description->relation.columns[column]. */
static inline void
write_column(RowsWriter *writer, const RelationDescription *description, size_t column, Row row)
{
	uint32 i = description->relation.columns[column]->attnum - 1;

	if (row.values == NULL || row.nulls[i])
		write_null(writer);
	else
		encode_value(&description->codecs[column], writer, row.values[i]);
}

/*
 * Writes the D row and the I row that `action` has. The D row comes from `new` if WAL omits `old`.
 */
static void
write_rows(RowsWriter *writer, const RelationDescription *description, WireAction action,
           const uint8 *changed_cols, Row old, Row new)
{
	size_t column_count = description->relation.n_columns;

	if (action != ACTION(I))
		for (size_t column = 0; column < column_count; column++)
			if (is_column_in_delete_row(&description->relation, column))
				write_column(writer, description, column, old.values != NULL ? old : new);
	if (action != ACTION(D))
		for (size_t column = 0; column < column_count; column++)
			if (changed_cols == NULL || is_mask_bit_set(changed_cols, column))
				write_column(writer, description, column, new);
}

void
write_change(Decoder *decoder, TableEntry *table, TupleDesc tupdesc, ReorderBufferChange *change)
{
	MemoryContext old_context = MemoryContextSwitchTo(decoder->row_context);
	const WireRelation *relation = &table->description->relation;
	Row old = deform_tuple(get_change_tuple(change->data.tp.oldtuple), tupdesc);
	Row new = deform_tuple(get_change_tuple(change->data.tp.newtuple), tupdesc);
	WireAction action = new.values == NULL ? ACTION(D) : ACTION(I);
	uint8 *changed_cols = NULL;

	if (change->action == REORDER_BUFFER_CHANGE_UPDATE && new.values != NULL)
	{
		action = ACTION(DI);
		changed_cols = build_changed_mask(relation, tupdesc, old, new);
	}
	if (action != ACTION(DI) || changed_cols != NULL)
	{
		RowsWriter *writer = get_table_writer(decoder, table);
		size_t previous_byte_count = writer->byte_count;

		write_action(writer, action);
		if (changed_cols != NULL)
			write_field(writer, &writer->changed_cols, changed_cols,
			            MASK_BYTES(relation->n_columns));
		write_rows(writer, table->description, action, changed_cols, old, new);
		flush_buffer_if_full(decoder, writer->byte_count - previous_byte_count);
	}
	else
		decoder->buffer.must_send_xid = decoder->options.all_xids;
	MemoryContextSwitchTo(old_context);
	MemoryContextReset(decoder->row_context);
}
