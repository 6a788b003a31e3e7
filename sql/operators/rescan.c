/*
 * Rescan: any query whose output for a key depends only on the input rows with that key: window
 * functions, LIMIT, DISTINCT ON, and aggregates without an accumulator. For the keys K in the
 * change
 *
 *     change(f(A)) = f(the rows of new(A) in K) - the stored rows in K
 *
 * The input is indexed by key and then by RescanOp.order, so with a LIMIT each key reads only the
 * rows that it returns.
 */
#include "postgres.h"

#include "sql/operators/keys.h"
#include "sql/operators/statement.h"
#include "sql/operators/table_writer.h"
#include "sql/storage/sorter.h"
#include "sql/util/trees.h"

typedef struct RescanOp
{
	Op op;
	Keys keys;
	Query *template;
	List *order;
	Expr *filter;
	bool has_ordered_limit; /* it has a LIMIT or filter, and the index provides a prefix of order */
} RescanOp;

/* Forwards rows to output with their weight replaced by a fixed one. */
typedef struct FixedWeightSink
{
	Sink sink;
	Sink *output;
	int64 weight;
} FixedWeightSink;

typedef struct ChangedKeys
{
	const Keys *keys;
	Change *rows;
} ChangedKeys;

/* Values of StatementVariant.statement_id. */
enum
{
	STATEMENT_NEW_ROWS,
	STATEMENT_STORED_ROWS
};

static void
put_row_with_fixed_weight(Sink *sink, Row row, int64 unused)
{
	FixedWeightSink *fixed = (FixedWeightSink *) sink;

	fixed->output->put(fixed->output, row, fixed->weight);
}

/* Sorter callback: adds each distinct key in run to the ChangedKeys in context. */
static void
add_distinct_keys(List *run, void *context)
{
	ChangedKeys *changed_keys = context;

	foreach_ptr(NetRow, net_row, run)
	{
		bool is_new = true;

		for (int i = 0; is_new && i < foreach_current_index(net_row); i++)
			is_new =
				!is_same_key(changed_keys->keys, ((NetRow *) list_nth(run, i))->row, net_row->row);
		if (is_new)
			changed_keys->rows->sink.put(&changed_keys->rows->sink, net_row->row, 1);
	}
}

/* Returns the distinct keys of the input, or one empty row if rescan has no key. */
static Change *
collect_changed_keys(RescanOp *rescan, bool is_delta)
{
	TupleDesc tupdesc = rescan->keys.tupdesc;
	ChangedKeys changed_keys = {&rescan->keys, create_change(tupdesc)};
	Sorter *sorter;

	if (tupdesc->natts == 0)
	{
		changed_keys.rows->sink.put(&changed_keys.rows->sink, make_null_row(0), 1);
		return changed_keys.rows;
	}
	sorter = create_sorter(tupdesc, make_index_range(tupdesc->natts));
	emit_rows(linitial(rescan->op.inputs), is_delta,
	          &(&(FixedWeightSink){{put_row_with_fixed_weight}, get_sorter_sink(sorter), 1})->sink);
	drain_sorter(sorter, true, add_distinct_keys, &changed_keys);
	return changed_keys.rows;
}

/* Returns SQL that selects the rows of the stored operator that have the current key. */
static SqlBuilder *
build_key_lookup(const RescanOp *rescan, const Op *stored)
{
	TupleDesc key_tupdesc = rescan->keys.tupdesc;
	SqlBuilder *sql = create_sql_builder();

	append_sql(sql, "SELECT * FROM (");
	append_table_select(sql, stored, 2);
	append_sql(sql, ") now");
	append_sql_where(sql,
	                 make_key_conditions(&rescan->keys,
	                                     copy_list_prefix(make_tupdesc_vars(stored->tupdesc, 2),
	                                                      key_tupdesc->natts),
	                                     make_tupdesc_vars(key_tupdesc, 1)));
	return sql;
}

/* QueryBuilder callback: returns the query that runs the template for each key in change 0. */
static Query *
build_new_rows_query(void *context, QueryEnvironment *environment)
{
	const RescanOp *rescan = context;
	SqlBuilder *lookup = build_key_lookup(rescan, linitial(rescan->op.inputs));
	Query *query;

	/* Optimization fence: the planner might otherwise scan a whole index to get sorted rows. */
	if (!rescan->has_ordered_limit)
		append_sql(lookup, " OFFSET 0");
	query = build_lateral_query(rescan->keys.tupdesc, false, lookup, rescan->template, environment);
	if (rescan->template->sortClause == NIL)
	{
		Query *input = get_subquery(get_subquery(query, 2), 1);

		input->sortClause = copyObject(rescan->order);
		foreach_ptr(TargetEntry, target, input->targetList)
			target->ressortgroupref = target->resno;
	}
	query->jointree->quals =
		substitute_vars(rescan->filter, list_make1(make_tupdesc_vars(rescan->op.tupdesc, 2)));
	return query;
}

