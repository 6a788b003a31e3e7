/* Compiles GROUP BY and HAVING. Grouping sets become an Append of one aggregation per set or, if
 * there are many, one aggregation of a copy of each row per set. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "parser/parse_agg.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "proto/compat.h"
#include "sql/compiler/aggregates.h"
#include "sql/compiler/ordered_sets.h"

/* From this many on, the sets that have a key share one aggregation. */
#define MIN_COMBINED_SETS 6

/* The per-group values that the target list and HAVING read, all of this query level. */
typedef struct Grouping
{
	List *keys;
	List *equalities;
	List *sortgrouprefs; /* of each key, or 0 if it is functionally dependent on other keys */
	List *aggregates;
	List *grouping_funcs; /* GroupingFunc */
	/* For each grouping set, the indexes in `aggregates` of those that it computes. */
	List *aggregates_by_set;
} Grouping;

/* The varnos of the temporary Vars that refer to items of the lists in Grouping. */
enum
{
	KEYS_VARNO = 1,
	AGGREGATES_VARNO,
	GROUPING_FUNCS_VARNO
};

/*
 * Appends `node`, found `depth` levels down, to *list unless it is already there. Returns a Var
 * with `varno` whose attribute number is the item's 1-based index.
 */
static Node *
make_list_item_var(List **list, int varno, Node *node, int depth)
{
	Node *item = shift_var_levels(node, -depth);

	*list = list_append_unique(*list, item);
	return (Node *) makeVar(varno, (AttrNumber) (find_equal_index(*list, item) + 1), exprType(item),
	                        exprTypmod(item), exprCollation(item), depth);
}

/*
 * Returns whether `node` is a non-constant key. PostgreSQL folds a constant key inside another
 * expression, so there it is never NULL, even in a grouping set that omits it.
 */
static bool
is_grouping_key(const Grouping *grouping, Node *node)
{
	return list_member(grouping->keys, node) && !IsA(eval_const_expressions(NULL, node), Const);
}

/*
 * TreeMutator. Replaces each aggregate, GROUPING call and key of this query level by a Var that
 * refers to the Grouping `context`. An ungrouped Var becomes an extra key, compared by image.
 */
static Node *
replace_grouped_expression(Node *node, int depth, void *context)
{
	Grouping *grouping = context;
	Expr *percentiles =
		IsA(node, Aggref) && depth == 0 ? expand_percentile_array((Aggref *) node) : NULL;
	Node *key;

	if (percentiles != NULL && ((Aggref *) node)->agglevelsup == 0)
		return mutate_tree(percentiles, replace_grouped_expression, grouping);
	if (IsA(node, Aggref) && ((Aggref *) node)->agglevelsup == (Index) depth)
		return make_list_item_var(&grouping->aggregates, AGGREGATES_VARNO, node, depth);
	if (IsA(node, GroupingFunc) && ((GroupingFunc *) node)->agglevelsup == (Index) depth)
		return make_list_item_var(&grouping->grouping_funcs, GROUPING_FUNCS_VARNO, node, depth);
	if (!(IsA(node, Var) && ((Var *) node)->varlevelsup == (Index) depth) &&
	    !(depth == 0 && is_grouping_key(grouping, node)))
		return NULL;
	key = make_list_item_var(&grouping->keys, KEYS_VARNO, node, depth);
	if (list_length(grouping->keys) > list_length(grouping->equalities))
	{
		grouping->equalities = lappend_oid(grouping->equalities, InvalidOid);
		grouping->sortgrouprefs = lappend_int(grouping->sortgrouprefs, 0);
	}
	return key;
}

/*
 * Returns the target expressions of `query`, rewritten by replace_grouped_expression. A target that
 * is itself a key is matched by ressortgroupref, since even a constant can be a key.
 */
