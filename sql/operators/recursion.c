/*
 * RecursiveUnion: WITH RECURSIVE, whose recursive term f is linear in the working table. With R[i]
 * the rows of iteration i, and E the other inputs of f:
 *
 *     change(R[0])     = change(the base)
 *     change(R[i + 1]) = f(old(R[i]), change(E)) + f(change(R[i]), new(E))
 *
 * The first term is computed for all iterations at once. Then the iterations run in order, and each
 * consolidates its rows. So a cycle that is cut off from the base cannot keep itself.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "sql/operators/recursion.h"
#include "sql/operators/table_writer.h"
#include "sql/util/expressions.h"

/* An iteration takes as long as many rows. */
#define ROWS_PER_ITERATION 10

typedef struct RecursiveOp
{
	Op op;
	Op *work_table;
	Keys keys; /* all columns for UNION, and none for UNION ALL */
} RecursiveOp;

typedef struct Recursion
{
	Sink derived_sink; /* adds a row to `derived` */
	Sink result_sink;  /* adds a row to `result`, and to the working table's change */
	RecursiveOp *recursive;
	Sink *result;
	Sorter *derived; /* the rows of the next iteration, or NULL if it has none yet */
	double row_count;
	MemoryContext context;
} Recursion;

static Sorter *
ensure_derived_rows(Recursion *recursion)
{
	MemoryContext old_context = MemoryContextSwitchTo(recursion->context);

	if (recursion->derived == NULL)
		recursion->derived = create_sorter(recursion->recursive->work_table->tupdesc,
		                                   recursion->recursive->op.table_key);
	MemoryContextSwitchTo(old_context);
	return recursion->derived;
}

static void
put_derived_row(Sink *sink, Row row, int64 weight)
{
	Recursion *recursion = (Recursion *) sink;
	Sink *derived = get_sorter_sink(ensure_derived_rows(recursion));

	derived->put(derived, row, weight);
}

static void
count_recursion_rows(Recursion *recursion, int64 row_count)
{
	recursion->row_count += (double) row_count;
	if (recursion->row_count > MAX_RECURSION_ROWS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		        errmsg("recursive query returned more than %d rows", MAX_RECURSION_ROWS));
}

static void
put_result_row(Sink *sink, Row row, int64 weight)
{
	Recursion *recursion = (Recursion *) ((char *) sink - offsetof(Recursion, result_sink));
	Sink *work = &recursion->recursive->work_table->change->sink;

	count_recursion_rows(recursion, weight > 0 ? weight : -weight);
	if (recursion->result != NULL)
		recursion->result->put(recursion->result, row, weight);
	work->put(work, row, weight);
}

/* Exchanges the change of each of `operators` with the item of `changes` at the same index. */
static void
swap_changes(const List *operators, Change **changes)
{
	foreach_ptr(Op, op, operators)
	{
		Change *change = op->change;

		op->change = changes[foreach_current_index(op)];
		changes[foreach_current_index(op)] = change;
	}
}

static int64
get_seed_iteration(const ChangeCursor *seeds)
{
	return seeds->row.values != NULL
	           ? DatumGetInt64(seeds->row.values[seeds->change->tupdesc->natts - 2])
	           : PG_INT64_MAX;
}

/* Runs every iteration that has rows, from `seeds` or from the one before. */
static void
run_iterations(Recursion *recursion, ChangeCursor seeds)
{
	RecursiveOp *recursive = recursion->recursive;
	Op *work_table = recursive->work_table;
	Supports *supports = create_supports(&recursive->op, &recursive->keys);
	MemoryContext contexts[] = {create_scratch_context(), create_scratch_context()};
	MemoryContext old_context = CurrentMemoryContext;

	recursion->context = contexts[0];
	for (int64 iteration = 0, count = 1;; iteration++, count++)
	{
		Sorter *derived;

		if (recursion->derived == NULL)
			iteration = Min(get_seed_iteration(&seeds), get_next_check_iteration(supports));
		if (iteration == PG_INT64_MAX)
			break;
		MemoryContextSwitchTo(recursion->context);
		count_recursion_rows(recursion, ROWS_PER_ITERATION);
		derived = ensure_derived_rows(recursion);
		for (; get_seed_iteration(&seeds) == iteration; advance_change_cursor(&seeds))
			put_derived_row(&recursion->derived_sink, seeds.row, seeds.weight);
		recursion->derived = NULL;
		recursion->context = contexts[count % 2];
		MemoryContextReset(recursion->context);
		work_table->change = create_change(work_table->tupdesc);
		if (recursive->keys.equalities != NIL)
			apply_derivations(supports, iteration, derived, &recursion->result_sink);
		else
			drain_sorter_to_sink(derived, &recursion->result_sink);
		emit_change(lsecond(recursive->op.inputs), &recursion->derived_sink);
		free_change(work_table->change);
	}
	MemoryContextSwitchTo(old_context);
}

