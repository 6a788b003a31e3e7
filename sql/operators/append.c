/*
 * Append: UNION ALL of its inputs. It is linear:
 *
 *     change(A + B) = change(A) + change(B)
 */
#include "postgres.h"

#include "sql/operators/operator.h"

static void
compute_append_change(Op *op, Sink *sink)
{
	foreach_ptr(Op, input, op->inputs)
		emit_change(input, sink);
}

static void
compute_append_rows(Op *op, Sink *sink)
{
	foreach_ptr(Op, input, op->inputs)
		emit_all_rows(input, sink);
}

static const Rule append_rule = {
	.name = "Append",
	.summary = "concatenates the changes of its inputs",
	.compute_change = compute_append_change,
	.compute_rows = compute_append_rows,
};

Op *
make_append(List *inputs, List *columns)
{
	Op *op = create_operator(sizeof(Op), &append_rule, NIL, columns);

	/* The key combines the inputs' keys. Rows of different inputs can collide, but rarely do. */
	op->has_key = true;
	foreach_ptr(Op, input, inputs)
	{
		op->inputs = lappend(op->inputs, ensure_incremental_op(input));
		op->has_key &= input->has_key;
		op->key = list_concat_unique_int(op->key, input->key);
	}
	return op;
}