static List *
rewrite_grouped_targets(Grouping *grouping, Query *query)
{
	List *targets = NIL;

	foreach_ptr(TargetEntry, target, query->targetList)
	{
		Node *value = flatten_group_columns(query, (Node *) target->expr);
		int key_index = target->ressortgroupref
		                    ? find_int_index(grouping->sortgrouprefs, (int) target->ressortgroupref)
		                    : -1;

		targets = lappend(targets, key_index >= 0
		                               ? (Node *) makeVar(KEYS_VARNO, (AttrNumber) (key_index + 1),
		                                                  exprType(value), exprTypmod(value),
		                                                  exprCollation(value), 0)
		                               : mutate_tree(value, replace_grouped_expression, grouping));
	}
	return targets;
}

/* Returns the constant value of `grouping_func` in the grouping set `set`. */
static Expr *
make_grouping_mask(const GroupingFunc *grouping_func, const List *set)
{
	int32 bits = 0;

	foreach_int(sortgroupref, grouping_func->refs)
		bits = bits << 1 | !list_member_int(set, sortgroupref);
	return (Expr *) makeConst(INT4OID, -1, InvalidOid, sizeof(bits), Int32GetDatum(bits), false,
	                          true);
}

/* TreeMutator. Replaces each expression that is in the List `keys` by a NULL of its type. */
static Node *
replace_key_with_null(Node *node, int depth, void *keys)
{
	bool is_candidate = IsA(node, Var) ? ((Var *) node)->varlevelsup == (Index) depth : depth == 0;

	return is_candidate && list_member(keys, shift_var_levels(node, -depth))
	           ? (Node *) make_typed_null(node)
	           : NULL;
}

/*
 * Fills grouping->aggregates_by_set. An aggregate's direct arguments are evaluated once per group,
 * with the keys outside the set being NULL, so each set may need its own copy of the aggregate.
 */
static void
assign_aggregates_to_sets(Grouping *grouping, const List *sets)
{
	List *originals = list_copy(grouping->aggregates);

	foreach_ptr(List, set, sets)
	{
		List *absent_keys = NIL, *indexes = NIL;

		foreach_int(sortgroupref, grouping->sortgrouprefs)
		{
			Node *key = list_nth(grouping->keys, foreach_current_index(sortgroupref));

			if (sortgroupref != 0 && !list_member_int(set, sortgroupref) &&
			    is_grouping_key(grouping, key))
				absent_keys = lappend(absent_keys, key);
		}
		foreach_ptr(Aggref, aggregate, copyObject(originals))
		{
			aggregate->aggdirectargs =
				mutate_tree(aggregate->aggdirectargs, replace_key_with_null, absent_keys);
			grouping->aggregates = list_append_unique(grouping->aggregates, aggregate);
			indexes = lappend_int(indexes, find_equal_index(grouping->aggregates, aggregate));
		}
		grouping->aggregates_by_set = lappend(grouping->aggregates_by_set, indexes);
	}
}

/*
 * Aggregates `input_block` by `set`, a list of sortgrouprefs, and adds the groups to `block`.
 * Returns expressions for all keys (NULL if not in `set`), the aggregates and the GROUPING calls.
 */
static List *
add_grouping_set(JoinBlock *block, JoinBlock *input_block, const Grouping *grouping,
                 const List *set, int set_index)
{
	List *key_indexes = NIL, *equalities = NIL, *outputs = NIL;
	List *vars;

	foreach_int(sortgroupref, grouping->sortgrouprefs)
		if (sortgroupref == 0 || list_member_int(set, sortgroupref))
		{
			key_indexes = lappend_int(key_indexes, foreach_current_index(sortgroupref));
			equalities = lappend_oid(equalities, list_nth_oid(grouping->equalities,
			                                                  foreach_current_index(sortgroupref)));
		}
	vars = add_aggregates(
		block, input_block, select_list_items(grouping->keys, key_indexes), equalities,
		select_list_items(grouping->aggregates, list_nth(grouping->aggregates_by_set, set_index)));
	foreach_ptr(Node, key, grouping->keys)
		outputs = lappend(
			outputs, list_member_int(key_indexes, foreach_current_index(key))
						 ? list_nth(vars, find_int_index(key_indexes, foreach_current_index(key)))
						 : make_typed_null(key));
	outputs = list_concat(outputs, list_copy_tail(vars, list_length(key_indexes)));
	foreach_ptr(GroupingFunc, grouping_func, grouping->grouping_funcs)
		outputs = lappend(outputs, make_grouping_mask(grouping_func, set));
	return outputs;
}

