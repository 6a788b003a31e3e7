#include "postgres.h"

#include "access/table.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "proto/row_key.h"
#include "sql/sources/in_place/changes.h"
#include "sql/sources/in_place/deferral.h"
#include "sql/sources/in_place/key_sort.h"
#include "sql/sources/mirror/edits.h"
#include "sql/storage/sorter.h"

/* The retained snapshot holds back vacuum for this long at most. */
#define MAX_DEFERRAL_MS 10000
#define MAX_DEFERRED_ROWS 200000

typedef struct DeferralSink
{
	Sink sink;
	Mirror *mirror;
} DeferralSink;

/* Returns true if table `relid` or its key's index cannot be locked at once. */
static bool
is_table_locked(Oid relid)
{
	Relation table;
	Oid index;
	bool is_index_locked;

	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return true;
	table = try_table_open(relid, NoLock);
	index = table != NULL ? get_row_key_index(table) : InvalidOid;
	is_index_locked = OidIsValid(index) && !ConditionalLockRelationOid(index, AccessShareLock);
	if (OidIsValid(index) && !is_index_locked)
		UnlockRelationOid(index, AccessShareLock);
	if (table != NULL)
		table_close(table, AccessShareLock);
	return is_index_locked;
}

static bool
is_any_leaf_locked(const Mirror *mirror)
{
	foreach_ptr(Leaf, leaf, mirror->leaves)
		if (is_table_locked(leaf->relid))
			return true;
	return false;
}

/* Sink callback of DeferralSink. */
static void
defer_row(Sink *sink, Row row, int64 weight)
{
	const Mirror *mirror = ((DeferralSink *) sink)->mirror;
	MemoryContext old_context = MemoryContextSwitchTo(mirror->deferral->context);
	NetRow *entry = palloc(sizeof(NetRow));

	*entry = (NetRow){copy_row(mirror->tupdesc, row), weight};
	mirror->deferral->entries = lappend(mirror->deferral->entries, entry);
	MemoryContextSwitchTo(old_context);
}

/* Creates the input's deferral, unless the previous batch has no stream snapshot. */
static void
begin_deferral(Mirror *mirror, XLogRecPtr previous_batch_lsn)
{
	RetainedSnapshot *old_snapshot = retain_stream_snapshot(previous_batch_lsn);
	MemoryContext context;

	if (old_snapshot == NULL)
		return;
	context = AllocSetContextCreate(mirror->context, "freshet deferral", ALLOCSET_DEFAULT_SIZES);
	mirror->deferral = MemoryContextAlloc(context, sizeof(Deferral));
	*mirror->deferral = (Deferral){context, GetCurrentTimestamp(), old_snapshot};
	mark_mirror_inconsistent(mirror);
}

/* Returns true if the deferral can take this batch's keys and change too. */
static bool
is_within_deferral_limits(const Mirror *mirror)
{
	const Input *input = &mirror->input;

	return get_elapsed_ms(mirror->deferral->start_time) < MAX_DEFERRAL_MS &&
	       list_length(mirror->deferral->entries) + input->lookup_count +
	               (input->change != NULL ? input->change->row_count : 0) <=
	           MAX_DEFERRED_ROWS;
}

bool
defer_changes_if_locked(Mirror *mirror, XLogRecPtr previous_batch_lsn)
{
	DeferralSink deferred = {{defer_row}, mirror};
	bool is_locked = is_any_leaf_locked(mirror);
	int64 weight;

	if (is_locked && mirror->deferral == NULL)
		begin_deferral(mirror, previous_batch_lsn);
	if (mirror->deferral == NULL)
		return false;
	if (!is_locked || !is_within_deferral_limits(mirror))
	{
		foreach_ptr(NetRow, entry, mirror->deferral->entries)
			if (entry->weight == 0)
				queue_changed_key(mirror, entry->row);
			else
				record_insert_or_delete(mirror, entry->row, entry->weight);
		return false;
	}
	for (Row key; mirror->changed_keys != NULL &&
	              (key = fetch_sorted_row(mirror->changed_keys, &weight)).values != NULL;)
		defer_row(&deferred.sink, key, 0);
	if (mirror->input.change != NULL)
		replay_change_rows(mirror->input.change, &deferred.sink);
	discard_change(&mirror->input);
	return true;
}

void
end_deferral(Mirror *mirror)
{
	if (mirror->deferral == NULL)
		return;
	release_retained_snapshot(mirror->deferral->old_snapshot);
	MemoryContextDelete(mirror->deferral->context);
	mirror->deferral = NULL;
}
