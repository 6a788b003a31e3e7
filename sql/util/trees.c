/* Walkers, mutators and constructors for PostgreSQL's query trees. */
#include "postgres.h"

#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"

#include "proto/compat.h"
#include "sql/util/trees.h"

typedef struct WalkState
{
	TreeWalker walker;
	TreeMutator mutator;
	void *context;
	int depth;
} WalkState;

/* Calls state->walker on `node` and its descendants, and maintains state->depth. Returns false. */
static bool
walk_node(Node *node, WalkState *state)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		state->walker(node, ++state->depth, state->context);
		query_tree_walker((Query *) node, walk_node, state,
		                  QTW_EXAMINE_RTES_AFTER | QTW_IGNORE_JOINALIASES);
		state->depth--;
		return false;
	}
	state->walker(node, state->depth, state->context);
	return !IsA(node, RangeTblEntry) && expression_tree_walker(node, walk_node, state);
}

/* Returns -1 if `root` is a Query, so that entering it gives depth 0, and otherwise 0. */
static int
get_initial_depth(const void *root)
{
	return root != NULL && IsA(root, Query) ? -1 : 0;
}

void
walk_tree(void *root, TreeWalker walker, void *context)
{
	walk_node(root,
	          &(WalkState){.walker = walker, .context = context, .depth = get_initial_depth(root)});
}

typedef struct NodeSearch
{
	NodePredicate predicate;
	bool has_match;
} NodeSearch;

/* TreeWalker. Sets search->has_match if search->predicate is true for `node`. */
static void
test_node(Node *node, int depth, void *context)
{
	NodeSearch *search = context;

	search->has_match = search->has_match || search->predicate(node);
}

bool
has_matching_node(void *root, NodePredicate predicate)
{
	NodeSearch search = {.predicate = predicate};

	walk_tree(root, test_node, &search);
	return search.has_match;
}

/* Returns a copy of `node` with the replacements of state->mutator, and maintains state->depth. */
static Node *
mutate_node(Node *node, WalkState *state)
{
	Node *replacement;
	Query *query;

	if (node == NULL)
		return NULL;
	if (!IsA(node, Query))
	{
		replacement = state->mutator(node, state->depth, state->context);
		return replacement ? replacement : expression_tree_mutator(node, mutate_node, state);
	}
	state->depth++;
	query = query_tree_mutator((Query *) node, mutate_node, state, 0);
	state->depth--;
	/* A replacement may have added a SubLink. A false positive only costs planning time. */
	query->hasSubLinks = true;
	return (Node *) query;
}

void *
mutate_tree(void *root, TreeMutator mutator, void *context)
{
	return mutate_node(
		root,
		&(WalkState){.mutator = mutator, .context = context, .depth = get_initial_depth(root)});
}

Node *
shift_var_levels(void *expression, int depth)
{
	Node *copy = copyObject((Node *) expression);

	if (depth != 0)
		IncrementVarSublevelsUp(copy, depth, Max(-depth, 0));
	return copy;
}

/* Returns whether `node` is a Var with varlevelsup equal to `depth`. */
static bool
is_var_at_level(const Node *node, int depth)
{
	return IsA(node, Var) && ((const Var *) node)->varlevelsup == (Index) depth;
}

/* TreeWalker. Adds each Var of the root's level to the List at `context`, with varlevelsup 0. */
static void
collect_var(Node *node, int depth, void *context)
{
	const Var *var = (Var *) node;
	List **vars = context;

	if (is_var_at_level(node, depth))
		*vars = list_append_unique(*vars, makeVar(var->varno, var->varattno, var->vartype,
		                                          var->vartypmod, var->varcollid, 0));
}

List *
collect_vars(void *expression)
{
	List *vars = NIL;

	walk_tree(expression, collect_var, &vars);
	return vars;
}

Bitmapset *
collect_varnos(void *expression)
{
	Bitmapset *varnos = NULL;

	foreach_ptr(Var, var, collect_vars(expression))
		varnos = bms_add_member(varnos, var->varno);
	return varnos;
}

