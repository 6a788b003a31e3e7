#include "postgres.h"

#include "access/table.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "sql/compiler/compiler.h"
#include "sql/compiler/relative_time.h"
#include "sql/refresh/costs.h"
#include "sql/refresh/refresh.h"
#include "sql/refresh/table_plan.h"
#include "sql/refresh/thresholds.h"
#include "sql/sources/in_place/source_checks.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/sources/source_database.h"
#include "sql/storage/private_table.h"
#include "sql/storage/write_guard.h"
#include "sql/util/backoff.h"
#include "sql/util/engine_state.h"
#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

/* Locks `relid`, if it is valid, with a short lock_timeout. */
static void
lock_relation_with_timeout(Oid relid, LOCKMODE mode)
{
	int guc_nest_level;

	if (!OidIsValid(relid) || ConditionalLockRelationOid(relid, mode))
		return;
	guc_nest_level = NewGUCNestLevel();
	limit_lock_waits();
	LockRelationOid(relid, mode);
	AtEOXact_GUC(false, guc_nest_level);
}

void
lock_refresh_relations(const StreamTable *table)
{
	lock_relation_with_timeout(table->relid, RowExclusiveLock);
	/* Stored composite values must not outlive their type's definition within a refresh. */
	foreach_oid(relid, table->plan != NULL ? table->plan->composite_relations : NIL)
		lock_relation_with_timeout(relid, AccessShareLock);
	foreach_oid(relid, list_union_oid(table->state.inputs, table->state.target_inputs))
	{
		const Input *input = find_input(relid);

		lock_relation_with_timeout(relid, AccessShareLock);
		if (input != NULL && !table->state.in_main_lane)
			lock_relation_with_timeout(input->buffer.relid, AccessShareLock);
	}
}

/* Returns the scans that read their source in place, or only those of them that a delta reads. */
static List *
list_scans_in_place(const StreamPlan *plan, bool only_probed)
{
	List *scans = NIL;

	foreach_ptr(ScanOp, scan, plan->scans)
		if (is_read_in_place(&scan->op) && (scan->is_probed || !only_probed))
			scans = lappend(scans, scan);
	return scans;
}

void
lock_plan_sources(const StreamPlan *plan, bool only_probed)
{
	foreach_ptr(ScanOp, scan, list_scans_in_place(plan, only_probed))
	{
		lock_relation_with_timeout(scan->source, AccessShareLock);
		foreach_oid(relid, scan->source_tables)
			lock_relation_with_timeout(relid, AccessShareLock);
		lock_scan_sources(scan, plan->snapshot.sources);
	}
}

/* Checks that the table has its query's column types, and marks it populated. */
static void
prepare_output_table(const StreamTable *table)
{
	Relation relation = table_open(table->relid, NoLock);
	List *actual = make_row_expressions(relation);
	TupleDesc expected = table->plan->original_query_op->tupdesc;
	bool is_match = list_length(actual) == expected->natts;
	bool is_populated = relation->rd_rel->relispopulated;

	foreach_ptr(Var, column, actual)
		is_match = is_match && column->vartype ==
		                           TupleDescAttr(expected, foreach_current_index(column))->atttypid;
	if (!is_match)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		        errmsg("columns of stream table \"%s\" do not match its query",
		               RelationGetRelationName(relation)),
		        errhint("Set its query again with freshet.alter_stream_table."));
	table_close(relation, NoLock);
	if (!is_populated)
		set_relation_populated(table->relid, true);
}

/*
 * Raises a transient error if the plan's fingerprint, or the version of the table or of one that it
 * reads, has changed. Some rows may then have a replaced function's results, or other columns.
 */
static void
check_definition_unchanged(const StreamTable *table)
{
	AcceptInvalidationMessages();
	if (table->plan->fingerprint.value != table->state.fingerprint || is_plan_obsolete(table->plan))
		report_redefinition(table->relid);
	foreach_ptr(StreamTable, used,
	            are_definitions_stale() ? lappend(get_upstream_tables(table), (StreamTable *) table)
	                                    : NIL)
		if (!is_cached_version_current(used))
			report_redefinition(used->relid);
}

/*
 * Gives each scan its input's change: this transaction's in the main lane, and else the buffer's.
 */
static void
set_scan_changes(Refresh *refresh)
{
	const TableState *state = &refresh->table->state;

	foreach_ptr(ScanOp, scan, refresh->table->plan->scans)
	{
		const Input *input = find_input(list_nth_oid(state->inputs, foreach_current_index(scan)));
		int64 read_offset = state->read_offsets[foreach_current_index(scan)];

		if (state->in_main_lane && !is_change_empty(input->change))
			scan->op.change = project_scan_change(scan, input->change);
		else if (!state->in_main_lane && read_offset < input->serial)
			scan->op.change = read_buffered_change(input, scan, read_offset, refresh->snapshot);
		refresh->rows_in += scan->op.change != NULL ? scan->op.change->row_count : 0;
		refresh->rows_in += scan->has_removed_leaves;
		refresh->has_removed_leaves |= scan->has_removed_leaves;
		if (scan->has_removed_leaves && !scan->has_leaf_state)
		{
			refresh->method = REFRESH_REBUILD;
			refresh->reason = "a partition was removed";
		}
	}
}

