/*
 * Finds nondeterminism in a query. SQL does not specify the order of tied rows, or which of several
 * equal values represents a group, and floating-point rounding depends on the order of evaluation.
 */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "sql/api/health/determinism.h"
#include "sql/util/list_index.h"
#include "sql/util/trees.h"
#include "sql/util/types.h"

typedef struct NondeterminismSearch
{
	Query *top_query;
	int node_count;      /* nondeterministic nodes found */
	bool has_rows_frame; /* a window at any query level has a ROWS frame */
} NondeterminismSearch;

/* Returns whether `function` is built in and in `names`, which has a space around each name. */
static bool
is_builtin_in_list(Oid function, const char *names)
{
	return function < FirstNormalObjectId &&
	       strstr(names, psprintf(" %s ", get_func_name(function))) != NULL;
}

/*
 * Returns whether the aggregate or window function `function` is known to give the same result for
 * any order of its input. `argument` is its first argument, or NULL.
 */
static bool
is_order_independent(Oid function, Oid result_type, const Node *argument)
{
	if (is_builtin_in_list(function, " min max "))
		return !has_ambiguous_equality(argument);
	if (is_builtin_in_list(function,
	                       " avg sum stddev stddev_pop stddev_samp var_pop var_samp variance "))
		return result_type != FLOAT4OID && result_type != FLOAT8OID;
	return is_builtin_in_list(function, " bit_and bit_or bit_xor bool_and bool_or count cume_dist "
	                                    "dense_rank every percent_rank rank regr_count ");
}

/* Returns whether `aggregate` is order-independent, or fully determines its input order. */
static bool
is_deterministic_aggregate(const Aggref *aggregate)
{
	const Node *first_argument =
		aggregate->args != NIL ? (Node *) linitial_node(TargetEntry, aggregate->args)->expr : NULL;
	bool is_sorted = aggregate->aggorder != NIL || aggregate->aggdistinct != NIL;

	foreach_ptr(TargetEntry, argument, aggregate->args)
		if (!IsA(argument->expr, Const) && !argument->resjunk)
		{
			bool is_ambiguous = has_ambiguous_equality((Node *) argument->expr);

			if (is_ambiguous && aggregate->aggdistinct != NIL &&
			    !is_builtin_in_list(aggregate->aggfnoid, " count "))
				return false;
			is_sorted &= argument->ressortgroupref != 0 && !is_ambiguous;
		}
	/* PostgreSQL rounds each step of a float sum even with ORDER BY; Freshet's sum is exact. */
	return is_order_independent(aggregate->aggfnoid, aggregate->aggtype, first_argument) ||
	       (is_sorted && (AGGKIND_IS_ORDERED_SET(aggregate->aggkind) ||
	                      (aggregate->aggtype != FLOAT4OID && aggregate->aggtype != FLOAT8OID)));
}

/*
 * Returns whether has_ambiguous_equality is true for a GROUP BY or DISTINCT key of `query`, or for
 * a column of its set operation.
 */
static bool
has_ambiguous_key(Query *query)
{
	foreach_ptr(SortGroupClause, key, list_concat_copy(query->groupClause, query->distinctClause))
		if (has_ambiguous_equality(get_sortgroupclause_expr(key, query->targetList)))
			return true;
	foreach_ptr(Node, output, query->setOperations != NULL ? get_output_expressions(query) : NIL)
		if (has_ambiguous_equality(output))
			return true;
	return false;
}

/*
 * Returns whether `query` reads one table without children or GROUP BY, and `sort_keys` include
 * that table's primary key.
 */
static bool
is_sorted_by_primary_key(Query *query, const List *sort_keys)
{
	const Node *item =
		list_length(query->jointree->fromlist) == 1 ? linitial(query->jointree->fromlist) : NULL;
	int varno = item != NULL && IsA(item, RangeTblRef) ? ((const RangeTblRef *) item)->rtindex : 0;

	return varno != 0 && rt_fetch(varno, query->rtable)->rtekind == RTE_RELATION &&
	       !has_subclass(rt_fetch(varno, query->rtable)->relid) && query->groupClause == NIL &&
	       check_functional_grouping(rt_fetch(varno, query->rtable)->relid, varno, 0,
	                                 (List *) sort_keys, &(List *){NIL});
}

/* Returns whether LIMIT, OFFSET or DISTINCT ON may select among tied rows that differ. */
static bool
has_nondeterministic_limit(Query *query)
{
	List *sort_keys = get_sortgrouplist_exprs(query->sortClause, query->targetList);

	if (!query->hasDistinctOn && query->limitOffset == NULL &&
	    (query->limitCount == NULL || query->limitOption == LIMIT_OPTION_WITH_TIES))
		return false;
	if (query->hasTargetSRFs && (query->limitCount != NULL || query->limitOffset != NULL))
		return true;
	if (is_sorted_by_primary_key(query, sort_keys) ||
	    (query->groupClause != NIL && query->groupingSets == NIL &&
	     list_difference(get_sortgrouplist_exprs(query->groupClause, query->targetList),
	                     sort_keys) == NIL))
		return false;
	foreach_ptr(Node, output, get_output_expressions(query))
		if (!list_member(sort_keys, output) || has_ambiguous_equality(output))
			return true;
	return false;
}

/* Returns whether `node` itself, regardless of its children, can have several valid results. */
static bool
is_nondeterministic(Node *node, const NondeterminismSearch *search)
{
	const WindowFunc *window = (WindowFunc *) node;

	if (IsA(node, Query))
		return has_nondeterministic_limit((Query *) node) ||
		       ((Query *) node != search->top_query && has_ambiguous_key((Query *) node));
	if (IsA(node, Aggref))
		return !is_deterministic_aggregate((Aggref *) node);
	if (IsA(node, WindowFunc))
		return (window->winagg && search->has_rows_frame) ||
		       !is_order_independent(window->winfnoid, window->wintype,
		                             window->args != NIL ? linitial(window->args) : NULL);
	return IsA(node, SubLink) && ((SubLink *) node)->subLinkType == ARRAY_SUBLINK;
}

/* TreeWalker. Increments search->node_count for each nondeterministic node. */
static void
count_nondeterministic_node(Node *node, int depth, void *context)
{
	NondeterminismSearch *search = context;

	foreach_ptr(WindowClause, window, IsA(node, Query) ? ((Query *) node)->windowClause : NIL)
		search->has_rows_frame |= (window->frameOptions & FRAMEOPTION_ROWS) != 0;
	search->node_count += is_nondeterministic(node, search);
}

Nondeterminism
find_nondeterminism(Query *query)
{
	NondeterminismSearch search = {query};
	Nondeterminism result = {0};
	bool has_ambiguous_top_key = has_ambiguous_key(query);
	bool selects_by_targets = query->distinctClause != NIL || query->limitCount != NULL ||
	                          query->limitOffset != NULL || query->groupClause != NIL ||
	                          query->hasWindowFuncs;
	int total_count;

	walk_tree(query, count_nondeterministic_node, &search);
	total_count = search.node_count;
	foreach_ptr(TargetEntry, target, query->targetList)
	{
		search.node_count = 0;
		walk_tree(target->expr, count_nondeterministic_node, &search);
		total_count -= search.node_count;
		if (search.node_count > 0 || (has_ambiguous_top_key && !IsA(target->expr, Aggref)))
			result.columns = bms_add_member(result.columns, target->resno - 1);
		result.affects_rows |=
			search.node_count > 0 &&
			((target->ressortgroupref != 0 && selects_by_targets) || query->hasTargetSRFs);
	}
	result.affects_rows |= total_count > 0;
	return result;
}
