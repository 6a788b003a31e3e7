/*
 * Compiles aggregation to an Aggregate operator if every aggregate can be maintained incrementally,
 * and otherwise to a Rescan of each changed group.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "parser/parse_oper.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "sql/compiler/aggregates.h"
#include "sql/compiler/ordered_sets.h"
#include "sql/compiler/template.h"
#include "sql/operators/accumulator.h"

AggregateSpec *
make_aggregate_spec(const AccumulatorType *accumulator_type, Expr *value, Expr *result)
{
	AggregateSpec *spec = palloc(sizeof(AggregateSpec));

	*spec = (AggregateSpec){.accumulator_type = accumulator_type, .value = value, .result = result};
	return spec;
}

/* The inputs of an Aggregate operator under construction. */
typedef struct AggregateInputs
{
	List *equalities;
	List *columns;   /* the expressions of the first input */
	List *operators; /* the rows, and then operators over them */
	List *specs;     /* for each of those, the first AggregateSpec that read it, or NULL */
} AggregateInputs;

/*
 * Returns an operator for the distinct values of `spec` in each group. For min, max and ordered
 * sets, the values are indexed in sort order.
 */
static Op *
make_distinct_values(const AggregateInputs *inputs, const AggregateSpec *spec)
{
	Op *rows = linitial(inputs->operators);
	List *vars = make_tupdesc_vars(rows->tupdesc, 1);
	List *equalities = lappend_oid(list_copy(inputs->equalities), spec->distinct_equality);
	Op *keys_and_value =
		make_project(rows, lappend(copy_list_prefix(vars, list_length(inputs->equalities)),
	                               list_nth(vars, find_equal_index(inputs->columns, spec->value))));

	if (spec->ordered_set != NULL)
		return make_value_counts(keys_and_value, inputs->equalities, spec->ordered_set);
	if (spec->accumulator_type == NULL)
		return make_ordered_values(keys_and_value, equalities, NIL);
	return make_aggregate(list_make1(keys_and_value), equalities, NIL);
}

/* Returns the index of an input that has the distinct values that `spec` needs, or 0. */
static int
find_distinct_values(const AggregateInputs *inputs, const AggregateSpec *spec)
{
	foreach_ptr(AggregateSpec, other, inputs->specs)
		if (other != NULL && equal(other->value, spec->value) &&
		    other->distinct_equality == spec->distinct_equality &&
		    (other->ordered_set != NULL) == (spec->ordered_set != NULL))
			return foreach_current_index(other);
	return 0;
}

/* Returns the index of a new input `op`. With a `spec`, later ones may share it. */
static int
append_aggregate_input(AggregateInputs *inputs, Op *op, const AggregateSpec *spec)
{
	inputs->operators = lappend(inputs->operators, op);
	inputs->specs = lappend(inputs->specs, (AggregateSpec *) spec);
	return list_length(inputs->operators) - 1;
}

/* Returns the AggregateColumn for `spec`, and adds any input that it needs. */
static AggregateColumn *
make_aggregate_column(AggregateInputs *inputs, const AggregateSpec *spec)
{
	AggregateColumn *result = palloc(sizeof(AggregateColumn));
	Op *values;

	*result = (AggregateColumn){
		.accumulator_type = spec->accumulator_type,
		.is_max = spec->is_max,
		.column = spec->value != NULL ? find_equal_index(inputs->columns, spec->value) : -1,
		.result = spec->result};
	if (spec->accumulator_type != NULL && !OidIsValid(spec->distinct_equality) &&
	    spec->ordered_set == NULL)
		return result;
	result->column = list_length(inputs->equalities);
	result->input = find_distinct_values(inputs, spec);
	if (result->input == 0)
		result->input = append_aggregate_input(inputs, make_distinct_values(inputs, spec), spec);
	values = list_nth(inputs->operators, result->input);
	if (spec->ordered_set != NULL)
		result->input = append_aggregate_input(
			inputs, make_ordered_set_result(values, inputs->equalities, spec->ordered_set), NULL);
	return result;
}

