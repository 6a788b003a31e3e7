/*
 * ProjectSet: joins each row with the results of a query over that row alone, such as a
 * set-returning function. The query reads no table, so the operator is linear:
 *
 *     change(f(A)) = f(change(A))
 */
#include "postgres.h"

#include "sql/operators/statement.h"
#include "sql/util/trees.h"

typedef struct ProjectSetOp
{
	Op op;
	Query *template;
} ProjectSetOp;

/* QueryBuilder callback: returns the query that runs the template for each row of change 0. */
static Query *
build_project_set_query(void *context, QueryEnvironment *environment)
{
	const ProjectSetOp *project_set = context;
	const Op *input = linitial(project_set->op.inputs);

	return build_lateral_query(input->tupdesc, true, NULL, project_set->template, environment);
}

/*
 * Reads the input of op through emit, runs the template for each row, and sends the rows to sink.
 */
static void
run_project_set(Op *op, void (*emit)(Op *, Sink *), Sink *sink)
{
	Op *input = linitial(op->inputs);
	Change *rows = create_change(input->tupdesc);
	QueryEnvironment *environment = create_queryEnv();

	emit(input, &rows->sink);
	bind_change(environment, 0, rows);
	run_delta_query((StatementVariant){.op = op}, build_project_set_query, op, environment,
	                op->tupdesc->natts, sink);
	free_change(rows);
}

static void
compute_project_set_change(Op *op, Sink *sink)
{
	run_project_set(op, emit_change, sink);
}

static void
compute_project_set_rows(Op *op, Sink *sink)
{
	run_project_set(op, emit_all_rows, sink);
}

static List *
list_project_set_statements(Op *op)
{
	return list_make1(build_project_set_query(
		op, create_empty_change_environment(((Op *) linitial(op->inputs))->tupdesc)));
}

static const Rule project_set_rule = {
	.name = "ProjectSet",
	.summary = "evaluates its set-returning functions for each changed row",
	.compute_change = compute_project_set_change,
	.compute_rows = compute_project_set_rows,
	.list_statements = list_project_set_statements,
};

Op *
make_project_set(Op *input, Query *template)
{
	ProjectSetOp *project_set = create_operator(
		sizeof(ProjectSetOp), &project_set_rule, list_make1(ensure_incremental_op(input)),
		list_concat(make_tupdesc_vars(input->tupdesc, 1), get_output_expressions(template)));

	project_set->template = template;
	return &project_set->op;
}
