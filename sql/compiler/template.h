/*
 * Builds a Rescan over a JoinBlock. The template is the query that the Rescan runs for each key.
 * These functions take expressions of the block, and return expressions of the template, which read
 * the columns of the Rescan's stored input.
 */
#ifndef FRESHET_TEMPLATE_H
#define FRESHET_TEMPLATE_H

#include "sql/compiler/block.h"

typedef struct RescanTemplate
{
	JoinBlock *block;
	List *outer_vars;
	List *columns;    /* expressions of the block, keys first */
	List *equalities; /* an operator for each key */
	List *order;      /* SortGroupClause: the order in which the input is read */
	Expr *filter;     /* see make_rescan */
	List *clauses;    /* SortGroupClause: those that need a resjunk target entry */
} RescanTemplate;

/*
 * Returns a template over `block`. Its first keys are the outer references of `block`, block->order
 * and `expressions`.
 */
extern RescanTemplate *create_template(JoinBlock *block, void *expressions);

/* Adds `key`, compared by `equality` (InvalidOid: by image). Keys must precede other columns. */
extern void add_template_key(RescanTemplate *template, Expr *key, Oid equality);

/*
 * Returns the template's form of `expression`, which may be NULL and has one value for all rows,
 * like a LIMIT. One that has Vars or reads the clock is added as a key, so call this before adding
 * other columns.
 */
extern Node *add_template_constant(RescanTemplate *template, Node *expression);

/* Adds `expression` as a column, unless an equal one exists. Returns the column's Var. */
extern Var *add_template_column(RescanTemplate *template, void *expression);

/* As add_template_column, but uses add_template_vars for a constant or an unstorable type. */
extern Expr *add_template_value(RescanTemplate *template, Expr *expression);

/* Adds a column for each Var in `expression`. Returns `expression` rewritten over them. */
extern void *add_template_vars(RescanTemplate *template, void *expression);

/*
 * Adds a column for each SortKey in `sort_keys`. Returns SortGroupClauses that refer to those
 * columns, for use in the template query.
 */
extern List *add_template_sort_clauses(RescanTemplate *template, const List *sort_keys);

/* Sets template->order, the order in which the Rescan reads its input, from `sort_keys`. */
extern void set_template_order(RescanTemplate *template, const List *sort_keys);

/* Returns a SELECT of the keys, followed by `outputs`. The caller adds any other clauses. */
extern Query *make_template_query(const RescanTemplate *template, List *outputs);

/*
 * Returns the Rescan that runs `query`. With `with_dummy_rows`, its input has an extra row of NULLs
 * for each value of the outer references, so that no group is empty.
 */
extern Op *make_template_rescan(const RescanTemplate *template, Query *query, bool with_dummy_rows);

/*
 * Replaces the contents of template->block by the Rescan that runs `query`. Returns Vars for the
 * outputs that follow the keys.
 */
extern List *replace_block_with_rescan(const RescanTemplate *template, Query *query);

#endif
