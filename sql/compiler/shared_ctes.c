/* Compiles a CTE once, so that all its references share its operators and their state. */
#include "postgres.h"

#include "sql/compiler/windows.h"

typedef struct SharedCte
{
	Query *query;
	JoinBlock *block;
	List *outputs;
} SharedCte;

/* Returns the compiled form of `query`, which is uncorrelated. */
static const SharedCte *
ensure_shared_cte(JoinBlock *block, Query *query)
{
	SharedCte *cte;

	foreach_ptr(SharedCte, compiled, block->compiler->shared_ctes)
		if (equal(compiled->query, query))
			return compiled;
	cte = palloc(sizeof(SharedCte));
	*cte = (SharedCte){copyObject(query), create_block(block)};
	cte->outputs = add_unshared_query(cte->block, query);
	block->compiler->shared_ctes = lappend(block->compiler->shared_ctes, cte);
	return cte;
}

/* Adds the inputs, conditions and order of `cte` to `block` under new Vars, and returns its
 * outputs. */
static List *
add_cte_reference(JoinBlock *block, const SharedCte *cte)
{
	JoinBlock *copy = create_block(block);
	List *old_vars = NIL, *new_vars = NIL;

	foreach_ptr(BlockInput, input, cte->block->inputs)
	{
		old_vars = list_concat(old_vars, list_copy_tail(input->vars, input->outer_var_count));
		new_vars =
			list_concat(new_vars, add_input(copy, input->op,
		                                    copy_list_prefix(input->vars, input->outer_var_count)));
		((BlockInput *) llast(copy->inputs))->is_one_row = input->is_one_row;
	}
	foreach_ptr(BlockInput, input, copy->inputs)
		input->vars = rename_vars(input->vars, old_vars, new_vars);
	copy->conditions = rename_vars(cte->block->conditions, old_vars, new_vars);
	foreach_ptr(SortKey, key, cte->block->order)
	{
		SortKey *renamed = palloc(sizeof(SortKey));

		*renamed = (SortKey){rename_vars(key->value, old_vars, new_vars), key->clause};
		copy->order = lappend(copy->order, renamed);
	}
	merge_block(block, copy);
	return rename_vars(cte->outputs, old_vars, new_vars);
}

List *
add_query(JoinBlock *block, Query *query)
{
	if (is_shared_cte(query) && collect_vars(list_make1(query)) == NIL &&
	    find_rank_limit(block->compiler, query) == NULL)
		return add_cte_reference(block, ensure_shared_cte(block, query));
	return add_unshared_query(block, query);
}
