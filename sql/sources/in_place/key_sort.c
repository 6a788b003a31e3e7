#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/typcache.h"

#include "sql/sources/in_place/key_sort.h"

/* Sink callback. A temporary file must belong to the transaction, since a batch has many calls. */
static void
put_sorted_row(Sink *sink, Row row, int64 weight)
{
	KeySort *sort = (KeySort *) sink;
	TupleTableSlot *slot = ExecClearTuple(sort->input_slot);
	int column_count = slot->tts_tupleDescriptor->natts - 1;
	ResourceOwner old_owner = CurrentResourceOwner;

	copy_row_values((Row){slot->tts_values, slot->tts_isnull}, row, column_count);
	slot->tts_values[column_count] = Int64GetDatum(weight);
	slot->tts_isnull[column_count] = false;
	CurrentResourceOwner = TopTransactionResourceOwner;
	tuplesort_puttupleslot(sort->sort, ExecStoreVirtualTuple(slot));
	CurrentResourceOwner = old_owner;
}

KeySort *
create_key_sort(const Mirror *mirror)
{
	MemoryContext old_context = MemoryContextSwitchTo(TopTransactionContext);
	TupleDesc tupdesc = append_tupdesc_column(mirror->tupdesc, INT8OID);
	List *columns = list_length(mirror->leaves) > 1
	                    ? lcons_int(list_length(mirror->input.key), list_copy(mirror->input.key))
	                    : mirror->input.key;
	AttrNumber attnums[INDEX_MAX_KEYS + 1];
	Oid operators[INDEX_MAX_KEYS + 1], collations[INDEX_MAX_KEYS + 1];
	KeySort *sort = palloc(sizeof(KeySort));

	*sort = (KeySort){.sink = {put_sorted_row},
	                  .input_slot = MakeSingleTupleTableSlot(tupdesc, &TTSOpsVirtual),
	                  .output_slot = MakeSingleTupleTableSlot(tupdesc, &TTSOpsMinimalTuple),
	                  .previous_slot = MakeSingleTupleTableSlot(tupdesc, &TTSOpsMinimalTuple),
	                  .key_count = list_length(columns),
	                  .keys = palloc(list_length(columns) * sizeof(SortSupportData))};
	foreach_int(column, columns)
	{
		int i = foreach_current_index(column);
		Form_pg_attribute attribute = TupleDescAttr(tupdesc, column);

		attnums[i] = attribute->attnum;
		operators[i] =
			lookup_type_cache(getBaseType(attribute->atttypid), TYPECACHE_LT_OPR)->lt_opr;
		collations[i] = attribute->attcollation;
		sort->keys[i] = (SortSupportData){.ssup_cxt = CurrentMemoryContext,
		                                  .ssup_collation = collations[i],
		                                  .ssup_attno = attnums[i]};
		PrepareSortSupportFromOrderingOp(operators[i], &sort->keys[i]);
	}
	sort->sort =
		tuplesort_begin_heap(tupdesc, sort->key_count, attnums, operators, collations,
	                         (bool[INDEX_MAX_KEYS + 1]){false}, work_mem, NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(old_context);
	return sort;
}

Row
fetch_sorted_row(KeySort *sort, int64 *weight)
{
	TupleTableSlot *slot = sort->previous_slot;
	Row row;

	if (!sort->is_sorted)
		tuplesort_performsort(sort->sort);
	sort->is_sorted = true;
	sort->previous_slot = sort->output_slot;
	sort->output_slot = slot;
	if (!tuplesort_gettupleslot(sort->sort, true, true, slot, NULL))
		return (Row){0};
	row = get_slot_row(slot);
	*weight = DatumGetInt64(row.values[slot->tts_tupleDescriptor->natts - 1]);
	return row;
}

Row
fetch_next_distinct_key(KeySort *sort)
{
	int64 weight;
	Row row;

	do
		row = fetch_sorted_row(sort, &weight);
	while (row.values != NULL &&
	       compare_row_keys(sort, row, get_slot_row(sort->previous_slot)) == 0);
	return row;
}

int
compare_row_keys(const KeySort *sort, Row a, Row b)
{
	int order = 0;

	for (SortSupport key = sort->keys; order == 0 && key < sort->keys + sort->key_count; key++)
		order =
			ApplySortComparator(a.values[key->ssup_attno - 1], a.nulls[key->ssup_attno - 1],
		                        b.values[key->ssup_attno - 1], b.nulls[key->ssup_attno - 1], key);
	return order;
}

void
end_key_sort(KeySort *sort)
{
	if (sort != NULL)
		tuplesort_end(sort->sort);
}
