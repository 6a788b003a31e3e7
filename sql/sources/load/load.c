#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/sources/in_place/in_place.h"
#include "sql/sources/in_place/leaf_changes.h"
#include "sql/sources/load/load.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/load/local_load.h"
#include "sql/sources/load/staging.h"
#include "sql/sources/load/staging_job.h"
#include "sql/sources/mirror/edits.h"
#include "sql/storage/relation_size.h"
#include "sql/util/fence.h"
#include "sql/util/lock_budget.h"

/* A larger mirror whose leaves are all invalid is replaced, since emptying it costs more. */
#define MAX_PAGES_TO_EMPTY 256

/*
 * Returns when `leaf` may take its next step. A later call of freshet.sync overrides the backoff.
 */
static TimestampTz
get_next_step_time(const Leaf *leaf)
{
	const RelationMapEntry *entry = get_leaf_relation_entry(leaf);
	bool is_awaited = leaf->failed_lsn != InvalidXLogRecPtr && leaf->failed_lsn < get_sync_lsn();
	TimestampTz retry_time = is_awaited ? 0 : leaf->backoff.retry_time;

	if (leaf->stage == LEAF_NEW && entry->must_delay_reload)
		return Max(leaf->backoff.retry_time, entry->next_reload_time);
	return Max(retry_time, leaf->stage >= LEAF_AWAITING_FENCE
	                           ? get_source_database(leaf->source_db)->next_load_time
	                           : 0);
}

/* Returns true if the load of `leaf` is unfinished, and does not wait for a fence. */
static bool
has_next_step(const Leaf *leaf)
{
	return leaf->stage != LEAF_INVALID && leaf->stage != LEAF_LOADED && !is_foreign_root(leaf) &&
	       (leaf->stage != LEAF_AWAITING_FENCE ||
	        get_source_database(leaf->source_db)->watermark.lsn >= leaf->wait_lsn);
}

bool
is_load_step_due(const Leaf *leaf)
{
	return has_next_step(leaf) && GetCurrentTimestamp() >= get_next_step_time(leaf);
}

/* Waits for the worker that reads a keyless leaf, or applies its staged rows. Returns a delay. */
static int
run_staging_step(Leaf *leaf, TimestampTz deadline)
{
	TimestampTz start_time = GetCurrentTimestamp();
	int64 rows_loaded = leaf->rows_loaded;

	if (leaf->stage == LEAF_LOADING && !poll_staging_job(leaf))
		return NO_TIMER;
	if (leaf->stage == LEAF_LOADING)
		complete_load_stage(leaf);
	if (apply_staged_changes(leaf, deadline))
		finish_load(leaf);
	else
		save_leaf(leaf);
	apply_load_rate_limit(leaf, Max(leaf->rows_loaded - rows_loaded, 0), start_time);
	return 0;
}

/*
 * Runs the next step of `leaf` if it is due, or asks the applier to if it needs a remote server.
 * Returns the milliseconds until the step after that, or NO_TIMER.
 */
static int
advance_leaf(Leaf *leaf, TimestampTz deadline)
{
	if (!has_next_step(leaf))
		return NO_TIMER;
	if (!is_load_step_due(leaf))
		return (int) TimestampDifferenceMilliseconds(GetCurrentTimestamp(),
		                                             get_next_step_time(leaf));
	if (leaf->source_db != LOCAL_SOURCE_DB &&
	    !(is_leaf_staging(leaf) && leaf->stage == LEAF_DRAINING))
	{
		get_source_database(leaf->source_db)->has_remote_task = true;
		return NO_TIMER;
	}
	if (GetCurrentTimestamp() >= deadline || !has_lock_budget(0))
		return 0;
	return is_leaf_staging(leaf) ? run_staging_step(leaf, deadline)
	                             : run_local_step(leaf, deadline);
}

/* Removes the rows of the invalid leaves of `mirror`. Returns true if more work is left. */
static bool
clear_invalid_leaves(Mirror *mirror, TimestampTz deadline)
{
	List *invalid_leaves = NIL;
	bool needs_full_reload = true;

	foreach_ptr(Leaf, leaf, mirror->leaves)
		if (leaf->stage == LEAF_INVALID)
		{
			invalid_leaves = lappend(invalid_leaves, leaf);
			needs_full_reload &= leaf->is_referenced;
		}
		else
			needs_full_reload &= is_foreign_root(leaf);
	if (invalid_leaves == NIL)
		return false;
	foreach_ptr(Leaf, leaf, is_in_place(mirror) ? invalid_leaves : NIL)
		record_leaf_removal(leaf);
	if (!is_in_place(mirror) && needs_full_reload && mirror->was_consistent &&
	    count_pages_with_toast(mirror->input.relid) > MAX_PAGES_TO_EMPTY)
	{
		mark_mirror_obsolete(mirror);
		return true;
	}
	foreach_ptr(Leaf, leaf, invalid_leaves)
		if (!is_in_place(mirror) && (!has_lock_budget(0) || !remove_leaf_rows(leaf, deadline)))
			return true;
		else if (leaf->is_referenced)
			complete_load_stage(leaf);
		else
			remove_leaf(leaf);
	return false;
}

int
advance_mirror_loads(void)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), CHUNK_DURATION_MS);
	int delay_ms = maintain_xmin_holder();

	foreach_ptr(Mirror, mirror, get_mirrors())
	{
		if (mirror->is_consistent || mirror->is_obsolete)
			continue;
		if (clear_invalid_leaves(mirror, deadline))
			delay_ms = 0;
		foreach_ptr(Leaf, leaf, mirror->leaves)
			delay_ms = choose_shorter_delay(delay_ms, advance_leaf(leaf, deadline));
	}
	foreach_ptr(Mirror, mirror, get_mirrors())
	{
		update_mirror_consistency(mirror);
		publish_mirror_change(mirror);
	}
	return delay_ms;
}
