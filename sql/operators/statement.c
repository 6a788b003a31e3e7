/* Plans, caches and executes the statements of operators. */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "jit/jit.h"
#include "storage/procarray.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/selfuncs.h"
#include "utils/snapmgr.h"

#include "proto/compat.h"
#include "sql/operators/memoize.h"
#include "sql/operators/plan.h"
#include "sql/operators/source_reads.h"
#include "sql/operators/statement.h"
#include "sql/util/settings.h"

#define STATEMENT_TEXT "stream table refresh"
#define MAX_CACHED_STATEMENTS 256

typedef struct CachedStatement
{
	StatementVariant variant;
	PlannedStmt *statement;
	SourceReads source_reads;
} CachedStatement;

typedef struct SinkReceiver
{
	DestReceiver base;
	int column_count;
	Sink *sink;
	MemoryContext scratch;
} SinkReceiver;

/* DestReceiver callback: sends the row in slot to the sink, with its weight or else 1. */
static bool
receive_row(TupleTableSlot *slot, DestReceiver *base)
{
	SinkReceiver *receiver = (SinkReceiver *) base;
	Row row = get_slot_row(slot);
	bool has_weight = slot->tts_tupleDescriptor->natts > receiver->column_count;

	put_row(receiver->sink, row, has_weight ? DatumGetInt64(row.values[receiver->column_count]) : 1,
	        receiver->scratch);
	return true;
}

/* Makes the snapshot for a statement of `plan` the active one. */
static void
push_statement_snapshot(const StreamPlan *plan, PlannedStmt *statement, SourceReads source_reads)
{
	if (source_reads != READS_NO_SOURCE && plan->snapshot.sources == InvalidSnapshot)
		elog(ERROR, "cannot read a source in place without a stream snapshot");
	if (source_reads != READS_ONLY_SOURCES)
	{
		PushCopiedSnapshot(plan->snapshot.tables ? plan->snapshot.tables
		                                         : GetTransactionSnapshot());
		UpdateActiveSnapshotCommandId();
		return;
	}
	/* A parallel worker copies the snapshot into an array with one entry for each backend. */
	if (plan->snapshot.sources->xcnt > (uint32) GetMaxSnapshotXidCount())
		statement->parallelModeNeeded = false;
	PushActiveSnapshot(plan->snapshot.sources);
}

/* Executes statement under the snapshots of op's plan, and sends its rows to sink. */
static void
execute_statement(Op *op, PlannedStmt *statement, SourceReads source_reads,
                  QueryEnvironment *environment, int column_count, Sink *sink)
{
	SinkReceiver receiver = {*None_Receiver, column_count, sink, create_scratch_context()};
	Observer *observer = op->plan->observer;
	QueryDesc *query_desc;

	receiver.base.receiveSlot = receive_row;
	CommandCounterIncrement();
	push_statement_snapshot(op->plan, statement, source_reads);
	query_desc = CreateQueryDesc(
		statement, STATEMENT_TEXT, GetActiveSnapshot(), InvalidSnapshot, &receiver.base, NULL,
		environment,
		observer != NULL ? INSTRUMENT_TIMER | INSTRUMENT_ROWS | INSTRUMENT_BUFFERS : 0);
	start_executor_with_sources(query_desc, op->plan->snapshot.sources);
	run_executor(query_desc);
	ExecutorFinish(query_desc);
	if (observer != NULL)
		observer->on_statement(observer, op, query_desc);
	ExecutorEnd(query_desc);
	FreeQueryDesc(query_desc);
	PopActiveSnapshot();
	MemoryContextDelete(receiver.scratch);
}

void
run_uncached_query(Op *op, Query *query, Sink *sink)
{
	PlannedStmt *statement;

	/* pg_stat_statements would apply the offsets of the user's query to STATEMENT_TEXT. */
	query->queryId = 0;
	query->stmt_location = -1;
	query->stmt_len = 0;
	statement = pg_plan_query(query, STATEMENT_TEXT, CURSOR_OPT_PARALLEL_OK, NULL);
	/* JIT compilation cannot be canceled for DDL, and takes minutes for a large CUBE. */
	statement->jitFlags = PGJIT_NONE;
	execute_statement(op, statement, prepare_source_reads(op->plan, statement), NULL,
	                  op->tupdesc->natts, sink);
}

/*
 * get_relation_stats_hook. Declares the columns of a change unique. With no statistics the planner
 * fears long hash chains, and would hash the table that a change joins even if that is larger.
 */
static bool
get_change_statistics(PlannerInfo *root, RangeTblEntry *entry, AttrNumber attnum,
                      VariableStatData *statistics)
{
	if (entry->rtekind != RTE_NAMEDTUPLESTORE && entry->rtekind != RTE_CTE)
		return false;
	statistics->isunique = true;
	return true;
}

