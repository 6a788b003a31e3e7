/*
 * Profiles a refresh that is then rolled back. The refresh applies the table's pending changes. If
 * there are none, it treats a sample of each input's rows as inserted, which costs the same as real
 * inserts.
 */
#include "postgres.h"

#include "commands/explain.h"
#include "executor/instrument.h"
#include "nodes/nodeFuncs.h"
#include "utils/timestamp.h"

#include "sql/api/explain/explanation.h"
#include "sql/operators/plan.h"
#include "sql/refresh/read_offsets.h"
#include "sql/storage/relation_size.h"
#include "sql/storage/store.h"
#include "sql/util/backoff.h"
#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

#define MAX_SAMPLE_ROWS 100
#define SAMPLE_FRACTION 0.01
/* A row estimate that is off by at least this factor is reported. */
#define MISESTIMATE_RATIO 10
/* A faster refresh is profiled a second time, when the plans of its statements are cached. */
#define MAX_RERUN_DURATION_MS 1000

typedef struct RefreshProfiler
{
	Observer observer;
	Explanation *explanation;
	MemoryContext context;
	ExplainFormat format;
	BatchSnapshot snapshot;
	RefreshMethod method;
	bool uses_samples;

	/* The current step: the time and counters at its start, and the usage of its statements. */
	TimestampTz start_time;
	BufferUsage start_buffers;
	ResourceUsage statement_usage;

	/* The worst row estimate in the last statement. */
	double worst_ratio, estimated_rows, actual_rows;
} RefreshProfiler;

/* Adds `part` to *sum, or subtracts it if `sign` is -1. */
static void
add_usage(ResourceUsage *sum, ResourceUsage part, int sign)
{
	sum->duration_ms += sign * part.duration_ms;
	sum->pages_hit += sign * part.pages_hit;
	sum->pages_read += sign * part.pages_read;
}

/*
 * Observer.on_step callback. When a step is done, adds its usage to the node of `op`, excluding
 * statement_usage, which record_statement has already attributed. Then restarts the measurement.
 */
static void
record_step(Observer *observer, Op *op, bool is_done)
{
	RefreshProfiler *profiler = (RefreshProfiler *) observer;
	ResourceUsage *usage = &profiler->explanation->nodes[op->number].usage;

	if (is_done)
	{
		add_usage(usage,
		          (ResourceUsage){
					  get_elapsed_ms(profiler->start_time),
					  pgBufferUsage.shared_blks_hit - profiler->start_buffers.shared_blks_hit,
					  pgBufferUsage.shared_blks_read - profiler->start_buffers.shared_blks_read},
		          1);
		add_usage(usage, profiler->statement_usage, -1);
	}
	profiler->start_time = GetCurrentTimestamp();
	profiler->start_buffers = pgBufferUsage;
	profiler->statement_usage = (ResourceUsage){0};
}

/* Plan state walker. Stores the row estimate with the largest error ratio in the profiler. */
static bool
find_max_estimate_error(PlanState *node, void *context)
{
	RefreshProfiler *profiler = context;
	const Instrumentation *instrument = node->instrument;

	if (instrument != NULL && instrument->nloops > 0)
	{
		double actual_rows = instrument->ntuples / instrument->nloops;
		double ratio = Max(node->plan->plan_rows, 1) / Max(actual_rows, 1);

		if (Max(ratio, 1 / ratio) > profiler->worst_ratio)
		{
			profiler->worst_ratio = Max(ratio, 1 / ratio);
			profiler->estimated_rows = node->plan->plan_rows;
			profiler->actual_rows = actual_rows;
		}
	}
	return planstate_tree_walker(node, find_max_estimate_error, profiler);
}

/* Returns the EXPLAIN (ANALYZE, BUFFERS) output of the executed `query_desc`. */
static char *
explain_execution(QueryDesc *query_desc, ExplainFormat format)
{
	ExplainState *state = begin_explanation(format);

	state->analyze = state->timing = state->buffers = true;
	ExplainPrintPlan(state, query_desc);
	return end_explanation(state);
}

/*
 * Observer.on_statement callback. Adds the statement's EXPLAIN output and usage to the node of
 * `op`, and records its worst row estimate if that is off by MISESTIMATE_RATIO or more.
 */
static void
record_statement(Observer *observer, Op *op, QueryDesc *query_desc)
{
	RefreshProfiler *profiler = (RefreshProfiler *) observer;
	Explanation *explanation = profiler->explanation;
	NodeReport *node = &explanation->nodes[op->number];
	const Instrumentation *instrument = query_desc->planstate->instrument;
	TimestampTz start_time = GetCurrentTimestamp();
	MemoryContext old_context = MemoryContextSwitchTo(profiler->context);
	ResourceUsage usage;

	/* ExplainPrintPlan also calls InstrEndLoop, which computes instrument->total. */
	node->executions = lappend(node->executions, explain_execution(query_desc, profiler->format));
	usage = (ResourceUsage){instrument->total * 1000, instrument->bufusage.shared_blks_hit,
	                        instrument->bufusage.shared_blks_read};
	add_usage(&node->usage, usage, 1);
	add_usage(&profiler->statement_usage, usage, 1);

	profiler->worst_ratio = 0;
	find_max_estimate_error(query_desc->planstate, profiler);
	if (profiler->worst_ratio >= MISESTIMATE_RATIO)
		explanation->misestimates =
			lappend(explanation->misestimates,
		            psprintf("node %d, statement %d: estimated %.0f rows, actual %.0f rows",
		                     op->number, list_length(node->executions), profiler->estimated_rows,
		                     profiler->actual_rows));
	MemoryContextSwitchTo(old_context);
	profiler->statement_usage.duration_ms += get_elapsed_ms(start_time);
}

