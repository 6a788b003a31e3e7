#include "postgres.h"

#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "sql/operators/plan.h"
#include "sql/refresh/history.h"
#include "sql/refresh/input_state.h"
#include "sql/refresh/progress.h"
#include "sql/refresh/read_offsets.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/engine.h"
#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/worker.h"
#include "sql/sources/load/staging_job.h"
#include "sql/storage/concurrent_index.h"
#include "sql/storage/private_table.h"
#include "sql/util/epoch.h"
#include "sql/util/shmem.h"
#include "sql/util/subtransaction.h"

/* One table of a refresh job. */
typedef struct JobEntry
{
	StreamTable *table;
	JobAction action;
	ErrorData *error;
	List *missing_indexes; /* of MissingIndex */
	MemoryContext context;
} JobEntry;

typedef struct MissingIndex
{
	Oid relid;
	IndexKey *key;
} MissingIndex;

/* SubtransactionCallback. Lists the indexes that a JobEntry needs on its inputs and its table. */
static void
find_missing_indexes(void *argument)
{
	JobEntry *entry = argument;
	StreamTable *table = entry->table;

	limit_lock_waits();
	bind_plan(table, table->state.target_inputs);
	MemoryContextSwitchTo(entry->context);
	if (!has_matching_signature(table))
		invalidate_locator_indexes(table->relid);
	foreach_ptr(Op, op, lappend(list_copy(table->plan->scans), llast(table->plan->stored)))
	{
		if (entry->action != ACTION_CATCH_UP && op->rule == &scan_rule)
			query_catalog("SELECT freshet.ensure_statistics($1)", make_oid_arg(op->table));
		foreach_ptr(IndexKey, key, get_table_index_keys(op))
			if (!has_index(op->table, key))
			{
				MissingIndex *missing = palloc(sizeof(MissingIndex));

				*missing = (MissingIndex){op->table, key};
				entry->missing_indexes = lappend(entry->missing_indexes, missing);
			}
	}
}

/* Compiles the table's plan unless the cached one serves, and finds the missing indexes. */
static void
prepare_job_entry(JobEntry *entry)
{
	StreamTable *table = entry->table;

	if (table->plan == NULL || entry->action != ACTION_CATCH_UP || !has_matching_signature(table))
		entry->error = compile_table_plan(table);
	if (entry->error == NULL)
		entry->error = run_cancelable_subtransaction(find_missing_indexes, entry);
}

/* SubtransactionCallback. Locks the table of a MissingIndex for a concurrent build. */
static void
lock_index_table(void *argument)
{
	limit_lock_waits();
	lock_table_for_index_build(((MissingIndex *) argument)->relid);
}

/* Orders longer keys first, because an index also serves the prefixes of its key. */
static int
compare_index_lengths(const ListCell *a, const ListCell *b)
{
	return list_length(((MissingIndex *) lfirst(b))->key->ordered_columns) -
	       list_length(((MissingIndex *) lfirst(a))->key->ordered_columns);
}

static void
build_missing_indexes(JobEntry *entry)
{
	list_sort(entry->missing_indexes, compare_index_lengths);
	foreach_ptr(MissingIndex, missing, entry->missing_indexes)
		if (entry->error == NULL &&
		    (entry->error = run_cancelable_subtransaction(lock_index_table, missing)) == NULL)
			build_index_concurrently(missing->relid, missing->key);
}

/* SubtransactionCallback. Calls lock_refresh_relations. */
static void
lock_job_table(void *table)
{
	lock_refresh_relations(table);
}

/* Returns why the table must be rebuilt, for the history, or NULL if a delta is possible. */
static const char *
get_rebuild_reason(const StreamTable *table, JobAction action)
{
	if (action == ACTION_RECOMPUTE)
		return "a recomputation was requested";
	if (!is_version_built(table))
		return table->state.built_version == 0 ? "it is new" : "it was redefined";
	return action == ACTION_CATCH_UP && has_valid_read_offsets(table)
	           ? NULL
	           : "a change buffer no longer had its unread changes";
}

/* Publishes the change of a successful refresh, and advances the table's state to `frontier`. */
static void
finish_job_refresh(const Refresh *refresh, JobAction action, InputFrontier frontier)
{
	StreamTable *table = refresh->table;
	TableState *state = &table->state;

	publish_change(&table->output);
	record_refresh(refresh);
	advance_read_offsets(table, state->target_inputs);
	state->built_version = state->version;
	state->frontier = frontier.is_consistent ? frontier.batch_lsn : state->frontier;
	state->applied_lsn = frontier.applied_lsn;
	state->checked_lsn = frontier.checked_lsn;
	state->as_of = table->plan->reads_sources ? refresh->start_time : frontier.as_of;
	if (action == ACTION_RECOMPUTE)
		state->recomputed_lsn = get_watermark_lsn(table);
	/* Neither a build nor an empty delta predicts the duration of the next refresh. */
	if (refresh->rows_in > 0 || (depends_on_clock(table) && refresh->method == REFRESH_DELTA) ||
	    strcmp(get_plan_strategy(table->plan), "full") == 0)
		state->last_refresh_ms = refresh->duration_ms;
	set_state_text(table, &state->last_error, NULL);
}

