/* Compiles one query level, clause by clause in SQL's order of evaluation. */
#include "postgres.h"

#include "optimizer/optimizer.h"

#include "proto/compat.h"
#include "sql/compiler/aggregates.h"

List *
make_sort_keys(const Query *query, List *targets, const List *clauses)
{
	List *result = NIL;

	foreach_ptr(SortGroupClause, clause, clauses)
	{
		SortKey *sort_key = palloc(sizeof(SortKey));

		*sort_key = (SortKey){
			list_nth(targets, get_sortgroupclause_tle(clause, query->targetList)->resno - 1),
			clause};
		result = lappend(result, sort_key);
	}
	return result;
}

List *
get_sort_key_values(const List *sort_keys)
{
	List *values = NIL;

	foreach_ptr(SortKey, sort_key, sort_keys)
		values = lappend(values, sort_key->value);
	return values;
}

typedef struct SetReturningCalls
{
	List *calls;
	List *values; /* a Var for each call; NIL while the calls are being collected */
} SetReturningCalls;

/*
 * TreeMutator. Adds each outermost set-returning call of this query level to srfs->calls, and
 * replaces it by its Var once srfs->values is set.
 */
static Node *
replace_set_returning_call(Node *node, int depth, void *context)
{
	SetReturningCalls *srfs = context;

	if (depth > 0 || !((IsA(node, FuncExpr) && ((FuncExpr *) node)->funcretset) ||
	                   (IsA(node, OpExpr) && ((OpExpr *) node)->opretset)))
		return NULL;
	srfs->calls = list_append_unique(srfs->calls, node);
	return srfs->values != NIL ? list_nth(srfs->values, find_equal_index(srfs->calls, node)) : node;
}

List *
lower_set_returning_calls(JoinBlock *block, List *expressions)
{
	SetReturningCalls srfs = {0};
	Query *query;

	mutate_tree(expressions, replace_set_returning_call, &srfs);
	if (srfs.calls == NIL)
		return expressions;
	query = make_select_query(NULL, (List *) shift_var_levels(srfs.calls, 1));
	query->hasTargetSRFs = true;
	srfs.values = add_project_set(block, query);
	return mutate_tree(expressions, replace_set_returning_call, &srfs);
}

/*
 * Replaces the contents of `block` by the distinct rows of the non-junk `targets`, and returns Vars
 * for them.
 */
static List *
add_distinct(JoinBlock *block, Query *query, List *targets)
{
	List *equalities = NIL;
	JoinBlock *input_block = copy_block(block, block->outer);

	targets = copy_list_prefix(targets, list_length(get_output_expressions(query)));
	foreach_ptr(TargetEntry, target, copy_list_prefix(query->targetList, list_length(targets)))
		equalities = lappend_oid(
			equalities,
			get_sortgroupref_clause(target->ressortgroupref, query->distinctClause)->eqop);
	*block = *create_block(block->outer);
	return add_incremental_aggregates(block, input_block, targets, equalities, NIL);
}

/*
 * Adds the set operation of `query`, or its FROM, WHERE, GROUP BY and HAVING, to `block`. Returns
 * an expression for each target entry.
 */
static List *
add_query_rows(JoinBlock *block, Query *query)
{
	if (query->setOperations != NULL)
		return add_set_operation(block, query);
	if (query->hasAggs || query->groupClause || query->groupingSets || query->havingQual)
		return add_grouping(block, query);
	return substitute_vars(get_target_expressions(query), add_from_and_where_clauses(block, query));
}

/*
 * Returns whether set-returning functions must be evaluated after DISTINCT ON. PostgreSQL evaluates
 * them after the sort of an ORDER BY, and therefore after DISTINCT ON, unless a sort or group key
 * contains one. See make_sort_input_target.
 */
static bool
postpones_set_returning_functions(Query *query)
{
	foreach_ptr(TargetEntry, target, query->targetList)
		if (target->ressortgroupref != 0 &&
		    expression_returns_set(flatten_group_columns(query, (Node *) target->expr)))
			return false;
	return query->hasDistinctOn && query->sortClause != NIL;
}

