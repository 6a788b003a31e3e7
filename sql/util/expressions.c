/* Constructors for the expression nodes that the compiler generates. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "sql/util/expressions.h"

Expr *
make_case_expr(void *condition, void *value, void *default_value)
{
	CaseExpr *case_expr = makeNode(CaseExpr);
	CaseWhen *when_clause = makeNode(CaseWhen);

	when_clause->expr = condition;
	when_clause->result = value;
	when_clause->location = case_expr->location = -1;
	case_expr->casetype = exprType(value);
	case_expr->casecollid = exprCollation(value);
	case_expr->args = list_make1(when_clause);
	case_expr->defresult = default_value != NULL ? default_value : make_typed_null(value);
	return (Expr *) case_expr;
}

Expr *
make_coalesce_expr(void *value, void *default_value)
{
	CoalesceExpr *coalesce = makeNode(CoalesceExpr);

	coalesce->coalescetype = exprType(value);
	coalesce->coalescecollid = exprCollation(value);
	coalesce->args = list_make2(value, default_value);
	coalesce->location = -1;
	return (Expr *) coalesce;
}

Expr *
make_null_test(void *value)
{
	NullTest *test = makeNode(NullTest);

	test->arg = value;
	test->nulltesttype = IS_NULL;
	test->location = -1;
	return (Expr *) test;
}

Expr *
make_typed_null(void *value)
{
	return (Expr *) makeNullConst(exprType(value), exprTypmod(value), exprCollation(value));
}

Expr *
make_int8_const(int64 value)
{
	return (Expr *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(value), false,
	                          true);
}

Expr *
make_bool_const(bool value)
{
	return (Expr *) makeBoolConst(value, false);
}

Expr *
make_function_call(Oid function, List *arguments)
{
	return (Expr *) makeFuncExpr(function, get_func_rettype(function), arguments, InvalidOid,
	                             InvalidOid, COERCE_EXPLICIT_CALL);
}

WindowFunc *
make_window_call(Oid function, List *arguments, Index winref)
{
	WindowFunc *call = makeNode(WindowFunc);

	call->winfnoid = function;
	call->wintype = exprType(linitial(arguments));
	call->wincollid = call->inputcollid = exprCollation(linitial(arguments));
	call->args = arguments;
	call->winref = winref;
	call->location = -1;
	return call;
}

int64
evaluate_integer_constant(void *expression, int64 default_value)
{
	const Const *value = (Const *) eval_const_expressions(NULL, expression);

	if (!IsA(value, Const) || value->constisnull)
		return default_value;
	if (value->consttype == INT2OID || value->consttype == INT4OID)
		return DatumGetInt32(value->constvalue);
	return value->consttype == INT8OID ? DatumGetInt64(value->constvalue) : default_value;
}

List *
split_conjuncts(void *condition)
{
	List *conjuncts = NIL;

	if (!is_andclause(condition))
		return make_ands_implicit(condition);
	foreach_ptr(Expr, argument, ((BoolExpr *) condition)->args)
		conjuncts = list_concat(conjuncts, split_conjuncts(argument));
	return conjuncts;
}
