#include "postgres.h"

#include "access/xlog.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "sql/sources/load/load_state.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/util/fence.h"
#include "sql/util/settings.h"

#define FAILURES_TO_BLOCK_SOURCE 3
#define MAX_BACKOFF_MS 30000

/* A table with no replica identity waits this many times its load's duration before a reload. */
#define DELAY_FACTOR 4
#define MIN_RELOAD_DELAY_MS 1000

void
complete_load_stage(Leaf *leaf)
{
	switch (leaf->stage)
	{
		case LEAF_INVALID:
			leaf->stage = LEAF_NEW;
			save_leaf(leaf);
			break;
		case LEAF_NEW:
			leaf->stage = LEAF_PUBLISHED;
			break;
		case LEAF_PUBLISHED:
			leaf->stage = LEAF_AWAITING_WRITERS;
			break;
		case LEAF_AWAITING_WRITERS:
			if (is_in_place(leaf->mirror))
				leaf->wait_sample = request_sample();
			leaf->wait_lsn = request_fence();
			leaf->stage = LEAF_AWAITING_FENCE;
			break;
		case LEAF_LOADING:
			leaf->stage = LEAF_DRAINING;
			break;
		case LEAF_DRAINING:
			finish_load(leaf);
			break;
		case LEAF_AWAITING_FENCE:
		case LEAF_LOADED:
			elog(ERROR, "cannot complete load stage %d of relation %u", leaf->stage, leaf->relid);
	}
}

void
begin_load(Leaf *leaf, const List *key)
{
	static int64 last_load_id;
	MemoryContext old_context = MemoryContextSwitchTo(leaf->mirror->context);

	leaf->key = list_copy(key);
	MemoryContextSwitchTo(old_context);
	leaf->stage = LEAF_LOADING;
	leaf->rows_loaded = 0;
	leaf->has_only_loaded_rows = true;
	leaf->resume_key = NULL;
	leaf->start_time = GetCurrentTimestamp();
	leaf->load_id = last_load_id = Max(last_load_id + 1, leaf->start_time);
}

void
finish_load(Leaf *leaf)
{
	RelationMapEntry *entry = get_leaf_relation_entry(leaf);

	entry->must_delay_reload = false;
	entry->next_reload_time = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(),
		(int64) Max(DELAY_FACTOR * get_elapsed_ms(leaf->start_time), MIN_RELOAD_DELAY_MS));
	leaf->stage = LEAF_LOADED;
	save_leaf(leaf);
	mark_mirror_inconsistent(leaf->mirror);
}

void
reopen_draining_stage(Leaf *leaf)
{
	leaf->stage = Min(leaf->stage, LEAF_DRAINING);
	save_leaf(leaf);
}

void
set_foreign_root_stage(Leaf *leaf, bool is_loaded)
{
	leaf->stage = is_loaded ? LEAF_LOADED : LEAF_NEW;
	save_leaf(leaf);
}

void
cancel_load(Leaf *leaf)
{
	leaf->stage = LEAF_INVALID;
	leaf->task_id = 0;
	save_leaf(leaf);
}

void
record_load_failure(Leaf *leaf, const char *error)
{
	increase_backoff_delay(
		&leaf->backoff, leaf->backoff.failure_count > 0 ? leaf->start_time : GetCurrentTimestamp(),
		MAX_BACKOFF_MS);
	leaf->failed_lsn = GetXLogInsertRecPtr();
	if (leaf->backoff.failure_count >= FAILURES_TO_BLOCK_SOURCE)
		query_catalog("UPDATE freshet.leaf SET last_error = $5, failed_lsn = $6" WHERE_LEAF,
		              LEAF_ARGS(leaf), make_text_arg(error), make_lsn_arg(leaf->failed_lsn));
}

void
invalidate_leaf(Leaf *leaf, const char *reason)
{
	const char *name = get_rel_name(leaf->relid);

	request_schema_check(leaf->mirror);
	free_attr_map(leaf);
	leaf->task_id = leaf->load_id = leaf->worker = 0;
	leaf->needs_worker = false;
	if (is_foreign_root(leaf))
		return;
	/* Before LEAF_LOADING it has no rows to remove. */
	if (leaf->stage < LEAF_LOADING)
	{
		leaf->stage = Min(leaf->stage, LEAF_NEW);
		return;
	}
	if (name != NULL)
		ereport(NOTICE, is_in_place(leaf->mirror)
		                    ? errmsg("recomputing the readers of table \"%s\": %s", name, reason)
		                    : errmsg("reloading table \"%s\": %s", name, reason));
	leaf->rows_loaded = 0;
	cancel_load(leaf);
	record_load_failure(leaf, reason);
	/* There is no load to put off, unless it happens repeatedly. */
	if (is_in_place(leaf->mirror) && leaf->backoff.failure_count == 1)
		leaf->backoff.retry_time = 0;
	mark_mirror_inconsistent(leaf->mirror);
}

void
invalidate_relation_leaves(Oid source_db, Oid relid, const char *reason)
{
	foreach_ptr(Leaf, leaf,
	            OidIsValid(relid) ? get_relation_entry(source_db, relid)->leaves
	                              : list_database_leaves(source_db))
		if (!is_foreign_root(leaf))
			invalidate_leaf(leaf, reason);
}

void
set_resume_key(Leaf *leaf, const StringInfoData *bytes)
{
	MemoryContext old_context = MemoryContextSwitchTo(leaf->mirror->context);

	leaf->resume_key = (bytea *) DatumGetPointer(make_bytea_datum(bytes));
	MemoryContextSwitchTo(old_context);
}

void
apply_load_rate_limit(const Leaf *leaf, int64 row_count, TimestampTz start_time)
{
	SourceDatabase *source_db = get_source_database(leaf->source_db);

	source_db->next_load_time = Max(source_db->next_load_time, start_time) +
	                            row_count * USECS_PER_SEC / settings.max_load_rate;
}