/* Adds all clauses of `query` to the empty `block`, and returns its output expressions. */
static List *
add_select(JoinBlock *block, Query *query)
{
	List *targets = lower_sublinks(block, add_query_rows(block, query));

	if (query->hasWindowFuncs)
		targets = lower_sublinks(block, add_windows(block, query, targets));
	if (!postpones_set_returning_functions(query))
		targets = lower_set_returning_calls(block, targets);
	if (query->hasDistinctOn)
		targets = lower_set_returning_calls(block, add_distinct_on(block, query, targets));
	else if (query->distinctClause != NIL)
		targets = add_distinct(block, query, targets);
	if (query->limitCount != NULL || query->limitOffset != NULL)
		targets = add_limit(block, query, targets);
	if (query->sortClause != NIL)
		block->order = make_sort_keys(query, targets, query->sortClause);
	return copy_list_prefix(targets, list_length(get_output_expressions(query)));
}

/* Returns whether `query` is the wrapper of a function or a VALUES list in FROM. */
static bool
is_function_or_values_query(const Query *query)
{
	RTEKind kind =
		query->rtable != NIL ? ((RangeTblEntry *) linitial(query->rtable))->rtekind : RTE_RESULT;

	return kind == RTE_FUNCTION || kind == RTE_VALUES || kind == RTE_TABLEFUNC;
}

/*
 * TreeMutator. Compiles a sublink that reads a table, in the arguments of a function or VALUES
 * list, into the enclosing `block`.
 */
static Node *
lower_argument_sublink(Node *node, int depth, void *block)
{
	return IsA(node, SubLink) && reads_tables(node)
	           ? shift_var_levels(lower_sublinks(block, shift_var_levels(node, -depth)), depth)
	           : NULL;
}

/*
 * Adds `query`, which reads no table and so needs no delta rule: as a ProjectSet if it has outer
 * references, and otherwise as a Recompute. Returns Vars for its columns.
 */
static List *
add_tableless_query(JoinBlock *block, Query *query)
{
	if (collect_vars(list_make1(query)) != NIL)
		return add_project_set(block, query);
	return add_input(block, make_recompute(query, NIL, reads_clock(query)), NIL);
}

/*
 * Returns whether `query` has a LIMIT without ORDER BY over a recursive CTE, and reads no table or
 * is uncorrelated. The LIMIT may be the only termination condition, so one statement must run both.
 */
static bool
has_limited_recursion(Query *query)
{
	return query->limitCount != NULL && query->sortClause == NIL && contains_recursion(query) &&
	       (!reads_tables(query) || collect_vars(list_make1(query)) == NIL);
}

List *
add_unshared_query(JoinBlock *block, Query *query)
{
	Compiler *compiler = block->compiler;
	bool is_recursive = query->hasRecursive || has_limited_recursion(query);
	JoinBlock *inner;
	List *outputs;

	if (is_function_or_values_query(query))
		return add_tableless_query(
			block, linitial(mutate_tree(list_make1(query), lower_argument_sublink, block)));
	if (is_recursive && !reads_tables(query))
		return add_tableless_query(block, query);
	if (query->hasRecursive && collect_vars(list_make1(query)) == NIL &&
	    (outputs = add_recursive_cte(block, query)) != NIL)
		return outputs;
	if (is_recursive)
	{
		compiler->plan->fallback_reason = "this form of WITH RECURSIVE";
		if (collect_vars(list_make1(query)) != NIL)
			compiler->fallback_reason = "WITH RECURSIVE in a correlated subquery";
		return add_input(block, make_recompute(query, compiler->operators, reads_clock(query)),
		                 NIL);
	}
	inner = create_block(block);
	outputs = add_select(inner, query);
	merge_block(block, inner);
	return outputs;
}

Op *
compile_query(Compiler *compiler, Query *query)
{
	JoinBlock *block = create_block(&(JoinBlock){.compiler = compiler});
	List *outputs = add_query(block, query);

	return compile_block(block, outputs);
}
