/* Builds a Join operator: materializes its inputs, chooses their indexes, and derives its key. */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/optimizer.h"

#include "sql/operators/join.h"
#include "sql/operators/keys.h"
#include "sql/operators/lookup.h"
#include "sql/util/trees.h"

typedef struct OperandReplacement
{
	Node *clause;
	Node *operand;
	Node *column;
} OperandReplacement;

/*
 * Mutator: replaces the operand of replacement->clause with replacement->column. Clauses are
 * matched with equal(), because the same comparison can occur several times.
 */
static Node *
replace_operand(Node *node, int depth, void *context)
{
	const OperandReplacement *replacement = context;
	OpExpr *clause;

	if (depth > 0 || !equal(node, replacement->clause))
		return NULL;
	clause = (OpExpr *) copyObject(node);
	lfirst(list_nth_cell(clause->args, find_equal_index(clause->args, replacement->operand))) =
		replacement->column;
	return (Node *) clause;
}

/* Returns a copy of expression, which reads only input, with varno changed to 1. */
static void *
renumber_vars_as_first_input(void *expression, const Op *input, int varno)
{
	List *columns = NIL;

	for (int i = 0; i < varno; i++)
		columns = lappend(columns, make_tupdesc_vars(input->tupdesc, 1));
	return substitute_vars(expression, columns);
}

/*
 * Materializes the input that operand reads with operand as an extra column, so that it can be
 * indexed, and makes comparison use that column. The conditions on that input alone are pushed down
 * too, because they may guard operand against errors.
 */
static void
precompute_operand(JoinOp *join, const Comparison *comparison, Expr *operand)
{
	int varno = bms_singleton_member(collect_varnos(operand));
	ListCell *cell = list_nth_cell(join->op.inputs, varno - 1);
	Op *input = lfirst(cell);
	Node *value =
		(Node *) makeRelabelType(operand, exprType((Node *) operand), exprTypmod((Node *) operand),
	                             comparison->collation, COERCE_IMPLICIT_CAST);
	List *filters = get_input_conditions(varno, join->conditions);
	OperandReplacement replacement = {comparison->clause, (Node *) operand};

	lfirst(cell) = make_materialize(
		make_join(list_make1(input), renumber_vars_as_first_input(filters, input, varno),
	              lappend(make_tupdesc_vars(input->tupdesc, 1),
	                      renumber_vars_as_first_input(value, input, varno))));
	replacement.column = llast(make_tupdesc_vars(((Op *) lfirst(cell))->tupdesc, varno));
	join->conditions =
		mutate_tree(list_difference_ptr(join->conditions, filters), replace_operand, &replacement);
	join->targets = mutate_tree(join->targets, replace_operand, &replacement);
}

/*
 * Returns true if comparison->inner is a column that can be indexed. An inequality on a Scan needs
 * a type that always fits an index entry: an oversized value may fail a write to the plan's own
 * state table, but a mirror must accept every value.
 */
static bool
can_index_operand(const JoinOp *join, const Comparison *comparison)
{
	const Op *input = list_nth(join->op.inputs, comparison->input - 1);

	return comparison->column >= 0 &&
	       (comparison->kind != COMPARISON_INEQUALITY || input->rule != &scan_rule ||
	        is_directly_indexable_key(input->tupdesc, list_make1_int(comparison->column)));
}

static Comparison *
find_input_threshold(const JoinOp *join, int input)
{
	return find_threshold(join->op.inputs, input, join->conditions, join->targets);
}

/*
 * Precomputes one operand of an equality or threshold comparison that has to be a plain column.
 * Returns false if none is left.
 */
