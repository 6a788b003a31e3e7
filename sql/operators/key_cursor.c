#include "postgres.h"

#include "utils/memutils.h"

#include "sql/operators/key_cursor.h"

KeyCursor *
open_key_cursor(Sorter *sorter, TupleDesc tupdesc, const Keys *keys)
{
	KeyCursor *cursor = palloc(sizeof(KeyCursor));

	*cursor =
		(KeyCursor){.keys = keys,
	                .tupdesc = tupdesc,
	                .locator = create_locator(
						tupdesc, make_index_range(Min(keys->tupdesc->natts, MAX_KEY_COLUMNS))),
	                .rows = open_change_cursor(drain_sorter_to_change(sorter)),
	                .collisions = create_change(tupdesc),
	                .context = CurrentMemoryContext,
	                .key_context = create_scratch_context()};
	return cursor;
}

bool
seek_next_key(KeyCursor *cursor)
{
	MemoryContext old_context = MemoryContextSwitchTo(cursor->context);

	if (cursor->rows.row.values == NULL)
	{
		free_change(cursor->rows.change);
		cursor->rows = open_change_cursor(cursor->collisions);
		cursor->collisions =
			cursor->rows.row.values != NULL ? create_change(cursor->tupdesc) : NULL;
	}
	cursor->row = cursor->rows.row;
	cursor->weight = cursor->rows.weight;
	MemoryContextReset(cursor->key_context);
	MemoryContextSwitchTo(cursor->key_context);
	if (cursor->row.values != NULL)
		cursor->key = copy_row(cursor->keys->tupdesc, cursor->row);
	else
		free_change(cursor->rows.change);
	MemoryContextSwitchTo(old_context);
	return cursor->row.values != NULL;
}

void
advance_key_cursor(KeyCursor *cursor)
{
	ChangeCursor *rows = &cursor->rows;

	cursor->row = (Row){0};
	for (advance_change_cursor(rows); rows->row.values != NULL; advance_change_cursor(rows))
	{
		if (is_same_key(cursor->keys, rows->row, cursor->key))
		{
			cursor->row = rows->row;
			cursor->weight = rows->weight;
			return;
		}
		if (compute_locator(cursor->locator, rows->row) !=
		    compute_locator(cursor->locator, cursor->key))
			return;
		cursor->collisions->sink.put(&cursor->collisions->sink, rows->row, rows->weight);
	}
}

Row
fetch_key_row(const KeyCursor *cursor, OrderedScan *scan)
{
	Row row;

	while (fetch_ordered_row(scan, &row))
		if (is_same_key(cursor->keys, row, cursor->key))
			return row;
	return (Row){0};
}
