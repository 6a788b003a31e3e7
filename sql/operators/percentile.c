/*
 * Percentile: percentile_disc or percentile_cont of each group. Its input has the group's distinct
 * values with their counts, in an index. A *marker* is the value at a position in the sorted group,
 * with the number of values below it. For each key in the change
 *
 *     below = below + the change's values that are less than the marker's
 *
 * and then the marker moves through the index to its new position, by at most the change's size.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "sql/operators/key_cursor.h"
#include "sql/operators/table_writer.h"

/* Its table has the keys, the result, the number of values, and the marker's value and count. */
typedef struct PercentileOp
{
	Op op;
	Keys keys;
	PercentileSpec spec;
} PercentileOp;

typedef struct Marker
{
	Row row; /* in the input's columns. Its value is NULL before the first move. */
	int64 below_count;
} Marker;

typedef struct PercentileState
{
	const PercentileOp *percentile;
	int value_column; /* in the input, where the count follows it */
	KeyCursor *changes;
	SortSupport order;
	OrderedScan *values;
	Store *store; /* NULL during a rebuild */
	Sink *output;

	/* Of the current group. */
	int64 value_count;
	Marker marker;
} PercentileState;

/* Initializes the current group from its stored row, if any, and retracts that. */
static void
read_stored_group(PercentileState *state)
{
	const PercentileOp *percentile = state->percentile;
	int column = state->value_column;
	Marker *marker = &state->marker;
	bool is_found = false;
	Row stored;

	if (state->store != NULL)
		seek_key(state->store, state->changes->key);
	while (state->store != NULL && !is_found && fetch_next_row(state->store, &stored))
		is_found = is_same_key(&percentile->keys, stored, state->changes->key);
	if (is_found)
		state->output->put(state->output, stored, -1);
	state->value_count = is_found ? DatumGetInt64(stored.values[column + 1]) : 0;
	*marker = (Marker){make_null_row(column + 1),
	                   is_found ? DatumGetInt64(stored.values[column + 3]) : 0};
	copy_row_values(marker->row, state->changes->key, column);
	marker->row.values[column] = is_found ? stored.values[column + 2] : 0;
	marker->row.nulls[column] = !is_found;
}

/* Adds the changes of the current group to its counts. */
static void
count_changed_values(PercentileState *state)
{
	for (KeyCursor *changes = state->changes; changes->row.values != NULL;
	     advance_key_cursor(changes))
	{
		int64 count = changes->weight * DatumGetInt64(changes->row.values[state->value_column + 1]);

		state->value_count += count;
		if (!state->marker.row.nulls[state->value_column] &&
		    compare_positions(state->order, 1, changes->row, state->marker.row) < 0)
			state->marker.below_count += count;
	}
}

/* Moves `marker` to the value at the 0-based `position` in the order of the aggregate. */
static void
move_marker(PercentileState *state, Marker *marker, int64 position)
{
	const Op *input = linitial(state->percentile->op.inputs);
	int64 target =
		state->percentile->spec.is_descending ? state->value_count - 1 - position : position;
	bool is_forward = target >= marker->below_count;
	Row row;

	seek_position(state->values, marker->row, marker->row.nulls[state->value_column] ? 0 : 1,
	              is_forward ? ForwardScanDirection : BackwardScanDirection, is_forward);
	while ((row = fetch_key_row(state->changes, state->values)).values != NULL)
	{
		int64 count = DatumGetInt64(row.values[state->value_column + 1]);

		marker->below_count -= is_forward ? 0 : count;
		if (marker->below_count <= target && target < marker->below_count + count)
		{
			marker->row = copy_row(input->tupdesc, row);
			return;
		}
		marker->below_count += is_forward ? count : 0;
	}
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
	        errmsg("could not find position %lld among the values of a percentile",
	               (long long) target));
}

/* Returns low + fraction * (high - low), by the arithmetic of percentile_cont for `type`. */
static Datum
interpolate_values(Oid type, Datum low, Datum high, float8 fraction)
{
	if (type == FLOAT8OID)
		return Float8GetDatum(DatumGetFloat8(low) +
		                      fraction * (DatumGetFloat8(high) - DatumGetFloat8(low)));
	return DirectFunctionCall2(interval_pl,
	                           DirectFunctionCall2(interval_mul,
	                                               DirectFunctionCall2(interval_mi, high, low),
	                                               Float8GetDatum(fraction)),
	                           low);
}

