#include "postgres.h"

#include "utils/memutils.h"

#include "sql/sources/load/load_state.h"
#include "sql/sources/load/staging.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/edits.h"

/*
 * A cluster is a run of edits whose locator prefixes differ by at most MAX_CLUSTER_GAP from one to
 * the next. If it needs MIN_SEEKS_FOR_SCAN lookups, one range scan finds its rows. The scan stops
 * when unedited rows outnumber edited ones by more than INITIAL_MISS_BUDGET.
 */
#define MAX_CLUSTER_GAP 2
#define MIN_SEEKS_FOR_SCAN 3
#define INITIAL_MISS_BUDGET 4

typedef struct Edit
{
	int64 locator;
	int sequence;
	WireAction action;
	Leaf *leaf; /* NULL once the edit has been applied */
	Row row;
	const bool *has_value;
} Edit;

void
queue_edit(Leaf *leaf, WireAction action, Row row, const bool *has_value)
{
	Edit *edit;

	if (leaf->staging_buffer != NULL)
	{
		stage_edit(leaf, action, row);
		return;
	}
	edit = palloc(sizeof(Edit));
	*edit = (Edit){0, list_length(leaf->mirror->edits), action, leaf, row, has_value};
	leaf->has_only_loaded_rows &= action != ACTION(I);
	leaf->mirror->edits = lappend(leaf->mirror->edits, edit);
}

/* Adds the columns from `first` to `last`, inclusive, to mirror->changed_columns. */
static void
mark_columns_changed(Mirror *mirror, int first, int last)
{
	MemoryContext old_context = MemoryContextSwitchTo(TopTransactionContext);

	mirror->changed_columns = bms_add_range(mirror->changed_columns, first, last);
	MemoryContextSwitchTo(old_context);
}

/* Adds `row` with `weight` to the mirror's change, if mirror->records_change is set. */
static void
record_row_change(Mirror *mirror, Row row, int64 weight)
{
	Input *input = &mirror->input;

	if (!mirror->records_change)
		return;
	if (input->change == NULL)
		input->change = create_transaction_change(mirror->tupdesc);
	input->change->sink.put(&input->change->sink, row, weight);
}

/* Index `natts` represents the existence of the row, and so affects even a scan of no columns. */
void
record_insert_or_delete(Mirror *mirror, Row row, int64 weight)
{
	if (!bms_is_member(mirror->tupdesc->natts, mirror->changed_columns))
		mark_columns_changed(mirror, 0, mirror->tupdesc->natts);
	record_row_change(mirror, row, weight);
}

typedef struct LoadedRowSink
{
	Sink sink;
	Mirror *mirror;
} LoadedRowSink;

/* Sink callback of LoadedRowSink. */
static void
record_loaded_row(Sink *sink, Row row, int64 weight)
{
	record_row_change(((LoadedRowSink *) sink)->mirror, row, weight);
}

void
record_loaded_rows(Mirror *mirror, Change *rows)
{
	replay_change_rows(rows, &(&(LoadedRowSink){{record_loaded_row}, mirror})->sink);
}

/* Inserts `row` into `store`, and records that in the mirror's change. */
static void
insert_row(Mirror *mirror, Store *store, Row row)
{
	record_insert_or_delete(mirror, row, 1);
	insert_store_row(store, row);
}

void
delete_mirror_row(Mirror *mirror, Store *store, Row stored)
{
	record_insert_or_delete(mirror, stored, -1);
	delete_current_row(store);
}

bool
record_row_versions(Mirror *mirror, Row old, Row new)
{
	bool is_changed = false;

	if (old.values == NULL || new.values == NULL)
	{
		if (old.values != new.values)
			record_insert_or_delete(mirror, old.values != NULL ? old : new,
			                        old.values != NULL ? -1 : 1);
		return old.values != new.values;
	}
	for (int column = 0; column < mirror->tupdesc->natts; column++)
		if (!is_same_value(mirror->tupdesc, column, old, new))
		{
			is_changed = true;
			if (!bms_is_member(column, mirror->changed_columns))
				mark_columns_changed(mirror, column, column);
		}
	if (!is_changed)
		return false;
	record_row_change(mirror, old, -1);
	record_row_change(mirror, new, 1);
	return true;
}