/* Refreshes the table and sets entry->error. Returns false if its inputs do not allow that. */
static bool
try_refresh_entry(JobEntry *entry, BatchSnapshot snapshot)
{
	StreamTable *table = entry->table;
	Refresh refresh = {.table = table,
	                   .snapshot = snapshot,
	                   .advances_clock = true,
	                   .must_not_modify = entry->action == ACTION_BUILD_STATE,
	                   .reason = get_rebuild_reason(table, entry->action)};
	InputFrontier frontier = get_input_frontier(table);

	if (!are_inputs_readable(table) ||
	    (!frontier.is_consistent && (refresh.reason != NULL || has_pending_changes(table))))
		return false;
	refresh.method = refresh.reason != NULL ? REFRESH_REBUILD : REFRESH_DELTA;
	entry->error = prepare_state_tables(table);
	if (entry->error == NULL)
		entry->error = run_refresh_with_fallback(&refresh);
	if (entry->error == NULL)
		finish_job_refresh(&refresh, entry->action, frontier);
	return true;
}

/* Refreshes one table and saves the outcome. A transient error does not increment job_count. */
static void
run_job_entry(JobEntry *entry, BatchSnapshot snapshot)
{
	StreamTable *table = entry->table;

	if (entry->action == ACTION_CREATE_INDEXES ||
	    table->state.version != table->definition.version || table->definition.is_suspended)
		return;
	if (entry->error == NULL ? !try_refresh_entry(entry, snapshot)
	                         : is_transient_error(entry->error))
		return;
	if (is_refresh_failure(entry->error))
	{
		record_table_error(table, describe_error(entry->error));
		free_table_plan(table);
	}
	table->state.job_count += entry->error == NULL || !is_transient_error(entry->error);
	save_table_state(table);
}

/* Reads is_suspended again. A job keeps the definitions that it began with, but must obey that. */
static void
update_suspensions(const List *tables, Snapshot snapshot)
{
	foreach_ptr(StreamTable, table, are_definitions_stale() ? tables : NIL)
		table->definition.is_suspended =
			query_catalog_as_of(snapshot,
		                        "SELECT FROM freshet.table_definition"
		                        " WHERE stream_table = $1 AND NOT is_suspended",
		                        make_oid_arg(table->relid)) == NIL;
}

/* Refreshes all entries under one snapshot. */
static void
run_job_entries(const List *entries, const List *tables)
{
	TimestampTz as_of = copy_shared_state().as_of;
	BatchSnapshot snapshot;
	Watermark *local_watermark;

	/* The locks come first, or a truncated buffer or a new index could lack the snapshot's rows. */
	foreach_ptr(JobEntry, entry, entries)
		if (entry->error == NULL && entry->action != ACTION_CREATE_INDEXES)
			entry->error = run_cancelable_subtransaction(lock_job_table, entry->table);
	snapshot = register_batch_snapshot();
	AcceptInvalidationMessages();
	update_suspensions(tables, snapshot.tables);
	read_input_state(tables, snapshot.tables);
	local_watermark = &find_source_database(LOCAL_SOURCE_DB)->watermark;
	local_watermark->as_of = Max(local_watermark->as_of, as_of);
	foreach_ptr(JobEntry, entry, entries)
		run_job_entry(entry, snapshot);
	unregister_batch_snapshot(snapshot);
}

/* Compiles the job's tables, builds their indexes, and refreshes them. Dropped ones are skipped. */
static void
run_refresh_job(const Job *job)
{
	List *entries = NIL, *tables = NIL;

	for (size_t i = 0; i < job->n_tables; i++)
	{
		StreamTable *table = find_stream_table(job->tables[i]->relid);
		JobEntry *entry;

		if (table == NULL)
			continue;
		entry = palloc(sizeof(JobEntry));
		*entry = (JobEntry){.table = table,
		                    .action = (JobAction) job->tables[i]->action,
		                    .context = CurrentMemoryContext};
		entries = lappend(entries, entry);
		tables = lappend(tables, table);
	}
	read_input_state(tables, InvalidSnapshot);
	foreach_ptr(JobEntry, entry, entries)
		prepare_job_entry(entry);
	commit_and_start_transaction();
	foreach_ptr(JobEntry, entry, entries)
		build_missing_indexes(entry);
	lock_extension();
	if (lock_epoch(job->epoch))
		run_job_entries(entries, tables);
}

void
run_job(const Job *job)
{
	if (OidIsValid(job->drop_relid))
	{
		ereport(DEBUG1, errmsg("worker is dropping private table %u", job->drop_relid));
		try_drop_private_tables(list_make1_oid(job->drop_relid));
		return;
	}
	open_secondary_engine();
	if (job->staging == NULL)
		run_refresh_job(job);
	else if (lock_epoch(job->epoch))
		run_staging_job(job->staging);
}