/* Returns a call of unnest on an array of `constants`. */
static Expr *
make_unnest_call(List *constants)
{
	ArrayExpr *array = makeNode(ArrayExpr);
	FuncExpr *call;

	array->element_typeid = exprType(linitial(constants));
	array->array_typeid = get_array_type(array->element_typeid);
	array->elements = constants;
	array->location = -1;
	call = makeFuncExpr(F_UNNEST_ANYARRAY, array->element_typeid,
	                    list_make1(eval_const_expressions(NULL, (Node *) array)), InvalidOid,
	                    InvalidOid, COERCE_EXPLICIT_CALL);
	call->funcretset = true;
	return (Expr *) call;
}

/*
 * Returns set-returning calls with a row for each of `sets`: whether it has each key, each GROUPING
 * value, and its number.
 */
static List *
list_set_columns(const Grouping *grouping, const List *sets)
{
	List *calls = NIL, *constants = NIL;

	foreach_int(sortgroupref, grouping->sortgrouprefs)
	{
		foreach_ptr(List, set, sets)
			constants = lappend(constants, make_bool_const(sortgroupref == 0 ||
			                                               list_member_int(set, sortgroupref)));
		calls = lappend(calls, make_unnest_call(constants));
		constants = NIL;
	}
	foreach_ptr(GroupingFunc, grouping_func, grouping->grouping_funcs)
	{
		foreach_ptr(List, set, sets)
			constants = lappend(constants, make_grouping_mask(grouping_func, set));
		calls = lappend(calls, make_unnest_call(constants));
		constants = NIL;
	}
	for (int i = 0; i < list_length(sets); i++)
		constants = lappend(constants, make_int8_const(i));
	return lappend(calls, make_unnest_call(constants));
}

/* Like add_grouping_set, for all of `sets` in one aggregation. None of them may be empty. */
static List *
add_combined_sets(JoinBlock *block, const JoinBlock *input_block, const Grouping *grouping,
                  const List *sets)
{
	JoinBlock *expanded = copy_block(input_block, input_block->outer);
	List *columns = lower_set_returning_calls(expanded, list_set_columns(grouping, sets));
	List *set_values = list_copy_tail(columns, list_length(grouping->keys)), *keys = NIL, *vars;
	int key_count = list_length(grouping->keys),
		aggregate_start = key_count + list_length(set_values);

	foreach_ptr(Expr, key, grouping->keys)
		keys =
			lappend(keys, make_case_expr(list_nth(columns, foreach_current_index(key)), key, NULL));
	vars = add_aggregates(block, expanded, list_concat(keys, set_values),
	                      list_concat_copy(grouping->equalities, list_image_equalities(set_values)),
	                      grouping->aggregates);
	return list_concat(
		list_concat(copy_list_prefix(vars, key_count), list_copy_tail(vars, aggregate_start)),
		list_copy_tail(copy_list_prefix(vars, aggregate_start - 1), key_count));
}

/* Returns those of `sets` that add_combined_sets should aggregate. */
static List *
choose_combined_sets(const Grouping *grouping, const List *sets)
{
	List *nonempty_sets = NIL;

	foreach_ptr(Aggref, aggregate, grouping->aggregates)
		if (collect_vars(aggregate->aggdirectargs) != NIL)
			return NIL;
	foreach_ptr(List, set, sets)
		if (set != NIL)
			nonempty_sets = lappend(nonempty_sets, set);
	return list_length(nonempty_sets) >= MIN_COMBINED_SETS ? nonempty_sets : NIL;
}