List *
add_incremental_aggregates(JoinBlock *block, JoinBlock *input_block, List *keys, List *equalities,
                           List *specs)
{
	List *values = NIL, *results = NIL;
	AggregateInputs inputs = {0};
	List *outer_vars, *vars;

	foreach_ptr(AggregateSpec, spec, specs)
		if (spec->value != NULL)
			values = lappend(values, spec->value);
	outer_vars = collect_outer_vars(input_block, list_make2(keys, values));
	inputs.columns = list_concat_unique(list_concat_copy(outer_vars, keys), values);
	inputs.equalities = list_concat(list_image_equalities(outer_vars), equalities);
	append_aggregate_input(&inputs,
	                       ensure_incremental_op(compile_block(input_block, inputs.columns)), NULL);
	foreach_ptr(AggregateSpec, spec, specs)
		results = lappend(results, make_aggregate_column(&inputs, spec));
	if (keys == NIL && outer_vars != NIL)
		append_aggregate_input(&inputs, get_outer_domain(input_block, outer_vars), NULL);
	vars =
		add_input(block, make_aggregate(inputs.operators, inputs.equalities, results), outer_vars);
	((BlockInput *) llast(block->inputs))->is_one_row = keys == NIL;
	return vars;
}

Expr *
add_exists_subquery(JoinBlock *block, JoinBlock *input_block)
{
	List *found = NIL;

	if (add_lookup(block, input_block, true, &found))
		return make_notclause(make_null_test(linitial(found)));
	return linitial(add_incremental_aggregates(
		block, input_block, NIL, NIL,
		list_make1(make_aggregate_spec(&any_value_accumulator, NULL, make_bool_const(true)))));
}

/* Returns pg_aggregate.aggsortop, which is valid only for aggregates such as min and max. */
static Oid
get_aggregate_sort_operator(Oid aggregate)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggregate));
	Oid sort_operator = ((Form_pg_aggregate) GETSTRUCT(tuple))->aggsortop;

	ReleaseSysCache(tuple);
	return sort_operator;
}

/*
 * Wraps a non-constant `value` in a CASE on the aggregate's FILTER, if it has one, so that `value`
 * is not evaluated for rejected rows.
 */
static Expr *
apply_aggregate_filter(const Aggref *aggregate, Expr *value)
{
	return aggregate->aggfilter != NULL && !IsA(value, Const)
	           ? make_case_expr(aggregate->aggfilter, value, NULL)
	           : value;
}

