/*
 * Sorts weighted rows by locator and row hash, and sums the weights of identical rows. The sort
 * makes identical rows adjacent, apart from hash collisions, so no hash table is needed.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "sql/storage/sorter.h"

/* The columns that precede the row in a sorted tuple. The first two are sort keys. */
enum
{
	HEADER_LOCATOR,
	HEADER_HASH,
	HEADER_WEIGHT,
	HEADER_COLUMN_COUNT
};

/* Unless keep_runs_whole is set, a run of this many rows is split at the next change of hash. */
#define RUN_SPLIT_LENGTH 16

struct Sorter
{
	Sink sink; /* adds a row; must be the first field */
	TupleDesc tupdesc;
	Locator *locator;
	Tuplesortstate *sort;
	TupleTableSlot *slot;
};

/* Returns the columns of `slot` that follow the header, without copying them. */
static Row
get_data_columns(TupleTableSlot *slot)
{
	return (Row){slot->tts_values + HEADER_COLUMN_COUNT, slot->tts_isnull + HEADER_COLUMN_COUNT};
}

/* Sink callback: adds `row` to the sort, preceded by its locator, hash and weight. */
static void
add_sorter_row(Sink *sink, Row row, int64 weight)
{
	Sorter *sorter = (Sorter *) sink;
	TupleTableSlot *slot = ExecClearTuple(sorter->slot);

	slot->tts_values[HEADER_LOCATOR] = Int64GetDatum(compute_locator(sorter->locator, row));
	slot->tts_values[HEADER_HASH] = Int64GetDatum(hash_row(sorter->tupdesc, row));
	slot->tts_values[HEADER_WEIGHT] = Int64GetDatum(weight);
	memset(slot->tts_isnull, false, HEADER_COLUMN_COUNT);
	copy_row_values(get_data_columns(slot), row, sorter->tupdesc->natts);
	tuplesort_puttupleslot(sorter->sort, ExecStoreVirtualTuple(slot));
}

Sorter *
create_ordered_sorter(TupleDesc tupdesc, const IndexKey *key)
{
	AttrNumber attnums[INDEX_MAX_KEYS + 1] = {HEADER_LOCATOR + 1};
	Oid operators[INDEX_MAX_KEYS + 1] = {Int8LessOperator}, collations[INDEX_MAX_KEYS + 1] = {0};
	bool nulls_first[INDEX_MAX_KEYS + 1] = {0};
	/* Only the first sort key is compared without deforming the row. */
	int key_count = key->locator_columns != NIL;
	Sorter *sorter = palloc0(sizeof(Sorter));
	Const *int8_column = makeNullConst(INT8OID, -1, InvalidOid);
	TupleDesc sort_tupdesc = make_tupdesc(list_concat(
		list_make3(int8_column, int8_column, int8_column), make_tupdesc_vars(tupdesc, 1)));

	sorter->sink.put = add_sorter_row;
	sorter->tupdesc = tupdesc;
	sorter->locator = create_locator(tupdesc, key->locator_columns);
	sorter->slot = MakeSingleTupleTableSlot(sort_tupdesc, &TTSOpsVirtual);
	foreach_int(column, key->ordered_columns)
	{
		SortSupportData order;

		attnums[key_count] = (AttrNumber) (HEADER_COLUMN_COUNT + column + 1);
		operators[key_count] =
			get_column_order(tupdesc, key, foreach_current_index(column), &order);
		collations[key_count] = order.ssup_collation;
		nulls_first[key_count++] = order.ssup_nulls_first;
	}
	attnums[key_count] = HEADER_HASH + 1;
	operators[key_count++] = Int8LessOperator;
	sorter->sort = tuplesort_begin_heap(sort_tupdesc, key_count, attnums, operators, collations,
	                                    nulls_first, maintenance_work_mem, NULL, TUPLESORT_NONE);
	return sorter;
}

Sorter *
create_sorter(TupleDesc tupdesc, const List *key_columns)
{
	return create_ordered_sorter(tupdesc, &(IndexKey){.locator_columns = (List *) key_columns});
}

Sink *
get_sorter_sink(Sorter *sorter)
{
	return &sorter->sink;
}

/*
 * Adds the weight in `slot` to the identical row of `run`, or appends a new NetRow. Returns the
 * list. Rows arrive in hash order, so only the trailing entries with the same hash are compared.
 */
static List *
add_row_to_run(List *run, TupleDesc tupdesc, TupleTableSlot *slot)
{
	int64 hash = DatumGetInt64(slot->tts_values[HEADER_HASH]);
	int64 weight = DatumGetInt64(slot->tts_values[HEADER_WEIGHT]);
	NetRow *net_row;

	for (int i = list_length(run) - 1; i >= 0 && (net_row = list_nth(run, i))->hash == hash; i--)
		if (is_same_row(tupdesc, net_row->row, get_data_columns(slot)))
		{
			net_row->weight += weight;
			return run;
		}
	net_row = palloc(sizeof(NetRow));
	*net_row = (NetRow){copy_row(tupdesc, get_data_columns(slot)), weight, hash};
	return lappend(run, net_row);
}

void
drain_sorter(Sorter *sorter, bool keep_runs_whole, RunCallback callback, void *context)
{
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(sorter->slot->tts_tupleDescriptor, &TTSOpsMinimalTuple);
	MemoryContext scratch_context = create_scratch_context();
	MemoryContext old_context;
	List *run = NIL;
	Datum locator = 0;

	tuplesort_performsort(sorter->sort);
	old_context = MemoryContextSwitchTo(scratch_context);
	while (tuplesort_gettupleslot(sorter->sort, true, false, slot, NULL))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		if (run != NIL &&
		    (slot->tts_values[HEADER_LOCATOR] != locator ||
		     (!keep_runs_whole && list_length(run) >= RUN_SPLIT_LENGTH &&
		      ((NetRow *) llast(run))->hash != DatumGetInt64(slot->tts_values[HEADER_HASH]))))
		{
			callback(run, context);
			run = NIL;
			MemoryContextReset(scratch_context);
		}
		locator = slot->tts_values[HEADER_LOCATOR];
		run = add_row_to_run(run, sorter->tupdesc, slot);
	}
	if (run != NIL)
		callback(run, context);
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch_context);
	ExecDropSingleTupleTableSlot(slot);
	tuplesort_end(sorter->sort);
}

/* RunCallback: passes the rows of `run` that have nonzero weight to the Sink in `context`. */
static void
emit_run(List *run, void *context)
{
	Sink *sink = context;

	foreach_ptr(NetRow, net_row, run)
		if (net_row->weight != 0)
			sink->put(sink, net_row->row, net_row->weight);
}

void
drain_sorter_to_sink(Sorter *sorter, Sink *sink)
{
	drain_sorter(sorter, false, emit_run, sink);
}

Change *
drain_sorter_to_change(Sorter *sorter)
{
	Change *change = create_change(sorter->tupdesc);

	drain_sorter_to_sink(sorter, &change->sink);
	return change;
}
