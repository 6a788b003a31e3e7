/*
 * Sorts weighted rows by locator, which groups rows with equal keys and lets a table be accessed in
 * key order. A run is the rows that have the same locator.
 */
#ifndef FRESHET_SORTER_H
#define FRESHET_SORTER_H

#include "sql/storage/change.h"
#include "sql/storage/indexes.h"
#include "sql/storage/locator.h"

typedef struct Sorter Sorter;

/* A distinct row, with the sum of the weights of all input rows that have the same binary image. */
typedef struct NetRow
{
	Row row;
	int64 weight;
	int64 hash; /* hash_row of `row` */
} NetRow;

/*
 * Receives a run as a list of NetRow, in a short-lived memory context. Weights may be 0. A long run
 * is split over several calls, unless drain_sorter was called with keep_runs_whole.
 */
typedef void (*RunCallback)(List *run, void *context);

/* Returns an empty sorter for rows of `tupdesc`, ordered by the locator of key_columns. */
extern Sorter *create_sorter(TupleDesc tupdesc, const List *key_columns);

/* Returns an empty sorter for rows of `tupdesc`, in the order of an index on `key`. */
extern Sorter *create_ordered_sorter(TupleDesc tupdesc, const IndexKey *key);

/* Returns the sink that adds rows to `sorter`. */
extern Sink *get_sorter_sink(Sorter *sorter);

/* Sorts the rows, calls callback(run, context) for each run, and ends the sort. */
extern void drain_sorter(Sorter *sorter, bool keep_runs_whole, RunCallback callback, void *context);

/* Like drain_sorter, but passes each distinct row with a nonzero net weight to `sink`. */
extern void drain_sorter_to_sink(Sorter *sorter, Sink *sink);

/* Like drain_sorter_to_sink, but returns the rows as a new Change. */
extern Change *drain_sorter_to_change(Sorter *sorter);

#endif
