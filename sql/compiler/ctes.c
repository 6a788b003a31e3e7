/*
 * Inlines each CTE at its references, so that any subquery can be compiled independently. A
 * reference to a recursive CTE becomes (WITH RECURSIVE name AS (...) SELECT * FROM name).
 */
#include "postgres.h"

#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"

#include "proto/compat.h"
#include "sql/compiler/compiler.h"

/* Inlining takes exponential time if each CTE references the previous one twice. */
#define MAX_CTE_REFERENCES 10000

/* The mark of is_shared_cte. Nothing else reads querySource in a subquery, and copies keep it. */
#define SHARED_CTE_SOURCE QSRC_INSTEAD_RULE

typedef struct InlineContext
{
	CommonTableExpr *cte;
	int level_shift;     /* the query levels by which a recursive CTE is being moved down */
	int reference_count; /* references inlined so far, to all CTEs */
} InlineContext;

/* Returns whether `node` is a range table entry for the CTE `name` that is `levels_up` above it. */
static bool
is_cte_reference(const Node *node, const char *name, int levels_up)
{
	const RangeTblEntry *entry = (const RangeTblEntry *) node;

	return IsA(node, RangeTblEntry) && entry->rtekind == RTE_CTE &&
	       entry->ctelevelsup == (Index) levels_up && strcmp(entry->ctename, name) == 0;
}

/* TreeWalker. Undoes the level shift in a recursive CTE's references to itself. */
static void
restore_self_reference(Node *node, int depth, void *context)
{
	const InlineContext *inlining = context;

	if (is_cte_reference(node, inlining->cte->ctename, depth + 1 + inlining->level_shift))
		((RangeTblEntry *) node)->ctelevelsup = depth + 1;
}

/*
 * Returns WITH RECURSIVE name AS (...) SELECT * FROM name, to replace `reference`, which is `depth`
 * levels below the query that defines inlining->cte.
 */
static Query *
make_recursive_subquery(InlineContext *inlining, const RangeTblEntry *reference, int depth)
{
	CommonTableExpr *cte = copyObject(inlining->cte);
	RangeTblEntry *entry = copyObject((RangeTblEntry *) reference);
	List *columns;
	Query *query;

	inlining->level_shift = depth + 1;
	IncrementVarSublevelsUp(cte->ctequery, inlining->level_shift, 1);
	walk_tree(cte->ctequery, restore_self_reference, inlining);
	cte->cterefcount = 1;
	entry->ctelevelsup = 0;
	expand_rte(entry, &columns);
	query = make_select_query(entry, columns);
	query->cteList = list_make1(cte);
	query->hasRecursive = true;
	return query;
}

bool
is_shared_cte(const Query *query)
{
	return query->querySource == SHARED_CTE_SOURCE;
}

/* A shared CTE computes all its columns, as in PostgreSQL. No table can store those of SEARCH or
 * CYCLE. */
static bool
should_share_cte(const CommonTableExpr *cte)
{
	const Query *query = (Query *) cte->ctequery;

	return cte->cterefcount > 1 && cte->ctematerialized != CTEMaterializeNever &&
	       is_storable(get_output_expressions(query)) &&
	       (query->hasAggs || query->hasWindowFuncs || query->groupClause != NIL ||
	        query->distinctClause != NIL || query->limitCount != NULL ||
	        query->setOperations != NULL);
}

/* TreeWalker. Converts a reference to inlining->cte into a subquery, in place. */
static void
inline_cte_reference(Node *node, int depth, void *context)
{
	InlineContext *inlining = context;
	RangeTblEntry *entry = (RangeTblEntry *) node;
	Alias *alias;
	Query *subquery;

	if (!is_cte_reference(node, inlining->cte->ctename, depth))
		return;
	if (++inlining->reference_count > MAX_CTE_REFERENCES)
		ereport(ERROR, errcode(ERRCODE_STATEMENT_TOO_COMPLEX),
		        errmsg("cannot inline CTE \"%s\"", inlining->cte->ctename),
		        errdetail("The query expands to more than %d CTE references.", MAX_CTE_REFERENCES),
		        errhint("Move a frequently referenced CTE to a separate stream table."));
	if (inlining->cte->cterecursive)
		subquery = make_recursive_subquery(inlining, entry, depth);
	else
	{
		subquery = copyObject((Query *) inlining->cte->ctequery);
		IncrementVarSublevelsUp((Node *) subquery, depth, 1);
	}
	if (should_share_cte(inlining->cte))
		subquery->querySource = SHARED_CTE_SOURCE;
	alias = entry->eref;
	convert_rte_to_subquery(entry, subquery);
	entry->eref = alias;
	/*
	 * PostgreSQL pushes no outer condition into a MATERIALIZED CTE, and queries rely on that to
	 * avoid errors.
	 */
	entry->security_barrier = inlining->cte->ctematerialized == CTEMaterializeAlways;
}

typedef struct CteLevels
{
	List *with_ctes;        /* Query: those whose CTEs are to be inlined, inner levels first */
	List *within_recursion; /* Query: those inside a recursive CTE */
} CteLevels;

/* TreeWalker. Appends each Query to the List that `queries` points to. */
static void
collect_query(Node *node, int depth, void *queries)
{
	if (IsA(node, Query))
		*(List **) queries = lappend(*(List **) queries, node);
}

/*
 * TreeWalker. Adds each Query that has CTEs to levels->with_ctes. A CTE inside a recursive CTE is
 * not inlined, since the executor allows only one scan of the working table.
 */
static void
collect_cte_level(Node *node, int depth, void *context)
{
	CteLevels *levels = context;

	if (!IsA(node, Query) || ((Query *) node)->cteList == NIL ||
	    list_member_ptr(levels->within_recursion, node))
		return;
	levels->with_ctes = lcons(node, levels->with_ctes);
	foreach_ptr(CommonTableExpr, cte, ((Query *) node)->cteList)
		if (cte->cterecursive)
			walk_tree(cte->ctequery, collect_query, &levels->within_recursion);
}

void
inline_ctes(Query *query)
{
	InlineContext inlining = {0};
	CteLevels levels = {0};

	walk_tree(query, collect_cte_level, &levels);
	foreach_ptr(Query, level, levels.with_ctes)
	{
		List *ctes = level->cteList;

		level->cteList = NIL;
		level->hasRecursive = false;
		/* In reverse order, since a CTE may reference the earlier ones. */
		for (int i = list_length(ctes) - 1; i >= 0; i--)
		{
			inlining.cte = list_nth(ctes, i);
			walk_tree(level, inline_cte_reference, &inlining);
		}
	}
}

static bool
is_recursive_query(const Node *node)
{
	return IsA(node, Query) && ((const Query *) node)->hasRecursive;
}

bool
contains_recursion(Query *query)
{
	return has_matching_node(query, is_recursive_query);
}