/* RowProducer. Its rows have their iteration. For a UNION, it writes the table itself. */
static void
produce_recursion_rows(Op *op, bool is_delta, Sink *output)
{
	RecursiveOp *recursive = (RecursiveOp *) op;
	Op *work_table = recursive->work_table;
	List *step_ops = list_operators(lsecond(op->inputs));
	Change **changes = palloc0(list_length(step_ops) * sizeof(Change *));
	Sorter *sorter = create_sorter(work_table->tupdesc, list_make1_int(op->tupdesc->natts));
	Recursion recursion = {{put_derived_row}, {put_result_row}, recursive, output};
	Change *seeds;

	work_table->table = op->table;
	emit_rows(linitial(op->inputs), is_delta, get_sorter_sink(sorter));
	if (is_delta)
		emit_change(lsecond(op->inputs), get_sorter_sink(sorter));
	seeds = drain_sorter_to_change(sorter);

	/* From here on only the working table counts as changed. */
	swap_changes(step_ops, changes);
	run_iterations(&recursion, open_change_cursor(seeds));
	swap_changes(step_ops, changes);
	free_change(seeds);
}

static void
compute_recursive_change(Op *op, Sink *sink)
{
	Sorter *rows;

	if (((RecursiveOp *) op)->keys.equalities == NIL)
	{
		write_table_change(op, produce_recursion_rows, sink);
		return;
	}
	/* A row that is deleted and derived again cancels. */
	rows = create_sorter(op->tupdesc, op->table_key);
	produce_recursion_rows(op, true, get_sorter_sink(rows));
	drain_sorter_to_sink(rows, sink);
}

/* RowProducer. */
static void
produce_no_rows(Op *op, bool is_delta, Sink *output)
{
}

/* A UNION looks up its rows in the table, so that is emptied first. */
static void
compute_recursive_rows(Op *op, Sink *sink)
{
	bool is_all = ((RecursiveOp *) op)->keys.equalities == NIL;

	write_table_rows(op, is_all ? produce_recursion_rows : produce_no_rows, sink);
	if (!is_all)
		produce_recursion_rows(op, false, sink);
}

const Rule recursive_union_rule = {
	.name = "RecursiveUnion",
	.summary = "feeds the change through its recursive term, one iteration at a time",
	.is_stored = true,
	.compute_change = compute_recursive_change,
	.compute_rows = compute_recursive_rows,
};

static const Rule work_table_rule = {
	.name = "WorkTable",
	.summary = "reads the rows of the RecursiveUnion above it",
	.is_stored = true,
};

Op *
make_work_table(List *columns)
{
	Op *op = create_operator(sizeof(Op), &work_table_rule, NIL,
	                         lappend(list_copy(columns), make_int8_const(0)));

	op->table_columns = make_index_range(op->tupdesc->natts);
	return op;
}

bool
is_linear_step(Op *step, Op *work_table)
{
	List *readers = list_make1(work_table);

	foreach_ptr(Op, op, list_operators(step))
		foreach_ptr(Op, input, op->inputs)
			if (list_member_ptr(readers, input))
			{
				if (op->rule->is_stored || !has_delta_rule(op) || list_member_ptr(readers, op))
					return false;
				readers = lappend(readers, op);
			}
	return true;
}

Op *
make_recursive_union(Op *base, Op *step, Op *work_table, List *equalities)
{
	List *columns = list_delete_last(make_tupdesc_vars(work_table->tupdesc, 1));
	RecursiveOp *recursive =
		create_operator(sizeof(RecursiveOp), &recursive_union_rule,
	                    list_make2(ensure_incremental_op(base), step), columns);
	Op *op = &recursive->op;

	recursive->work_table = work_table;
	recursive->keys = make_keys(work_table, equalities);
	op->has_key = equalities != NIL;
	op->key = make_index_range(list_length(equalities));
	set_state_table(op,
	                op->has_key ? append_tupdesc_column(work_table->tupdesc, BYTEAOID)
	                            : work_table->tupdesc,
	                make_index_range(list_length(columns) + !op->has_key));
	op->indexes = list_concat(op->indexes, work_table->indexes);
	return op;
}
