/* Iterates over the changes in a Rows message. It checks every count and length in its input. */
#ifndef FRESHET_ROWS_READER_H
#define FRESHET_ROWS_READER_H

#include "proto/wire.h"

typedef struct WireValue
{
	bool is_present; /* the row includes this column */
	bool isnull;
	uint32 length; /* of `data`, in bytes */
	union
	{
		int64 integer;
		float4 float4_value;
		float8 float8_value;
		const char *data; /* points into the message; not null-terminated */
	};
} WireValue;

typedef struct RowsReader
{
	/* The change that was read last. Each row has one value for each column. */
	WireAction action;
	const uint8 *changed_cols; /* NULL unless the action is DI */
	WireValue *d_row;
	WireValue *i_row;

	bool is_malformed; /* reading stopped because `rows` does not match `relation` */

	const WireRelation *relation;
	const WireRows *rows;
	struct
	{
		size_t action, changed_cols, value, integer, float4_value, float8_value, length, data;
	} next; /* read offset in each field of `rows` */
} RowsReader;

/* Initializes `reader` to read `rows`, whose columns `relation` describes. */
extern void begin_rows_reader(RowsReader *reader, const WireRelation *relation,
                              const WireRows *rows);

/*
 * Reads the next INSERT, DELETE or UPDATE into `reader`. Returns false at the end, or after setting
 * reader->is_malformed.
 */
extern bool read_next_change(RowsReader *reader);

/* Frees the memory that begin_rows_reader allocated. */
extern void end_rows_reader(RowsReader *reader);

#endif
