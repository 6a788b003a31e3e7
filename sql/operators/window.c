/*
 * WindowAgg: the window functions of one PARTITION BY and ORDER BY. It stores its input's rows in
 * that order, with their results. For the slices S around the changed rows
 *
 *     change(f(A)) = f(the rows of new(A) in S) - the stored rows in S
 *
 * Running states resume from the row before a slice. PostgreSQL's own WindowAgg computes the rest,
 * with each slice as a partition.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "parser/parse_oper.h"

#include "sql/operators/statement.h"
#include "sql/operators/table_writer.h"
#include "sql/operators/window.h"
#include "sql/util/trees.h"

/* Converts rows on their way to `output`. */
typedef struct WindowSink
{
	Sink sink;
	const WindowOp *window;
	Sink *output;
	Row row;

	/* For put_result_row. */
	const AffectedRange *range, *ranges_end;
	int64 row_count;
} WindowSink;

/* Sink callback: forwards an input row as a row of the table, with its hash and no results. */
static void
put_input_row(Sink *sink, Row input, int64 weight)
{
	const WindowSink *state = (WindowSink *) sink;
	const Op *op = linitial(state->window->op.inputs);
	int hash_column = state->window->hash_column;
	uint32 hash = op->has_key ? 0 : hash_row(op->tupdesc, input);

	foreach_int(column, op->has_key ? op->key : NIL)
	{
		Form_pg_attribute attribute = TupleDescAttr(op->tupdesc, column);

		if (!input.nulls[column])
			hash = hash_combine(hash, hash_datum_image(input.values[column], attribute->attbyval,
			                                           attribute->attlen));
	}
	copy_row_values(state->row, input, op->tupdesc->natts);
	state->row.values[hash_column] = Int32GetDatum((int32) hash);
	state->row.values[hash_column + 1] = Int32GetDatum(0);
	state->row.nulls[hash_column] = state->row.nulls[hash_column + 1] = false;
	state->output->put(state->output, state->row, weight);
}

/*
 * Sink callback for the rows of the slices, in order. An affected row gets the results that follow
 * its columns. A context row keeps its old ones, and so cancels its stored version.
 */
static void
put_result_row(Sink *sink, Row row, int64 unused)
{
	WindowSink *state = (WindowSink *) sink;
	const WindowOp *window = state->window;
	int column_count = window->op.table_tupdesc->natts, first = window->first_call_column;

	while (state->range < state->ranges_end && state->range->end <= state->row_count)
		state->range++;
	copy_row_values(state->row, row, column_count);
	if (state->range < state->ranges_end && state->range->begin <= state->row_count)
		copy_row_values((Row){state->row.values + first, state->row.nulls + first},
		                (Row){row.values + column_count, row.nulls + column_count},
		                list_length(window->spec.calls));
	state->row_count++;
	state->output->put(state->output, state->row, 1);
}

/* QueryBuilder callback: returns the rows of change 0, followed by the results of the calls. */
static Query *
build_calls_query(void *context, QueryEnvironment *environment)
{
	const WindowOp *window = context;
	List *columns = make_tupdesc_vars(window->op.table_tupdesc, 1), *calls = NIL;
	SortGroupClause *by_slice = makeNode(SortGroupClause);
	SqlBuilder *sql = create_sql_builder();
	TargetEntry *slice;
	Query *query;

	append_change_select(sql, 0, columns, "slice");
	query = analyze_sql(sql, environment);
	slice = llast(query->targetList);
	slice->resjunk = true;
	slice->resno = (AttrNumber) (list_length(columns) + list_length(window->spec.calls) + 1);
	slice->ressortgroupref = by_slice->tleSortGroupRef = slice->resno;
	get_sort_group_operators(INT8OID, true, true, false, &by_slice->sortop, &by_slice->eqop, NULL,
	                         NULL);
	foreach_ptr(BoundedCall, call, window->spec.calls)
	{
		WindowFunc *function = copyObject(call->function);
		WindowClause *frame = copyObject(call->frame);

		frame->name = frame->refname = NULL;
		frame->copiedOrder = false;
		frame->winref = function->winref = 0;
		frame->partitionClause = list_make1(by_slice);
		frame->orderClause = copyObject(window->spec.order);
		query->windowClause = list_append_unique(query->windowClause, frame);
		function->winref = find_equal_index(query->windowClause, frame) + 1;
		calls = lappend(calls, function);
	}
	foreach_ptr(WindowClause, frame, query->windowClause)
		frame->winref = foreach_current_index(frame) + 1;
	query->targetList = make_target_list(list_concat(columns, calls));
	foreach_ptr(SortGroupClause, clause, window->spec.order)
		list_nth_node(TargetEntry, query->targetList, (int) clause->tleSortGroupRef - 1)
			->ressortgroupref = clause->tleSortGroupRef;
	query->targetList = lappend(query->targetList, slice);
	query->hasWindowFuncs = true;
	return query;
}

