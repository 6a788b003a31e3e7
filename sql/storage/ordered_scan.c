/*
 * A btree cannot compare whole positions that have NULLs or mixed directions. So the rows after
 * (a, b) are read in segments: those with a and a later b, and then those with a later a. NULLs
 * match no inequality, so each of these has a second segment, for the other side of the NULLs.
 */
#include "postgres.h"

#include "catalog/pg_index.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "sql/storage/change.h"
#include "sql/storage/ordered_scan.h"

struct OrderedScan
{
	Store *store;
	IndexScanDesc scans[INDEX_MAX_KEYS + 1];                  /* by the number of scan keys */
	ScanKey comparisons[INDEX_MAX_KEYS][BTMaxStrategyNumber]; /* by index column and strategy */
	MemoryContext position_context;

	NullableDatum position[INDEX_MAX_KEYS];
	int64 locator;
	bool is_inclusive;
	int segment; /* the next to read, counting down; twice its column's index, plus 1 for a range */
	bool is_segment_open;
};

SortSupport
prepare_key_order(TupleDesc tupdesc, const IndexKey *key)
{
	SortSupport order = palloc(list_length(key->ordered_columns) * sizeof(SortSupportData));

	for (int i = 0; i < list_length(key->ordered_columns); i++)
		PrepareSortSupportFromOrderingOp(get_column_order(tupdesc, key, i, &order[i]), &order[i]);
	return order;
}

int
compare_positions(SortSupport order, int column_count, Row a, Row b)
{
	int result = 0;

	for (SortSupport key = order; result == 0 && key < order + column_count; key++)
	{
		int column = key->ssup_attno - 1;

		result = ApplySortComparator(a.values[column], a.nulls[column], b.values[column],
		                             b.nulls[column], key);
	}
	return result;
}

OrderedScan *
begin_ordered_scan(Store *store)
{
	OrderedScan *scan = palloc0(sizeof(OrderedScan));

	scan->store = store;
	scan->position_context = create_scratch_context();
	return scan;
}

/* Returns a key that compares the 0-based index_column with `value`. */
static ScanKeyData
make_scan_key(OrderedScan *scan, int index_column, StrategyNumber strategy, Datum value, int flags)
{
	ScanKey *cached = &scan->comparisons[index_column][strategy - 1];
	ScanKeyData key;

	if (*cached == NULL)
	{
		*cached = palloc(sizeof(ScanKeyData));
		init_index_key(*cached, scan->store->index, index_column, strategy, 0);
	}
	key = **cached;
	key.sk_argument = value;
	key.sk_flags = flags;
	return key;
}

/* Starts an index scan for the locator, the position's first prefix_length columns, and last_key.
 */
static void
open_segment(OrderedScan *scan, int prefix_length, const ScanKeyData *last_key)
{
	Store *store = scan->store;
	ScanKeyData keys[INDEX_MAX_KEYS];
	int count = 0;

	if (store->key->has_locator)
		keys[count++] =
			make_scan_key(scan, 0, BTEqualStrategyNumber, Int64GetDatum(scan->locator), 0);
	for (int i = 0; i < prefix_length; i++, count++)
		keys[count] = make_scan_key(scan, count, BTEqualStrategyNumber, scan->position[i].value,
		                            scan->position[i].isnull ? SK_ISNULL | SK_SEARCHNULL : 0);
	if (last_key != NULL)
		keys[count++] = *last_key;
	if (scan->scans[count] == NULL)
		scan->scans[count] =
			begin_index_scan(store->table, store->index, store->estate->es_snapshot, count);
	store->current_scan = scan->scans[count];
	index_rescan(store->current_scan, keys, count, NULL, 0);
	scan->is_segment_open = true;
}

/* Opens scan->segment unless it cannot have rows, and counts it down. */
static void
open_next_segment(OrderedScan *scan)
{
	const Store *store = scan->store;
	int index = scan->segment / 2, index_column = store->key->has_locator + index;
	int options = store->index->rd_indoption[index_column];
	bool is_range = scan->segment-- % 2 == 1, is_null = scan->position[index].isnull;
	bool is_forward = ScanDirectionIsForward(store->direction);
	StrategyNumber strategy = BTEqualStrategyNumber;
	int flags = 0;
	bool is_empty = false;

	if (!is_range)
	{
		is_empty = is_null == (is_forward != ((options & INDOPTION_NULLS_FIRST) != 0));
		flags = SK_ISNULL | (is_null ? SK_SEARCHNOTNULL : SK_SEARCHNULL);
	}
	else if (is_null)
	{
		is_empty = !scan->is_inclusive;
		flags = SK_ISNULL | SK_SEARCHNULL;
	}
	else if (is_forward != ((options & INDOPTION_DESC) != 0))
		strategy = scan->is_inclusive ? BTGreaterEqualStrategyNumber : BTGreaterStrategyNumber;
	else
		strategy = scan->is_inclusive ? BTLessEqualStrategyNumber : BTLessStrategyNumber;
	scan->is_inclusive = false;
	if (!is_empty)
	{
		ScanKeyData key =
			make_scan_key(scan, index_column, strategy, scan->position[index].value, flags);

		open_segment(scan, index, &key);
	}
}

void
seek_position(OrderedScan *scan, Row row, int column_count, ScanDirection direction,
              bool is_inclusive)
{
	Store *store = scan->store;
	MemoryContext old_context = MemoryContextSwitchTo(scan->position_context);

	MemoryContextReset(scan->position_context);
	for (int i = 0; i < column_count; i++)
	{
		int column = list_nth_int(store->key->ordered_columns, i);
		Form_pg_attribute attribute = TupleDescAttr(store->tupdesc, column);

		scan->position[i] =
			(NullableDatum){row.nulls[column] ? 0
		                                      : datumCopy(row.values[column], attribute->attbyval,
		                                                  attribute->attlen),
		                    row.nulls[column]};
	}
	scan->locator = store->key->has_locator ? compute_locator(store->locator, row) : 0;
	scan->is_inclusive = is_inclusive;
	scan->segment = 2 * column_count - 1;
	scan->is_segment_open = false;
	store->direction = direction;
	MemoryContextSwitchTo(store->estate->es_query_cxt);
	if (column_count == 0)
		open_segment(scan, 0, NULL);
	MemoryContextSwitchTo(old_context);
}

bool
fetch_ordered_row(OrderedScan *scan, Row *row)
{
	while (!scan->is_segment_open || !fetch_next_row(scan->store, row))
	{
		MemoryContext old_context;

		scan->is_segment_open = false;
		if (scan->segment < 0)
			return false;
		old_context = MemoryContextSwitchTo(scan->store->estate->es_query_cxt);
		open_next_segment(scan);
		MemoryContextSwitchTo(old_context);
	}
	return true;
}

void
end_ordered_scan(OrderedScan *scan)
{
	for (size_t i = 0; i < lengthof(scan->scans); i++)
		if (scan->scans[i] != NULL)
			index_endscan(scan->scans[i]);
	MemoryContextDelete(scan->position_context);
}
