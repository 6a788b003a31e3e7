#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "sql/operators/key_cursor.h"
#include "sql/operators/lookup.h"
#include "sql/operators/statement.h"
#include "sql/util/expressions.h"

typedef struct ExtensionSink
{
	Sink sink;
	const LookupOp *lookup;
	Sink *output;
} ExtensionSink;

bool
is_binding(Node *condition, const Op *input, int varno)
{
	foreach_ptr(Var, var, is_lookup(input) ? collect_vars(condition) : NIL)
		if (var->varno == varno && var->varattno <= get_lookup_key_count(input))
			return true;
	return false;
}

void
append_lookup_select(SqlBuilder *sql, const Op *op, int varno, bool is_distinct)
{
	const LookupOp *lookup = (const LookupOp *) op;
	const Op *input = linitial(op->inputs);
	List *input_vars = make_tupdesc_vars(input->tupdesc, 1);

	append_sql(sql, "SELECT %s* FROM (SELECT ", is_distinct ? "DISTINCT " : "");
	append_sql_expressions(sql, select_list_items(input_vars, op->table_columns));
	append_sql(sql, "%strue FROM (", lookup->is_semi ? "true, " : "");
	append_table_select(sql, input, 1);
	append_sql(sql, ") input");
	append_sql_where(sql, lookup->filters);
	append_sql(sql, ") found (");
	append_sql_columns(sql, make_tupdesc_vars(op->tupdesc, varno));
	append_sql(sql, "found_%d)", varno);
}

/*
 * QueryBuilder callback. Change 0 has keys, with the net number of rows that each has gained.
 * Returns those that had no row before, or have none now.
 */
static Query *
build_unmatched_keys_query(void *context, QueryEnvironment *environment)
{
	const LookupOp *lookup = context;
	List *keys = make_tupdesc_vars(lookup->keys.tupdesc, 1);
	SqlBuilder *sql = create_sql_builder();

	append_change_select(sql, 0, keys, "weight");
	append_sql(sql, " WHERE NOT EXISTS (SELECT FROM (");
	append_lookup_select(sql, &lookup->op, 2, false);
	append_sql(sql, ") now");
	append_sql_where(
		sql, list_concat_copy(get_probe_quals(lookup->probe, &lookup->op), lookup->key_conditions));
	append_sql(sql, " OFFSET greatest(weight, 0))");
	return analyze_sql(sql, environment);
}

/* Sink callback for a key that has gained its first rows if row_count is positive, or lost its
 * last. */
static void
put_extension_row(Sink *sink, Row key, int64 row_count)
{
	const ExtensionSink *state = (ExtensionSink *) sink;
	int key_count = state->lookup->keys.tupdesc->natts;
	Row row = make_null_row(state->lookup->op.tupdesc->natts);

	copy_row_values(row, key, key_count);
	state->output->put(state->output, row, row_count > 0 ? -1 : 1);
	if (!state->lookup->is_semi)
		return;
	row.values[key_count] = BoolGetDatum(true);
	row.nulls[key_count] = false;
	state->output->put(state->output, row, row_count > 0 ? 1 : -1);
}

static void
compute_lookup_change(Op *op, Sink *sink)
{
	LookupOp *lookup = (LookupOp *) op;
	Op *matches = lsecond(op->inputs);
	Sorter *sorter = create_sorter(matches->tupdesc, make_index_range(lookup->keys.tupdesc->natts));
	Change *keys = create_change(lookup->keys.tupdesc);
	QueryEnvironment *environment = create_queryEnv();
	MemoryContext scratch = create_scratch_context();
	KeyCursor *cursor;

	emit_change(matches, get_sorter_sink(sorter));
	for (cursor = open_key_cursor(sorter, matches->tupdesc, &lookup->keys); seek_next_key(cursor);)
	{
		int64 row_count = 0;

		for (; cursor->row.values != NULL; advance_key_cursor(cursor))
		{
			row_count += cursor->weight;
			if (!lookup->is_semi)
				put_row(sink, cursor->row, cursor->weight, scratch);
		}
		if (row_count != 0)
			put_row(&keys->sink, cursor->key, row_count, scratch);
	}
	bind_change(environment, 0, keys);
	if (!is_change_empty(keys))
		run_delta_query((StatementVariant){.op = op}, build_unmatched_keys_query, op, environment,
		                lookup->keys.tupdesc->natts,
		                &(&(ExtensionSink){{put_extension_row}, lookup, sink})->sink);
	free_change(keys);
	MemoryContextDelete(scratch);
}

static List *
list_lookup_statements(Op *op)
{
	return list_make1(build_unmatched_keys_query(
		op, create_empty_change_environment(((LookupOp *) op)->keys.tupdesc)));
}

const Rule lookup_rule = {
	.name = "Lookup",
	.summary = "probes its input to find the keys that gained their first row or lost their last",
	.is_stored = true,
	.compute_change = compute_lookup_change,
	.list_statements = list_lookup_statements,
};

Op *
make_lookup(Op *input, List *filters, List *keys, List *values, bool is_semi)
{
	List *columns = list_concat_copy(keys, values), *conditions = list_copy(filters),
		 *equalities = NIL;
	LookupOp *lookup =
		create_operator(sizeof(LookupOp), &lookup_rule, NIL,
	                    is_semi ? lappend(list_copy(keys), make_bool_const(true)) : columns);
	Op *op = &lookup->op;

	foreach_ptr(Var, key, keys)
	{
		Oid equality = lookup_type_cache(getBaseType(key->vartype), TYPECACHE_EQ_OPR)->eq_opr;
		int i = foreach_current_index(key);

		equalities = lappend_oid(equalities, equality);
		conditions = lappend(conditions, make_notclause(make_null_test(key)));
		lookup->key_conditions = lappend(
			lookup->key_conditions,
			make_opclause(equality, BOOLOID, false, list_nth(make_tupdesc_vars(op->tupdesc, 2), i),
		                  list_nth(make_tupdesc_vars(op->tupdesc, 1), i), InvalidOid,
		                  key->varcollid));
	}
	foreach_ptr(Var, column, columns)
		op->table_columns = lappend_int(op->table_columns, column->varattno - 1);
	op->inputs = list_make2(input, make_join(list_make1(input), conditions, columns));
	inherit_key(op, input, columns);
	op->has_key |= is_semi;
	op->key =
		op->has_key ? list_concat_unique_int(make_index_range(list_length(keys)), op->key) : NIL;
	lookup->keys = make_keys(op, equalities);
	lookup->filters = filters;
	lookup->is_semi = is_semi;
	lookup->probe = linitial(find_probes(list_make2(op, op), lookup->key_conditions));
	return op;
}