/* TreeMutator for substitute_vars. */
static Node *
substitute_var(Node *node, int depth, void *columns)
{
	const Var *var = (Var *) node;

	if (is_var_at_level(node, depth + 1))
	{
		Var *outer = (Var *) copyObject(node);

		outer->varlevelsup = depth;
		return (Node *) outer;
	}
	if (!is_var_at_level(node, depth))
		return NULL;
	return shift_var_levels(list_nth(list_nth(columns, var->varno - 1), var->varattno - 1), depth);
}

void *
substitute_vars(void *expression, List *columns)
{
	return mutate_tree(expression, substitute_var, columns);
}

/* TreeMutator for rename_vars. `lists` holds its `old_vars` and `replacements`. */
static Node *
rename_var(Node *node, int depth, void *lists)
{
	int index = is_var_at_level(node, depth)
	                ? find_equal_index(linitial(lists),
	                                   linitial(collect_vars(shift_var_levels(node, -depth))))
	                : -1;

	return index >= 0 ? shift_var_levels(list_nth(lsecond(lists), index), depth) : NULL;
}

void *
rename_vars(void *expression, List *old_vars, List *replacements)
{
	return mutate_tree(expression, rename_var, list_make2(old_vars, replacements));
}

List *
get_output_expressions(const Query *query)
{
	List *expressions = NIL;

	foreach_ptr(TargetEntry, target, query->targetList)
		if (!target->resjunk)
			expressions = lappend(expressions, target->expr);
	return expressions;
}

Alias *
make_numbered_alias(int column_count)
{
	List *names = NIL;

	for (int i = 1; i <= column_count; i++)
		names = lappend(names, makeString(psprintf("c%d", i)));
	return makeAlias("input", names);
}

List *
make_target_list(const List *expressions)
{
	List *targets = NIL;

	foreach_ptr(Expr, expression, expressions)
	{
		AttrNumber resno = (AttrNumber) (foreach_current_index(expression) + 1);

		targets =
			lappend(targets, makeTargetEntry(expression, resno, psprintf("c%d", resno), false));
	}
	return targets;
}

Query *
make_select_query(RangeTblEntry *entry, List *targets)
{
	Query *query = makeNode(Query);
	RangeTblRef *reference = makeNode(RangeTblRef);

	reference->rtindex = 1;
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->hasSubLinks = checkExprHasSubLink((Node *) targets);
	query->rtable = entry != NULL ? list_make1(entry) : NIL;
	query->jointree = makeFromExpr(entry != NULL ? list_make1(reference) : NIL, NULL);
	query->targetList = make_target_list(targets);
	return query;
}

Query *
get_subquery(const Query *query, int varno)
{
	return ((RangeTblEntry *) list_nth(query->rtable, varno - 1))->subquery;
}

void
convert_rte_to_subquery(RangeTblEntry *entry, Query *subquery)
{
	*entry = (RangeTblEntry){
		.type = T_RangeTblEntry,
		.rtekind = RTE_SUBQUERY,
		.subquery = subquery,
		.eref = make_numbered_alias(list_length(get_output_expressions(subquery))),
		.lateral = entry->lateral,
		.inFromCl = true,
	};
}

RangeTblEntry *
make_placeholder(int index, int column_count)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = RTE_NAMEDTUPLESTORE;
	entry->enrname = psprintf("%d", index);
	entry->eref = make_numbered_alias(column_count);
	return entry;
}

int
get_placeholder_index(const Node *node)
{
	const RangeTblEntry *entry = (const RangeTblEntry *) node;

	if (!IsA(node, RangeTblEntry) || entry->rtekind != RTE_NAMEDTUPLESTORE)
		return -1;
	return pg_strtoint32(entry->enrname);
}

List *
get_target_expressions(const Query *query)
{
	List *expressions = NIL;

	foreach_ptr(TargetEntry, target, query->targetList)
		expressions = lappend(expressions, target->expr);
	return expressions;
}

static bool
is_placeholder(const Node *node)
{
	return get_placeholder_index(node) >= 0;
}

bool
reads_tables(void *tree)
{
	return has_matching_node(tree, is_placeholder);
}
