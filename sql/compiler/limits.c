/* Compiles LIMIT and DISTINCT ON to Rescans that read each key's first rows from an index. */
#include "postgres.h"

#include "optimizer/optimizer.h"

#include "sql/compiler/template.h"

/*
 * Replaces template->block by a Rescan that sorts by `order` and applies the LIMIT and OFFSET of
 * `limits`. Returns `targets` rewritten over its output. Only the Vars of `targets` are stored, so
 * the expressions are evaluated only for the rows that pass the limit.
 */
static List *
add_limit_rescan(RescanTemplate *template, List *targets, List *order, const Query *limits)
{
	List *vars = list_difference(collect_vars(targets), template->outer_vars);
	List *outputs = add_template_vars(template, vars);
	Query *query;

	template->order = add_template_sort_clauses(template, order);
	query = make_template_query(template, outputs);
	query->sortClause = template->order;
	query->limitCount = limits->limitCount;
	query->limitOffset = limits->limitOffset;
	query->limitOption = limits->limitOption;
	return rename_vars(targets, vars, replace_block_with_rescan(template, query));
}

List *
add_distinct_on(JoinBlock *block, Query *query, List *targets)
{
	RescanTemplate *template = create_template(block, targets);
	List *remaining_clauses = NIL;

	foreach_ptr(SortKey, key, make_sort_keys(query, targets, query->distinctClause))
		add_template_key(template, key->value, key->clause->eqop);
	foreach_ptr(SortGroupClause, clause, query->sortClause)
		if (get_sortgroupref_clause_noerr(clause->tleSortGroupRef, query->distinctClause) == NULL)
			remaining_clauses = lappend(remaining_clauses, clause);
	return add_limit_rescan(
		template, targets,
		remaining_clauses != NIL ? make_sort_keys(query, targets, remaining_clauses) : block->order,
		&(Query){.limitCount = (Node *) make_int8_const(1), .limitOption = LIMIT_OPTION_COUNT});
}

/* Returns whether `node` is absent or folds to NULL, or to 0 if `accepts_zero` is set. */
static bool
is_zero_or_null_constant(const Node *node, bool accepts_zero)
{
	const Const *constant = (const Const *) eval_const_expressions(NULL, (Node *) node);

	return node == NULL ||
	       (IsA(constant, Const) &&
	        (constant->constisnull || (accepts_zero && DatumGetInt64(constant->constvalue) == 0)));
}

List *
add_limit(JoinBlock *block, Query *query, List *targets)
{
	List *bounds = lower_sublinks(
		block, substitute_vars(list_make2(query->limitCount, query->limitOffset), NIL));
	Query limits = {.limitOption = query->limitOption};
	RescanTemplate *template;

	/* A clause such as OFFSET 0 removes no row, but must remain an optimization fence. */
	if (!reads_clock(bounds) && collect_vars(bounds) == NIL &&
	    is_zero_or_null_constant(linitial(bounds), false) &&
	    is_zero_or_null_constant(lsecond(bounds), true))
	{
		JoinBlock *input_block = copy_block(block, block->outer);

		*block = *create_block(block->outer);
		return add_materialized_block(block, input_block, targets);
	}
	template = create_template(block, list_make2(targets, bounds));
	limits.limitCount = add_template_constant(template, linitial(bounds));
	limits.limitOffset = add_template_constant(template, lsecond(bounds));
	return add_limit_rescan(template, targets,
	                        query->sortClause ? make_sort_keys(query, targets, query->sortClause)
	                                          : block->order,
	                        &limits);
}
