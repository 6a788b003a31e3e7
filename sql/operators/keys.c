/* Compares grouping keys, in C and as SQL conditions. */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "sql/operators/keys.h"
#include "sql/storage/locator.h"
#include "sql/util/catalog.h"
#include "sql/util/trees.h"

Keys
make_keys(const Op *input, List *equalities)
{
	return (Keys){make_tupdesc(copy_list_prefix(make_tupdesc_vars(input->tupdesc, 1),
	                                            list_length(equalities))),
	              equalities};
}

bool
is_same_key(const Keys *keys, Row a, Row b)
{
	foreach_oid(equality, keys->equalities)
	{
		int i = foreach_current_index(equality);

		if (is_same_value(keys->tupdesc, i, a, b))
			continue;
		if (a.nulls[i] || b.nulls[i] || !OidIsValid(equality) ||
		    !DatumGetBool(OidFunctionCall2Coll(get_opcode(equality),
		                                       TupleDescAttr(keys->tupdesc, i)->attcollation,
		                                       a.values[i], b.values[i])))
			return false;
	}
	return true;
}

Expr *
make_locator_equality(List *a, List *b)
{
	return make_opclause(lookup_type_cache(INT8OID, TYPECACHE_EQ_OPR)->eq_opr, BOOLOID, false,
	                     make_locator_call(copy_list_prefix(a, MAX_KEY_COLUMNS)),
	                     make_locator_call(copy_list_prefix(b, MAX_KEY_COLUMNS)), InvalidOid,
	                     InvalidOid);
}

/* Returns a IS NOT DISTINCT FROM b, using the given equality operator. */
static Expr *
make_not_distinct_expr(Oid equality, Expr *a, Expr *b)
{
	Expr *distinct =
		make_opclause(equality, BOOLOID, false, a, b, InvalidOid, exprCollation((Node *) a));

	NodeSetTag(distinct, T_DistinctExpr);
	return make_notclause(distinct);
}

List *
make_key_conditions(const Keys *keys, List *a, List *b)
{
	List *conditions = keys->equalities != NIL ? list_make1(make_locator_equality(a, b)) : NIL;

	foreach_oid(equality, keys->equalities)
	{
		Expr *left = list_nth(a, foreach_current_index(equality)),
			 *right = list_nth(b, foreach_current_index(equality));

		conditions =
			lappend(conditions, OidIsValid(equality) ? make_not_distinct_expr(equality, left, right)
		                                             : make_image_equality(left, right));
	}
	return conditions;
}

Expr *
make_image_equality(void *a, void *b)
{
	return (Expr *) makeFuncExpr(get_extension_function("is_binary_equal"), BOOLOID,
	                             list_make2(a, b), InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

bool
is_image_equality(const Node *condition)
{
	return IsA(condition, FuncExpr) &&
	       ((const FuncExpr *) condition)->funcid == get_extension_function("is_binary_equal");
}

/* SQL function is_binary_equal(a, b): true if both are NULL or have the same binary image. */
PG_FUNCTION_INFO_V1(freshet_is_binary_equal);

Datum
freshet_is_binary_equal(PG_FUNCTION_ARGS)
{
	FmgrInfo *flinfo = fcinfo->flinfo;
	NullableDatum *a = &fcinfo->args[0], *b = &fcinfo->args[1];

	if (flinfo->fn_extra == NULL)
	{
		MemoryContext old_context = MemoryContextSwitchTo(flinfo->fn_mcxt);

		flinfo->fn_extra =
			make_tupdesc(list_make1(makeNullConst(get_fn_expr_argtype(flinfo, 0), -1, InvalidOid)));
		MemoryContextSwitchTo(old_context);
	}
	PG_RETURN_BOOL(is_same_value(flinfo->fn_extra, 0, (Row){&a->value, &a->isnull},
	                             (Row){&b->value, &b->isnull}));
}

List *
list_image_equalities(const List *keys)
{
	List *equalities = NIL;

	for (int i = 0; i < list_length(keys); i++)
		equalities = lappend_oid(equalities, InvalidOid);
	return equalities;
}
