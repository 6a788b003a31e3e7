/* Finds the index access paths of a join, and chooses the join order of each term. */
#include "postgres.h"

#include <math.h>

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "sql/operators/keys.h"
#include "sql/operators/lookup.h"
#include "sql/operators/probes.h"
#include "sql/operators/sql_builder.h"
#include "sql/storage/relation_size.h"
#include "sql/storage/store.h"
#include "sql/util/expressions.h"

#define DEFAULT_LOOKUP_FANOUT 10

/* Returns the default btree operator family for the type of value, or InvalidOid. */
static Oid
get_btree_opfamily(Node *value)
{
	return lookup_type_cache(getBaseType(exprType(value)), TYPECACHE_BTREE_OPFAMILY)->btree_opf;
}

/*
 * Fills the kind and operator fields of comparison from clause, whose argument at index side is the
 * inner one. Returns false if the operator is not in that argument's btree operator family.
 */
static bool
classify_operator(Comparison *comparison, const OpExpr *clause, int side)
{
	Oid types[2];
	int strategy;

	comparison->opfamily = get_btree_opfamily((Node *) comparison->inner);
	strategy = get_op_opfamily_strategy(clause->opno, comparison->opfamily);
	op_input_types(clause->opno, &types[0], &types[1]);
	comparison->kind =
		strategy == BTEqualStrategyNumber ? COMPARISON_EQUALITY : COMPARISON_INEQUALITY;
	comparison->collation = clause->inputcollid;
	comparison->inner_type = types[side];
	comparison->outer_type = types[1 - side];
	return strategy != InvalidStrategy;
}

/*
 * Returns clause as a Comparison with arguments[side] as inner. Returns NULL unless that argument
 * reads one input, the other reads only other inputs, and clause is a btree or image comparison.
 */
static Comparison *
parse_comparison(Node *clause, List *arguments, int side)
{
	Comparison *comparison = palloc(sizeof(Comparison));
	Expr *inner = list_nth(arguments, side), *outer = list_nth(arguments, 1 - side);
	Var *var = (Var *) inner;

	*comparison = (Comparison){.clause = clause,
	                           .kind = COMPARISON_IMAGE_EQUALITY,
	                           .inner = inner,
	                           .outer = outer,
	                           .required_inputs = collect_varnos(outer),
	                           .column = -1,
	                           .collation = exprCollation((Node *) inner),
	                           .opfamily = get_btree_opfamily((Node *) inner)};
	if (!bms_get_singleton_member(collect_varnos(inner), &comparison->input) ||
	    bms_is_empty(comparison->required_inputs) ||
	    bms_is_member(comparison->input, comparison->required_inputs) ||
	    (IsA(clause, OpExpr) && !classify_operator(comparison, (OpExpr *) clause, side)))
		return NULL;
	while (IsA(var, RelabelType))
		var = (Var *) ((RelabelType *) var)->arg;
	if (IsA(var, Var) && var->varcollid == comparison->collation &&
	    get_btree_opfamily((Node *) var) == comparison->opfamily)
		comparison->column = var->varattno - 1;
	return comparison;
}

List *
parse_comparisons(Node *clause)
{
	List *arguments = NIL;

	if (IsA(clause, OpExpr))
		arguments = ((OpExpr *) clause)->args;
	else if (is_image_equality(clause))
		arguments = ((FuncExpr *) clause)->args;
	if (list_length(arguments) != 2)
		return NIL;
	return list_difference_ptr(
		list_make2(parse_comparison(clause, arguments, 0), parse_comparison(clause, arguments, 1)),
		list_make1(NULL));
}

List *
collect_comparisons(List *conditions)
{
	List *comparisons = NIL;

	foreach_ptr(Node, condition, conditions)
		comparisons = list_concat(comparisons, parse_comparisons(condition));
	return comparisons;
}

List *
get_input_conditions(int input, const List *conditions)
{
	List *input_conditions = NIL;

	foreach_ptr(Node, condition, conditions)
		if (bms_equal(collect_varnos(condition), bms_make_singleton(input)))
			input_conditions = lappend(input_conditions, condition);
	return input_conditions;
}

/*
 * Returns an equality on column that probe can use, or NULL. Prefers an operator to an image
 * equality. require_same_type excludes cross-type operators.
 */
static Comparison *
find_column_equality(List *comparisons, const Probe *probe, int column, bool require_same_type)
{
	Comparison *found = NULL;

	foreach_ptr(Comparison, candidate, comparisons)
		if (candidate->kind != COMPARISON_INEQUALITY && candidate->input == probe->input &&
		    candidate->column == column &&
		    bms_is_subset(candidate->required_inputs, probe->required_inputs) &&
		    !(require_same_type && candidate->inner_type != candidate->outer_type) &&
		    (found == NULL || found->kind == COMPARISON_IMAGE_EQUALITY))
			found = candidate;
	return found;
}

/*
 * Sets probe->columns and probe->is_unique, and returns the equality for each column. Chooses the
 * key of input if the equalities cover it, so that no additional index is needed.
 */
