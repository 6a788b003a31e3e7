#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "proto/row_key.h"
#include "sql/sources/in_place/changes.h"
#include "sql/sources/in_place/deferral.h"
#include "sql/sources/in_place/key_scan.h"
#include "sql/sources/in_place/key_sort.h"
#include "sql/sources/in_place/source_checks.h"
#include "sql/sources/in_place/source_indexes.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/edits.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/util/subtransaction.h"

/* A leaf's lock is released after this many keys, so that waiting DDL can run. */
#define KEYS_PER_LOCK 20000

/* Finds the two versions of the rows of one leaf. */
typedef struct KeyLookup
{
	Mirror *mirror;
	XLogRecPtr previous_batch_lsn;
	Snapshot snapshots[2]; /* of the previous batch, and of this one */
	KeySort *rows;         /* those that the messages carried, or NULL */
	MemoryContext row_context;

	Leaf *leaf; /* NULL while none is open */
	int64 key_count;
	Relation table, index;
	KeyScan *scan;
} KeyLookup;

void
queue_changed_key(Mirror *mirror, Row key)
{
	if (mirror->changed_keys == NULL)
		mirror->changed_keys = create_key_sort(mirror);
	mirror->changed_keys->sink.put(&mirror->changed_keys->sink, key, 0);
	mirror->input.lookup_count++;
}

static void
free_changed_keys(Mirror *mirror)
{
	end_key_sort(mirror->changed_keys);
	mirror->changed_keys = NULL;
	mirror->input.lookup_count = 0;
}

void
abandon_changed_keys(Mirror *mirror, const char *reason)
{
	free_changed_keys(mirror);
	end_deferral(mirror);
	discard_change(&mirror->input);
	foreach_ptr(Leaf, leaf, mirror->leaves)
		invalidate_leaf(leaf, reason);
}

Row
copy_source_row(const Leaf *leaf, TupleTableSlot *slot)
{
	TupleDesc tupdesc = leaf->mirror->tupdesc;
	Row row = make_null_row(tupdesc->natts);

	for (int column = 0; column < tupdesc->natts; column++)
	{
		int attnum = list_nth_int(leaf->attr_map->attnums, column);
		Form_pg_attribute attribute = TupleDescAttr(tupdesc, column);

		if (attnum > 0)
			row.values[column] = slot_getattr(slot, attnum, &row.nulls[column]);
		if (row.nulls[column] || attribute->attbyval)
			continue;
		row.values[column] =
			attribute->attlen == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(row.values[column]))
				? PointerGetDatum(
					  detoast_external_attr((struct varlena *) DatumGetPointer(row.values[column])))
				: datumCopy(row.values[column], false, attribute->attlen);
	}
	set_leaf_columns(leaf, row);
	return row;
}

static void
close_lookup_leaf(KeyLookup *lookup)
{
	if (lookup->leaf == NULL)
		return;
	end_key_scan(lookup->scan);
	index_close(lookup->index, AccessShareLock);
	table_close(lookup->table, AccessShareLock);
	lookup->leaf = NULL;
}

/* Locks and checks `leaf`, and starts a scan of its key's index. */
static void
open_lookup_leaf(KeyLookup *lookup, Leaf *leaf)
{
	Relation table = open_source_table(leaf->relid, lookup->snapshots[0]);
	const KeySort *keys = lookup->mirror->changed_keys;

	if (get_attr_map(leaf) == NULL || !equal(get_row_key_columns(table), leaf->key) ||
	    !has_default_key_index(table))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE), errmsg(SCHEMA_CHANGED_REASON));
	lookup->leaf = leaf;
	lookup->key_count = 0;
	lookup->table = table;
	lookup->index = index_open(get_row_key_index(table), AccessShareLock);
	check_index_complete(table, RelationGetRelid(lookup->index), lookup->snapshots[0]);
	lookup->scan = begin_key_scan(table, lookup->index, leaf->key,
	                              keys->keys + keys->key_count - list_length(leaf->key));
}

