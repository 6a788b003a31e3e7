/* Applies weighted rows to a table, which stores a row of weight n as n copies. */
#ifndef FRESHET_MERGE_H
#define FRESHET_MERGE_H

#include "sql/storage/sorter.h"
#include "sql/storage/store.h"

/*
 * Applies the weighted rows of `change` to `table`, finding rows through the index on `key`. Frees
 * the sorter. Passes the net change to `applied`, unless that is NULL.
 */
extern void merge_change(Oid table, const IndexKey *key, Sorter *change, Sink *applied);

/*
 * Like merge_change, but replaces the rows of `table` with `contents`. It writes only the
 * difference, so a reader never sees the table empty.
 */
extern void merge_full_result(Oid table, const IndexKey *key, Sorter *contents, Sink *applied);

/* Raises the error for a change that deletes a row that store->table does not contain. */
extern void report_missing_row(Store *store);

#endif
