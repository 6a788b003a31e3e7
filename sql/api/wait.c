#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/condition_variable.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "sql/api/wait.h"
#include "sql/refresh/input_state.h"
#include "sql/scheduler/engine.h"
#include "sql/scheduler/graph.h"
#include "sql/sources/source_database.h"
#include "sql/util/engine_state.h"
#include "sql/util/fence.h"

#define FIRST_CHECK_MS 50
#define RECHECK_MS 200
/* A wait with no timeout gives an applier this long to start. */
#define APPLIER_START_MS 5000

Wait
make_table_wait(const char *function_name, SyncGoal goal, Oid table)
{
	return (Wait){.function_name = function_name,
	              .goal = goal,
	              .lsn = GetXLogInsertRecPtr(),
	              .request.table = table,
	              .deadline = DT_NOEND,
	              .applier_deadline =
	                  TimestampTzPlusMilliseconds(GetCurrentTimestamp(), APPLIER_START_MS)};
}

void
check_wait_allowed(const char *function_name, bool has_written)
{
	const char *condition = NULL;

	if (IsolationUsesXactSnapshot())
		condition = "above READ COMMITTED";
	else if (has_written)
		condition = "after a write in the same transaction";
	else if (RecoveryInProgress())
		condition = "on a standby";
	if (condition != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
		        errmsg("freshet.%s cannot work %s", function_name, condition),
		        errhint("Call it on the primary, in a transaction of its own."));
}

/* Returns the tables that `wait` is for. One that has been dropped is not among them. */
static List *
list_awaited_tables(const Wait *wait)
{
	List *tables = NIL;

	if (OidIsValid(wait->request.table))
		return find_stream_tables(list_make1_oid(wait->request.table));
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (is_continuous_table(table) && !table->definition.is_suspended)
			tables = lappend(tables, table);
	return tables;
}

/*
 * Reads the committed state, of all tables if `reads_all_states`, and returns the awaited tables
 * that have not reached the goal.
 */
static List *
find_lagging_tables(const Wait *wait, bool reads_all_states)
{
	List *tables, *lagging_tables = NIL;
	Snapshot snapshot;

	open_secondary_engine();
	tables = list_awaited_tables(wait);
	snapshot = RegisterSnapshot(GetTransactionSnapshot());
	if (wait->goal == GOAL_RELOADED)
		read_input_state(tables, snapshot);
	else
		read_source_databases(snapshot);
	if (reads_all_states)
		read_all_table_states(snapshot);
	else if (tables != NIL)
		read_table_state(linitial(tables), snapshot);
	UnregisterSnapshot(snapshot);
	/* A DROP under an old snapshot does not invalidate the cached definitions. */
	foreach_ptr(StreamTable, table, tables)
		if (!has_reached_sync_goal(table, wait->goal, wait->lsn) &&
		    get_rel_name(table->relid) != NULL)
			lagging_tables = lappend(lagging_tables, table);
	return lagging_tables;
}

/* Returns the OIDs of `tables`, and of the upstream tables that they wait for. */
static List *
list_awaited_relids(const List *tables, bool is_named)
{
	List *relids = NIL;

	/* Until the engine has assigned a table's inputs, its definition says what it reads. */
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (table->state.target_inputs == NIL)
			set_state_list(table, &table->state.target_inputs, table->definition.sources);
	foreach_ptr(StreamTable, table, tables)
	{
		List *inactive_tables = NIL;

		relids = lappend_oid(relids, table->relid);
		foreach_ptr(StreamTable, upstream,
		            find_stale_upstream_tables(table, is_named, &inactive_tables))
			relids = lappend_oid(relids, upstream->relid);
		foreach_ptr(StreamTable, upstream, inactive_tables)
			if (is_named || !is_version_built(upstream))
				relids = lappend_oid(relids, upstream->relid);
	}
	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	return relids;
}