/*
 * Advances `store` to the next row that is the same source row as `row`. Returns false at the end.
 */
static bool
fetch_next_match(Store *store, const Leaf *leaf, Row row, Row *stored)
{
	while (fetch_next_row(store, stored))
		if (is_same_source_row(leaf, *stored, row))
			return true;
	return false;
}

/*
 * Applies the net effect of `edits`, which all have one key. `stored_row` is the mirror's row, or
 * NULL if it has not been looked up. Returns false if an edit contradicts a consistent mirror. In
 * an inconsistent mirror, rows may be missing or ahead of the stream, so each edit is applied as
 * far as possible, and later edits correct the rest.
 */
static bool
apply_keyed_edits(Leaf *leaf, Store *store, List *edits, const Row *stored_row)
{
	Mirror *mirror = leaf->mirror;
	const Edit *first = linitial(edits);
	Row row = make_null_row(mirror->tupdesc->natts);
	Row stored = stored_row != NULL ? *stored_row : row;
	bool existed = stored_row != NULL, exists;

	if (!existed && (first->action != ACTION(I) || !mirror->is_consistent))
	{
		seek_key(store, first->row);
		existed = fetch_next_match(store, leaf, first->row, &stored);
	}
	if (existed)
		copy_row_values(row, stored, mirror->tupdesc->natts);
	exists = existed;
	foreach_ptr(Edit, edit, edits)
	{
		if (mirror->is_consistent && exists == (edit->action == ACTION(I)))
			return false;
		exists = edit->action == ACTION(I) || (edit->action == ACTION(DI) && exists);
		for (int column = 0; exists && column < mirror->tupdesc->natts; column++)
			if (edit->has_value == NULL || edit->has_value[column])
			{
				row.values[column] = edit->row.values[column];
				row.nulls[column] = edit->row.nulls[column];
			}
	}
	if (existed && exists && record_row_versions(mirror, stored, row))
		update_current_row(store, row);
	else if (existed && !exists)
		delete_mirror_row(mirror, store, stored);
	else if (exists && !existed)
		insert_row(mirror, store, row);
	return true;
}

/*
 * Inserts or deletes the net number of copies of the row that all `edits` share. Returns false if
 * the mirror has too few copies to delete.
 */
static bool
apply_keyless_edits(Leaf *leaf, Store *store, List *edits)
{
	Row row = ((Edit *) linitial(edits))->row;
	Row stored;
	int net_count = 0;

	foreach_ptr(Edit, edit, edits)
		net_count += edit->action == ACTION(I) ? 1 : -1;
	for (; net_count > 0; net_count--)
		insert_row(leaf->mirror, store, row);
	if (net_count < 0)
		seek_key(store, row);
	for (; net_count < 0 && fetch_next_match(store, leaf, row, &stored); net_count++)
		delete_mirror_row(leaf->mirror, store, stored);
	return net_count == 0;
}

/*
 * Applies the edit at index `start` and the later edits of the same row, and invalidates the leaf
 * on a mismatch. `stored_row` is the current row of `store`, or NULL if it has not been looked up.
 */
static void
apply_row_edits(Store *store, List *edits, int start, const Row *stored_row)
{
	const Edit *first = list_nth(edits, start);
	Leaf *leaf = first->leaf;
	List *row_edits = NIL;

	for (int i = start; i < list_length(edits); i++)
	{
		Edit *edit = list_nth(edits, i);

		if (edit->locator != first->locator)
			break;
		if (edit == first ||
		    (edit->leaf == leaf && is_same_source_row(leaf, edit->row, first->row)))
		{
			edit->leaf = NULL;
			row_edits = lappend(row_edits, edit);
		}
	}
	if (leaf->stage >= LEAF_LOADING &&
	    !(leaf->key != NIL ? apply_keyed_edits(leaf, store, row_edits, stored_row)
	                       : apply_keyless_edits(leaf, store, row_edits)))
		invalidate_leaf(leaf, ROW_MISMATCH_REASON);
}

