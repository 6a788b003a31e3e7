/*
 * Rows of a change often share join keys: an UPDATE is two rows, and the lines of an order have one
 * customer. The planner adds a Memoize node only if statistics predict such duplicates. A change
 * has no statistics, so the node is added to the finished plan.
 */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "sql/operators/memoize.h"
#include "sql/util/list_index.h"

/*
 * Returns the equality operator of a built-in hashable type, or InvalidOid. Cache keys are compared
 * in binary mode, but the executor still requires a hashable operator.
 */
static Oid
get_hashable_equality_operator(Oid type)
{
	const TypeCacheEntry *type_entry =
		lookup_type_cache(getBaseType(type), TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC);

	return type_entry->type_id < FirstNormalObjectId && OidIsValid(type_entry->hash_proc)
	           ? type_entry->eq_opr
	           : InvalidOid;
}

/* Adds parameter to the cache keys of memoize. Returns false unless it is a hashable Var. */
static bool
add_cache_key(Memoize *memoize, const NestLoopParam *parameter)
{
	const Var *value = parameter->paramval;
	Param *key = makeNode(Param);

	if (!IsA(value, Var) || !OidIsValid(get_hashable_equality_operator(value->vartype)))
		return false;
	key->paramkind = PARAM_EXEC;
	key->paramid = parameter->paramno;
	key->paramtype = value->vartype;
	key->paramtypmod = value->vartypmod;
	key->paramcollid = value->varcollid;
	memoize->param_exprs = lappend(memoize->param_exprs, key);
	memoize->keyparamids = bms_add_member(memoize->keyparamids, key->paramid);
	memoize->hashOperators[memoize->numKeys] = get_hashable_equality_operator(value->vartype);
	memoize->collations[memoize->numKeys++] = value->varcollid;
	return true;
}

/* Returns a Memoize node over probe, or probe itself if one of keys cannot be a cache key. */
static Plan *
wrap_plan_in_memoize(Plan *probe, const List *keys, int64 row_count)
{
	Memoize *memoize = makeNode(Memoize);

	memoize->hashOperators = palloc(list_length(keys) * sizeof(Oid));
	memoize->collations = palloc(list_length(keys) * sizeof(Oid));
	foreach_ptr(NestLoopParam, key, keys)
		if (!add_cache_key(memoize, key))
			return probe;
	foreach_ptr(TargetEntry, column, probe->targetlist)
		memoize->plan.targetlist =
			lappend(memoize->plan.targetlist,
		            makeTargetEntry((Expr *) makeVarFromTargetEntry(OUTER_VAR, column),
		                            column->resno, NULL, false));
	memoize->binary_mode = true;
	memoize->est_entries = (uint32) Min(row_count, PG_UINT16_MAX);
	memoize->plan.lefttree = probe;
	memoize->plan.extParam = probe->extParam;
	memoize->plan.allParam = probe->allParam;
	return &memoize->plan;
}

/* Memoizes the inner side of each parameterized nested loop in the tree under plan. */
static void
memoize_nested_loops(Plan *plan, int64 row_count)
{
	if (plan == NULL)
		return;
	if (IsA(plan, NestLoop) && ((NestLoop *) plan)->nestParams != NIL)
		plan->righttree =
			wrap_plan_in_memoize(plan->righttree, ((NestLoop *) plan)->nestParams, row_count);
	else
		memoize_nested_loops(plan->righttree, row_count);
	memoize_nested_loops(
		IsA(plan, SubqueryScan) ? ((SubqueryScan *) plan)->subplan : plan->lefttree, row_count);
	foreach_ptr(Plan, branch, IsA(plan, Append) ? ((Append *) plan)->appendplans : NIL)
		memoize_nested_loops(branch, row_count);
}

void
memoize_probes(PlannedStmt *statement, int64 row_count)
{
	foreach_ptr(Plan, plan, lcons(statement->planTree, list_copy(statement->subplans)))
		memoize_nested_loops(plan, row_count);
}
