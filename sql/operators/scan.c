/*
 * Scan: some columns of a stream table, or of a source or its mirror. Projection is linear:
 *
 *     change(scan) = those columns of change(input)
 *
 * An UPDATE of only other columns projects to two adjacent rows that cancel, and both are dropped.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "sql/operators/operator.h"

typedef struct ScanSink
{
	Sink sink;
	Op *scan;
	Sink *output;
	Row row;

	/* A deleted row, buffered until the next row shows whether the two cancel. */
	Row pending_row;
	int64 pending_weight;
	MemoryContext pending_context;
} ScanSink;

/* Sends state->pending_row to state->output, if there is one. */
static void
flush_pending_row(ScanSink *state)
{
	if (state->pending_weight != 0)
		state->output->put(state->output, state->pending_row, state->pending_weight);
	state->pending_weight = 0;
	MemoryContextReset(state->pending_context);
}

/* Sink callback: projects input_row and forwards it, unless it cancels the pending row. */
static void
project_scan_row(Sink *sink, Row input_row, int64 weight)
{
	ScanSink *state = (ScanSink *) sink;
	TupleDesc tupdesc = state->scan->tupdesc;
	Row row = state->row;

	foreach_int(column, state->scan->table_columns)
	{
		row.values[foreach_current_index(column)] = input_row.values[column];
		row.nulls[foreach_current_index(column)] = input_row.nulls[column];
	}
	if (state->pending_weight == -weight && is_same_row(tupdesc, state->pending_row, row))
	{
		state->pending_weight = 0;
		return;
	}
	flush_pending_row(state);
	if (weight > 0)
		state->output->put(state->output, row, weight);
	else
	{
		MemoryContext old_context = MemoryContextSwitchTo(state->pending_context);

		state->pending_row = copy_row(tupdesc, row);
		state->pending_weight = weight;
		MemoryContextSwitchTo(old_context);
	}
}

Change *
project_scan_change(ScanOp *scan, Change *change)
{
	Change *projected = create_change(scan->op.tupdesc);
	ScanSink state = {.sink = {project_scan_row},
	                  .scan = &scan->op,
	                  .output = &projected->sink,
	                  .row = make_null_row(scan->op.tupdesc->natts),
	                  .pending_context = create_scratch_context()};

	replay_change_rows(change, &state.sink);
	flush_pending_row(&state);
	MemoryContextDelete(state.pending_context);
	return projected;
}

const Rule scan_rule = {
	.name = "Scan",
	.summary = "projects its table's change, discarding updates of other columns",
	.is_stored = true,
};

ScanOp *
make_scan(Oid source, bool with_children, List *attnums, List *columns)
{
	ScanOp *scan = create_operator(sizeof(ScanOp), &scan_rule, NIL, columns);

	scan->source = source;
	scan->with_children = with_children;
	scan->attnums = attnums;
	return scan;
}
