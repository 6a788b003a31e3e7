/* Applies sorted, weighted rows to a table as deletes, updates and inserts. */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/rel.h"

#include "sql/storage/change.h"
#include "sql/storage/merge.h"

typedef struct MergeState
{
	Sink insert_sink; /* inserts into `store`; must be the first field */
	Store *store;
	Sink *applied; /* receives the rows written, or NULL */

	/*
	 * A user's unique index or exclusion constraint must not see a new row before an old one is
	 * deleted. So if there is one, inserts are deferred to the end, and no UPDATE changes
	 * unique_columns.
	 */
	Change *deferred_inserts;
	List *unique_columns;
} MergeState;

void
report_missing_row(Store *store)
{
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
	        errmsg("could not find the row to delete in table \"%s\"",
	               RelationGetRelationName(store->table)));
}

/*
 * Sets merge->unique_columns to the columns of unique indexes and exclusion constraints, or to all
 * columns if one has an expression or predicate. If there are any, creates merge->deferred_inserts.
 */
static void
collect_unique_columns(MergeState *merge)
{
	const ResultRelInfo *target = merge->store->target;

	for (int i = 0; i < target->ri_NumIndices; i++)
	{
		const IndexInfo *index = target->ri_IndexRelationInfo[i];

		if (!index->ii_Unique && index->ii_ExclusionOps == NULL)
			continue;
		if (index->ii_Expressions != NIL || index->ii_Predicate != NIL)
			merge->unique_columns = make_index_range(merge->store->tupdesc->natts);
		else
			for (int k = 0; k < index->ii_NumIndexKeyAttrs; k++)
				merge->unique_columns = list_append_unique_int(
					merge->unique_columns,
					get_row_column_index(merge->store->table, index->ii_IndexAttrNumbers[k]));
	}
	if (merge->unique_columns != NIL)
		merge->deferred_inserts = create_change(merge->store->tupdesc);
}

static void
emit_applied_row(MergeState *merge, Row row, int64 weight)
{
	if (merge->applied != NULL)
		merge->applied->put(merge->applied, row, weight);
}

/* Sink callback: inserts `weight` copies of `row`. */
static void
insert_row_copies(Sink *sink, Row row, int64 weight)
{
	MergeState *merge = (MergeState *) sink;

	for (int64 i = 0; i < weight; i++)
		insert_store_row(merge->store, row);
	emit_applied_row(merge, row, weight);
}

/*
 * Returns a row of `run` with positive weight that equals `old` in merge->unique_columns, or NULL.
 * An UPDATE to it is cheaper than a DELETE and an INSERT, and is what a trigger expects.
 */
static NetRow *
find_replacement_row(MergeState *merge, const NetRow *old, List *run)
{
	foreach_ptr(NetRow, net_row, run)
		if (net_row->weight > 0 &&
		    are_same_columns(merge->store->tupdesc, merge->unique_columns, old->row, net_row->row))
			return net_row;
	return NULL;
}

/*
 * Removes -old->weight stored copies of old->row. Each is updated to a replacement from `run` if
 * there is one, and otherwise deleted. Adjusts both weights.
 */
static void
remove_row_copies(MergeState *merge, NetRow *old, List *run)
{
	Store *store = merge->store;
	Row stored;

	seek_key(store, old->row);
	while (old->weight < 0)
	{
		NetRow *replacement;

		if (!fetch_next_row(store, &stored))
			report_missing_row(store);
		if (!is_same_row(store->tupdesc, stored, old->row))
			continue;
		old->weight++;
		emit_applied_row(merge, old->row, -1);
		replacement = find_replacement_row(merge, old, run);
		if (replacement == NULL)
			delete_current_row(store);
		else
		{
			replacement->weight--;
			update_current_row(store, replacement->row);
			emit_applied_row(merge, replacement->row, 1);
		}
	}
}

/* RunCallback: applies the negative weights of `run`, then inserts the remaining positive ones. */
static void
merge_run(List *run, void *context)
{
	MergeState *merge = context;
	Sink *insert_sink =
		merge->deferred_inserts != NULL ? &merge->deferred_inserts->sink : &merge->insert_sink;

	foreach_ptr(NetRow, net_row, run)
		if (net_row->weight < 0)
			remove_row_copies(merge, net_row, run);
	foreach_ptr(NetRow, net_row, run)
		if (net_row->weight > 0)
			insert_sink->put(insert_sink, net_row->row, net_row->weight);
}

/* Drains `change` into `store`, and closes `store`. */
static void
merge_sorted_rows(Store *store, Sorter *change, Sink *applied)
{
	MergeState merge = {.insert_sink = {insert_row_copies}, .store = store, .applied = applied};

	collect_unique_columns(&merge);
	drain_sorter(change, false, merge_run, &merge);
	if (merge.deferred_inserts != NULL)
		replay_change_rows(merge.deferred_inserts, &merge.insert_sink);
	free_change(merge.deferred_inserts);
	close_store(store);
}

void
merge_change(Oid table, const IndexKey *key, Sorter *change, Sink *applied)
{
	merge_sorted_rows(open_store(table, key), change, applied);
}

void
merge_full_result(Oid table, const IndexKey *key, Sorter *contents, Sink *applied)
{
	Store *store = open_store(table, key);
	MemoryContext scratch_context = create_scratch_context();
	Row stored;

	seek_all_rows(store);
	while (fetch_next_row(store, &stored))
		put_row(get_sorter_sink(contents), stored, -1, scratch_context);
	MemoryContextDelete(scratch_context);
	merge_sorted_rows(store, contents, applied);
}