/* QueryBuilder callback: returns the query for the stored output of each key in change 0. */
static Query *
build_stored_rows_query(void *context, QueryEnvironment *environment)
{
	const RescanOp *rescan = context;
	TupleDesc tupdesc = rescan->op.tupdesc;
	SqlBuilder *lookup = build_key_lookup(rescan, &rescan->op);

	append_sql(lookup, " OFFSET 0");
	return build_lateral_query(
		rescan->keys.tupdesc, false, lookup,
		make_select_query(make_placeholder(0, tupdesc->natts), make_tupdesc_vars(tupdesc, 1)),
		environment);
}

/* RowProducer. Runs the template for each key of the input. A delta also retracts their stored
 * rows. */
static void
produce_rescan_rows(Op *op, bool is_delta, Sink *output)
{
	RescanOp *rescan = (RescanOp *) op;
	Change *keys = collect_changed_keys(rescan, is_delta);
	QueryEnvironment *environment = create_queryEnv();

	bind_change(environment, 0, keys);
	run_delta_query((StatementVariant){.op = op,
	                                   .statement_id = STATEMENT_NEW_ROWS,
	                                   .needs_index_order = rescan->has_ordered_limit},
	                build_new_rows_query, rescan, environment, op->tupdesc->natts, output);
	if (is_delta)
		run_delta_query((StatementVariant){.op = op, .statement_id = STATEMENT_STORED_ROWS},
		                build_stored_rows_query, rescan, environment, op->tupdesc->natts,
		                &(&(FixedWeightSink){{put_row_with_fixed_weight}, output, -1})->sink);
	free_change(keys);
}

static void
compute_rescan_change(Op *op, Sink *sink)
{
	write_table_change(op, produce_rescan_rows, sink);
}

static void
compute_rescan_rows(Op *op, Sink *sink)
{
	write_table_rows(op, produce_rescan_rows, sink);
}

static List *
list_rescan_statements(Op *op)
{
	QueryEnvironment *environment =
		create_empty_change_environment(((RescanOp *) op)->keys.tupdesc);

	return list_make2(build_new_rows_query(op, environment),
	                  build_stored_rows_query(op, environment));
}

const Rule rescan_rule = {
	.name = "Rescan",
	.summary = "reruns its query for the changed keys and subtracts their stored rows",
	.is_stored = true,
	.compute_change = compute_rescan_change,
	.compute_rows = compute_rescan_rows,
	.list_statements = list_rescan_statements,
};

RescanScope
get_rescan_scope(const Op *op)
{
	const RescanOp *rescan = (const RescanOp *) op;

	if (rescan->has_ordered_limit)
		return READS_TO_LIMIT;
	return rescan->keys.tupdesc->natts > 0 ? READS_GROUP : READS_ALL;
}

/*
 * Returns an index on the locator of key, followed by the longest prefix of order that uses default
 * operator classes.
 */
static IndexKey *
make_ordered_index_key(const Op *input, const List *key, const List *order)
{
	IndexKey *index = make_locator_index_key(key);

	foreach_ptr(SortGroupClause, clause, copy_list_prefix(order, MAX_KEY_COLUMNS))
		if (!add_ordered_column(index, input->tupdesc, (int) clause->tleSortGroupRef - 1, clause))
			break;
	index->has_locator = key != NIL || index->ordered_columns == NIL;
	return index;
}

/* Returns true if template has aggregates, or LIMIT 1 without WITH TIES. */
static bool
is_single_row_query(const Query *template)
{
	const Const *limit = (Const *) template->limitCount;

	return template->hasAggs || (limit != NULL && IsA(limit, Const) && !limit->constisnull &&
	                             DatumGetInt64(limit->constvalue) == 1 &&
	                             template->limitOption != LIMIT_OPTION_WITH_TIES);
}

Op *
make_rescan(Op *input, List *equalities, Query *template, List *order, Expr *filter)
{
	List *key = make_index_range(list_length(equalities));
	List *targets = get_output_expressions(template);
	Op *stored = make_materialize(input);
	IndexKey *ordered_index = make_ordered_index_key(
		stored, key, template->limitCount != NULL || filter != NULL ? order : NIL);
	RescanOp *rescan = create_operator(sizeof(RescanOp), &rescan_rule, list_make1(stored), targets);
	Op *op = &rescan->op;

	rescan->keys = make_keys(input, equalities);
	rescan->template = template;
	rescan->order = order;
	rescan->filter = filter;
	rescan->has_ordered_limit = ordered_index->ordered_columns != NIL;
	/* Index the table key by locator, so that the planner cannot pick it for its sort order. */
	stored->indexes = list_make2(make_locator_index_key(stored->table_key), ordered_index);

	inherit_key(op, input, targets);
	if (is_single_row_query(template))
	{
		op->has_key = true;
		op->key = key;
	}
	set_state_table(op, op->tupdesc, op->has_key ? op->key : make_index_range(op->tupdesc->natts));
	op->indexes = list_make2(make_locator_index_key(op->table_key), make_locator_index_key(key));
	return op;
}