/* Returns the index of the first unapplied keyed edit of `row` in [start, end), or -1. */
static int
find_edit(Store *store, List *edits, int start, int end, Row row)
{
	int64 locator = compute_locator(store->locator, row);

	for (int upper = end; start < upper;)
	{
		int middle = start + (upper - start) / 2;

		if (((Edit *) list_nth(edits, middle))->locator < locator)
			start = middle + 1;
		else
			upper = middle;
	}
	for (const Edit *edit; start < end && (edit = list_nth(edits, start))->locator == locator;
	     start++)
		if (edit->leaf != NULL && edit->leaf->key != NIL &&
		    is_same_source_row(edit->leaf, edit->row, row))
			return start;
	return -1;
}

/*
 * Applies those edits in [start, end) whose rows one index range scan finds. That is cheaper than
 * an index descent for each row, unless few of the scanned rows have edits.
 */
static void
apply_edits_in_one_scan(Store *store, List *edits, int start, int end)
{
	const Edit *first = list_nth(edits, start), *last = list_nth(edits, end - 1);
	int miss_budget = INITIAL_MISS_BUDGET;
	Row stored;

	if (store->key->has_locator || first->row.nulls[0] || last->row.nulls[0])
		return;
	seek_key_range(store, first->row.values[0], last->row.values[0]);
	while (miss_budget >= 0 && fetch_next_row(store, &stored))
	{
		int edit_index = find_edit(store, edits, start, end, stored);

		miss_budget += edit_index >= 0 ? 1 : -1;
		if (edit_index >= 0)
			apply_row_edits(store, edits, edit_index, &stored);
		MemoryContextReset(CurrentMemoryContext);
	}
}

/* Applies the cluster of edits that begins at index `start`, and returns the index after it. */
static int
apply_adjacent_edits(Store *store, List *edits, int start)
{
	int end = start, seek_count = 0;

	for (uint64 previous_prefix = 0; end < list_length(edits); end++)
	{
		const Edit *edit = list_nth(edits, end);
		uint64 prefix = get_locator_prefix(store->locator, edit->locator);

		if (end > start && prefix - previous_prefix > MAX_CLUSTER_GAP)
			break;
		previous_prefix = prefix;
		seek_count += edit->action != ACTION(I);
	}
	if (seek_count >= MIN_SEEKS_FOR_SCAN)
		apply_edits_in_one_scan(store, edits, start, end);
	for (int i = start; i < end; i++)
		if (((Edit *) list_nth(edits, i))->leaf != NULL)
		{
			apply_row_edits(store, edits, i, NULL);
			MemoryContextReset(CurrentMemoryContext);
		}
	return end;
}

/*
 * list_sort comparator. Orders edits by locator, and then in the order in which they were queued.
 */
static int
compare_edits(const ListCell *a, const ListCell *b)
{
	const Edit *left = lfirst(a), *right = lfirst(b);

	if (left->locator != right->locator)
		return left->locator < right->locator ? -1 : 1;
	return left->sequence - right->sequence;
}

void
apply_edits(Mirror *mirror)
{
	List *edits = mirror->edits;
	MemoryContext scratch, old_context;
	Store *store;

	if (edits == NIL)
		return;
	mirror->edits = NIL;
	store = open_store(mirror->input.relid, mirror->index);
	scratch = create_scratch_context();
	old_context = MemoryContextSwitchTo(scratch);
	foreach_ptr(Edit, edit, edits)
	{
		edit->locator = compute_locator(store->locator, edit->row);
		MemoryContextReset(scratch);
	}
	list_sort(edits, compare_edits);
	for (int next = 0; next < list_length(edits);)
		next = apply_adjacent_edits(store, edits, next);
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
	close_store(store);
}

void
apply_all_edits(void)
{
	foreach_ptr(Mirror, mirror, get_mirrors())
		apply_edits(mirror);
}

bool
fetch_mirror_row(Leaf *leaf, Row key, Row *result)
{
	Mirror *mirror = leaf->mirror;
	Store *store;
	bool exists;

	apply_edits(mirror);
	store = open_store(mirror->input.relid, mirror->index);
	seek_key(store, key);
	exists = fetch_next_match(store, leaf, key, result);
	if (exists)
		*result = copy_row(mirror->tupdesc, *result);
	close_store(store);
	return exists;
}
