/*
 * Materialize: the rows of its input, stored in a table so that joins can probe them. The stream
 * table itself is a Materialize operator. It is the identity, and so linear:
 *
 *     change(materialize(A)) = change(A), consolidated
 *
 * If the input has no delta rule, the change is the input's current rows minus the table's rows.
 */
#include "postgres.h"

#include "sql/operators/leaf_state.h"
#include "sql/operators/plan.h"
#include "sql/operators/table_writer.h"

/* RowProducer. */
static void
produce_input_rows(Op *op, bool is_delta, Sink *output)
{
	emit_rows(linitial(op->inputs), is_delta, output);
}

static void
compute_materialize_rows(Op *op, Sink *sink)
{
	write_table_rows(op, produce_input_rows, sink);
}

static void
compute_materialize_change(Op *op, Sink *sink)
{
	Op *input = linitial(op->inputs);

	if (!has_delta_rule(input))
	{
		op->plan->has_recomputed |= input->inputs != NIL || op->plan->reads_sources;
		compute_materialize_rows(op, sink);
		return;
	}
	write_table_change(op, produce_input_rows, sink);
}

/* The leaf is a column of the table only, so readers are not affected. */
static void
store_rows_by_leaf(Op *op, const ScanOp *scan, Var *column)
{
	op->table_tupdesc = ((Op *) linitial(op->inputs))->tupdesc;
	set_leaf_column(op, scan, column->varattno - 1);
}

static const Rule materialize_rule = {
	.name = "Materialize",
	.summary = "consolidates its input's change and applies it to a table",
	.is_stored = true,
	.compute_change = compute_materialize_change,
	.compute_rows = compute_materialize_rows,
	.store_by_leaf = store_rows_by_leaf,
};

Op *
make_materialize(Op *input)
{
	Op *op = create_operator(sizeof(Op), &materialize_rule, list_make1(input),
	                         make_tupdesc_vars(input->tupdesc, 1));

	op->has_key = input->has_key;
	op->key = input->key;
	set_state_table(op, op->tupdesc, op->has_key ? op->key : make_index_range(op->tupdesc->natts));
	return op;
}

Op *
ensure_materialized_op(Op *op)
{
	if (op->stored_op == NULL)
		op->stored_op = op->rule->is_stored ? op : make_materialize(op);
	return op->stored_op;
}

Op *
ensure_incremental_op(Op *op)
{
	return has_delta_rule(op) ? op : ensure_materialized_op(op);
}