/* RowProducer. */
static void
produce_window_rows(Op *op, bool is_delta, Sink *output)
{
	WindowOp *window = (WindowOp *) op;
	TupleDesc tupdesc = op->table_tupdesc;
	Sorter *input = create_ordered_sorter(tupdesc, linitial(op->indexes));
	WindowSink inputs = {
		{put_input_row}, window, get_sorter_sink(input), make_null_row(tupdesc->natts)};
	WindowSink results = {{put_result_row}, window, output, make_null_row(tupdesc->natts)};
	Change *slices = window->spec.calls != NIL ? create_change(tupdesc) : NULL;
	QueryEnvironment *environment = create_queryEnv();
	StringInfo ranges;
	Store *store;

	emit_rows(linitial(op->inputs), is_delta, &inputs.sink);
	store = is_delta ? open_store(op->table, linitial(op->indexes)) : NULL;
	ranges = find_window_slices(window, open_key_cursor(input, tupdesc, &window->keys), store,
	                            output, slices != NULL ? &slices->sink : &results.sink);
	if (store != NULL)
		close_store(store);
	if (slices == NULL)
		return;
	results.range = (AffectedRange *) ranges->data;
	results.ranges_end = (AffectedRange *) (ranges->data + ranges->len);
	bind_change(environment, 0, slices);
	run_delta_query((StatementVariant){.op = op, .is_presorted = true}, build_calls_query, window,
	                environment, tupdesc->natts + list_length(window->spec.calls), &results.sink);
	free_change(slices);
}

static void
compute_window_change(Op *op, Sink *sink)
{
	write_table_change(op, produce_window_rows, sink);
}

static void
compute_window_rows(Op *op, Sink *sink)
{
	write_table_rows(op, produce_window_rows, sink);
}

static List *
list_window_statements(Op *op)
{
	return ((WindowOp *) op)->spec.calls != NIL
	           ? list_make1(
					 build_calls_query(op, create_empty_change_environment(op->table_tupdesc)))
	           : NIL;
}

const Rule window_rule = {
	.name = "WindowAgg",
	.summary = "recomputes the rows near each changed row, until they equal the stored ones",
	.is_stored = true,
	.compute_change = compute_window_change,
	.compute_rows = compute_window_rows,
	.list_statements = list_window_statements,
};

/* Sets the index of the table: the partition's locator, the order, the hash and the number. */
static void
set_window_index(WindowOp *window)
{
	Op *op = &window->op;
	List *key = make_index_range(list_length(window->spec.equalities));
	IndexKey *index = make_locator_index_key(key);

	index->has_locator = key != NIL;
	foreach_ptr(SortGroupClause, clause, window->spec.order)
		add_ordered_column(index, op->table_tupdesc, (int) clause->tleSortGroupRef - 1, clause);
	for (int column = window->hash_column; column < op->table_tupdesc->natts; column++)
	{
		index->ordered_columns = lappend_int(index->ordered_columns, column);
		index->directions = lappend_int(index->directions, 0);
	}
	op->indexes = list_make1(index);
	op->table_key = list_concat_unique_int(key, index->ordered_columns);
}

Op *
make_window(Op *input, WindowSpec spec)
{
	List *columns = make_tupdesc_vars(input->tupdesc, 1), *vars;
	WindowOp *window;
	TupleDesc tupdesc;

	foreach_ptr(RunningState, state, spec.states)
		columns = lappend(columns, state->initial_value);
	foreach_ptr(BoundedCall, call, spec.calls)
		columns = lappend(columns, call->function);
	window = create_operator(sizeof(WindowOp), &window_rule,
	                         list_make1(ensure_incremental_op(input)), columns);
	window->keys = make_keys(input, spec.equalities);
	window->spec = spec;
	window->reach = EMPTY_WINDOW_REACH;
	window->first_state_column = input->tupdesc->natts;
	window->first_call_column = window->first_state_column + list_length(spec.states);
	window->hash_column = list_length(columns);
	window->op.has_key = input->has_key;
	window->op.key = input->key;
	tupdesc = append_tupdesc_column(append_tupdesc_column(window->op.tupdesc, INT4OID), INT4OID);
	set_state_table(&window->op, tupdesc, NIL);
	set_window_index(window);

	vars = make_tupdesc_vars(append_tupdesc_column(tupdesc, BOOLOID), 1);
	vars =
		list_make3(vars, list_copy_tail(vars, window->first_state_column), list_make1(llast(vars)));
	foreach_ptr(RunningState, state, spec.states)
		state->step = substitute_vars(state->step, vars);
	foreach_ptr(BoundedCall, call, spec.calls)
	{
		call->function = substitute_vars(call->function, vars);
		extend_window_reach(&window->reach, call);
	}
	return &window->op;
}