static bool
precompute_next_operand(JoinOp *join)
{
	List *comparisons = NIL;

	foreach_ptr(Comparison, comparison, collect_comparisons(join->conditions))
		if (comparison->kind == COMPARISON_EQUALITY)
			comparisons = lappend(comparisons, comparison);
	for (int input = 1; input <= list_length(join->op.inputs); input++)
		comparisons = lappend(comparisons, find_input_threshold(join, input));
	foreach_ptr(Comparison, comparison, comparisons)
	{
		if (comparison == NULL || !is_storable(list_make1(comparison->inner)) ||
		    is_lookup(list_nth(join->op.inputs, comparison->input - 1)))
			continue;
		if (!can_index_operand(join, comparison))
			precompute_operand(join, comparison, comparison->inner);
		else if (comparison->kind == COMPARISON_INEQUALITY && !IsA(comparison->outer, Var))
			precompute_operand(join, comparison, comparison->outer);
		else
			continue;
		return true;
	}
	return false;
}

/* Returns true if input has a key and all its columns are in determined_vars. */
static bool
is_key_determined(List *determined_vars, const Op *input, int varno)
{
	List *vars = make_tupdesc_vars(input->tupdesc, varno);

	foreach_int(column, input->key)
		if (!list_member(determined_vars, list_nth(vars, column)))
			return false;
	return input->has_key;
}

/*
 * Returns true if the targets at these indexes functionally determine one row of each input,
 * through the inputs' keys and the equalities.
 */
static bool
is_join_key(const JoinOp *join, List *equalities, const List *targets)
{
	List *determined_vars = NIL;
	int determined_input_count = 0;

	foreach_int(target, targets)
		determined_vars = lappend(determined_vars, list_nth(join->targets, target));
	for (int previous_count = -1; previous_count < list_length(determined_vars);)
	{
		previous_count = list_length(determined_vars);
		determined_input_count = 0;
		foreach_ptr(Comparison, equality, equalities)
			if (equality->kind != COMPARISON_INEQUALITY && equality->column >= 0 &&
			    list_difference(collect_vars(equality->outer), determined_vars) == NIL)
				determined_vars =
					list_concat_unique(determined_vars, collect_vars(equality->inner));
		foreach_ptr(Op, input, join->op.inputs)
			if (is_key_determined(determined_vars, input, foreach_current_index(input) + 1))
			{
				determined_vars = list_concat_unique(
					determined_vars,
					make_tupdesc_vars(input->tupdesc, foreach_current_index(input) + 1));
				determined_input_count++;
			}
	}
	return determined_input_count == list_length(join->op.inputs);
}

/* Sets the key of join to a minimal set of Var targets that identifies a row, if one exists. */
static void
derive_join_key(JoinOp *join)
{
	List *equalities = collect_comparisons(join->conditions);
	List *key = NIL;

	foreach_ptr(Node, target, join->targets)
		if (IsA(target, Var))
			key = lappend_int(key, foreach_current_index(target));
	join->op.has_key = is_join_key(join, equalities, key);
	for (int i = list_length(key) - 1; join->op.has_key && i >= 0; i--)
	{
		List *reduced_key = list_delete_nth_cell(list_copy(key), i);

		if (is_join_key(join, equalities, reduced_key))
			key = reduced_key;
	}
	join->op.key = join->op.has_key ? key : NIL;
}

/* Returns the conjuncts of conditions, factoring out those common to all arms of an OR. */
static List *
split_conditions(List *conditions)
{
	List *conjuncts = NIL;

	foreach_ptr(Expr, condition, conditions)
	{
		Expr *canonical = canonicalize_qual(condition, false);

		if (is_andclause(canonical))
			conjuncts = list_concat(conjuncts, split_conditions(((BoolExpr *) canonical)->args));
		else
			conjuncts = list_concat(conjuncts, make_ands_implicit(canonical));
	}
	return conjuncts;
}

/* Returns true if every target is a Var or a Const. */
static bool
is_simple_projection(const List *targets)
{
	foreach_ptr(Node, target, targets)
		if (!IsA(target, Var) && !IsA(target, Const))
			return false;
	return true;
}

/* Fills join->thresholds, and adds a range probe for each threshold to join->probes. */
static void
find_thresholds(JoinOp *join)
{
	for (int input = 1; input <= list_length(join->op.inputs); input++)
	{
		Comparison *threshold = find_input_threshold(join, input);

		if (threshold != NULL && !can_index_operand(join, threshold))
			threshold = NULL;
		join->thresholds = lappend(join->thresholds, threshold);
		if (threshold != NULL)
			join->probes = lappend(
				join->probes,
				make_range_probe(list_nth(join->op.inputs, threshold->input - 1), threshold));
	}
}