/* Sink callback. Counts a changed row of the table, and keeps it if other tables read this one. */
static void
record_output_row(Sink *sink, Row row, int64 weight)
{
	Refresh *refresh = (Refresh *) sink;
	Change *change = refresh->table->output.change;

	if (refresh->must_not_modify)
		ereport(
			ERROR, errcode(ERRCODE_REFRESH_DECLINED),
			errmsg("initial build would modify stream table \"%s\" before its scheduled refresh",
		           get_rel_name(refresh->table->relid)));
	refresh->rows_out += weight > 0 ? weight : -weight;
	if (change != NULL)
		change->sink.put(&change->sink, row, weight);
}

static void
check_join_width(StreamTable *table)
{
	int join_width = get_max_join_width(table->plan, false);

	if (join_width > settings.deep_join_threshold)
		record_violation(table, DEEP_JOIN, join_width);
}

/* Runs the plan by refresh->method, as the table's owner. */
static void
execute_plan(Refresh *refresh)
{
	static void (*const methods[])(StreamPlan *,
	                               Sink *) = {[REFRESH_DELTA] = apply_plan_delta,
	                                          [REFRESH_REBUILD] = rebuild_plan_state,
	                                          [REFRESH_RECOMPUTE] = recompute_plan_result};
	StreamTable *table = refresh->table;
	StreamPlan *plan = table->plan;
	List *source_scans = list_scans_in_place(plan, refresh->method == REFRESH_DELTA);
	SavedUserContext saved_user;

	if (refresh->limit_ms > 0 && refresh->min_expected_ms > refresh->limit_ms)
		ereport(ERROR, errcode(ERRCODE_REFRESH_DECLINED),
		        errmsg("estimated refresh time of stream table \"%s\" (%.0f ms) exceeds the limit "
		               "of %.0f ms",
		               get_rel_name(table->relid), refresh->expected_ms, refresh->limit_ms));
	check_write_guard(table->relid);
	prepare_output_table(table);
	if (refresh->method != REFRESH_DELTA)
		check_join_width(table);
	if (OidIsValid(table->output.buffer.relid))
		table->output.change = create_transaction_change(plan->original_query_op->tupdesc);
	refresh->output.put = record_output_row;
	plan->snapshot = plan->reads_sources ? (BatchSnapshot){0} : refresh->snapshot;
	if (source_scans != NIL && is_main_backend())
		plan->snapshot.sources = register_stream_snapshot(get_batch_lsn());
	lock_plan_sources(plan, refresh->method == REFRESH_DELTA);
	plan->clock_has_advanced = refresh->advances_clock;

	saved_user = switch_to_table_owner(table);
	check_plan_permissions(plan);
	consume_relative_time_report();
	methods[refresh->method](plan, &refresh->output);
	if (consume_relative_time_report() && refresh->method != REFRESH_RECOMPUTE)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("a source row of stream table \"%s\" has a date or time that is relative to "
		               "the current time",
		               get_rel_name(table->relid)));
	restore_user(saved_user);
	foreach_ptr(ScanOp, scan, source_scans)
		recheck_scan_sources(scan, plan->snapshot.sources);
	if (is_main_backend())
		UnregisterSnapshot(plan->snapshot.sources);
	check_definition_unchanged(table);
}

/* Returns true for a delta with no changed row, unless the passing of time matters. */
static bool
is_empty_delta(const Refresh *refresh)
{
	return refresh->method == REFRESH_DELTA && refresh->rows_in == 0 &&
	       !(refresh->advances_clock && depends_on_clock(refresh->table));
}

void
run_refresh(void *argument)
{
	Refresh *refresh = argument;
	StreamTable *table = refresh->table;
	MemoryContext scratch = create_scratch_context();
	MemoryContext old_context = MemoryContextSwitchTo(scratch);

	refresh->start_time = GetCurrentTimestamp();
	refresh->rows_in = refresh->rows_out = 0;
	refresh->has_removed_leaves = false;
	lock_refresh_relations(table);
	check_definition_unchanged(table);
	bind_plan(table, table->state.in_main_lane ? table->state.inputs : table->state.target_inputs);
	foreach_ptr(ScanOp, scan, table->plan->scans)
	{
		scan->op.change = NULL;
		scan->has_removed_leaves = false;
	}
	if (refresh->method == REFRESH_DELTA)
		set_scan_changes(refresh);
	if (!is_empty_delta(refresh))
	{
		if (refresh->method == REFRESH_DELTA && table->state.is_built)
			choose_refresh_method(refresh);
		else if (refresh->method == REFRESH_DELTA)
			refresh->method = REFRESH_REBUILD;
		execute_plan(refresh);
	}
	foreach_ptr(Op, scan, table->plan->scans)
	{
		free_change(scan->change);
		scan->change = NULL;
	}
	refresh->duration_ms = get_elapsed_ms(refresh->start_time);
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
}

bool
is_refresh_failure(const ErrorData *error)
{
	return error != NULL && !is_transient_error(error) &&
	       error->sqlerrcode != ERRCODE_REFRESH_DECLINED;
}

ErrorData *
run_refresh_with_fallback(Refresh *refresh)
{
	ErrorData *error;

	while ((error = run_cancelable_subtransaction(run_refresh, refresh)) != NULL)
	{
		discard_change(&refresh->table->output);
		if (!is_refresh_failure(error) || refresh->method == REFRESH_RECOMPUTE)
			break;
		ereport(DEBUG1, errmsg("a %s of stream table %u failed: %s",
		                       refresh->method == REFRESH_DELTA ? "delta" : "rebuild",
		                       refresh->table->relid, error->message));
		refresh->method = refresh->method == REFRESH_DELTA ? REFRESH_REBUILD : REFRESH_RECOMPUTE;
		refresh->reason = NULL;
	}
	return error;
}
