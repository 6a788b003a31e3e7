/*
 * Finds top-k filters, such as rank <= 10 on a subquery's rank(). The subquery then needs to
 * compute only the first rows of each partition. The filter itself stays where it is.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "sql/compiler/windows.h"

static bool
is_entry_reference(const Node *item, int varno)
{
	return IsA(item, RangeTblRef) && ((const RangeTblRef *) item)->rtindex == varno;
}

/* Returns the conditions under the FROM item `item` that every joined row of entry `varno` meets.
 */
static List *
list_entry_conditions(const Node *item, int varno)
{
	const JoinExpr *join = (const JoinExpr *) item;
	List *conditions = NIL;

	if (IsA(item, FromExpr))
	{
		conditions = split_conjuncts(((const FromExpr *) item)->quals);
		foreach_ptr(Node, child, ((const FromExpr *) item)->fromlist)
			conditions = list_concat(conditions, list_entry_conditions(child, varno));
	}
	if (!IsA(item, JoinExpr))
		return conditions;
	if ((is_entry_reference(join->larg, varno) &&
	     (join->jointype == JOIN_INNER || join->jointype == JOIN_RIGHT)) ||
	    (is_entry_reference(join->rarg, varno) &&
	     (join->jointype == JOIN_INNER || join->jointype == JOIN_LEFT)))
		return split_conjuncts(join->quals);
	return list_concat(list_entry_conditions(join->larg, varno),
	                   list_entry_conditions(join->rarg, varno));
}

/* Returns true if `node` is a column of entry `varno` that `subquery` computes as a rank. */
static bool
is_rank_column(const Node *node, int varno, const Query *subquery)
{
	const Var *var = (const Var *) node;
	const WindowFunc *call;

	if (!IsA(node, Var) || var->varno != varno || var->varlevelsup != 0 || var->varattno <= 0)
		return false;
	call = list_nth(get_target_expressions(subquery), var->varattno - 1);
	return IsA(call, WindowFunc) && (call->winfnoid == F_ROW_NUMBER || call->winfnoid == F_RANK_ ||
	                                 call->winfnoid == F_DENSE_RANK_);
}

/* Returns the highest value of argument `side` of `clause` that passes it, or PG_INT64_MAX. */
static int64
get_upper_bound(const OpExpr *clause, int side)
{
	int strategy = get_op_opfamily_strategy(side == 0 ? clause->opno : get_commutator(clause->opno),
	                                        INTEGER_BTREE_FAM_OID);
	int64 bound = evaluate_integer_constant(list_nth(clause->args, 1 - side), PG_INT64_MAX);

	if (strategy == InvalidStrategy || strategy > BTEqualStrategyNumber || bound == PG_INT64_MAX)
		return PG_INT64_MAX;
	return Max(bound, 0) - (strategy == BTLessStrategyNumber);
}

void
record_rank_limit(Compiler *compiler, const Query *query, int varno, const Query *subquery)
{
	RankLimit limit = {subquery, .max_rank = PG_INT64_MAX};

	if (!subquery->hasWindowFuncs || subquery->distinctClause != NIL ||
	    subquery->limitCount != NULL || subquery->limitOffset != NULL)
		return;
	foreach_ptr(OpExpr, clause, list_entry_conditions((Node *) query->jointree, varno))
		foreach_ptr(Node, argument,
		            is_opclause(clause) && list_length(clause->args) == 2 ? clause->args : NIL)
			if (is_rank_column(argument, varno, subquery) &&
			    get_upper_bound(clause, foreach_current_index(argument)) < limit.max_rank)
				limit = (RankLimit){subquery, ((Var *) argument)->varattno - 1,
				                    get_upper_bound(clause, foreach_current_index(argument))};
	if (limit.max_rank < PG_INT64_MAX)
		compiler->rank_limits =
			lappend(compiler->rank_limits, memcpy(palloc(sizeof(limit)), &limit, sizeof(limit)));
}

const RankLimit *
find_rank_limit(const Compiler *compiler, const Query *query)
{
	foreach_ptr(RankLimit, limit, compiler->rank_limits)
		if (limit->query == query)
			return limit;
	return NULL;
}

Expr *
make_rank_filter(const RankLimit *limit, Expr *rank)
{
	return make_opclause(
		get_opfamily_member(INTEGER_BTREE_FAM_OID, INT8OID, INT8OID, BTLessEqualStrategyNumber),
		BOOLOID, false, rank, make_int8_const(limit->max_rank), InvalidOid, InvalidOid);
}