/* Adds the union of add_grouping_set over `sets` to `block`, and returns the same columns. */
static List *
add_grouping_sets(JoinBlock *block, JoinBlock *input_block, Grouping *grouping, const List *sets)
{
	List *combined_sets = choose_combined_sets(grouping, sets), *branches = NIL, *outputs = NIL;

	if (list_length(sets) == 1)
		return add_grouping_set(block, input_block, grouping, linitial(sets), 0);
	/* Compile the input's join once, so that all sets share it. */
	if (list_length(input_block->inputs) > 1 && input_block->order == NIL)
	{
		List *vars = collect_vars(list_make2(grouping->keys, grouping->aggregates));
		List *outer_vars = collect_outer_vars(input_block, vars);
		List *local_vars = list_difference(vars, outer_vars);
		List *new_vars = reset_block_to_op(
			input_block, compile_block(input_block, list_concat_copy(outer_vars, local_vars)),
			outer_vars);

		grouping->keys = rename_vars(grouping->keys, local_vars, new_vars);
		grouping->aggregates = rename_vars(grouping->aggregates, local_vars, new_vars);
	}
	if (combined_sets != NIL)
	{
		branches = list_make1(create_block(block));
		outputs =
			list_make1(add_combined_sets(linitial(branches), input_block, grouping, combined_sets));
	}
	foreach_ptr(List, set, sets)
	{
		if (set != NIL && combined_sets != NIL)
			continue;
		branches = lappend(branches, create_block(block));
		outputs = lappend(outputs, add_grouping_set(llast(branches), input_block, grouping, set,
		                                            foreach_current_index(set)));
	}
	return add_union(block, branches, outputs);
}

List *
add_grouping(JoinBlock *block, Query *query)
{
	JoinBlock *input_block = create_block(block);
	Grouping grouping = {0};
	List *targets, *columns, *outputs, *sets;
	Node *having;

	foreach_ptr(SortGroupClause, clause, query->groupClause)
	{
		grouping.keys = lappend(
			grouping.keys,
			flatten_group_columns(query, get_sortgroupclause_expr(clause, query->targetList)));
		grouping.equalities = lappend_oid(grouping.equalities, clause->eqop);
		grouping.sortgrouprefs = lappend_int(grouping.sortgrouprefs, (int) clause->tleSortGroupRef);
	}
	targets = rewrite_grouped_targets(&grouping, query);
	having = mutate_tree(flatten_group_columns(query, query->havingQual),
	                     replace_grouped_expression, &grouping);

	if (list_member_int(grouping.sortgrouprefs, 0) && query->constraintDeps == NIL)
		block->compiler->fallback_reason = "a GROUP BY expression that is used in another form";

	sets = query->groupingSets ? expand_grouping_sets(query->groupingSets, query->groupDistinct, -1)
	                           : list_make1(grouping.sortgrouprefs);
	assign_aggregates_to_sets(&grouping, sets);

	columns = add_from_and_where_clauses(input_block, query);
	grouping.keys = lower_set_returning_calls(
		input_block, lower_sublinks(input_block, substitute_vars(grouping.keys, columns)));
	grouping.aggregates =
		lower_sublinks(input_block, substitute_vars(grouping.aggregates, columns));
	outputs = add_grouping_sets(block, input_block, &grouping, sets);

	columns = list_make2(outputs, list_copy_tail(outputs, list_length(grouping.keys)));
	columns = lappend(columns, list_copy_tail(lsecond(columns),
	                                          list_length(linitial(grouping.aggregates_by_set))));
	add_conditions(block, split_conjuncts(substitute_vars(having, columns)));
	return substitute_vars(targets, columns);
}
