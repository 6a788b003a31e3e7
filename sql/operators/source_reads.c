#include "postgres.h"

#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "parser/parsetree.h"

#include "sql/operators/source_reads.h"

/* Runs the scan that is its outer plan with es_snapshot set to `snapshot`. */
typedef struct SnapshotScanState
{
	CustomScanState base;
	Snapshot snapshot;
} SnapshotScanState;

typedef struct ScanWrapper
{
	const List *range_table;
	List *source_tables;
	/* A subplan can run within a filter of a source's scan, so its other scans swap back. */
	bool is_subplan;
} ScanWrapper;

/* The argument of start_executor_with_sources, for begin_snapshot_scan. */
static Snapshot starting_source_snapshot;

/* Exchanges the snapshots of `node` and of its executor. A second call restores them. */
static void
swap_snapshots(CustomScanState *node)
{
	Snapshot executor_snapshot = node->ss.ps.state->es_snapshot;

	node->ss.ps.state->es_snapshot = ((SnapshotScanState *) node)->snapshot;
	((SnapshotScanState *) node)->snapshot = executor_snapshot;
}

static void
begin_snapshot_scan(CustomScanState *node, EState *estate, int flags)
{
	PlanState *state = &node->ss.ps;
	bool is_source = boolVal(linitial(((CustomScan *) state->plan)->custom_private));

	((SnapshotScanState *) node)->snapshot =
		is_source ? starting_source_snapshot : estate->es_snapshot;
	swap_snapshots(node);
	outerPlanState(state) = ExecInitNode(outerPlan(state->plan), estate, flags);
	swap_snapshots(node);
	/* It returns the scan's own slots. */
	state->resultops = ExecGetResultSlotOps(outerPlanState(state), &state->resultopsfixed);
	state->resultopsset = true;
}

static TupleTableSlot *
fetch_snapshot_scan_row(CustomScanState *node)
{
	TupleTableSlot *slot;

	swap_snapshots(node);
	slot = ExecProcNode(outerPlanState(node));
	swap_snapshots(node);
	return slot;
}

static void
end_snapshot_scan(CustomScanState *node)
{
	ExecEndNode(outerPlanState(node));
}

/* If a parameter has changed, the next ExecProcNode restarts the scan. */
static void
restart_snapshot_scan(CustomScanState *node)
{
	swap_snapshots(node);
	if (outerPlanState(node)->chgParam == NULL)
		ExecReScan(outerPlanState(node));
	swap_snapshots(node);
}

static void
mark_snapshot_scan_position(CustomScanState *node)
{
	ExecMarkPos(outerPlanState(node));
}

static void
restore_snapshot_scan_position(CustomScanState *node)
{
	ExecRestrPos(outerPlanState(node));
}

static Node *
create_snapshot_scan_state(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = "Snapshot",
	                                          .BeginCustomScan = begin_snapshot_scan,
	                                          .ExecCustomScan = fetch_snapshot_scan_row,
	                                          .EndCustomScan = end_snapshot_scan,
	                                          .ReScanCustomScan = restart_snapshot_scan,
	                                          .MarkPosCustomScan = mark_snapshot_scan_position,
	                                          .RestrPosCustomScan = restore_snapshot_scan_position};
	CustomScanState *state = palloc0(sizeof(SnapshotScanState));

	NodeSetTag(state, T_CustomScanState);
	state->methods = &methods;
	return (Node *) state;
}

/* Returns a node over `scan` that gives it the stream snapshot if is_source, or else the usual. */
static Plan *
make_snapshot_scan(Plan *scan, bool is_source)
{
	static const CustomScanMethods methods = {"Snapshot", create_snapshot_scan_state};
	CustomScan *node = makeNode(CustomScan);

	node->methods = &methods;
	node->custom_private = list_make1(makeBoolean(is_source));
	node->scan.plan = (Plan){.type = T_CustomScan,
	                         .startup_cost = scan->startup_cost,
	                         .total_cost = scan->total_cost,
	                         .plan_rows = scan->plan_rows,
	                         .plan_width = scan->plan_width,
	                         .lefttree = scan,
	                         .extParam = scan->extParam,
	                         .allParam = scan->allParam};
	foreach_ptr(TargetEntry, column, scan->targetlist)
	{
		TargetEntry *copy = flatCopyTargetEntry(column);

		copy->expr = (Expr *) makeVarFromTargetEntry(OUTER_VAR, column);
		node->scan.plan.targetlist = lappend(node->scan.plan.targetlist, copy);
	}
	return &node->scan.plan;
}

