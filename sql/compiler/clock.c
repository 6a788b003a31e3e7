/*
 * Compiles expressions of the current time. One that depends on nothing else, such as now() -
 * interval '7 days', becomes a single-row Recompute input that is evaluated again as time passes. A
 * filter on it is then a join with a threshold.
 */
#include "postgres.h"

#include "utils/fmgroids.h"

#include "sql/compiler/block.h"
#include "sql/compiler/relative_time.h"

bool
is_clock_node(const Node *node)
{
	Oid function = IsA(node, FuncExpr) ? ((const FuncExpr *) node)->funcid : InvalidOid;

	if (IsA(node, SQLValueFunction))
		return ((const SQLValueFunction *) node)->op <= SVFOP_LOCALTIMESTAMP_N;
	return function == F_NOW || function == F_TRANSACTION_TIMESTAMP ||
	       function == F_STATEMENT_TIMESTAMP || is_relative_time_constant(node);
}

bool
reads_clock(void *tree)
{
	return has_matching_node(tree, is_clock_node);
}

/* Returns false only for node types whose value cannot depend on their position in a query. */
static bool
is_context_dependent(const Node *node)
{
	return !(IsA(node, List) || IsA(node, Const) || IsA(node, FuncExpr) || IsA(node, OpExpr) ||
	         IsA(node, RelabelType) || IsA(node, CoerceViaIO) || IsA(node, SQLValueFunction) ||
	         IsA(node, MinMaxExpr) || IsA(node, CoalesceExpr));
}

/*
 * TreeMutator. If `node` is a storable scalar expression that depends only on the current time,
 * adds an input that computes it to the JoinBlock `context`, and returns that input's Var.
 */
static Node *
replace_clock_expression(Node *node, int depth, void *context)
{
	JoinBlock *block = context;
	Op *clock;
	Node *value;

	/* Testing `node` first avoids a walk of most subtrees. */
	if (IsA(node, List) || is_context_dependent(node) ||
	    has_matching_node(node, is_context_dependent) || !reads_clock(node) ||
	    expression_returns_set(node) || !is_storable(list_make1(node)))
		return NULL;
	clock = make_recompute(make_select_query(NULL, list_make1(node)), NIL, true);
	clock->has_key = true;
	value = linitial(add_input(block, clock, NIL));
	((BlockInput *) llast(block->inputs))->is_one_row = true;
	/* Move the input first, so that no other term of the join's delta needs its old value. */
	block->inputs = lcons(llast(block->inputs), list_delete_last(list_copy(block->inputs)));
	return shift_var_levels(value, depth);
}

void *
lower_clock_expressions(JoinBlock *block, void *expression)
{
	return reads_clock(expression) ? mutate_tree(expression, replace_clock_expression, block)
	                               : expression;
}