/* Records the difference between the two versions of the row with `key`. */
static void
record_key_change(KeyLookup *lookup, Row key)
{
	MemoryContext scan_context = CurrentMemoryContext;
	Row versions[2] = {{0}, {0}};
	TupleTableSlot *slot;

	seek_source_key(lookup->scan, key);
	while ((slot = fetch_key_version(lookup->scan)) != NULL)
	{
		MemoryContextSwitchTo(lookup->row_context);
		for (int i = 0; i < 2; i++)
			if (versions[i].values == NULL &&
			    table_tuple_satisfies_snapshot(lookup->table, slot, lookup->snapshots[i]))
				versions[i] = copy_source_row(lookup->leaf, slot);
		MemoryContextSwitchTo(scan_context);
	}
	MemoryContextSwitchTo(lookup->row_context);
	record_row_versions(lookup->mirror, versions[0], versions[1]);
	MemoryContextSwitchTo(scan_context);
	MemoryContextReset(lookup->row_context);
}

/* Opens the leaf of `key` if necessary, and calls record_key_change unless that leaf is invalid. */
static void
look_up_key(KeyLookup *lookup, Row key)
{
	Oid relid = DatumGetObjectId(key.values[list_length(lookup->mirror->input.key)]);

	if (lookup->leaf == NULL || lookup->leaf->relid != relid || ++lookup->key_count > KEYS_PER_LOCK)
	{
		Leaf *leaf = find_leaf(lookup->mirror, relid, LOCAL_SOURCE_DB, InvalidOid);

		close_lookup_leaf(lookup);
		if (leaf == NULL || leaf->stage != LEAF_LOADED)
			return;
		open_lookup_leaf(lookup, leaf);
	}
	record_key_change(lookup, key);
}

/*
 * SubtransactionCallback for a KeyLookup. Merges the sorted keys with the sorted rows, looks up
 * each distinct key, and records the rows that have none of those keys.
 */
static void
merge_keys_with_rows(void *argument)
{
	KeyLookup *lookup = argument;
	KeySort *keys = lookup->mirror->changed_keys;
	Row key, row = {0};
	int64 weight, unused;

	limit_lock_waits();
	lookup->snapshots[0] = lookup->mirror->deferral != NULL
	                           ? register_retained_snapshot(lookup->mirror->deferral->old_snapshot)
	                           : register_stream_snapshot(lookup->previous_batch_lsn);
	lookup->snapshots[1] = register_stream_snapshot(get_batch_lsn());
	if (lookup->snapshots[1] == InvalidSnapshot)
		lookup->snapshots[0] = InvalidSnapshot;
	lookup->row_context = create_scratch_context();
	key = fetch_sorted_row(keys, &unused);
	if (lookup->rows != NULL)
		row = fetch_sorted_row(lookup->rows, &weight);
	while (key.values != NULL || row.values != NULL)
	{
		int order = key.values == NULL   ? -1
		            : row.values == NULL ? 1
		                                 : compare_row_keys(keys, row, key);

		CHECK_FOR_INTERRUPTS();
		if (order < 0)
			record_insert_or_delete(lookup->mirror, row, weight);
		if (order <= 0)
			row = fetch_sorted_row(lookup->rows, &weight);
		else
		{
			look_up_key(lookup, key);
			key = fetch_next_distinct_key(keys);
		}
	}
	close_lookup_leaf(lookup);
	UnregisterSnapshot(lookup->snapshots[0]);
	UnregisterSnapshot(lookup->snapshots[1]);
}

void
resolve_changed_keys(Mirror *mirror, XLogRecPtr previous_batch_lsn)
{
	KeyLookup lookup = {.mirror = mirror, .previous_batch_lsn = previous_batch_lsn};
	ErrorData *error;

	if ((mirror->changed_keys == NULL && mirror->deferral == NULL) ||
	    defer_changes_if_locked(mirror, previous_batch_lsn))
	{
		free_changed_keys(mirror);
		return;
	}
	if (!is_change_empty(mirror->input.change))
	{
		lookup.rows = create_key_sort(mirror);
		replay_change_rows(mirror->input.change, &lookup.rows->sink);
		discard_change(&mirror->input);
	}
	error = run_in_subtransaction(merge_keys_with_rows, &lookup);
	end_key_sort(lookup.rows);
	if (error != NULL)
		abandon_changed_keys(mirror, error->message);
	free_changed_keys(mirror);
	end_deferral(mirror);
}
