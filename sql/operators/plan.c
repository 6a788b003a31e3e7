/* Assembles operators into a plan, and runs them in dependency order. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "sql/operators/join.h"
#include "sql/operators/leaf_state.h"
#include "sql/operators/lookup.h"
#include "sql/operators/plan.h"
#include "sql/operators/statement.h"

/*
 * Counts a reference to op, and returns op and its descendants that are new to plan, inputs first.
 */
static List *
register_operators(StreamPlan *plan, Op *op)
{
	List *operators = NIL;

	check_stack_depth();
	if (op->reader_count++ > 0)
		return NIL;
	op->plan = plan;
	plan->reads_clock |= op->reads_clock;
	foreach_ptr(Op, input, op->inputs)
		operators = list_concat(operators, register_operators(plan, input));
	return lappend(operators, op);
}

static void
mark_scans_probed(const List *operators)
{
	foreach_ptr(Op, op, operators)
		if (op->rule == &scan_rule)
			((ScanOp *) op)->is_probed = true;
}

void
assemble_plan(StreamPlan *plan, Op *root, Op *original)
{
	List *operators;

	plan->context = CurrentMemoryContext;
	plan->statement_context =
		AllocSetContextCreate(plan->context, "freshet statements", ALLOCSET_SMALL_SIZES);
	free_cached_statements(plan);

	original->has_key = root->has_key;
	original->key = root->key;
	plan->original_query_op = make_materialize(original);
	plan->original_query_op->plan = plan;
	operators = register_operators(plan, original);
	plan->operators = list_concat(operators, register_operators(plan, make_materialize(root)));
	foreach_ptr(Op, op, plan->operators)
	{
		if (op->rule == &scan_rule)
			plan->scans = lappend(plan->scans, op);
		else if (op->table_tupdesc != NULL)
			plan->stored = lappend(plan->stored, op);
		if (op->rule->compute_change != NULL && (op->rule->is_stored || op->reader_count > 1))
			plan->cached_ops = lappend(plan->cached_ops, op);
		if ((op != original || op == root) &&
		    (op->rule == &join_rule ? list_length(op->inputs) > 1
		                            : !has_delta_rule(op) || is_lookup(op)))
			mark_scans_probed(op->inputs);
	}
}

const char *
get_plan_strategy(const StreamPlan *plan)
{
	if (linitial(((Op *) llast(plan->stored))->inputs) == linitial(plan->original_query_op->inputs))
		return plan->fallback_reason != NULL ? "full" : "differential";
	return plan->fallback_reason != NULL ? "partial" : "differential";
}

int
get_max_join_width(StreamPlan *plan, bool only_changed)
{
	int max_width = 0;

	foreach_ptr(Op, op, plan->operators)
	{
		int changed_input_count = 0;

		foreach_ptr(Op, input, op->inputs)
			changed_input_count += input->has_changed_scan;
		op->has_changed_scan =
			op->rule == &scan_rule ? !is_change_empty(op->change) : changed_input_count > 0;
		if (op->rule == &join_rule)
			max_width =
				Max(max_width, only_changed ? changed_input_count : list_length(op->inputs));
	}
	return max_width;
}

/* Resets the per-refresh state of plan, and its statement cache if that is stale. */
static void
begin_refresh(StreamPlan *plan)
{
	if (plan->statements_are_stale ||
	    (TransactionIdIsValid(plan->transient_xmin) && plan->transient_xmin != TransactionXmin))
		free_cached_statements(plan);
	plan->has_recomputed = false;
	foreach_ptr(Op, op, plan->operators)
		if (op->rule != &scan_rule)
			op->change = NULL;
}

/* Calls compute(op, sink), and notifies the plan's observer before and after. */
static void
run_plan_step(Op *op, void (*compute)(Op *, Sink *), Sink *sink)
{
	Observer *observer = op->plan->observer;

	if (observer != NULL)
		observer->on_step(observer, op, false);
	compute(op, sink);
	if (observer != NULL)
		observer->on_step(observer, op, true);
}

static bool
has_changed_input(const Op *op)
{
	foreach_ptr(Op, input, op->inputs)
		if (has_changed(input))
			return true;
	return false;
}

void
apply_plan_delta(StreamPlan *plan, Sink *output)
{
	begin_refresh(plan);
	foreach_ptr(Op, op, plan->cached_ops)
	{
		bool has_removed_leaves = op->leaf_index != NULL && op->leaf_scan->has_removed_leaves;
		Change *change;

		if (!has_removed_leaves && !has_changed_input(op))
			continue;
		change = op == llast(plan->cached_ops) ? NULL : create_change(op->tupdesc);
		if (has_removed_leaves)
			run_plan_step(op, delete_removed_leaves, &change->sink);
		run_plan_step(op, op->rule->compute_change, change != NULL ? &change->sink : output);
		op->change = change;
	}
	foreach_ptr(Op, op, plan->cached_ops)
		free_change(op->change);
}

void
rebuild_plan_state(StreamPlan *plan, Sink *output)
{
	begin_refresh(plan);
	foreach_ptr(Op, op, plan->stored)
		run_plan_step(op, op->rule->compute_rows, op == llast(plan->stored) ? output : NULL);
}

void
recompute_plan_result(StreamPlan *plan, Sink *output)
{
	plan->original_query_op->table = ((Op *) llast(plan->stored))->table;
	run_plan_step(plan->original_query_op, plan->original_query_op->rule->compute_rows, output);
}