/*
 * Sets input->change to insertions of the input's first rows: SAMPLE_FRACTION of them plus one, and
 * at most MAX_SAMPLE_ROWS.
 */
static void
sample_input_rows(Input *input, Snapshot source_snapshot)
{
	double input_row_count = estimate_source_rows(list_input_tables(input));
	int row_count = (int) Min(input_row_count * SAMPLE_FRACTION + 1, MAX_SAMPLE_ROWS);
	Store *store = open_store(input->relid, NULL);
	Row row;

	input->change = create_transaction_change(store->tupdesc);
	if (input->methods->scan_source != NULL)
		input->methods->scan_source(input, source_snapshot, row_count, &input->change->sink);
	seek_all_rows(store);
	for (; row_count > 0 && fetch_next_row(store, &row); row_count--)
		input->change->sink.put(&input->change->sink, row, 1);
	close_store(store);
}

/* SubtransactionCallback for a RefreshProfiler. Clears the measurements, and runs one refresh. */
static void
run_profiled_refresh(void *context)
{
	RefreshProfiler *profiler = context;
	Explanation *explanation = profiler->explanation;
	StreamTable *table = explanation->table;

	for (int number = 0; number <= explanation->node_count; number++)
	{
		explanation->nodes[number].usage = (ResourceUsage){0};
		explanation->nodes[number].executions = NIL;
	}
	explanation->misestimates = NIL;
	explanation->refresh = (Refresh){.table = table,
	                                 .snapshot = profiler->snapshot,
	                                 .method = profiler->method,
	                                 .advances_clock = true,
	                                 .is_dry_run = true};

	/*
	 * Disable triggers: one may have effects outside the transaction, and must not see sample rows.
	 */
	set_scoped_config("session_replication_role", "replica");
	table->state.in_main_lane = profiler->uses_samples;
	foreach_oid(input, profiler->uses_samples ? list_union_oid(NIL, table->state.inputs) : NIL)
		sample_input_rows(find_input(input), profiler->snapshot.sources);
	run_refresh(&explanation->refresh);
}

/*
 * Profiles one refresh, rolls it back and discards its changes. Returns its error or NULL, but
 * rethrows a query cancellation.
 */
static ErrorData *
profile_rolled_back_refresh(RefreshProfiler *profiler)
{
	StreamTable *table = profiler->explanation->table;
	ErrorData *error = run_rolled_back_subtransaction(run_profiled_refresh, profiler);

	foreach_oid(input, lappend_oid(list_copy(table->state.inputs), table->relid))
		if (find_input(input) != NULL)
			discard_change(find_input(input));
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

/*
 * Profiles a refresh, twice if it is faster than MAX_RERUN_DURATION_MS. Returns its error or NULL.
 */
static ErrorData *
profile_refresh(RefreshProfiler *profiler, const char *input_description)
{
	ErrorData *error = profile_rolled_back_refresh(profiler);

	profiler->explanation->analyzed_input = input_description;
	if (error == NULL && profiler->explanation->refresh.duration_ms < MAX_RERUN_DURATION_MS)
		return profile_rolled_back_refresh(profiler);
	return error;
}

void
analyze_refresh(Explanation *explanation, ExplainFormat format, BatchSnapshot snapshot)
{
	StreamTable *table = explanation->table;
	bool can_apply_deltas = has_valid_read_offsets(table) && table->state.is_built;
	bool in_main_lane = table->state.in_main_lane;
	RefreshProfiler profiler = {.observer = {record_statement, record_step},
	                            .explanation = explanation,
	                            .context = CurrentMemoryContext,
	                            .format = format,
	                            .snapshot = snapshot,
	                            .uses_samples = !has_pending_changes(table)};
	ErrorData *error = NULL;

	table->plan->observer = &profiler.observer;
	if (!can_apply_deltas ||
	    profile_refresh(&profiler, profiler.uses_samples
	                                   ? "sample rows of each input, treated as inserted"
	                                   : "pending changes") != NULL)
	{
		profiler.method = REFRESH_REBUILD;
		profiler.uses_samples = false;
		error = profile_refresh(&profiler, "a rebuild");
	}
	table->plan->observer = NULL;
	table->state.in_main_lane = in_main_lane;
	if (error != NULL)
		ReThrowError(error);
}
