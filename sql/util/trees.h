/* Walkers, mutators and constructors for PostgreSQL's query trees. */
#ifndef FRESHET_TREES_H
#define FRESHET_TREES_H

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "sql/util/list_index.h"

/*
 * `depth` counts the query levels between a node and the root, so a Var of the root's level has
 * varlevelsup == depth.
 */
typedef void (*TreeWalker)(Node *node, int depth, void *context);

/*
 * Calls `walker` on every node under `root`. A Query is visited before its children, at their
 * depth, and a range table entry after its children. Join alias lists are skipped.
 */
extern void walk_tree(void *root, TreeWalker walker, void *context);

typedef bool (*NodePredicate)(const Node *node);

/* Returns whether `predicate` is true for any node that walk_tree visits under `root`. */
extern bool has_matching_node(void *root, NodePredicate predicate);

/* Returns the replacement for `node`, or NULL to copy it and descend into its children. */
typedef Node *(*TreeMutator)(Node *node, int depth, void *context);

/*
 * Returns a copy of `root` with the replacements that `mutator` returns. It is not called on Query
 * nodes.
 */
extern void *mutate_tree(void *root, TreeMutator mutator, void *context);

/* Returns a copy of `expression` for use `depth` query levels further down, or up if negative. */
extern Node *shift_var_levels(void *expression, int depth);

/* Returns the distinct Vars of the query level of `expression`, each with varlevelsup 0. */
extern List *collect_vars(void *expression);

/* Returns the varnos of collect_vars(expression). */
extern Bitmapset *collect_varnos(void *expression);

/*
 * Returns a copy of `expression` pulled up into the enclosing query level. Each Var of its own
 * level is replaced by columns[varno - 1][varattno - 1], and each Var of the enclosing level has
 * its varlevelsup decremented.
 */
extern void *substitute_vars(void *expression, List *columns);

/*
 * Returns a copy of `expression` with each Var that is in `old_vars` replaced by the item of
 * `replacements` at the same index.
 */
extern void *rename_vars(void *expression, List *old_vars, List *replacements);

/* Returns the expressions of all target entries of `query`, including resjunk ones. */
extern List *get_target_expressions(const Query *query);

/* Returns the expressions of the target entries of `query` that are not resjunk. */
extern List *get_output_expressions(const Query *query);

/* Returns the alias "input", with `column_count` columns named c1, c2 and so on. */
extern Alias *make_numbered_alias(int column_count);

/* Returns a TargetEntry for each of `expressions`, named c1, c2 and so on. */
extern List *make_target_list(const List *expressions);

/* Returns the subquery of range table entry `varno` of `query`, or NULL if it has none. */
extern Query *get_subquery(const Query *query, int varno);

/* Returns SELECT `targets` FROM `entry`, with no FROM if `entry` is NULL. */
extern Query *make_select_query(RangeTblEntry *entry, List *targets);

/* Overwrites `entry` with an entry for `subquery`, in place, so that its varno stays valid. */
extern void convert_rte_to_subquery(RangeTblEntry *entry, Query *subquery);

/*
 * Returns a placeholder: a range table entry that represents the rows of an operator, by its
 * `index` in a list that the caller keeps.
 */
extern RangeTblEntry *make_placeholder(int index, int column_count);

/* Returns the index in the placeholder `node`, or -1 for any other node. */
extern int get_placeholder_index(const Node *node);

/* Returns whether `tree` contains a placeholder, which is how a compiled query reads a table. */
extern bool reads_tables(void *tree);

#endif