/* Raises an error with the reason if `lagging_tables` cannot catch up, or if `is_timed_out`. */
static void
check_wait_reason(const Wait *wait, const List *lagging_tables, bool is_timed_out)
{
	Argument relids = make_array_arg(
		list_awaited_relids(lagging_tables, OidIsValid(wait->request.table)), OIDOID);
	List *source_dbs = get_list_column(
		linitial(query_catalog("SELECT array_agg(DISTINCT source_db) FROM freshet.table_source_db"
	                           " WHERE stream_table = ANY ($1)",
	                           relids)),
		0);
	const Row *reason = linitial(query_catalog(
		"SELECT * FROM freshet.get_wait_reason($1, $2, $3, $4, $5, $6, $7, $8)",
		make_oid_arg(wait->request.table), relids, make_array_arg(source_dbs, OIDOID),
		make_lsn_arg(wait->lsn), make_bool_arg(get_min_watermark(source_dbs).lsn >= wait->lsn),
		make_bool_arg(wait->goal == GOAL_RELOADED), make_oid_arg(GetUserId()),
		make_bool_arg(is_timed_out)));

	if (DatumGetBool(reason->values[0]))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("%s", get_text_column(reason, 1)));
	if (is_timed_out)
		ereport(
			ERROR, errcode(ERRCODE_QUERY_CANCELED),
			errmsg("freshet.%s timed out: %s", wait->function_name, get_text_column(reason, 1)));
}

/* Returns true if the catalog shows the goal as reached. If not, it can check for the reason. */
static bool
poll_tables(const Wait *wait, bool checks_reason, bool is_timed_out)
{
	MemoryContext scratch = create_scratch_context();
	MemoryContext old_context = MemoryContextSwitchTo(scratch);
	List *lagging_tables =
		find_lagging_tables(wait, checks_reason || !OidIsValid(wait->request.table));

	if (lagging_tables != NIL && checks_reason)
		check_wait_reason(wait, lagging_tables, is_timed_out);
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
	InvalidateCatalogSnapshot();
	return lagging_tables == NIL;
}

/*
 * Invalidates the cached definitions, unless that of the named table `relid` is current. A commit
 * is visible before its invalidations are sent, so the caller may have seen one that the cache has
 * not.
 */
static void
recheck_cached_definitions(Oid relid)
{
	const StreamTable *table = is_engine_open() ? find_stream_table(relid) : NULL;

	if (table == NULL || !is_cached_version_current(table))
		invalidate_definitions();
}

/* While all tables are in the main lane, shared memory suffices, and the catalog is rarely read. */
void
wait_for_tables(Wait wait)
{
	TimestampTz next_check_time =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), FIRST_CHECK_MS);
	uint32 commit_count = copy_shared_state().commit_count - 1;

	recheck_cached_definitions(wait.request.table);
	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		ApplierSharedState state;
		bool is_watermark_enough, is_timed_out;

		ConditionVariablePrepareToSleep(get_commit_condition());
		submit_sync_request(wait.request);
		request_fence_after_lsn(wait.lsn);
		state = copy_shared_state();
		is_watermark_enough = state.all_in_main_lane && !OidIsValid(wait.request.table);
		is_timed_out =
			now >= wait.deadline || (state.applier_pid == 0 && now >= wait.applier_deadline);
		if (is_watermark_enough && state.watermark_lsn >= wait.lsn)
			break;
		if (is_timed_out || now >= next_check_time)
		{
			if (poll_tables(&wait, true, is_timed_out))
				break;
			next_check_time = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RECHECK_MS);
		}
		else if (!is_watermark_enough && state.commit_count != commit_count &&
		         poll_tables(&wait, false, false))
			break;
		if (state.applier_pid != 0 && !TIMESTAMP_IS_NOEND(wait.applier_deadline))
			wait.applier_deadline = TimestampTzPlusMilliseconds(now, APPLIER_START_MS);
		commit_count = state.commit_count;
		ConditionVariableTimedSleep(
			get_commit_condition(),
			TimestampDifferenceMilliseconds(now, Min(next_check_time, wait.deadline)),
			PG_WAIT_EXTENSION);
	}
	ConditionVariableCancelSleep();
}
