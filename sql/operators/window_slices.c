/*
 * A slice is a run of consecutive rows of one partition, around one or more changed rows:
 *
 *     context | affected ... changed ... affected | context
 *
 * A row is affected if a changed row is within its reach, and context if it is within the reach of
 * an affected row. A row whose running state differs from the stored one counts as changed. So the
 * affected rows of two slices never overlap, and context never has another slice's changes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "sql/operators/window.h"

/* A copy of a row that stays valid until the next one replaces it. */
typedef struct SavedRow
{
	Row row; /* row.values is NULL for none */
	MemoryContext context;
} SavedRow;

typedef enum Zone
{
	ZONE_AFFECTED,
	ZONE_CONTEXT,
	ZONE_OUTSIDE
} Zone;

typedef struct SliceWalk
{
	const WindowOp *window;
	KeyCursor *changes;
	OrderedScan *scan;
	SortSupport order;
	int peer_column_count;
	Sink *old_rows, *new_rows;
	MemoryContext position_context; /* the current one, reset after each position */
	MemoryContext scratch;

	/* Computes the states. Its slot has the row with the previous row's states, and is_new_peer. */
	ExprContext *expression_context;
	List *steps;
	Row merged_row;
	SavedRow previous; /* the last merged row */
	int64 row_count;   /* of all slices */
	StringInfo ranges;

	/* The distance from `anchor`, a changed row or the last affected one, to `last`. */
	Zone zone;
	SavedRow anchor, last;
	int64 row_distance, group_distance;
} SliceWalk;

static void
save_row(const SliceWalk *walk, SavedRow *saved, Row row)
{
	MemoryContext old_context = MemoryContextSwitchTo(saved->context);

	MemoryContextReset(saved->context);
	saved->row = row.values != NULL ? copy_row(walk->window->op.table_tupdesc, row) : row;
	MemoryContextSwitchTo(old_context);
}

static bool
are_peers(const SliceWalk *walk, Row a, Row b)
{
	return compare_positions(walk->order, walk->peer_column_count, a, b) == 0;
}

/* Measures distances from `row` on, as the end of `zone`. */
static void
set_anchor(SliceWalk *walk, Row row, Zone zone)
{
	walk->zone = zone;
	walk->row_distance = walk->group_distance = 0;
	if (walk->window->spec.calls == NIL)
		return;
	save_row(walk, &walk->anchor, row);
	if (row.values != walk->last.row.values)
		save_row(walk, &walk->last, row);
}

/* Returns true if `row` is within `reach` of `base`, on its preceding or following side. */
static bool
is_within_reach(const SliceWalk *walk, bool is_following, Row base, Row row)
{
	const Reach *reach =
		is_following ? &walk->window->reach.following : &walk->window->reach.preceding;
	int column = walk->order[0].ssup_attno - 1;

	if (walk->row_distance <= reach->row_count || walk->group_distance <= reach->group_count)
		return true;
	foreach_ptr(RangeOffset, range, reach->offsets)
		if (!base.nulls[column] && !row.nulls[column] &&
		    DatumGetBool(OidFunctionCall5Coll(range->function, range->collation, row.values[column],
		                                      base.values[column], range->offset->constvalue,
		                                      BoolGetDatum(is_following != range->is_ascending),
		                                      BoolGetDatum(is_following == range->is_ascending))))
			return true;
	return false;
}

/* Returns the zone of `row`, the next unchanged row in the direction of the walk. */
static Zone
classify_row(SliceWalk *walk, Row row, bool is_forward)
{
	bool starts_group;

	if (walk->window->spec.calls == NIL)
		return ZONE_OUTSIDE;
	starts_group = !are_peers(walk, walk->last.row, row);
	walk->row_distance++;
	walk->group_distance += starts_group;
	if (walk->zone == ZONE_AFFECTED && !is_within_reach(walk, !is_forward, row, walk->anchor.row))
	{
		set_anchor(walk, walk->last.row, ZONE_CONTEXT);
		walk->row_distance = 1;
		walk->group_distance = starts_group;
	}
	if (walk->zone == ZONE_CONTEXT && !is_within_reach(walk, is_forward, walk->anchor.row, row))
		return ZONE_OUTSIDE;
	save_row(walk, &walk->last, row);
	return walk->zone;
}

