/*
 * Rows with signed weights, which every part of the engine passes to the next. Columns are numbered
 * from 0. Rows are compared by binary image: 1.0 and 1.00 differ, and NULL equals NULL.
 */
#ifndef FRESHET_ROW_H
#define FRESHET_ROW_H

#include "executor/tuptable.h"
#include "lib/stringinfo.h"

#include "sql/util/list_index.h"

typedef struct Row
{
	Datum *values;
	bool *nulls;
} Row;

/* A consumer of rows. `put` runs in a short-lived memory context, and must copy what it retains. */
typedef struct Sink
{
	void (*put)(struct Sink *sink, Row row, int64 weight);
} Sink;

/* Returns a descriptor with the types of `expressions`, and the column names c1, c2, ... */
extern TupleDesc make_tupdesc(const List *expressions);

/* Returns a Var with `varno` for each column of `tupdesc`. */
extern List *make_tupdesc_vars(TupleDesc tupdesc, int varno);

/* Returns a copy of `tupdesc` with one more column, of type last_type. */
extern TupleDesc append_tupdesc_column(TupleDesc tupdesc, Oid last_type);

/* Allocates a row of column_count NULLs. */
extern Row make_null_row(int column_count);

/* Deforms `slot` and returns a row that points to its arrays. */
extern Row get_slot_row(TupleTableSlot *slot);

/* Returns a deep copy of `row`, in the current memory context. */
extern Row copy_row(TupleDesc tupdesc, Row row);

/* Copies the first column_count datums and null flags, but not the data that they point to. */
extern void copy_row_values(Row destination, Row source, int column_count);

/* Returns true if `a` and `b` have the same binary image in `column`. */
extern bool is_same_value(TupleDesc tupdesc, int column, Row a, Row b);

/* Returns true if `a` and `b` have the same binary image in each of `columns`. */
extern bool are_same_columns(TupleDesc tupdesc, const List *columns, Row a, Row b);

/* Returns true if `a` and `b` have the same binary image in every column of `tupdesc`. */
extern bool is_same_row(TupleDesc tupdesc, Row a, Row b);

/* Returns a hash of the binary image of the non-null `value`, consistent with is_same_value. */
extern uint32 hash_datum_image(Datum value, bool by_value, int length);

/* Returns a hash of the binary image of `row`, consistent with is_same_row. */
extern uint32 hash_row(TupleDesc tupdesc, Row row);

/* Appends `row` to `out` in serialized form. Rows with the same image give the same bytes. */
extern void pack_row(StringInfo out, TupleDesc tupdesc, Row row);

/* Returns the row that pack_row wrote at in->cursor, and advances the cursor. */
extern Row unpack_row(StringInfo in, int column_count);

/* Returns a bytea with a copy of `bytes`. */
extern Datum make_bytea_datum(const StringInfoData *bytes);

/* Returns a read-only StringInfoData that points into the detoasted bytea `value`. */
extern StringInfoData get_bytea_contents(Datum value);

#endif
