/*
 * Builds the fields of one Rows message. The functions are inline because they run for every value.
 */
#ifndef FRESHET_ROWS_WRITER_H
#define FRESHET_ROWS_WRITER_H

#include "proto/wire.h"

typedef struct RowsWriter
{
	Oid relation;
	size_t value_count; /* values written, including NULLs */
	size_t byte_count;  /* approximate serialized size */
	StringInfoData actions, changed_cols, nulls, integers, floats, doubles, lengths, data;
} RowsWriter;

#define WRITER_FIELD_COUNT 8

/* Returns the buffer with the 0-based field_index, for iterating over all of them. */
static inline StringInfo
get_writer_field(RowsWriter *writer, size_t field_index)
{
	return (StringInfo[WRITER_FIELD_COUNT]){
		&writer->actions, &writer->changed_cols, &writer->nulls,   &writer->integers,
		&writer->floats,  &writer->doubles,      &writer->lengths, &writer->data}[field_index];
}

/* Returns an empty writer for rows of the table `relid`. */
static inline RowsWriter *
create_rows_writer(Oid relid)
{
	RowsWriter *writer = palloc0(sizeof(RowsWriter));

	writer->relation = relid;
	for (size_t i = 0; i < WRITER_FIELD_COUNT; i++)
		initStringInfo(get_writer_field(writer, i));
	return writer;
}

/* Empties `writer`, keeping its buffers, for rows of the table `relid`. */
static inline void
reset_rows_writer(RowsWriter *writer, Oid relid)
{
	writer->relation = relid;
	writer->value_count = writer->byte_count = 0;
	for (size_t i = 0; i < WRITER_FIELD_COUNT; i++)
		resetStringInfo(get_writer_field(writer, i));
}

/* Frees `writer` and its buffers. */
static inline void
free_rows_writer(RowsWriter *writer)
{
	for (size_t i = 0; i < WRITER_FIELD_COUNT; i++)
		pfree(get_writer_field(writer, i)->data);
	pfree(writer);
}

/* Appends `size` bytes to `field`, a buffer of `writer`, without counting a column value. */
static inline void
write_field(RowsWriter *writer, StringInfo field, const void *value, size_t size)
{
	if (unlikely(field->len + size >= (size_t) field->maxlen))
		enlargeStringInfo(field, (int) size);
	memcpy(field->data + field->len, value, size);
	field->len += (int) size;
	writer->byte_count += size;
}

/* Starts a change. The values of its rows must follow. */
static inline void
write_action(RowsWriter *writer, WireAction action)
{
	write_field(writer, &writer->actions, &action, sizeof(action));
}

/* Appends a NULL column value. */
static inline void
write_null(RowsWriter *writer)
{
	while ((size_t) writer->nulls.len <= writer->value_count / 8)
		write_field(writer, &writer->nulls, "", 1);
	set_mask_bit((uint8 *) writer->nulls.data, writer->value_count++);
}

/* Appends a fixed-size column value to `field`. */
static inline void
write_value(RowsWriter *writer, StringInfo field, const void *value, size_t size)
{
	write_field(writer, field, value, size);
	writer->value_count++;
}

/* Appends a variable-length column value, to the `lengths` and `data` fields. */
static inline void
write_bytes(RowsWriter *writer, const char *data, uint32 length)
{
	write_value(writer, &writer->lengths, &length, sizeof(length));
	write_field(writer, &writer->data, data, length);
}

#define SET_ARRAY_FIELD(field)                                                                     \
	(rows->field = (void *) writer->field.data,                                                    \
	 rows->n_##field = writer->field.len / sizeof(*rows->field))
#define SET_BYTES_FIELD(field)                                                                     \
	(rows->field = (ProtobufCBinaryData){writer->field.len, (uint8 *) writer->field.data})

/* Returns a Rows message whose fields point into the buffers of `writer`. */
static inline WireRows *
build_wire_rows(const RowsWriter *writer)
{
	WireRows *rows = palloc(sizeof(WireRows));

	freshet__rows__init(rows);
	rows->relation = writer->relation;
	SET_ARRAY_FIELD(actions);
	SET_BYTES_FIELD(changed_cols);
	SET_BYTES_FIELD(nulls);
	SET_ARRAY_FIELD(integers);
	SET_ARRAY_FIELD(floats);
	SET_ARRAY_FIELD(doubles);
	SET_ARRAY_FIELD(lengths);
	SET_BYTES_FIELD(data);
	return rows;
}

#endif
