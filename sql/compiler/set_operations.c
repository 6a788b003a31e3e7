/*
 * Compiles set operations. UNION ALL is an Append. The others group both sides by the whole row,
 * and use the row counts l and r of the left and right side to output each row:
 *
 *     UNION          once                 INTERSECT      once if l > 0 and r > 0
 *     EXCEPT         once if l > 0 = r    INTERSECT ALL  least(l, r) times
 *                                         EXCEPT ALL     l - r times, if that is positive
 */
#include "postgres.h"

#include "parser/parse_clause.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"

#include "sql/compiler/aggregates.h"
#include "sql/operators/accumulator.h"

static List *add_set_operand(JoinBlock *block, Query *query, const SetOperationStmt *parent,
                             Node *node);

/*
 * Returns an operator for each block in `branches`. Its columns are the outer references of all
 * branches, which are returned in *outer_vars, followed by that branch's list in `outputs`.
 */
static List *
compile_branches(List *branches, List *outputs, List **outer_vars)
{
	List *operators = NIL;

	*outer_vars = NIL;
	foreach_ptr(JoinBlock, branch, branches)
		*outer_vars = list_concat_unique(
			*outer_vars,
			collect_outer_vars(branch, list_nth(outputs, foreach_current_index(branch))));
	foreach_ptr(JoinBlock, branch, branches)
		operators = lappend(
			operators,
			compile_block(
				branch,
				list_concat_copy(*outer_vars, list_nth(outputs, foreach_current_index(branch)))));
	return operators;
}

List *
add_union(JoinBlock *block, List *branches, List *outputs)
{
	List *outer_vars;
	List *operators = compile_branches(branches, outputs, &outer_vars);

	return add_input(block, make_append(operators, list_concat_copy(outer_vars, linitial(outputs))),
	                 outer_vars);
}

/*
 * Returns the operands of `operation` under `node`, flattening nested UNIONs of the same kind and
 * column types.
 */
static List *
flatten_operands(const SetOperationStmt *operation, Node *node)
{
	const SetOperationStmt *inner = (SetOperationStmt *) node;

	if (inner == operation ||
	    (operation->op == SETOP_UNION && IsA(node, SetOperationStmt) && inner->op == SETOP_UNION &&
	     inner->all == operation->all && equal(inner->colTypes, operation->colTypes)))
		return list_concat(flatten_operands(operation, inner->larg),
		                   flatten_operands(operation, inner->rarg));
	return list_make1(node);
}

/* PostgreSQL casts an operand that is itself a set operation only during planning. */
List *
add_coerced_operand(JoinBlock *block, Query *query, const SetOperationStmt *operation,
                    Node *operand)
{
	List *result = NIL;

	foreach_ptr(Node, output, add_set_operand(block, query, operation, operand))
	{
		int i = foreach_current_index(output);
		Oid type = list_nth_oid(operation->colTypes, i);
		Node *value = coerce_to_common_type(NULL, output, type, "UNION/INTERSECT/EXCEPT");

		result =
			lappend(result, applyRelabelType(value, type, list_nth_int(operation->colTypmods, i),
		                                     list_nth_oid(operation->colCollations, i),
		                                     COERCE_IMPLICIT_CAST, -1, false));
	}
	return result;
}

/*
 * Returns an aggregate column for input `input_index`: its row count if `is_all`, and otherwise
 * whether it has any row.
 */
static AggregateColumn *
make_count_column(int input_index, bool is_all)
{
	AggregateColumn *result = palloc(sizeof(AggregateColumn));

	*result = (AggregateColumn){.accumulator_type = is_all ? find_accumulator_type(F_COUNT_)
	                                                       : &any_value_accumulator,
	                            .input = input_index,
	                            .column = -1,
	                            .result = is_all ? make_int8_const(0) : make_bool_const(true)};
	return result;
}

/*
 * Returns the operator for INTERSECT or EXCEPT of the two `branch_ops`, compared by `equalities`.
 */
static Op *
make_intersect_or_except(const SetOperationStmt *operation, List *branch_ops, List *equalities)
{
	bool is_except = operation->op == SETOP_EXCEPT;
	Op *counts = make_aggregate(
		branch_ops, equalities,
		list_make2(make_count_column(0, operation->all), make_count_column(1, operation->all)));
	List *vars = make_tupdesc_vars(counts->tupdesc, 1);
	List *keys = copy_list_prefix(vars, list_length(equalities));
	Expr *left = list_nth(vars, list_length(keys)), *right = llast(vars);
	Expr *repeat_count;

	if (!operation->all)
		return make_join(list_make1(counts),
		                 list_make2(left, is_except ? make_notclause(right) : right), keys);
	repeat_count =
		make_function_call(is_except ? F_INT8MI : F_INT8SMALLER, list_make2(left, right));
	return make_repeat_op(make_join(
		list_make1(counts),
		list_make1(make_function_call(F_INT8GT, list_make2(repeat_count, make_int8_const(0)))),
		lappend(keys, repeat_count)));
}

/* Adds `operation` and its operands to `block`. Returns Vars for its columns. */
static List *
add_set_operation_node(JoinBlock *block, Query *query, const SetOperationStmt *operation)
{
	List *branches = NIL, *outputs = NIL;
	List *outer_vars, *branch_ops, *equalities;

	foreach_ptr(Node, operand, flatten_operands(operation, (Node *) operation))
	{
		branches = lappend(branches, create_block(block));
		outputs = lappend(outputs, add_coerced_operand(llast(branches), query, operation, operand));
	}
	if (operation->op == SETOP_UNION && operation->all)
		return add_union(block, branches, outputs);

	branch_ops = compile_branches(branches, outputs, &outer_vars);
	equalities = list_image_equalities(outer_vars);
	foreach_ptr(SortGroupClause, clause, operation->groupClauses)
		equalities = lappend_oid(equalities, clause->eqop);
	if (operation->op != SETOP_UNION)
		return add_input(block, make_intersect_or_except(operation, branch_ops, equalities),
		                 outer_vars);
	return add_input(
		block,
		make_aggregate(
			list_make1(make_append(branch_ops, list_concat_copy(outer_vars, linitial(outputs)))),
			equalities, NIL),
		outer_vars);
}

/* Adds `node`, a nested set operation or a leaf subquery of `parent`, to `block`. Returns its
 * outputs. */
static List *
add_set_operand(JoinBlock *block, Query *query, const SetOperationStmt *parent, Node *node)
{
	Query *leaf;

	if (IsA(node, SetOperationStmt))
		return add_set_operation_node(block, query, (SetOperationStmt *) node);
	leaf = linitial(
		substitute_vars(list_make1(get_subquery(query, ((RangeTblRef *) node)->rtindex)), NIL));
	/* See postpones_set_returning_functions. */
	foreach_ptr(TargetEntry, target, sorts_operands(parent) ? leaf->targetList : NIL)
		assignSortGroupRef(target, leaf->targetList);
	return add_query(block, leaf);
}

List *
add_set_operation(JoinBlock *block, Query *query)
{
	return add_set_operation_node(block, query, (SetOperationStmt *) query->setOperations);
}
