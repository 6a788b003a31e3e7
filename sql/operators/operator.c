/* Functions common to all operators. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "sql/operators/lookup.h"
#include "sql/operators/plan.h"
#include "sql/operators/statement.h"
#include "sql/storage/relation_size.h"

void *
create_operator(size_t size, const Rule *rule, List *inputs, List *columns)
{
	Op *op = palloc0(size);

	op->rule = rule;
	op->inputs = inputs;
	op->tupdesc = make_tupdesc(columns);
	return op;
}

void
set_state_table(Op *op, TupleDesc table_tupdesc, List *key)
{
	op->table_tupdesc = table_tupdesc;
	op->table_columns = make_index_range(op->tupdesc->natts);
	op->table_key = key;
	require_index(op, choose_index_key(table_tupdesc, key));
}

static IndexKey *
map_index_key(const IndexKey *key, const List *column_map)
{
	IndexKey *mapped_key = palloc(sizeof(IndexKey));

	*mapped_key = *key;
	mapped_key->locator_columns = select_list_ints(column_map, key->locator_columns);
	mapped_key->ordered_columns = select_list_ints(column_map, key->ordered_columns);
	return mapped_key;
}

void
require_index(Op *op, IndexKey *key)
{
	if (is_lookup(op))
		require_index(linitial(op->inputs), map_index_key(key, op->table_columns));
	else
		op->indexes = lappend(op->indexes, key);
}

List *
get_table_index_keys(const Op *op)
{
	if (op->rule == &scan_rule)
		return is_read_in_place(op) ? NIL : map_index_keys(op, op->table_columns);
	return list_concat_copy(op->indexes, op->leaf_index != NULL ? list_make1(op->leaf_index) : NIL);
}

List *
map_index_keys(const Op *op, const List *column_map)
{
	List *keys = NIL;

	foreach_ptr(IndexKey, key, op->indexes)
		keys = lappend(keys, map_index_key(key, column_map));
	return keys;
}

void
inherit_key(Op *op, const Op *input, const List *targets)
{
	op->key = NIL;
	foreach_ptr(Var, var, select_list_items(make_tupdesc_vars(input->tupdesc, 1), input->key))
		op->key = lappend_int(op->key, find_equal_index(targets, var));
	op->has_key = input->has_key && !list_member_int(op->key, -1);
	op->key = op->has_key ? op->key : NIL;
}

static List *
append_operators(List *operators, Op *op)
{
	check_stack_depth();
	if (list_member_ptr(operators, op))
		return operators;
	foreach_ptr(Op, input, op->inputs)
		operators = append_operators(operators, input);
	return lappend(operators, op);
}

List *
list_operators(Op *root)
{
	return append_operators(NIL, root);
}

bool
has_delta_rule(const Op *op)
{
	return op->rule->compute_change != NULL || op->rule->is_stored;
}

bool
is_single_row(const Op *op)
{
	return op->has_key && op->key == NIL;
}

double
estimate_stored_rows(const Op *op)
{
	return is_read_in_place(op) ? estimate_source_rows(((const ScanOp *) op)->source_tables)
	                            : estimate_row_count(op->table);
}

bool
is_storable(const List *expressions)
{
	foreach_ptr(Node, expression, expressions)
		if (get_typtype(exprType(expression)) == TYPTYPE_PSEUDO)
			return false;
	return true;
}

List *
map_table_columns(const Op *op, const List *columns)
{
	return select_list_ints(op->table_columns, columns);
}

bool
has_changed(const Op *op)
{
	check_stack_depth();
	if (op->rule->is_stored || op->change != NULL)
		return !is_change_empty(op->change);
	if (op->reads_clock && op->plan->clock_has_advanced)
		return true;
	foreach_ptr(Op, input, op->inputs)
		if (has_changed(input))
			return true;
	return false;
}

void
emit_change(Op *op, Sink *sink)
{
	if (!has_changed(op))
		return;
	if (op->change != NULL)
		replay_change_rows(op->change, sink);
	else
		op->rule->compute_change(op, sink);
}

void
emit_all_rows(Op *op, Sink *sink)
{
	SqlBuilder *sql;

	check_stack_depth();
	if (!op->rule->is_stored)
	{
		op->rule->compute_rows(op, sink);
		return;
	}
	sql = create_sql_builder();
	append_table_select(sql, op, 1);
	run_uncached_query(op, analyze_sql(sql, NULL), sink);
}