static List *
choose_probe_columns(Probe *probe, const Op *input, List *comparisons, bool require_same_type)
{
	List *equalities = NIL;

	probe->columns = NIL;
	for (int column = 0; column < input->tupdesc->natts; column++)
		if (find_column_equality(comparisons, probe, column, require_same_type) != NULL)
			probe->columns = lappend_int(probe->columns, column);
	probe->is_unique = input->key != NIL && list_difference_int(input->key, probe->columns) == NIL;
	probe->columns =
		copy_list_prefix(probe->is_unique ? input->key : probe->columns, MAX_KEY_COLUMNS);
	foreach_int(column, probe->columns)
		equalities = lappend(equalities,
		                     find_column_equality(comparisons, probe, column, require_same_type));
	return equalities;
}

/* Returns the index condition locator(probe->columns) = locator(outer sides of equalities). */
static Expr *
make_locator_qual(const Probe *probe, const Op *input, List *equalities)
{
	List *inner_vars =
		select_list_items(make_tupdesc_vars(input->tupdesc, probe->input), probe->columns);
	List *outer_expressions = NIL;

	foreach_ptr(Var, var, inner_vars)
		outer_expressions =
			lappend(outer_expressions,
		            makeRelabelType(
						((Comparison *) list_nth(equalities, foreach_current_index(var)))->outer,
						getBaseType(var->vartype), -1, var->varcollid, COERCE_IMPLICIT_CAST));
	return make_locator_equality(inner_vars, outer_expressions);
}

/*
 * Returns index conditions for the image equalities among `equalities`, or NIL if there is none.
 * There is one for each column being the first that is NULL, and one for none being NULL.
 */
static List *
make_nullable_quals(const List *equalities)
{
	List *quals = NIL, *equal_columns = NIL;

	foreach_ptr(Comparison, image, equalities)
	{
		Oid equality = lookup_type_cache(exprType((Node *) image->inner), TYPECACHE_EQ_OPR)->eq_opr;

		if (image->kind != COMPARISON_IMAGE_EQUALITY || !OidIsValid(equality))
			continue;
		quals = lappend(quals, make_andclause(list_concat_copy(
								   equal_columns, list_make2(make_null_test(image->inner),
		                                                     make_null_test(image->outer)))));
		equal_columns =
			lappend(equal_columns, make_opclause(equality, BOOLOID, false, image->inner,
		                                         image->outer, InvalidOid, image->collation));
	}
	return quals != NIL ? lcons(make_ands_explicit(equal_columns), quals) : NIL;
}

static bool
has_image_equality(const List *equalities)
{
	foreach_ptr(Comparison, equality, equalities)
		if (equality->kind == COMPARISON_IMAGE_EQUALITY)
			return true;
	return false;
}

/* Returns true if equalities is nonempty and all of them use hashjoinable operators. */
static bool
can_hash_join(const List *equalities)
{
	foreach_ptr(Comparison, equality, equalities)
		if (equality->kind != COMPARISON_EQUALITY ||
		    !op_hashjoinable(((OpExpr *) equality->clause)->opno,
		                     exprType((Node *) equality->inner)))
			return false;
	return equalities != NIL;
}

/*
 * Returns a Probe that uses the equalities available from comparison->required_inputs, and requires
 * its index on input: on the columns if possible, or else on their locator. Returns NULL if neither
 * index can be used.
 */
static Probe *
make_equality_probe(Op *input, const Comparison *comparison, List *comparisons)
{
	Probe *probe = palloc(sizeof(Probe));
	List *equalities;

	*probe = (Probe){.input = comparison->input, .required_inputs = comparison->required_inputs};
	equalities = choose_probe_columns(probe, input, comparisons, false);
	probe->can_hash = can_hash_join(equalities) && !is_lookup(input);
	probe->source_quals = make_nullable_quals(equalities);
	if (is_directly_indexable_key(input->tupdesc, probe->columns) &&
	    (!has_image_equality(equalities) || list_length(equalities) == 1))
	{
		probe->index_quals = probe->source_quals;
		require_index(input, make_column_index_key(probe->columns));
		return probe;
	}
	/* Exclude cross-type equalities: equal values of two types can have different locators. */
	equalities = choose_probe_columns(probe, input, comparisons, true);
	if (equalities == NIL)
		return NULL;
	probe->index_quals = list_make1(make_locator_qual(probe, input, equalities));
	require_index(input, make_locator_index_key(probe->columns));
	return probe;
}

Probe *
make_range_probe(Op *input, const Comparison *comparison)
{
	Probe *probe = palloc(sizeof(Probe));
	IndexKey *index = make_column_index_key(list_make1_int(comparison->column));

	*probe = (Probe){.input = comparison->input,
	                 .required_inputs = comparison->required_inputs,
	                 .columns = list_make1_int(comparison->column),
	                 .is_range = true};
	index->is_range = true;
	require_index(input, index);
	return probe;
}

