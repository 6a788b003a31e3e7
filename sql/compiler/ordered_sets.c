#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "parser/parse_oper.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "sql/compiler/ordered_sets.h"
#include "sql/operators/accumulator.h"

/* Each fraction of an array takes an operator. */
#define MAX_FRACTION_COUNT 16

/* Returns the first direct argument of `aggregate` if it folds to a non-null constant, or NULL. */
static const Const *
evaluate_fraction(const Aggref *aggregate)
{
	const Const *fraction =
		(Const *) eval_const_expressions(NULL, linitial(aggregate->aggdirectargs));

	return IsA(fraction, Const) && !fraction->constisnull ? fraction : NULL;
}

static Node *
get_sorted_value(const Aggref *aggregate)
{
	return (Node *) linitial_node(TargetEntry, aggregate->args)->expr;
}

static bool
is_continuous_percentile(Oid function)
{
	return function == F_PERCENTILE_CONT_FLOAT8_FLOAT8 ||
	       function == F_PERCENTILE_CONT_FLOAT8_INTERVAL;
}

bool
is_incremental_ordered_set(const Aggref *aggregate)
{
	Oid function = aggregate->aggfnoid;
	const Const *fraction;

	if ((function != F_MODE && function != F_PERCENTILE_DISC_FLOAT8_ANYELEMENT &&
	     !is_continuous_percentile(function)) ||
	    !add_ordered_column(&(IndexKey){0}, make_tupdesc(list_make1(get_sorted_value(aggregate))),
	                        0, linitial(aggregate->aggorder)))
		return false;
	if (function == F_MODE)
		return true;
	fraction = evaluate_fraction(aggregate);
	return fraction != NULL && DatumGetFloat8(fraction->constvalue) >= 0 &&
	       DatumGetFloat8(fraction->constvalue) <= 1;
}

Op *
make_value_counts(Op *input, List *equalities, const Aggref *aggregate)
{
	List *vars = make_tupdesc_vars(input->tupdesc, 1);
	AggregateColumn *count = palloc(sizeof(AggregateColumn));

	*count = (AggregateColumn){.accumulator_type = find_accumulator_type(F_COUNT_),
	                           .column = -1,
	                           .result = make_int8_const(0)};
	return make_ordered_values(
		make_join(list_make1(input), list_make1(make_notclause(make_null_test(llast(vars)))), vars),
		lappend_oid(list_copy(equalities),
	                linitial_node(SortGroupClause, aggregate->aggorder)->eqop),
		list_make1(count));
}

/* Returns a Rescan for the most frequent value. Of several, that is the first in `value_order`. */
static Op *
make_mode(Op *value_counts, List *equalities, const SortGroupClause *value_order)
{
	List *vars = make_tupdesc_vars(value_counts->tupdesc, 1);
	Query *template = make_select_query(make_placeholder(0, list_length(vars)), vars);
	SortGroupClause *by_count = makeNode(SortGroupClause),
					*by_value = copyObject((SortGroupClause *) value_order);

	foreach_ptr(TargetEntry, target, template->targetList)
		target->ressortgroupref = target->resno;
	llast_node(TargetEntry, template->targetList)->resjunk = true;
	get_sort_group_operators(INT8OID, false, true, true, NULL, &by_count->eqop, &by_count->sortop,
	                         NULL);
	mark_descending(by_count);
	by_count->tleSortGroupRef = list_length(vars);
	by_value->tleSortGroupRef = list_length(vars) - 1;
	template->sortClause = list_make2(by_count, by_value);
	template->limitCount = (Node *) make_int8_const(1);
	template->limitOption = LIMIT_OPTION_COUNT;
	return make_rescan(value_counts, equalities, template, template->sortClause, NULL);
}

Op *
make_ordered_set_result(Op *value_counts, List *equalities, const Aggref *aggregate)
{
	const SortGroupClause *order = linitial(aggregate->aggorder);
	Oid type = getBaseType(exprType(get_sorted_value(aggregate)));

	if (aggregate->aggfnoid == F_MODE)
		return make_mode(value_counts, equalities, order);
	return make_percentile(
		value_counts, equalities,
		(PercentileSpec){.fraction = DatumGetFloat8(evaluate_fraction(aggregate)->constvalue),
	                     .is_continuous = is_continuous_percentile(aggregate->aggfnoid),
	                     .is_descending =
	                         order->sortop != lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr});
}

/* Returns the percentile function for one fraction that corresponds to `function`, or InvalidOid.
 */
static Oid
get_scalar_percentile(Oid function)
{
	switch (function)
	{
		case F_PERCENTILE_DISC__FLOAT8_ANYELEMENT:
			return F_PERCENTILE_DISC_FLOAT8_ANYELEMENT;
		case F_PERCENTILE_CONT__FLOAT8_FLOAT8:
			return F_PERCENTILE_CONT_FLOAT8_FLOAT8;
		case F_PERCENTILE_CONT__FLOAT8_INTERVAL:
			return F_PERCENTILE_CONT_FLOAT8_INTERVAL;
		default:
			return InvalidOid;
	}
}

Expr *
expand_percentile_array(const Aggref *aggregate)
{
	Oid function = get_scalar_percentile(aggregate->aggfnoid);
	const Const *fractions = OidIsValid(function) ? evaluate_fraction(aggregate) : NULL;
	ArrayType *array = fractions != NULL ? DatumGetArrayTypeP(fractions->constvalue) : NULL;
	ArrayExpr *result = makeNode(ArrayExpr);

	if (array == NULL || ARR_NDIM(array) != 1 || ARR_LBOUND(array)[0] != 1 || ARR_HASNULL(array) ||
	    ARR_DIMS(array)[0] > MAX_FRACTION_COUNT ||
	    !is_storable(list_make1(get_sorted_value(aggregate))))
		return NULL;
	result->array_typeid = aggregate->aggtype;
	result->array_collid = aggregate->aggcollid;
	result->element_typeid = get_element_type(aggregate->aggtype);
	result->location = -1;
	for (int i = 0; i < ARR_DIMS(array)[0]; i++)
	{
		Aggref *scalar = copyObject((Aggref *) aggregate);

		scalar->aggfnoid = function;
		scalar->aggtype = result->element_typeid;
		linitial_oid(scalar->aggargtypes) = FLOAT8OID;
		scalar->aggdirectargs =
			list_make1(makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8),
		                         Float8GetDatum(((float8 *) ARR_DATA_PTR(array))[i]), false, true));
		result->elements = lappend(result->elements, scalar);
	}
	return make_case_expr(make_notclause(make_null_test(linitial(result->elements))), result, NULL);
}