/* Returns the table that `plan` scans, or InvalidOid. */
static Oid
get_scanned_table(const Plan *plan, const List *range_table)
{
	switch (nodeTag(plan))
	{
		case T_SeqScan:
		case T_SampleScan:
		case T_IndexScan:
		case T_IndexOnlyScan:
		case T_BitmapHeapScan:
		case T_TidScan:
		case T_TidRangeScan:
		case T_CustomScan:
			return ((const Scan *) plan)->scanrelid > 0
			           ? rt_fetch(((const Scan *) plan)->scanrelid, range_table)->relid
			           : InvalidOid;
		default:
			return InvalidOid;
	}
}

static Plan *wrap_scans(Plan *plan, const ScanWrapper *wrapper);

static void
wrap_scans_in_list(List *plans, const ScanWrapper *wrapper)
{
	ListCell *cell;

	foreach(cell, plans)
		lfirst(cell) = wrap_scans(lfirst(cell), wrapper);
}

/* Returns `plan` with a node from make_snapshot_scan over each scan that needs one. */
static Plan *
wrap_scans(Plan *plan, const ScanWrapper *wrapper)
{
	Oid table = plan != NULL ? get_scanned_table(plan, wrapper->range_table) : InvalidOid;
	bool is_source = OidIsValid(table) && list_member_oid(wrapper->source_tables, table);

	check_stack_depth();
	if (plan == NULL || OidIsValid(table))
		return is_source || (plan != NULL && wrapper->is_subplan)
		           ? make_snapshot_scan(plan, is_source)
		           : plan;
	plan->lefttree = wrap_scans(plan->lefttree, wrapper);
	plan->righttree = wrap_scans(plan->righttree, wrapper);
	if (IsA(plan, SubqueryScan))
		((SubqueryScan *) plan)->subplan = wrap_scans(((SubqueryScan *) plan)->subplan, wrapper);
	else if (IsA(plan, Append))
		wrap_scans_in_list(((Append *) plan)->appendplans, wrapper);
	else if (IsA(plan, MergeAppend))
		wrap_scans_in_list(((MergeAppend *) plan)->mergeplans, wrapper);
	else if (IsA(plan, CustomScan))
		wrap_scans_in_list(((CustomScan *) plan)->custom_plans, wrapper);
	return plan;
}

SourceReads
prepare_source_reads(const StreamPlan *plan, PlannedStmt *statement)
{
	ScanWrapper wrapper = {.range_table = statement->rtable};
	bool reads_source = false, reads_other_table = false;

	foreach_ptr(ScanOp, scan, plan->scans)
		wrapper.source_tables = list_concat(wrapper.source_tables, scan->source_tables);
	foreach_ptr(RangeTblEntry, entry, statement->rtable)
		if (entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_VIEW)
			*(list_member_oid(wrapper.source_tables, entry->relid) ? &reads_source
			                                                       : &reads_other_table) = true;
	if (!reads_source || !reads_other_table)
		return reads_source ? READS_ONLY_SOURCES : READS_NO_SOURCE;
	/* A parallel worker gets only one snapshot. Without workers, a Gather runs its plan itself. */
	statement->parallelModeNeeded = false;
	statement->planTree = wrap_scans(statement->planTree, &wrapper);
	wrapper.is_subplan = true;
	wrap_scans_in_list(statement->subplans, &wrapper);
	return READS_SOURCES_AND_TABLES;
}

void
start_executor_with_sources(QueryDesc *query_desc, Snapshot source_snapshot)
{
	starting_source_snapshot = source_snapshot;
	ExecutorStart(query_desc, 0);
}
