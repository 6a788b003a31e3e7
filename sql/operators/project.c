/*
 * Project: a projection of only columns and constants, which needs no SQL. An input column that is
 * the repeat_column multiplies the row's weight. Both forms are linear:
 *
 *     change(f(A)) = f(change(A))
 */
#include "postgres.h"

#include "sql/operators/operator.h"

typedef struct ProjectOp
{
	Op op;
	List *targets;
	int repeat_column; /* or -1 */
} ProjectOp;

typedef struct ProjectSink
{
	Sink sink;
	const ProjectOp *project;
	Row row;
	Sink *output;
} ProjectSink;

/* Sink callback: evaluates the targets for input, and forwards the resulting row. */
static void
project_row(Sink *sink, Row input, int64 weight)
{
	ProjectSink *projection = (ProjectSink *) sink;
	Row row = projection->row;

	foreach_ptr(Node, target, projection->project->targets)
	{
		int i = foreach_current_index(target);
		int column = IsA(target, Var) ? ((Var *) target)->varattno - 1 : -1;

		row.values[i] = column >= 0 ? input.values[column] : ((Const *) target)->constvalue;
		row.nulls[i] = column >= 0 ? input.nulls[column] : ((Const *) target)->constisnull;
	}
	if (projection->project->repeat_column >= 0)
		weight *= DatumGetInt64(input.values[projection->project->repeat_column]);
	projection->output->put(projection->output, row, weight);
}

/* Reads the input of op through emit, and sends the projected rows to sink. */
static void
emit_projected_rows(Op *op, void (*emit)(Op *, Sink *), Sink *sink)
{
	ProjectSink projection = {
		{project_row}, (ProjectOp *) op, make_null_row(op->tupdesc->natts), sink};

	emit(linitial(op->inputs), &projection.sink);
}

static void
compute_project_change(Op *op, Sink *sink)
{
	emit_projected_rows(op, emit_change, sink);
}

static void
compute_project_rows(Op *op, Sink *sink)
{
	emit_projected_rows(op, emit_all_rows, sink);
}

static void
pass_project_column(Op *op, Var *column)
{
	ProjectOp *project = (ProjectOp *) op;

	project->targets = lappend(list_copy(project->targets), column);
}

static const Rule project_rule = {
	.name = "Project",
	.summary = "projects the change to its output columns",
	.compute_change = compute_project_change,
	.compute_rows = compute_project_rows,
	.pass_column = pass_project_column,
};

static ProjectOp *
create_project_op(Op *input, List *targets)
{
	ProjectOp *project = create_operator(sizeof(ProjectOp), &project_rule,
	                                     list_make1(ensure_incremental_op(input)), targets);

	project->targets = targets;
	project->repeat_column = -1;
	inherit_key(&project->op, input, targets);
	return project;
}

Op *
make_project(Op *input, List *targets)
{
	return equal(targets, make_tupdesc_vars(input->tupdesc, 1))
	           ? input
	           : &create_project_op(input, targets)->op;
}

Op *
make_repeat_op(Op *input)
{
	ProjectOp *project =
		create_project_op(input, list_delete_last(make_tupdesc_vars(input->tupdesc, 1)));

	project->repeat_column = list_length(project->targets);
	return &project->op;
}
