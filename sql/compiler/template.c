/* Builds a Rescan operator and the query that it runs for each key. See template.h. */
#include "postgres.h"

#include "sql/compiler/template.h"

/* Returns the template query's Var for the 0-based `column_index` of template->columns. */
static Var *
make_column_var(const RescanTemplate *template, int column_index)
{
	Node *value = list_nth(template->columns, column_index);

	return makeVar(1, (AttrNumber) (column_index + 1), exprType(value), exprTypmod(value),
	               exprCollation(value), 0);
}

RescanTemplate *
create_template(JoinBlock *block, void *expressions)
{
	RescanTemplate *template = palloc0(sizeof(RescanTemplate));

	template->block = block;
	template->outer_vars =
		collect_outer_vars(block, list_make2(expressions, get_sort_key_values(block->order)));
	template->columns = list_copy(template->outer_vars);
	template->equalities = list_image_equalities(template->outer_vars);
	return template;
}

void
add_template_key(RescanTemplate *template, Expr *key, Oid equality)
{
	template->columns = lappend(template->columns, key);
	template->equalities = lappend_oid(template->equalities, equality);
}

Node *
add_template_constant(RescanTemplate *template, Node *expression)
{
	if (expression == NULL || (collect_vars(expression) == NIL && !reads_clock(expression)))
		return expression;
	add_template_key(template, (Expr *) expression, InvalidOid);
	return shift_var_levels(make_column_var(template, list_length(template->columns) - 1), 1);
}

Var *
add_template_column(RescanTemplate *template, void *expression)
{
	template->columns = list_append_unique(template->columns, expression);
	return make_column_var(template, find_equal_index(template->columns, expression));
}

void *
add_template_vars(RescanTemplate *template, void *expression)
{
	List *columns = NIL;

	expression = lower_clock_expressions(template->block, expression);
	foreach_ptr(Var, var, collect_vars(expression))
		columns = lappend(columns, add_template_column(template, var));
	return rename_vars(expression, collect_vars(expression), columns);
}

Expr *
add_template_value(RescanTemplate *template, Expr *expression)
{
	if (IsA(expression, Const) || !is_storable(list_make1(expression)))
		return add_template_vars(template, expression);
	return (Expr *) add_template_column(template, expression);
}

List *
add_template_sort_clauses(RescanTemplate *template, const List *sort_keys)
{
	List *clauses = NIL;

	foreach_ptr(SortKey, sort_key, sort_keys)
	{
		SortGroupClause *clause = copyObject(sort_key->clause);

		clause->tleSortGroupRef = add_template_column(template, sort_key->value)->varattno;
		clauses = lappend(clauses, clause);
	}
	template->clauses = list_concat(template->clauses, clauses);
	return clauses;
}

void
set_template_order(RescanTemplate *template, const List *sort_keys)
{
	List *saved_clauses = list_copy(template->clauses);

	template->order = add_template_sort_clauses(template, sort_keys);
	template->clauses = saved_clauses;
}

Query *
make_template_query(const RescanTemplate *template, List *outputs)
{
	List *keys = NIL, *sortgrouprefs = NIL;
	Query *query;

	for (int i = 0; i < list_length(template->equalities); i++)
		keys = lappend(keys, make_column_var(template, i));
	query = make_select_query(make_placeholder(0, list_length(template->columns)),
	                          list_concat(keys, outputs));
	foreach_ptr(SortGroupClause, clause, template->clauses)
		sortgrouprefs = list_append_unique_int(sortgrouprefs, (int) clause->tleSortGroupRef);
	foreach_int(sortgroupref, sortgrouprefs)
	{
		TargetEntry *junk =
			makeTargetEntry((Expr *) make_column_var(template, sortgroupref - 1),
		                    (AttrNumber) (list_length(query->targetList) + 1), NULL, true);

		junk->ressortgroupref = sortgroupref;
		query->targetList = lappend(query->targetList, junk);
	}
	return query;
}

Op *
make_template_rescan(const RescanTemplate *template, Query *query, bool with_dummy_rows)
{
	Op *input_op = compile_block(template->block, template->columns);

	if (with_dummy_rows)
	{
		Op *domain = get_outer_domain(template->block, template->outer_vars);
		List *dummy_row = make_tupdesc_vars(domain->tupdesc, 1);

		foreach_ptr(Node, column,
		            list_copy_tail(template->columns, list_length(template->outer_vars)))
			dummy_row = lappend(dummy_row, make_typed_null(column));
		input_op =
			make_append(list_make2(input_op, make_project(domain, dummy_row)), template->columns);
	}
	return make_rescan(input_op, template->equalities, query, template->order, template->filter);
}

List *
replace_block_with_rescan(const RescanTemplate *template, Query *query)
{
	List *vars = reset_block_to_op(template->block, make_template_rescan(template, query, false),
	                               template->outer_vars);

	return list_copy_tail(vars,
	                      list_length(template->equalities) - list_length(template->outer_vars));
}
