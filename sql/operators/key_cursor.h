/* Reads the net rows of a Sorter one key at a time, and each key's rows in the sorter's order. */
#ifndef FRESHET_KEY_CURSOR_H
#define FRESHET_KEY_CURSOR_H

#include "sql/operators/keys.h"
#include "sql/storage/ordered_scan.h"
#include "sql/storage/sorter.h"

typedef struct KeyCursor
{
	Row key;
	Row row; /* the key's current row; row.values is NULL after its last */
	int64 weight;

	const Keys *keys;
	TupleDesc tupdesc;
	Locator *locator;
	ChangeCursor rows;
	Change *collisions; /* rows of other keys with the same locator, left for another pass */
	MemoryContext context;
	MemoryContext key_context;
} KeyCursor;

/* Drains `sorter`, whose rows have `tupdesc` and whose locator is that of `keys`. */
extern KeyCursor *open_key_cursor(Sorter *sorter, TupleDesc tupdesc, const Keys *keys);

/* Moves to the next key, after all rows of the last. At the end, frees the rows and returns false.
 */
extern bool seek_next_key(KeyCursor *cursor);

extern void advance_key_cursor(KeyCursor *cursor);

/* Like fetch_ordered_row, but returns only rows that have cursor->key, and (Row){0} at the end. */
extern Row fetch_key_row(const KeyCursor *cursor, OrderedScan *scan);

#endif
