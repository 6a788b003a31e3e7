/*
 * Recompute: any query, run in full over the tables of its inputs. It relies on no algebraic law
 * and has no delta rule, so it is always the input of a stored operator, which computes
 *
 *     change(f(A)) = f(new(A)) - the stored rows
 */
#include "postgres.h"

#include "rewrite/rewriteHandler.h"

#include "sql/operators/plan.h"
#include "sql/operators/recursion.h"
#include "sql/operators/statement.h"
#include "sql/util/trees.h"

typedef struct RecomputeOp
{
	Op op;
	Query *query;
	List *operators; /* indexed by the query's placeholders */
} RecomputeOp;

/* Walker: converts a placeholder into a subquery that reads its operator's table. */
static void
replace_placeholder(Node *node, int depth, void *operators)
{
	SqlBuilder *sql;

	if (get_placeholder_index(node) < 0)
		return;
	sql = create_sql_builder();
	append_table_select(sql, list_nth(operators, get_placeholder_index(node)), 1);
	convert_rte_to_subquery((RangeTblEntry *) node, analyze_sql(sql, NULL));
}

/* Returns a copy of recompute->query that reads the operators' tables, with its locks acquired. */
static Query *
build_recompute_query(const RecomputeOp *recompute)
{
	Query *query = copyObject(recompute->query);

	AcquireRewriteLocks(query, true, false);
	walk_tree(query, replace_placeholder, recompute->operators);
	return query;
}

typedef struct RowLimitSink
{
	Sink sink;
	Sink *output;
	int64 row_count;
} RowLimitSink;

/* Sink callback: forwards row, or raises an error after MAX_RECURSION_ROWS rows. */
static void
put_row_within_limit(Sink *sink, Row row, int64 weight)
{
	RowLimitSink *limit = (RowLimitSink *) sink;

	if (++limit->row_count > MAX_RECURSION_ROWS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		        errmsg("recursive query returned more than %d rows", MAX_RECURSION_ROWS));
	limit->output->put(limit->output, row, weight);
}

/* Runs the query. MAX_RECURSION_ROWS applies unless op is the query as written. */
static void
compute_recompute_rows(Op *op, Sink *sink)
{
	const RecomputeOp *recompute = (RecomputeOp *) op;
	RowLimitSink limit = {{put_row_within_limit}, sink};
	bool is_limited =
		recompute->query->hasRecursive && op != linitial(op->plan->original_query_op->inputs);

	run_uncached_query(op, build_recompute_query(recompute), is_limited ? &limit.sink : sink);
}

static List *
list_recompute_statements(Op *op)
{
	return list_make1(build_recompute_query((RecomputeOp *) op));
}

static const Rule recompute_rule = {
	.name = "Recompute",
	.summary = "has no delta rule and reruns its entire query",
	.compute_rows = compute_recompute_rows,
	.list_statements = list_recompute_statements,
};

/* Walker: adds the operator of each placeholder to the inputs of the RecomputeOp. */
static void
record_input(Node *node, int depth, void *context)
{
	RecomputeOp *recompute = context;

	if (get_placeholder_index(node) >= 0)
		recompute->op.inputs = list_append_unique_ptr(
			recompute->op.inputs, list_nth(recompute->operators, get_placeholder_index(node)));
}

Op *
make_recompute(Query *query, List *operators, bool reads_clock)
{
	RecomputeOp *recompute =
		create_operator(sizeof(RecomputeOp), &recompute_rule, NIL, get_output_expressions(query));

	recompute->query = query;
	recompute->op.reads_clock = reads_clock;
	recompute->operators = list_copy(operators);
	walk_tree(query, record_input, recompute);
	return &recompute->op;
}
