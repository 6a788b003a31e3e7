/* The parts of freshet.health_check that cannot be written in SQL. */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteSupport.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "sql/compiler/definition_rule.h"
#include "sql/util/catalog.h"
#include "sql/util/rewrite_rules.h"
#include "sql/util/trees.h"

typedef struct ProductSearch
{
	List *levels; /* the queries that enclose the current node, outermost first */
	ArrayBuildState *products;
} ProductSearch;

PG_FUNCTION_INFO_V1(freshet_health_check);

/*
 * Returns the rows of freshet.list_findings for the calling user. It is written in C because
 * current_user in a SECURITY DEFINER function would be the function's owner.
 */
Datum
freshet_health_check(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Row, row,
	            query_catalog("SELECT * FROM freshet.list_findings($1)", make_oid_arg(GetUserId())))
		tuplestore_putvalues(result->setResult, result->setDesc, row->values, row->nulls);
	return (Datum) 0;
}

/* Returns `node` without its implicit coercions and explicit cast functions. */
static Node *
strip_casts(Node *node)
{
	for (node = strip_implicit_coercions(node);
	     IsA(node, FuncExpr) && ((FuncExpr *) node)->funcformat == COERCE_EXPLICIT_CAST;)
		node = strip_implicit_coercions(linitial(((FuncExpr *) node)->args));
	return node;
}

/* Returns whether `node`, before any casts, is float4, float8 or a domain over one of them. */
static bool
is_float_operand(Node *node)
{
	Oid type = getBaseType(exprType(strip_casts(node)));

	return type == FLOAT4OID || type == FLOAT8OID;
}

/*
 * Returns the name of the first column that `operand` references. Returns the name of its type
 * instead if it references no column, or if that type is money.
 */
static const char *
get_operand_name(const ProductSearch *search, Node *operand, int depth)
{
	const Query *level = list_nth(search->levels, depth);
	List *vars = collect_vars(operand);
	const Var *var = vars != NIL ? linitial(vars) : NULL;

	if (var == NULL || exprType(strip_casts(operand)) == MONEYOID)
		return format_type_be(exprType(strip_casts(operand)));
	return get_rte_attribute_name(rt_fetch(var->varno, level->rtable), var->varattno);
}

/* TreeWalker. Appends "a * b" to search->products if exactly one factor of `node` is a float. */
static void
collect_float_product(Node *node, int depth, void *context)
{
	ProductSearch *search = context;
	const OpExpr *product = (OpExpr *) node;

	if (IsA(node, Query))
		search->levels = lappend(list_truncate(search->levels, depth), node);
	if (!IsA(node, OpExpr) || list_length(product->args) != 2 ||
	    strcmp(get_opname(product->opno), "*") != 0 ||
	    is_float_operand(linitial(product->args)) == is_float_operand(lsecond(product->args)))
		return;
	accumArrayResult(search->products,
	                 CStringGetTextDatum(psprintf(
						 "%s * %s", get_operand_name(search, linitial(product->args), depth),
						 get_operand_name(search, lsecond(product->args), depth))),
	                 false, TEXTOID, CurrentMemoryContext);
}

PG_FUNCTION_INFO_V1(freshet_list_float_products);

/*
 * Returns a text array of the multiplications with exactly one float factor in the query of the
 * given view or stream table.
 */
Datum
freshet_list_float_products(PG_FUNCTION_ARGS)
{
	ProductSearch search = {.products = initArrayResult(TEXTOID, CurrentMemoryContext, false)};
	Oid relid = PG_GETARG_OID(0);
	Query *query = get_stored_query(relid);

	walk_tree(query != NULL ? query : read_rule(relid, ViewSelectRuleName), collect_float_product,
	          &search);
	return makeArrayResult(search.products, CurrentMemoryContext);
}