List *
get_probe_quals(const Probe *probe, const Op *input)
{
	return is_read_in_place(is_lookup(input) ? linitial(input->inputs) : input)
	           ? probe->source_quals
	           : probe->index_quals;
}

/* Returns true if one of probes has the same input and required_inputs as comparison. */
static bool
has_probe(List *probes, const Comparison *comparison)
{
	foreach_ptr(Probe, probe, probes)
		if (probe->input == comparison->input &&
		    bms_equal(probe->required_inputs, comparison->required_inputs))
			return true;
	return false;
}

List *
find_probes(List *inputs, List *conditions)
{
	List *comparisons = NIL, *probes = NIL;

	/* An image equality can match a Lookup's NULL-extended rows, which no index has. */
	foreach_ptr(Comparison, comparison, collect_comparisons(conditions))
		if (comparison->kind != COMPARISON_IMAGE_EQUALITY ||
		    !is_lookup(list_nth(inputs, comparison->input - 1)))
			comparisons = lappend(comparisons, comparison);
	foreach_ptr(Comparison, comparison, comparisons)
		if (comparison->kind != COMPARISON_INEQUALITY && !has_probe(probes, comparison))
			probes = list_delete_ptr(
				lappend(probes, make_equality_probe(list_nth(inputs, comparison->input - 1),
			                                        comparison, comparisons)),
				NULL);
	foreach_ptr(Comparison, comparison, comparisons)
	{
		Op *input = list_nth(inputs, comparison->input - 1);

		if (comparison->kind == COMPARISON_INEQUALITY && comparison->column >= 0 &&
		    !is_single_row(input) && !has_probe(probes, comparison) &&
		    is_directly_indexable_key(input->tupdesc, list_make1_int(comparison->column)))
			probes = lappend(probes, make_range_probe(input, comparison));
	}
	return probes;
}

/* Returns the estimated row count of the table of input, and at least 1. */
static double
estimate_input_rows(const Op *input)
{
	return is_single_row(input) || !OidIsValid(input->table) ? 1
	                                                         : Max(estimate_stored_rows(input), 1);
}

double
estimate_selectivity(const Op *input, int varno, List *conditions)
{
	SqlBuilder *sql = create_sql_builder();
	List *input_conditions = get_input_conditions(varno, conditions);

	if (input_conditions == NIL || estimate_input_rows(input) <= 1)
		return input_conditions == NIL ? 1 : 0.5;
	append_sql(sql, "SELECT FROM (");
	append_table_select(sql, input, varno);
	append_sql(sql, ") input");
	append_sql_where(sql, input_conditions);
	return fmin(
		pg_plan_query(analyze_sql(sql, NULL), sql->text.data, 0, NULL)->planTree->plan_rows /
			estimate_input_rows(input),
		1);
}

/* Returns the expected number of matches per outer row, in an input of row_count rows. */
static double
estimate_fanout(const Probe *probe, const Op *input, double row_count)
{
	const ScanOp *scan = is_read_in_place(input) ? (const ScanOp *) input : NULL;
	double match_count = row_count;

	if (probe->is_unique || probe->is_range)
		return probe->is_unique ? 1 : Max(row_count / 3, 1);
	if (is_lookup(input))
		return DEFAULT_LOOKUP_FANOUT;
	foreach_int(column, probe->columns)
		match_count /= scan != NULL
		                   ? estimate_distinct_count(scan->source,
		                                             list_nth_int(scan->attnums, column), row_count)
		                   : estimate_distinct_count(input->table,
		                                             list_nth_int(input->table_columns, column) + 1,
		                                             row_count);
	return Max(match_count, 1);
}

/*
 * Returns 0 for an equality probe, 1 for a range probe and 2 for a full scan. Rank takes precedence
 * over estimated cost, because a table that is small now may grow.
 */
static int
get_probe_rank(const Probe *probe)
{
	return probe->is_range ? 1 : (probe->columns == NIL ? 2 : 0);
}

List *
order_probes(List *inputs, List *probes, const double *selectivities, int first_input)
{
	Bitmapset *joined = bms_make_singleton(first_input);
	List *order = NIL;

	while (list_length(order) + 1 < list_length(inputs))
	{
		Probe *best = NULL;
		double min_cost = 0;

		foreach_ptr(Probe, probe, probes)
		{
			const Op *input = list_nth(inputs, probe->input - 1);
			double row_count, cost;

			if (bms_is_member(probe->input, joined) ||
			    !bms_is_subset(probe->required_inputs, joined))
				continue;
			row_count = estimate_input_rows(input);
			/* Break ties by size: a small table is cheaper to probe, and joins smaller ones. */
			cost = estimate_fanout(probe, input, row_count) * selectivities[probe->input - 1] *
			       (1 + log(row_count) / 100);
			if (best == NULL || get_probe_rank(probe) < get_probe_rank(best) ||
			    (get_probe_rank(probe) == get_probe_rank(best) && cost < min_cost))
			{
				best = probe;
				min_cost = cost;
			}
		}
		order = lappend(order, best);
		joined = bms_add_member(joined, ((Probe *) llast(order))->input);
	}
	return order;
}