/* Sets walk->merged_row to `row` with its new states. Returns true if they differ from its own. */
static bool
compute_states(SliceWalk *walk, Row row)
{
	const WindowOp *window = walk->window;
	TupleDesc tupdesc = window->op.table_tupdesc;
	TupleTableSlot *slot = ExecClearTuple(walk->expression_context->ecxt_scantuple);
	Row arguments = {slot->tts_values, slot->tts_isnull}, previous = walk->previous.row;
	bool has_changed_state = false;

	copy_row_values(walk->merged_row, row, tupdesc->natts);
	if (walk->steps == NIL)
		return false;
	copy_row_values(arguments, row, tupdesc->natts);
	foreach_ptr(RunningState, state, window->spec.states)
	{
		int column = window->first_state_column + foreach_current_index(state);

		arguments.values[column] =
			previous.values ? previous.values[column] : state->initial_value->constvalue;
		arguments.nulls[column] =
			previous.values ? previous.nulls[column] : state->initial_value->constisnull;
	}
	arguments.values[tupdesc->natts] =
		BoolGetDatum(previous.values == NULL || !are_peers(walk, previous, row));
	arguments.nulls[tupdesc->natts] = false;
	ExecStoreVirtualTuple(slot);
	ResetExprContext(walk->expression_context);
	foreach_ptr(ExprState, step, walk->steps)
	{
		int column = window->first_state_column + foreach_current_index(step);

		walk->merged_row.values[column] = ExecEvalExprSwitchContext(
			step, walk->expression_context, &walk->merged_row.nulls[column]);
		has_changed_state |= !is_same_value(tupdesc, column, walk->merged_row, row);
	}
	return has_changed_state;
}

/* Appends walk->merged_row to the current slice. It may point into walk->previous. */
static void
append_merged_row(SliceWalk *walk)
{
	MemoryContext old_context = MemoryContextSwitchTo(walk->scratch);

	CHECK_FOR_INTERRUPTS();
	walk->new_rows->put(walk->new_rows, walk->merged_row,
	                    walk->ranges->len / (int) sizeof(AffectedRange));
	walk->row_count++;
	if (walk->steps != NIL)
		save_row(walk, &walk->previous, copy_row(walk->window->op.table_tupdesc, walk->merged_row));
	MemoryContextSwitchTo(old_context);
	MemoryContextReset(walk->scratch);
}

/* Appends `row` to the current slice, with `number` among the rows that have its hash. */
static void
append_numbered_row(SliceWalk *walk, Row row, int32 number)
{
	compute_states(walk, row);
	walk->merged_row.values[walk->window->hash_column + 1] = Int32GetDatum(number);
	append_merged_row(walk);
}

static Row
fetch_stored_row(const SliceWalk *walk)
{
	return walk->scan != NULL ? fetch_key_row(walk->changes, walk->scan) : (Row){0};
}

/* Compares the order columns and the hash of two rows. (Row){0} comes after all others. */
static int
compare_hashed_positions(const SliceWalk *walk, Row a, Row b)
{
	if (a.values == NULL || b.values == NULL)
		return (a.values == NULL) - (b.values == NULL);
	return compare_positions(walk->order, walk->peer_column_count + 1, a, b);
}

/* Returns true if one of the NetRows in `changed` deletes `stored`, and counts that deletion. */
static bool
consume_deletion(const SliceWalk *walk, const List *changed, Row stored)
{
	const Op *input = linitial(walk->window->op.inputs);

	foreach_ptr(NetRow, net_row, changed)
		if (net_row->weight < 0 && is_same_row(input->tupdesc, net_row->row, stored))
		{
			net_row->weight++;
			return true;
		}
	return false;
}

/*
 * Merges the changes and the stored rows at the position of the next change, from `stored` on.
 * Returns the stored row that follows.
 */
static Row
merge_changed_position(SliceWalk *walk, Row stored)
{
	KeyCursor *changes = walk->changes;
	List *changed = NIL;
	Row position = {0};
	int32 number = 0;

	do
	{
		NetRow *net_row = palloc(sizeof(NetRow));

		position = copy_row(walk->window->op.table_tupdesc, changes->row);
		*net_row = (NetRow){position, changes->weight};
		changed = lappend(changed, net_row);
		advance_key_cursor(changes);
	} while (compare_hashed_positions(walk, changes->row, position) == 0);
	for (; compare_hashed_positions(walk, stored, position) == 0; stored = fetch_stored_row(walk))
	{
		put_row(walk->old_rows, stored, -1, walk->scratch);
		if (!consume_deletion(walk, changed, stored))
			append_numbered_row(walk, stored, number++);
	}
	foreach_ptr(NetRow, net_row, changed)
	{
		if (net_row->weight < 0)
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			        errmsg("could not find the row to delete in the state of a window"));
		for (int64 i = 0; i < net_row->weight; i++)
			append_numbered_row(walk, net_row->row, number++);
	}
	if (walk->scan != NULL)
		set_anchor(walk, position, ZONE_AFFECTED);
	return stored;
}

