/*
 * Compiles the inner side of an outer, semi or anti join to a Lookup, if it is correlated only by
 * equalities. It then needs no domain.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "sql/compiler/block.h"
#include "sql/operators/lookup.h"

/* The conditions of an inner block, split by whether they have outer references. */
typedef struct Correlation
{
	List *filters;
	List *equalities; /* OpExpr */
	List *keys;       /* the inner operand of each, without any relabeling */
	bool is_cross_type;
} Correlation;

static Node *
strip_relabeling(Node *node)
{
	return IsA(node, RelabelType) ? strip_relabeling((Node *) ((RelabelType *) node)->arg) : node;
}

/*
 * Adds `clause` to `correlation` if its argument `side` has no outer reference, the other has only
 * those, and it compares them by the default equality of the former. Returns true if it did.
 */
static bool
add_correlation_key(Correlation *correlation, OpExpr *clause, int side, List *outer_vars)
{
	Node *key = strip_relabeling(list_nth(clause->args, side));
	Oid family = lookup_type_cache(getBaseType(exprType(key)), TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	Oid left_type, right_type;

	if (collect_vars(key) == NIL || list_intersection(collect_vars(key), outer_vars) != NIL ||
	    list_difference(collect_vars(list_nth(clause->args, 1 - side)), outer_vars) != NIL ||
	    get_op_opfamily_strategy(clause->opno, family) != BTEqualStrategyNumber ||
	    exprCollation(key) != clause->inputcollid || list_member(correlation->keys, key))
		return false;
	op_input_types(clause->opno, &left_type, &right_type);
	correlation->is_cross_type |= left_type != right_type;
	correlation->equalities = lappend(correlation->equalities, clause);
	correlation->keys = lappend(correlation->keys, key);
	return true;
}

/* Fills `correlation`. Returns false if `inner` or `values` have any other outer reference. */
static bool
find_correlation(Correlation *correlation, const JoinBlock *inner, List *values)
{
	List *outer_vars = collect_outer_vars(inner, values);

	foreach_ptr(BlockInput, input, inner->inputs)
		if (input->outer_var_count > 0)
			return false;
	foreach_ptr(OpExpr, clause, inner->conditions)
		if (list_intersection(collect_vars(clause), outer_vars) == NIL)
			correlation->filters = lappend(correlation->filters, clause);
		else if (!is_opclause(clause) || list_length(clause->args) != 2 ||
		         !(add_correlation_key(correlation, clause, 0, outer_vars) ||
		           add_correlation_key(correlation, clause, 1, outer_vars)))
			return false;
	/* Equal values of two types can have different locators. */
	return correlation->keys != NIL && list_length(correlation->keys) <= MAX_KEY_COLUMNS &&
	       list_intersection(collect_vars(values), outer_vars) == NIL &&
	       is_storable(list_concat_copy(correlation->keys, values)) &&
	       (!correlation->is_cross_type ||
	        is_directly_indexable_key(make_tupdesc(correlation->keys),
	                                  make_index_range(list_length(correlation->keys))));
}

/* Returns a Lookup that reads the only input of `inner` if it can, and else stores what it needs.
 */
static Op *
make_block_lookup(const JoinBlock *inner, const Correlation *correlation, List *values,
                  bool is_semi)
{
	const BlockInput *only = list_length(inner->inputs) == 1 ? linitial(inner->inputs) : NULL;
	List *columns = list_concat_copy(correlation->keys, values), *filters = NIL, *equalities = NIL;
	JoinBlock *filtered = copy_block(inner, inner->outer);
	Op *op;

	filtered->conditions = correlation->filters;
	if (only != NULL && only->op->rule->is_stored && list_difference(columns, only->vars) == NIL &&
	    !reads_clock(correlation->filters))
	{
		op = only->op;
		filters = rename_vars(correlation->filters, only->vars, make_tupdesc_vars(op->tupdesc, 1));
		columns = rename_vars(columns, only->vars, make_tupdesc_vars(op->tupdesc, 1));
	}
	else
	{
		foreach_ptr(Node, key, correlation->keys)
			equalities = lappend_oid(
				equalities,
				lookup_type_cache(getBaseType(exprType(key)), TYPECACHE_EQ_OPR)->eq_opr);
		op = compile_block(filtered, columns);
		op = is_semi ? make_aggregate(list_make1(op), equalities, NIL) : ensure_materialized_op(op);
		columns = make_tupdesc_vars(op->tupdesc, 1);
	}
	return make_lookup(op, filters, copy_list_prefix(columns, list_length(correlation->keys)),
	                   list_copy_tail(columns, list_length(correlation->keys)), is_semi);
}

/* TreeMutator. Replaces the first item of the List `pair` by its second. */
static Node *
replace_key(Node *node, int depth, void *pair)
{
	return depth == 0 && equal(node, linitial(pair)) ? lsecond(pair) : NULL;
}

bool
add_lookup(JoinBlock *block, const JoinBlock *inner, bool is_semi, List **values)
{
	Correlation correlation = {0};
	List *vars;

	if (!find_correlation(&correlation, inner, *values))
		return false;
	vars = add_input(block, make_block_lookup(inner, &correlation, *values, is_semi), NIL);
	foreach_ptr(Node, equality, correlation.equalities)
		block->conditions = lappend(
			block->conditions,
			mutate_tree(equality, replace_key,
		                list_make2(list_nth(correlation.keys, foreach_current_index(equality)),
		                           list_nth(vars, foreach_current_index(equality)))));
	*values = list_copy_tail(vars, list_length(correlation.keys));
	return true;
}

List *
list_lookup_keys(const JoinBlock *block)
{
	List *keys = NIL;

	foreach_ptr(BlockInput, input, block->inputs)
		keys = list_concat(keys, copy_list_prefix(input->vars, get_lookup_key_count(input->op)));
	return keys;
}

/* Returns the first input of `join` that has `var`. Any later one is correlated on it. */
static BlockInput *
find_first_input(const JoinBlock *join, const Var *var)
{
	foreach_ptr(BlockInput, input, join->inputs)
		if (list_member(input->vars, var))
			return input;
	elog(ERROR, "no join input has column %d of input %d", var->varattno, var->varno);
}

/* Returns a block with the Lookup `input` of `join`, and the inputs that its bindings need. */
static JoinBlock *
find_binding_closure(const JoinBlock *join, BlockInput *input)
{
	JoinBlock *closure = create_block(join->outer);
	List *members = list_make1(input), *vars = NIL;

	foreach_ptr(BlockInput, member, members)
		foreach_ptr(Node, condition, join->conditions)
			if (list_intersection(
					collect_vars(condition),
					copy_list_prefix(member->vars, get_lookup_key_count(member->op))) != NIL)
				foreach_ptr(Var, var, collect_vars(condition))
					members = list_append_unique_ptr(members, find_first_input(join, var));
	foreach_ptr(BlockInput, member, join->inputs)
		if (list_member_ptr(members, member))
		{
			closure->inputs = lappend(closure->inputs, member);
			vars = list_concat(vars, member->vars);
		}
	foreach_ptr(Node, condition, join->conditions)
		if (list_difference(collect_vars(condition), vars) == NIL)
			closure->conditions = lappend(closure->conditions, condition);
	return closure;
}

/* Returns true if `condition` is an equality that can probe one of the columns `vars`. */
static bool
is_column_equality(Node *condition, const List *vars)
{
	foreach_ptr(Comparison, comparison, parse_comparisons(condition))
		if (comparison->kind == COMPARISON_EQUALITY && comparison->column >= 0 &&
		    list_member(vars, strip_relabeling((Node *) comparison->inner)))
			return true;
	return false;
}

/*
 * Returns true if an input outside `closure` is joined to the Lookup `input` in a way that may
 * match a NULL-extended row, or that has no index. A change of that input would have to scan the
 * closure.
 */
static bool
needs_stored_closure(const JoinBlock *join, const BlockInput *input, const JoinBlock *closure)
{
	List *conditions = list_difference_ptr(join->conditions, closure->conditions);

	foreach_ptr(BlockInput, other, list_difference_ptr(join->inputs, closure->inputs))
	{
		List *joined_vars = is_lookup(other->op)
		                        ? copy_list_prefix(other->vars, get_lookup_key_count(other->op))
		                        : other->vars;

		if (list_intersection(other->vars, input->vars) != NIL)
			return true;
		foreach_ptr(Node, condition, conditions)
			if (list_intersection(collect_vars(condition), input->vars) != NIL &&
			    list_intersection(collect_vars(condition), joined_vars) != NIL &&
			    !is_column_equality(condition, input->vars))
				return true;
	}
	return false;
}

/* Replaces the inputs and conditions of `closure` in `join` by a Materialize of what the rest
 * reads. */
static void
store_closure(JoinBlock *join, const JoinBlock *closure, List *outputs)
{
	BlockInput *stored = palloc0(sizeof(BlockInput));
	List *needed_vars;

	join->inputs = list_difference_ptr(join->inputs, closure->inputs);
	join->conditions = list_difference_ptr(join->conditions, closure->conditions);
	needed_vars = collect_vars(list_make2(join->conditions, outputs));
	foreach_ptr(BlockInput, input, join->inputs)
		needed_vars = list_concat_unique(needed_vars, input->vars);
	foreach_ptr(BlockInput, input, closure->inputs)
		stored->vars =
			list_concat_unique(stored->vars, list_intersection(input->vars, needed_vars));
	stored->op = ensure_materialized_op(compile_block(closure, stored->vars));
	join->inputs = lcons(stored, join->inputs);
}

void
store_unreachable_lookups(JoinBlock *join, List *outputs)
{
	foreach_ptr(BlockInput, input, join->inputs)
	{
		const JoinBlock *closure = is_lookup(input->op) ? find_binding_closure(join, input) : NULL;

		if (closure != NULL && needs_stored_closure(join, input, closure))
		{
			store_closure(join, closure, outputs);
			store_unreachable_lookups(join, outputs);
			return;
		}
	}
}
