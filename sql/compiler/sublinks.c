/*
 * Compiles subqueries in expressions. Each becomes an aggregation with one row per value of its
 * outer references, which the expression then reads. That row has only what the expression needs,
 * such as whether a match exists instead of a count, so outer rows are updated only when the
 * subquery's result changes.
 */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "proto/compat.h"
#include "sql/compiler/aggregates.h"
#include "sql/operators/accumulator.h"

/* TreeMutator. Replaces each PARAM_SUBLINK Param of a test expression by its item in `outputs`. */
static Node *
replace_sublink_param(Node *node, int depth, void *outputs)
{
	const Param *parameter = (Param *) node;

	/* The Params in a nested SubLink refer to that SubLink's subquery. */
	if (IsA(node, SubLink))
		return node;
	return IsA(node, Param) && parameter->paramkind == PARAM_SUBLINK
	           ? list_nth(outputs, parameter->paramid - 1)
	           : NULL;
}

/*
 * Adds the scalar or row subquery `subquery` to `block`, and returns expressions for `outputs`.
 * They are NULL if it has no row, and a refresh raises an error if it has several.
 */
static List *
add_single_row_subquery(JoinBlock *block, JoinBlock *subquery, List *outputs)
{
	List *specs =
		list_make1(make_aggregate_spec(&at_most_one_accumulator, NULL, make_bool_const(true)));

	if (is_one_row(subquery))
	{
		merge_block(block, subquery);
		return outputs;
	}
	foreach_ptr(Expr, output, outputs)
		specs = lappend(specs, make_aggregate_spec(&only_value_accumulator, output, output));
	return list_delete_first(add_incremental_aggregates(block, subquery, NIL, NIL, specs));
}

/*
 * Adds the ARRAY subquery `sublink` to `block`, as array_agg(element) over `subquery`. Returns the
 * expression for the array, which is empty if there is no row.
 */
static Expr *
add_array_subquery(JoinBlock *block, JoinBlock *subquery, Expr *element, Node *sublink)
{
	Aggref *aggregate = makeNode(Aggref);
	Oid type = exprType(sublink);
	Const *empty =
		makeConst(type, -1, exprCollation(sublink), -1,
	              PointerGetDatum(construct_empty_array(get_element_type(type))), false, false);

	aggregate->aggfnoid =
		type_is_array(exprType((Node *) element)) ? F_ARRAY_AGG_ANYARRAY : F_ARRAY_AGG_ANYNONARRAY;
	aggregate->aggtype = type;
	aggregate->aggcollid = aggregate->inputcollid = exprCollation(sublink);
	aggregate->aggargtypes = list_make1_oid(exprType((Node *) element));
	aggregate->args = make_target_list(list_make1(element));
	aggregate->aggkind = AGGKIND_NORMAL;
	aggregate->aggno = aggregate->aggtransno = aggregate->location = -1;
	return make_coalesce_expr(
		linitial(add_aggregates(block, subquery, NIL, NIL, list_make1(aggregate))), empty);
}

/* As add_exists_subquery, for the rows of `subquery` that satisfy `condition`. */
static Expr *
add_filtered_exists_subquery(JoinBlock *block, const JoinBlock *subquery, Expr *condition)
{
	JoinBlock *filtered = copy_block(subquery, block);

	filtered->conditions = list_concat(filtered->conditions, split_conjuncts(condition));
	return add_exists_subquery(block, filtered);
}

/*
 * Returns whether `test` is a strict btree comparison, which is NULL if and only if an operand is.
 */
static bool
is_strict_btree_comparison(const Expr *test)
{
	const OpExpr *comparison = (const OpExpr *) test;

	return IsA(test, OpExpr) && list_length(comparison->args) == 2 && op_strict(comparison->opno) &&
	       get_btree_interpretations(comparison->opno) != NIL;
}

/*
 * Returns an expression for whether `test` is NULL for some row of `subquery`, given that it is
 * true for none. Adds the aggregation that this needs to `block`.
 */
static Expr *
add_unknown_test(JoinBlock *block, JoinBlock *subquery, Expr *test)
{
	List *operands = is_strict_btree_comparison(test) ? ((OpExpr *) test)->args : NIL;
	List *flags;

	if (operands == NIL)
		return add_filtered_exists_subquery(block, subquery, make_null_test(test));
	/*
	 * Compute whether any row exists, and whether any right operand is NULL. Neither depends on the
	 * left operand, so no join with its domain is needed.
	 */
	flags = add_incremental_aggregates(
		block, subquery, NIL, NIL,
		list_make2(make_aggregate_spec(&any_value_accumulator, NULL, make_bool_const(true)),
	               make_aggregate_spec(&any_value_accumulator,
	                                   make_case_expr(make_null_test(lsecond(operands)),
	                                                  make_bool_const(true), NULL),
	                                   make_bool_const(true))));
	return make_orclause(list_make2(
		lsecond(flags),
		make_andclause(list_make2(linitial(flags), make_null_test(linitial(operands))))));
}