AggregateSpec *
find_aggregate_spec(Aggref *aggregate)
{
	AggregateSpec *spec =
		make_aggregate_spec(find_accumulator_type(aggregate->aggfnoid), NULL, (Expr *) aggregate);
	Expr *value =
		aggregate->args ? ((TargetEntry *) linitial(aggregate->args))->expr : make_bool_const(true);
	Oid sort_operator = get_aggregate_sort_operator(aggregate->aggfnoid);
	TypeCacheEntry *type =
		lookup_type_cache(exprType((Node *) value), TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

	if (spec->accumulator_type != NULL && list_length(aggregate->args) > 1 &&
	    !llast_node(TargetEntry, aggregate->args)->resjunk)
		value =
			make_function_call(F_POINT_FLOAT8_FLOAT8,
		                       list_make2(lsecond_node(TargetEntry, aggregate->args)->expr, value));
	if (aggregate->aggfilter != NULL)
		spec->value = make_case_expr(aggregate->aggfilter, value, NULL);
	else if (!aggregate->aggstar)
		spec->value = value;
	if (list_length(aggregate->aggdistinct) > 1)
		return NULL;
	if (spec->accumulator_type != NULL && aggregate->aggdistinct != NIL)
		spec->distinct_equality = ((SortGroupClause *) linitial(aggregate->aggdistinct))->eqop;
	if (is_incremental_ordered_set(aggregate))
	{
		spec->accumulator_type = &only_value_accumulator;
		spec->ordered_set = aggregate;
	}
	spec->is_max = sort_operator == type->gt_opr;
	if (!is_storable(list_make1(value)))
		return NULL;
	return spec->accumulator_type != NULL ||
	               (OidIsValid(sort_operator) && (sort_operator == type->lt_opr || spec->is_max))
	           ? spec
	           : NULL;
}

/*
 * Returns a copy of `aggregate` that reads the columns of `template`. If it has no FILTER, it gets
 * `is_real_row`, which excludes dummy rows. Pass NULL if the input has no dummy rows.
 */
static Aggref *
rewrite_aggregate_for_template(RescanTemplate *template, const Aggref *aggregate, Expr *is_real_row)
{
	Aggref *copy = copyObject((Aggref *) aggregate);

	foreach_ptr(TargetEntry, argument, copy->args)
		argument->expr =
			add_template_value(template, apply_aggregate_filter(aggregate, argument->expr));
	copy->aggdirectargs = add_template_vars(template, copy->aggdirectargs);
	if (copy->aggfilter != NULL)
		copy->aggfilter = (Expr *) add_template_column(template, copy->aggfilter);
	else
		copy->aggfilter = is_real_row;
	return copy;
}

/*
 * Adds GROUP BY true to `query`. The rows of one rescan have the same key, so they form one group,
 * or none if there are no rows. The key columns are read from the group's first row, like columns
 * that are functionally dependent on a primary key.
 */
static void
add_constant_group_clause(Query *query)
{
	TargetEntry *constant = makeTargetEntry(
		make_bool_const(true), (AttrNumber) (list_length(query->targetList) + 1), NULL, true);
	SortGroupClause *clause = makeNode(SortGroupClause);

	constant->ressortgroupref = clause->tleSortGroupRef = MaxTupleAttributeNumber + 1;
	get_sort_group_operators(BOOLOID, true, true, false, &clause->sortop, &clause->eqop, NULL,
	                         NULL);
	query->targetList = lappend(query->targetList, constant);
	query->groupClause = list_make1(clause);
}

/* Implements add_aggregates with a Rescan, which recomputes each changed group. */
static List *
add_aggregate_rescan(JoinBlock *block, JoinBlock *input_block, List *keys, List *equalities,
                     List *aggregates)
{
	RescanTemplate *template = create_template(input_block, list_make2(keys, aggregates));
	bool needs_dummy_rows = keys == NIL && template->outer_vars != NIL;
	List *results = NIL;
	Expr *is_real_row;
	Query *query;
	List *vars;

	foreach_ptr(Expr, key, keys)
		add_template_key(template, key, list_nth_oid(equalities, foreach_current_index(key)));
	is_real_row =
		needs_dummy_rows ? (Expr *) add_template_column(template, make_bool_const(true)) : NULL;
	foreach_ptr(Aggref, aggregate, aggregates)
		results =
			lappend(results, rewrite_aggregate_for_template(template, aggregate, is_real_row));
	set_template_order(template, input_block->order);
	query = make_template_query(template, results);
	query->hasAggs = true;
	if (template->equalities != NIL)
		add_constant_group_clause(query);
	vars = add_input(block, make_template_rescan(template, query, needs_dummy_rows),
	                 template->outer_vars);
	((BlockInput *) llast(block->inputs))->is_one_row = keys == NIL;
	return vars;
}

List *
add_aggregates(JoinBlock *block, JoinBlock *input_block, List *keys, List *equalities,
               List *aggregates)
{
	List *specs = NIL;

	foreach_ptr(Aggref, aggregate, aggregates)
		specs = lappend(specs, find_aggregate_spec(aggregate));
	if (list_member_ptr(specs, NULL))
		return add_aggregate_rescan(block, input_block, keys, equalities, aggregates);
	return add_incremental_aggregates(block, input_block, keys, equalities, specs);
}
