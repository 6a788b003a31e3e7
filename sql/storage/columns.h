/*
 * Maps the columns of a row to the attributes of the table that stores it. A stream table's rows
 * omit its dropped columns. A private table has more columns than its source, so they might exceed
 * the column limit or the page size. Its trailing columns are then the fields of one composite
 * "overflow" column. The columns before that are "flat".
 */
#ifndef FRESHET_COLUMNS_H
#define FRESHET_COLUMNS_H

#include "utils/relcache.h"

#include "sql/util/row.h"

/* Name of the overflow column. */
#define OVERFLOW_COLUMN_NAME "rest"

/* Returns how many leading columns of `tupdesc` a new private table would store as flat columns. */
extern int count_flat_columns(TupleDesc tupdesc);

/* Returns the number of flat columns of `table`, or INT_MAX if it has no overflow column. */
extern int count_table_flat_columns(Oid table);

/* Returns the fields of the overflow column of `table`, or NULL if it has no such column. */
extern TupleDesc get_overflow_tupdesc(Relation table);

/* Returns the descriptor of the rows of `table`: its flat columns, then its overflow fields. */
extern TupleDesc get_row_tupdesc(Relation table);

/* Returns an expression for each column of get_row_tupdesc(table), with `table` as varno 1. */
extern List *make_row_expressions(Relation table);

/* Returns the 0-based index in the row of the flat attribute `attnum` of `table`. */
extern int get_row_column_index(Relation table, AttrNumber attnum);

#endif
