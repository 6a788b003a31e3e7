#include "postgres.h"

#include "catalog/pg_index.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "proto/compat.h"
#include "sql/sources/in_place/key_scan.h"
#include "sql/storage/store.h"

/*
 * A range scan ends after MAX_SKIPPED_ROWS rows between two keys. Starting one costs several
 * descents, so if it served fewer than MIN_KEYS_PER_RANGE keys, the next is put off for twice as
 * many keys as the last.
 */
#define MAX_SKIPPED_ROWS 4
#define MIN_KEYS_PER_RANGE 3
#define FIRST_RANGE_DELAY 8

struct KeyScan
{
	SnapshotData all_versions;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	const List *key;
	SortSupport comparators;
	int column_count;                 /* of the index, which may repeat a column */
	int key_columns[INDEX_MAX_KEYS];  /* each index column's position in a key */
	ScanKeyData keys[INDEX_MAX_KEYS]; /* equalities */
	ScanKeyData lower_bound;          /* replaces the last of those in a range scan */
	Row current_key;

	bool is_in_range;
	bool has_unread_row; /* `slot` has a row after current_key */
	int64 range_key_count;
	int64 range_delay, keys_until_range;
};

KeyScan *
begin_key_scan(Relation table, Relation index, const List *key, SortSupport comparators)
{
	KeyScan *scan = palloc0(sizeof(KeyScan));
	int last = IndexRelationGetNumberOfKeyAttributes(index) - 1;

	scan->key = key;
	scan->comparators = comparators;
	scan->column_count = last + 1;
	for (int i = 0; i <= last; i++)
	{
		scan->key_columns[i] = find_int_index(key, index->rd_index->indkey.values[i]);
		init_index_key(&scan->keys[i], index, i, BTEqualStrategyNumber, 0);
	}
	init_index_key(&scan->lower_bound, index, last, BTGreaterEqualStrategyNumber, 0);
	scan->range_delay = FIRST_RANGE_DELAY;
	scan->keys_until_range =
		scan->column_count == list_length(key) && !(index->rd_indoption[last] & INDOPTION_DESC)
			? FIRST_RANGE_DELAY
			: PG_INT64_MAX;
	InitNonVacuumableSnapshot(scan->all_versions, GlobalVisTestFor(table));
	scan->scan = begin_index_scan(table, index, &scan->all_versions, scan->column_count);
	scan->slot = table_slot_create(table, NULL);
	return scan;
}

/* Descends the index to current_key, for a range scan if one is due. */
static void
descend_to_key(KeyScan *scan)
{
	ScanKeyData keys[INDEX_MAX_KEYS];

	if (scan->is_in_range)
	{
		scan->range_delay =
			scan->range_key_count < MIN_KEYS_PER_RANGE ? 2 * scan->range_delay : FIRST_RANGE_DELAY;
		scan->keys_until_range = scan->range_key_count < MIN_KEYS_PER_RANGE ? scan->range_delay : 0;
	}
	scan->is_in_range = scan->keys_until_range-- <= 0;
	scan->has_unread_row = false;
	scan->range_key_count = 0;
	for (int i = 0; i < scan->column_count; i++)
	{
		keys[i] =
			scan->is_in_range && i == scan->column_count - 1 ? scan->lower_bound : scan->keys[i];
		keys[i].sk_argument = scan->current_key.values[scan->key_columns[i]];
	}
	index_rescan(scan->scan, keys, scan->column_count, NULL, 0);
}

/* Compares the row in scan->slot with current_key. */
static int
compare_row_with_key(KeyScan *scan)
{
	int order = 0;

	for (int i = 0; order == 0 && i < scan->column_count; i++)
	{
		bool isnull;
		Datum value = slot_getattr(scan->slot, list_nth_int(scan->key, i), &isnull);

		order = ApplySortComparator(value, isnull, scan->current_key.values[i], false,
		                            &scan->comparators[i]);
	}
	return order;
}

/* Advances a range scan to the first row at or after current_key. Returns false if it is too far.
 */
static bool
skip_rows_before_key(KeyScan *scan)
{
	for (int i = 0; i <= MAX_SKIPPED_ROWS && scan->has_unread_row; i++)
	{
		if (compare_row_with_key(scan) >= 0)
			return true;
		scan->has_unread_row = index_getnext_slot(scan->scan, ForwardScanDirection, scan->slot);
	}
	return false;
}

void
seek_source_key(KeyScan *scan, Row key)
{
	scan->current_key = key;
	if (!scan->is_in_range || !skip_rows_before_key(scan))
		descend_to_key(scan);
	scan->range_key_count++;
}

TupleTableSlot *
fetch_key_version(KeyScan *scan)
{
	if (!scan->has_unread_row && !index_getnext_slot(scan->scan, ForwardScanDirection, scan->slot))
		return NULL;
	scan->has_unread_row = scan->is_in_range && compare_row_with_key(scan) > 0;
	return scan->has_unread_row ? NULL : scan->slot;
}

void
end_key_scan(KeyScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->slot);
	index_endscan(scan->scan);
	pfree(scan);
}