/* Moves the marker of the current group, which is not empty, and returns its percentile. */
static Datum
compute_percentile(PercentileState *state)
{
	const PercentileOp *percentile = state->percentile;
	float8 position = percentile->spec.fraction * (float8) (state->value_count - 1);
	Marker *low = &state->marker, high;
	int column = state->value_column;

	if (!percentile->spec.is_continuous)
	{
		move_marker(state, low,
		            Max((int64) ceil(percentile->spec.fraction * (float8) state->value_count), 1) -
		                1);
		return low->row.values[column];
	}
	move_marker(state, low, (int64) floor(position));
	high = *low;
	if (floor(position) == ceil(position))
		return low->row.values[column];
	move_marker(state, &high, (int64) ceil(position));
	return interpolate_values(getBaseType(TupleDescAttr(percentile->op.tupdesc, column)->atttypid),
	                          low->row.values[column], high.row.values[column],
	                          position - floor(position));
}

/* Sends the change of the current group's row to state->output. */
static void
update_percentile_group(PercentileState *state)
{
	TupleDesc tupdesc = state->percentile->op.table_tupdesc;
	int column = state->value_column;
	Row row = make_null_row(tupdesc->natts);

	read_stored_group(state);
	count_changed_values(state);
	if (state->value_count == 0)
		return;
	memset(row.nulls, false, tupdesc->natts);
	row.values[column] = compute_percentile(state);
	copy_row_values(row, state->marker.row, column);
	row.values[column + 1] = Int64GetDatum(state->value_count);
	row.values[column + 2] = state->marker.row.values[column];
	row.values[column + 3] = Int64GetDatum(state->marker.below_count);
	state->output->put(state->output, row, 1);
}

/* RowProducer. */
static void
produce_percentile_rows(Op *op, bool is_delta, Sink *output)
{
	const PercentileOp *percentile = (PercentileOp *) op;
	Op *input = linitial(op->inputs);
	Sorter *changes = create_sorter(input->tupdesc, copy_list_prefix(op->key, MAX_KEY_COLUMNS));
	PercentileState state = {.percentile = percentile,
	                         .value_column = list_length(op->key),
	                         .order = prepare_key_order(input->tupdesc, linitial(input->indexes)),
	                         .output = output};
	MemoryContext scratch = create_scratch_context(), old_context;
	Store *values;

	emit_rows(input, is_delta, get_sorter_sink(changes));
	state.changes = open_key_cursor(changes, input->tupdesc, &percentile->keys);
	values = open_store(input->table, linitial(input->indexes));
	state.values = begin_ordered_scan(values);
	state.store = is_delta ? open_store(op->table, linitial(op->indexes)) : NULL;
	old_context = MemoryContextSwitchTo(scratch);
	while (seek_next_key(state.changes))
	{
		update_percentile_group(&state);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old_context);
	if (state.store != NULL)
		close_store(state.store);
	end_ordered_scan(state.values);
	close_store(values);
}

static void
compute_percentile_change(Op *op, Sink *sink)
{
	write_table_change(op, produce_percentile_rows, sink);
}

static void
compute_percentile_rows(Op *op, Sink *sink)
{
	write_table_rows(op, produce_percentile_rows, sink);
}

static const Rule percentile_rule = {
	.name = "Percentile",
	.summary = "moves each changed group's stored position through an index of its values",
	.is_stored = true,
	.compute_change = compute_percentile_change,
	.compute_rows = compute_percentile_rows,
};

Op *
make_percentile(Op *value_counts, List *equalities, PercentileSpec spec)
{
	List *vars = make_tupdesc_vars(value_counts->tupdesc, 1);
	List *marker = list_copy_tail(vars, list_length(equalities));
	PercentileOp *percentile =
		create_operator(sizeof(PercentileOp), &percentile_rule, list_make1(value_counts),
	                    list_delete_last(list_copy(vars)));

	percentile->keys = make_keys(value_counts, equalities);
	percentile->spec = spec;
	percentile->op.has_key = true;
	percentile->op.key = make_index_range(list_length(equalities));
	set_state_table(&percentile->op, make_tupdesc(list_concat(vars, marker)), percentile->op.key);
	return &percentile->op;
}