/*
 * Plans query with settings that force the plan: joins in the order written, index scans for
 * LATERAL subqueries, and hash joins for the rest. Costs are unreliable, because changes have no
 * statistics and a cached plan is reused after table sizes change.
 */
static PlannedStmt *
plan_delta_query(Query *query, bool needs_index_order)
{
	static const char *const planner_settings[][2] = {
		{"jit", "off"},
		{"enable_seqscan", "off"},
		{"enable_bitmapscan", "off"},
		{"enable_indexscan", "on"},
		{"enable_tidscan", "on"},
		{"enable_hashjoin", "on"},
		{"enable_mergejoin", "off"},
		{"enable_nestloop", "off"},
		{"enable_memoize", "off"},
		{"from_collapse_limit", "1"},
		{"join_collapse_limit", "1"},
	};
	int guc_nest_level = NewGUCNestLevel();
	get_relation_stats_hook_type previous_hook = get_relation_stats_hook;
	PlannedStmt *volatile statement = NULL;

	for (size_t i = 0; i < lengthof(planner_settings); i++)
		set_scoped_config(planner_settings[i][0], planner_settings[i][1]);
	if (needs_index_order)
		set_scoped_config("enable_sort", "off");
	get_relation_stats_hook = get_change_statistics;
	PG_TRY();
	{
		statement = pg_plan_query(query, STATEMENT_TEXT, 0, NULL);
	}
	PG_FINALLY();
	{
		get_relation_stats_hook = previous_hook;
	}
	PG_END_TRY();
	AtEOXact_GUC(false, guc_nest_level);
	return statement;
}

/* Removes the sorts below `plan`, which has one input at each level. They keep no order of ties. */
static void
remove_sorts(Plan *plan)
{
	for (; plan->lefttree != NULL; plan = plan->lefttree)
		if (IsA(plan->lefttree, Sort) || IsA(plan->lefttree, IncrementalSort))
			plan->lefttree = plan->lefttree->lefttree;
}

static int64
round_down_to_power_of_ten(int64 row_count)
{
	int64 power = 1;

	while (power * 10 <= row_count)
		power *= 10;
	return power;
}

/* Returns the cached plan for variant, or NULL. */
static CachedStatement *
find_cached_statement(StatementVariant variant)
{
	foreach_ptr(CachedStatement, cached, variant.op->plan->statements)
		if (cached->variant.op == variant.op &&
		    cached->variant.statement_id == variant.statement_id &&
		    cached->variant.step_count == variant.step_count &&
		    cached->variant.row_count == variant.row_count &&
		    bms_equal(cached->variant.old_state_inputs, variant.old_state_inputs) &&
		    bms_equal(cached->variant.hashed_inputs, variant.hashed_inputs))
			return cached;
	return NULL;
}

/* Caches a copy of statement for variant. Above MAX_CACHED_STATEMENTS, marks the cache stale. */
static CachedStatement *
cache_statement(StatementVariant variant, PlannedStmt *statement)
{
	StreamPlan *plan = variant.op->plan;
	SourceReads source_reads = prepare_source_reads(plan, statement);
	MemoryContext old_context = MemoryContextSwitchTo(plan->statement_context);
	CachedStatement *cached = palloc(sizeof(CachedStatement));

	variant.old_state_inputs = bms_copy(variant.old_state_inputs);
	variant.hashed_inputs = bms_copy(variant.hashed_inputs);
	*cached = (CachedStatement){variant, copyObject(statement), source_reads};
	plan->statements = lappend(plan->statements, cached);
	plan->statements_are_stale |= list_length(plan->statements) > MAX_CACHED_STATEMENTS;
	if (statement->transientPlan)
		plan->transient_xmin = TransactionXmin;
	MemoryContextSwitchTo(old_context);
	return cached;
}

void
run_delta_query(StatementVariant variant, QueryBuilder build_query, void *context,
                QueryEnvironment *environment, int column_count, Sink *sink)
{
	const CachedStatement *cached;

	variant.row_count = round_down_to_power_of_ten(variant.row_count);
	cached = find_cached_statement(variant);
	if (cached == NULL)
	{
		PlannedStmt *statement =
			plan_delta_query(build_query(context, environment), variant.needs_index_order);

		if (variant.is_presorted)
			remove_sorts(statement->planTree);
		if (variant.use_memoize)
			memoize_probes(statement, variant.row_count);
		cached = cache_statement(variant, statement);
	}
	execute_statement(variant.op, cached->statement, cached->source_reads, environment,
	                  column_count, sink);
}

void
free_cached_statements(StreamPlan *plan)
{
	MemoryContextReset(plan->statement_context);
	plan->statements = NIL;
	plan->statement_generation++;
	plan->statements_are_stale = false;
	plan->transient_xmin = InvalidTransactionId;
}