/*
 * Adds a full scan of each input to join->probes. Then makes each probe that reads only the keys of
 * a Lookup wait for all its bindings. One on a value is strict, so it needs no NULL-extended row.
 */
static void
complete_probes(JoinOp *join)
{
	for (int input = 1; input <= list_length(join->op.inputs); input++)
	{
		Probe *full_scan = palloc0(sizeof(Probe));

		full_scan->input = input;
		join->probes = lappend(join->probes, full_scan);
	}
	foreach_ptr(Probe, probe, join->probes)
	{
		const Op *input = list_nth(join->op.inputs, probe->input - 1);

		probe->is_outer = is_lookup(input) &&
		                  list_difference_int(probe->columns,
		                                      make_index_range(get_lookup_key_count(input))) == NIL;
		foreach_ptr(Node, condition, probe->is_outer ? join->conditions : NIL)
			if (is_binding(condition, input, probe->input))
				probe->required_inputs = bms_del_member(
					bms_union(probe->required_inputs, collect_varnos(condition)), probe->input);
	}
}

/*
 * Returns a locator equality for each image equality in conditions. The planner can hash-join on
 * the former but not on the latter.
 */
static List *
make_hash_conditions(List *conditions)
{
	List *implied = NIL;

	foreach_ptr(FuncExpr, condition, conditions)
		if (is_image_equality((Node *) condition))
			implied = lappend(implied, make_locator_equality(list_make1(linitial(condition->args)),
			                                                 list_make1(lsecond(condition->args))));
	return implied;
}

/* Returns the restriction on input that or_clause implies, or NULL if an arm has none. */
static Expr *
extract_or_filter(const BoolExpr *or_clause, int input)
{
	List *arms = NIL;

	foreach_ptr(Expr, arm, or_clause->args)
	{
		List *input_conditions = get_input_conditions(input, make_ands_implicit(arm));

		if (input_conditions == NIL)
			return NULL;
		arms = lappend(arms, make_ands_explicit(input_conditions));
	}
	return make_orclause(arms);
}

/*
 * Returns the single-input restrictions implied by the multi-input ORs in conditions. They discard
 * rows before all the inputs of an OR are joined.
 */
static List *
extract_or_filters(List *conditions)
{
	List *filters = NIL;

	foreach_ptr(BoolExpr, condition, conditions)
	{
		Bitmapset *inputs = is_orclause(condition) ? collect_varnos(condition) : NULL;

		for (int input = -1;
		     bms_num_members(inputs) > 1 && (input = bms_next_member(inputs, input)) >= 0;)
			filters = list_delete_ptr(lappend(filters, extract_or_filter(condition, input)), NULL);
	}
	return filters;
}

Op *
make_join(List *inputs, List *conditions, List *targets)
{
	JoinOp *join;

	conditions = split_conditions(conditions);
	if (list_length(inputs) == 1 && conditions == NIL && is_simple_projection(targets))
		return make_project(linitial(inputs), targets);

	join = create_operator(sizeof(JoinOp), &join_rule, list_copy(inputs), targets);
	join->conditions = conditions;
	join->targets = targets;
	while (precompute_next_operand(join))
		CHECK_FOR_INTERRUPTS();
	foreach_ptr(Op, input, join->op.inputs)
		lfirst(list_nth_cell(join->op.inputs, foreach_current_index(input))) =
			list_length(inputs) > 1 ? ensure_materialized_op(input) : ensure_incremental_op(input);
	join->probes = add_operator_probes(find_probes(join->op.inputs, join->conditions),
	                                   join->op.inputs, join->conditions);
	find_thresholds(join);
	complete_probes(join);
	derive_join_key(join);
	join->hash_conditions = make_hash_conditions(join->conditions);
	join->conditions = list_concat(join->conditions, extract_or_filters(join->conditions));
	return &join->op;
}