/*
 * Returns an expression for `test` ANY (`subquery`), and adds its aggregations to `block`. With
 * `null_is_false`, the expression is false where SQL's result is NULL.
 */
static Expr *
add_any_subquery(JoinBlock *block, JoinBlock *subquery, Expr *test, bool null_is_false)
{
	Expr *has_match = add_filtered_exists_subquery(block, subquery, test);

	if (null_is_false)
		return has_match;
	return make_orclause(
		list_make2(has_match, make_andclause(list_make2(add_unknown_test(block, subquery, test),
	                                                    make_typed_null(has_match)))));
}

/*
 * Returns the subquery of `sublink`. An uncorrelated EXISTS over a recursive CTE gets LIMIT 1, so
 * that has_limited_recursion sees that the recursion stops at the first row.
 */
static Query *
get_sublink_query(const SubLink *sublink)
{
	Query *query = (Query *) sublink->subselect;

	if (sublink->subLinkType != EXISTS_SUBLINK || query->limitCount != NULL ||
	    !contains_recursion(query) || collect_vars(list_make1(query)) != NIL)
		return query;
	query = copyObject(query);
	query->limitCount = (Node *) make_int8_const(1);
	query->limitOption = LIMIT_OPTION_COUNT;
	return query;
}

/*
 * Adds the subquery of `sublink` to `block`, and returns the expression that replaces `sublink`.
 * `null_is_false` is as for add_any_subquery.
 */
static Node *
lower_sublink(JoinBlock *block, SubLink *sublink, bool null_is_false)
{
	Node *test = lower_sublinks(block, sublink->testexpr);
	JoinBlock *subquery = create_block(block);
	List *outputs = add_query(subquery, get_sublink_query(sublink));

	if (sublink->subLinkType == ARRAY_SUBLINK)
		return (Node *) add_array_subquery(block, subquery, linitial(outputs), (Node *) sublink);
	subquery->order = NIL;
	if (sublink->subLinkType == EXISTS_SUBLINK)
		return (Node *) add_exists_subquery(block, subquery);
	if (sublink->subLinkType == EXPR_SUBLINK)
		return linitial(add_single_row_subquery(block, subquery, outputs));
	if (sublink->subLinkType == ROWCOMPARE_SUBLINK)
		return mutate_tree(test, replace_sublink_param,
		                   add_single_row_subquery(block, subquery, outputs));
	test = mutate_tree(test, replace_sublink_param, outputs);
	if (sublink->subLinkType == ANY_SUBLINK)
		return (Node *) add_any_subquery(block, subquery, (Expr *) test, null_is_false);
	return (Node *) make_notclause(
		add_any_subquery(block, subquery, (Expr *) negate_clause(test), false));
}

/*
 * TreeMutator. Calls lower_sublink on each SubLink whose subquery reads a table. One whose test
 * expression has a window function is left until the windows have been compiled.
 */
static Node *
lower_sublink_node(Node *node, int depth, void *block)
{
	SubLink *sublink = (SubLink *) node;

	if (!IsA(node, SubLink))
		return NULL;
	if (reads_tables(sublink->subselect) && !contain_windowfuncs(sublink->testexpr))
		return lower_sublink(block, sublink, false);
	sublink = copyObject(sublink);
	sublink->testexpr = lower_sublinks(block, sublink->testexpr);
	return (Node *) sublink;
}

void *
lower_sublinks(JoinBlock *block, void *expression)
{
	return reads_tables(expression) ? mutate_tree(expression, lower_sublink_node, block)
	                                : expression;
}

/*
 * As lower_sublinks, for a filter condition. There, and under AND and OR, NULL is equivalent to
 * false, so IN and ANY need not distinguish them.
 */
static Expr *
lower_condition(JoinBlock *block, Node *condition)
{
	List *arguments = NIL;

	if (IsA(condition, SubLink) && reads_tables(condition))
		return (Expr *) lower_sublink(block, (SubLink *) condition, true);
	if (!is_andclause(condition) && !is_orclause(condition))
		return lower_sublinks(block, condition);
	foreach_ptr(Node, argument, ((BoolExpr *) condition)->args)
		arguments = lappend(arguments, lower_condition(block, argument));
	return makeBoolExpr(((BoolExpr *) condition)->boolop, arguments, -1);
}

void
add_conditions(JoinBlock *block, List *conditions)
{
	List *lowered = NIL;

	foreach_ptr(Node, condition, conditions)
		if (!reads_tables(condition))
			block->conditions = lappend(block->conditions, condition);
	foreach_ptr(Node, condition, conditions)
		if (reads_tables(condition))
			lowered = lappend(lowered, lower_condition(block, condition));
	block->conditions = list_concat(block->conditions, lowered);
}