/*
 * Walks back from the next change to the row before its slice, which becomes walk->previous, and
 * positions the scan after that. Returns the number of context rows at the start of the slice.
 */
static int64
seek_slice_start(SliceWalk *walk)
{
	int64 context_count = 0;
	Row row;
	Zone zone;

	save_row(walk, &walk->previous, (Row){0});
	if (walk->scan == NULL)
		return 0;
	set_anchor(walk, walk->changes->row, ZONE_AFFECTED);
	seek_position(walk->scan, walk->changes->row, walk->peer_column_count + 1,
	              BackwardScanDirection, false);
	while ((row = fetch_stored_row(walk)).values != NULL &&
	       (zone = classify_row(walk, row, false)) != ZONE_OUTSIDE)
		context_count += zone == ZONE_CONTEXT;
	save_row(walk, &walk->previous, row);
	seek_position(walk->scan, row.values != NULL ? walk->previous.row : walk->changes->row,
	              row.values != NULL ? walk->peer_column_count + 2 : 0, ForwardScanDirection,
	              false);
	return context_count;
}

/* Emits the slice that has the next change. */
static void
emit_slice(SliceWalk *walk)
{
	AffectedRange range = {.begin = walk->row_count + seek_slice_start(walk), .end = -1};
	Row stored = fetch_stored_row(walk);

	while (stored.values != NULL || walk->changes->row.values != NULL)
	{
		Zone zone = ZONE_AFFECTED;

		if (compare_hashed_positions(walk, walk->changes->row, stored) <= 0)
		{
			stored = merge_changed_position(walk, stored);
			range.end = walk->row_count;
			MemoryContextReset(walk->position_context);
			continue;
		}
		if (compute_states(walk, stored))
			set_anchor(walk, stored, ZONE_AFFECTED);
		else if (range.end >= 0 && (zone = classify_row(walk, stored, true)) == ZONE_OUTSIDE)
			break;
		put_row(walk->old_rows, stored, -1, walk->scratch);
		append_merged_row(walk);
		if (range.end >= 0 && zone == ZONE_AFFECTED)
			range.end = walk->row_count;
		stored = fetch_stored_row(walk);
		MemoryContextReset(walk->position_context);
	}
	appendBinaryStringInfoNT(walk->ranges, (const char *) &range, sizeof(range));
}

StringInfo
find_window_slices(const WindowOp *window, KeyCursor *changes, Store *store, Sink *old_rows,
                   Sink *new_rows)
{
	StringInfo ranges = makeStringInfo();
	EState *estate = CreateExecutorState();
	MemoryContext old_context = MemoryContextSwitchTo(estate->es_query_cxt);
	TupleDesc tupdesc = window->op.table_tupdesc;
	SliceWalk walk = {.window = window,
	                  .changes = changes,
	                  .scan = store != NULL ? begin_ordered_scan(store) : NULL,
	                  .order = prepare_key_order(tupdesc, linitial(window->op.indexes)),
	                  .peer_column_count = list_length(window->spec.order),
	                  .old_rows = old_rows,
	                  .new_rows = new_rows,
	                  .position_context = create_scratch_context(),
	                  .scratch = create_scratch_context(),
	                  .expression_context = CreateExprContext(estate),
	                  .merged_row = make_null_row(tupdesc->natts),
	                  .previous.context = create_scratch_context(),
	                  .ranges = ranges,
	                  .anchor.context = create_scratch_context(),
	                  .last.context = create_scratch_context()};

	walk.expression_context->ecxt_scantuple =
		MakeSingleTupleTableSlot(append_tupdesc_column(tupdesc, BOOLOID), &TTSOpsVirtual);
	foreach_ptr(RunningState, state, window->spec.states)
		walk.steps = lappend(walk.steps, ExecPrepareExpr(state->step, estate));
	MemoryContextSwitchTo(walk.position_context);
	while (seek_next_key(changes))
		while (changes->row.values != NULL)
			emit_slice(&walk);
	MemoryContextSwitchTo(old_context);
	if (walk.scan != NULL)
		end_ordered_scan(walk.scan);
	FreeExecutorState(estate);
	return ranges;
}
