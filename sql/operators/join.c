/*
 * Join: SELECT targets FROM inputs WHERE conditions. With one input it is a filter and a
 * projection. It is linear in each input, so its change has one term per changed input:
 *
 *     change(A * B * C) =  change(A) * old(B)    * old(C)
 *                        + new(A)    * change(B) * old(C)
 *                        + new(A)    * new(B)    * change(C)
 *
 * A term starts from its change and joins one other input per step. Tables hold only the new state
 * of an input, so for a term's intermediate result D:
 *
 *     D * old(B) = D * new(B) - D * change(B)
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "sql/operators/join.h"
#include "sql/operators/lookup.h"
#include "sql/operators/plan.h"
#include "sql/operators/statement.h"
#include "sql/storage/sorter.h"
#include "sql/util/settings.h"
#include "sql/util/trees.h"

/* Each subtraction can triple a term's rows, so they are consolidated after this many. */
#define MAX_SUBTRACTIONS_PER_STATEMENT 4

/*
 * A change of at least MIN_HASH_JOIN_ROWS rows is hash-joined with an input instead of probing it,
 * unless the input has more than PROBE_COST_IN_ROWS times as many rows.
 */
#define MIN_HASH_JOIN_ROWS 1000
#define PROBE_COST_IN_ROWS 12

/* The consecutive steps of a term that one statement computes. */
typedef struct Segment
{
	JoinOp *join;
	int first_input;             /* the input whose change starts the term */
	Bitmapset *old_state_inputs; /* inputs that are joined in their old state */
	Bitmapset *hashed_inputs;    /* inputs that are scanned in full and hash-joined */
	List *conditions;
	bool has_threshold_range;
	List *probes;   /* one Probe per step of the term */
	int begin, end; /* the segment covers probes[begin] to probes[end - 1] */
	Change *rows;   /* the segment's input rows */
	List *vars;     /* the columns of rows */
} Segment;

/* Returns the input that Vars with this varno refer to. */
static Op *
get_join_input(const JoinOp *join, int varno)
{
	return list_nth(join->op.inputs, varno - 1);
}

/* Returns the varnos of the inputs that are joined after step_count steps of the term. */
static Bitmapset *
get_joined_inputs(const Segment *segment, int step_count)
{
	Bitmapset *joined = bms_make_singleton(segment->first_input);

	for (int i = 0; i < step_count; i++)
		joined = bms_add_member(joined, ((Probe *) list_nth(segment->probes, i))->input);
	return joined;
}

/* Returns the candidates that can be evaluated after step_count steps, but no earlier. */
static List *
get_step_conditions(const Segment *segment, const List *candidates, int step_count)
{
	Bitmapset *previously_joined =
		step_count > 0 ? get_joined_inputs(segment, step_count - 1) : NULL;
	Bitmapset *joined = get_joined_inputs(segment, step_count);
	List *conditions = NIL;

	foreach_ptr(Node, condition, candidates)
	{
		Bitmapset *inputs = collect_varnos(condition);

		if (bms_is_subset(inputs, joined) &&
		    (step_count == 0 || !bms_is_subset(inputs, previously_joined)))
			conditions = lappend(conditions, condition);
	}
	return conditions;
}

/* Returns the Vars available after step_count steps that targets or later conditions need. */
static List *
get_needed_vars(const Segment *segment, int step_count)
{
	Bitmapset *joined = get_joined_inputs(segment, step_count);
	List *expressions = list_copy(segment->join->targets);
	List *needed_vars = NIL;

	foreach_ptr(Node, condition, segment->conditions)
		if (!bms_is_subset(collect_varnos(condition), joined))
			expressions = lappend(expressions, condition);
	foreach_ptr(Var, var, collect_vars(expressions))
		if (bms_is_member(var->varno, joined))
			needed_vars = lappend(needed_vars, var);
	return needed_vars;
}

/*
 * Appends a LATERAL subquery that fetches the rows of input that satisfy conditions, with one UNION
 * ALL branch per index condition of probe.
 */
static void
append_probe(SqlBuilder *sql, const Probe *probe, const Op *input, List *conditions)
{
	List *index_quals = get_probe_quals(probe, input);

	append_sql(sql, "LATERAL (");
	foreach_ptr(Expr, index_qual,
	            index_quals != NIL ? index_quals : list_make1(makeBoolConst(true, false)))
	{
		append_sql(sql, "%sSELECT * FROM (",
		           foreach_current_index(index_qual) > 0 ? " UNION ALL " : "");
		append_table_select(sql, input, probe->input);
		append_sql(sql, ") now");
		append_sql_where(sql, lcons(index_qual, list_copy(conditions)));
	}
	append_sql(sql, "%s OFFSET 0) probe",
	           probe->is_outer && ((const LookupOp *) input)->is_semi ? " LIMIT 1" : "");
}

/* Returns those of `conditions` that bind `input`, which has this varno. */
static List *
list_bindings(const List *conditions, const Op *input, int varno)
{
	List *bindings = NIL;

	foreach_ptr(Node, condition, conditions)
		if (is_binding(condition, input, varno))
			bindings = lappend(bindings, condition);
	return bindings;
}

/* Like append_probe, but as an outer join, after which the conditions that are no bindings apply.
 */
static void
append_outer_probe(SqlBuilder *sql, const Probe *probe, const Op *input, List *conditions)
{
	List *bindings = list_bindings(conditions, input, probe->input);

	append_sql(sql, " LEFT JOIN ");
	append_probe(sql, probe, input, bindings);
	append_sql(sql, " ON true");
	append_sql_where(sql, list_difference_ptr(conditions, bindings));
}

/*
 * Appends a subquery that reads all of input, and a WHERE clause with conditions. It uses a TID
 * range scan, because sequential scans are disabled to force index scans for the probes.
 */
static void
append_full_scan(SqlBuilder *sql, const Probe *probe, const Op *input, List *conditions)
{
	append_sql(sql, "(");
	append_table_select(sql, input, probe->input);
	append_sql(sql, " WHERE ctid >= '(0,0)' OFFSET 0) now");
	append_sql_where(sql, conditions);
}

/*
 * Appends the CTE step_<step>, which joins the previous step with the next input. For an input in
 * old_state_inputs it also subtracts the join with that input's change.
 */
static void
append_join_step(SqlBuilder *sql, const Segment *segment, int step)
{
	const Probe *probe = list_nth(segment->probes, step - 1);
	const Op *input = get_join_input(segment->join, probe->input);
	List *conditions = get_step_conditions(segment, segment->conditions, step);
	List *needed_vars = get_needed_vars(segment, step);

	append_sql(sql, ",\nstep_%d AS (SELECT ", step);
	append_sql_columns(sql, needed_vars);
	append_sql(sql, "weight FROM step_%d%s", step - 1, probe->is_outer ? "" : ", ");
	if (bms_is_member(probe->input, segment->hashed_inputs))
		append_full_scan(sql, probe, input, conditions);
	else
		(probe->is_outer ? append_outer_probe : append_probe)(sql, probe, input, conditions);
	if (bms_is_member(probe->input, segment->old_state_inputs))
	{
		append_sql(sql, "\n  UNION ALL SELECT ");
		append_sql_columns(sql, needed_vars);
		append_sql(sql, "-weight * change_weight FROM step_%d, (", step - 1);
		append_change_select(sql, probe->input, make_tupdesc_vars(input->tupdesc, probe->input),
		                     "change_weight");
		append_sql(sql, ") change");
		append_sql_where(
			sql, list_concat(get_step_conditions(segment, segment->join->hash_conditions, step),
		                     conditions));
	}
	append_sql(sql, ")");
}

/* Returns the join's targets for a term's last segment, or else the Vars that the next needs. */
static List *
get_segment_targets(const Segment *segment)
{
	return segment->end == list_length(segment->probes) ? segment->join->targets
	                                                    : get_needed_vars(segment, segment->end);
}

/* QueryBuilder callback: returns the query for the Segment in context, with one CTE per step. */
static Query *
build_segment_query(void *context, QueryEnvironment *environment)
{
	const Segment *segment = context;
	SqlBuilder *sql = create_sql_builder();

	append_sql(sql, "WITH step_%d AS (", segment->begin);
	append_change_select(sql, 0, segment->vars, "weight");
	append_sql_where(sql, segment->begin == 0 ? get_step_conditions(segment, segment->conditions, 0)
	                                          : NIL);
	append_sql(sql, ")");
	for (int step = segment->begin + 1; step <= segment->end; step++)
		append_join_step(sql, segment, step);
	append_sql(sql, "\nSELECT ");
	append_sql_expressions(sql, get_segment_targets(segment));
	append_sql(sql, "weight FROM step_%d", segment->end);
	return analyze_sql(sql, environment);
}

/* Returns the varnos of the inputs that are cheaper to hash-join than to probe. */
static Bitmapset *
choose_hashed_inputs(const Segment *segment)
{
	double row_count = (double) segment->rows->row_count;
	Bitmapset *inputs = NULL;

	foreach_ptr(Probe, probe, row_count >= MIN_HASH_JOIN_ROWS ? segment->probes : NIL)
		if (probe->can_hash && estimate_stored_rows(get_join_input(segment->join, probe->input)) <=
		                           PROBE_COST_IN_ROWS * row_count)
			inputs = bms_add_member(inputs, probe->input);
	return inputs;
}

/* Executes the statement of segment, and sends its rows of column_count columns to sink. */
static void
run_segment(Segment *segment, int column_count, Sink *sink)
{
	Op *op = &segment->join->op;
	QueryEnvironment *environment = create_queryEnv();
	int term = 2 * segment->first_input + segment->has_threshold_range;
	StatementVariant variant = {.op = op,
	                            .statement_id = term * list_length(op->inputs) + segment->begin,
	                            .step_count = segment->end - segment->begin,
	                            .old_state_inputs = segment->old_state_inputs,
	                            .hashed_inputs = choose_hashed_inputs(segment),
	                            .use_memoize = true,
	                            .row_count = segment->rows->row_count};

	segment->hashed_inputs = variant.hashed_inputs;
	bind_change(environment, 0, segment->rows);
	for (int input = -1; (input = bms_next_member(segment->old_state_inputs, input)) >= 0;)
		bind_change(environment, input, get_join_input(segment->join, input)->change);
	run_delta_query(variant, build_segment_query, segment, environment, column_count, sink);
}

/*
 * Returns the end of the segment that starts at segment->begin. Its length is limited by
 * MAX_SUBTRACTIONS_PER_STATEMENT and freshet.deep_join_threshold.
 */
static int
find_segment_end(const Segment *segment)
{
	int subtraction_count = 0;
	int end = segment->begin;

	while (end < list_length(segment->probes) &&
	       subtraction_count < MAX_SUBTRACTIONS_PER_STATEMENT &&
	       end - segment->begin < settings.deep_join_threshold - 1)
		subtraction_count += bms_is_member(((Probe *) list_nth(segment->probes, end++))->input,
		                                   segment->old_state_inputs);
	return end;
}

/* Runs a term from segment.begin to its end, consolidating the rows between segments. */
static void
run_term(Segment segment, Sink *sink)
{
	TupleDesc tupdesc;
	Sorter *sorter;

	segment.end = find_segment_end(&segment);
	if (segment.end == list_length(segment.probes))
	{
		run_segment(&segment, segment.join->op.tupdesc->natts, sink);
		return;
	}
	tupdesc = make_tupdesc(get_segment_targets(&segment));
	sorter = create_sorter(tupdesc, NIL);
	run_segment(&segment, tupdesc->natts, get_sorter_sink(sorter));

	segment.vars = get_segment_targets(&segment);
	segment.begin = segment.end;
	segment.rows = drain_sorter_to_change(sorter);
	if (!is_change_empty(segment.rows))
		run_term(segment, sink);
	free_change(segment.rows);
}

List *
get_join_order(JoinOp *join, int first_input)
{
	StreamPlan *plan = join->op.plan;
	int input_count = list_length(join->op.inputs);
	MemoryContext old_context = MemoryContextSwitchTo(plan->statement_context);

	if (join->join_orders_generation != plan->statement_generation)
	{
		join->join_orders = palloc0(input_count * sizeof(List *));
		join->selectivities = palloc(input_count * sizeof(double));
		MemoryContextSwitchTo(old_context);
		foreach_ptr(Op, input, join->op.inputs)
			join->selectivities[foreach_current_index(input)] =
				input_count > 2 ? estimate_selectivity(input, foreach_current_index(input) + 1,
			                                           join->conditions)
								: 1;
		MemoryContextSwitchTo(plan->statement_context);
	}
	join->join_orders_generation = plan->statement_generation;
	if (join->join_orders[first_input - 1] == NIL && input_count > 1)
		join->join_orders[first_input - 1] =
			order_probes(join->op.inputs, join->probes, join->selectivities, first_input);
	MemoryContextSwitchTo(old_context);
	return join->join_orders[first_input - 1];
}

/* Returns the first segment of the term that starts from rows of first_input. Its end is unset. */
static Segment
make_first_segment(JoinOp *join, int first_input, Change *rows)
{
	return (Segment){
		.join = join,
		.first_input = first_input,
		.conditions = join->conditions,
		.probes = get_join_order(join, first_input),
		.rows = rows,
		.vars = make_tupdesc_vars(get_join_input(join, first_input)->tupdesc, first_input)};
}

/*
 * Sends to sink the term for rows, the change of first_input. If that input is a threshold, the
 * term reads only the range between its old and new value.
 */
static void
emit_term(JoinOp *join, int first_input, Change *rows, Sink *sink)
{
	Segment segment = make_first_segment(join, first_input, rows);
	const Comparison *threshold = list_nth(join->thresholds, first_input - 1);
	ThresholdRange range = {0};

	for (int input = first_input + 1; input <= list_length(join->op.inputs); input++)
		if (has_changed(get_join_input(join, input)))
			segment.old_state_inputs = bms_add_member(segment.old_state_inputs, input);
	segment.has_threshold_range =
		threshold != NULL &&
		compute_threshold_range(&range, threshold, get_join_input(join, first_input));
	if (segment.has_threshold_range)
	{
		segment.rows = range.rows;
		segment.vars = range.vars;
		segment.conditions = list_concat(range.conditions, join->conditions);
	}
	if (!is_change_empty(rows))
		run_term(segment, sink);
	free_change(range.rows);
}

/*
 * If op has a single input that is not stored, sends the filtered and projected rows from emit to
 * sink and returns true. Such an input needs no table, because nothing probes it.
 */
static bool
emit_unstored_input_term(Op *op, void (*emit)(Op *, Sink *), Sink *sink)
{
	Op *input = list_length(op->inputs) == 1 ? linitial(op->inputs) : NULL;
	Change *rows;

	if (input == NULL || input->rule->is_stored)
		return false;
	rows = create_change(input->tupdesc);
	emit(input, &rows->sink);
	emit_term((JoinOp *) op, 1, rows, sink);
	free_change(rows);
	return true;
}

static void
compute_join_change(Op *op, Sink *sink)
{
	if (emit_unstored_input_term(op, emit_change, sink))
		return;
	foreach_ptr(Op, input, op->inputs)
		if (has_changed(input))
			emit_term((JoinOp *) op, foreach_current_index(input) + 1, input->change, sink);
}

static void
compute_join_rows(Op *op, Sink *sink)
{
	const JoinOp *join = (JoinOp *) op;
	List *conditions = list_concat_copy(join->hash_conditions, join->conditions);
	SqlBuilder *sql = create_sql_builder();

	if (emit_unstored_input_term(op, emit_all_rows, sink))
		return;
	append_sql(sql, "SELECT ");
	append_sql_expressions(sql, join->targets);
	append_sql(sql, "1::int8 FROM (SELECT * FROM (SELECT) one");
	foreach_ptr(Op, input, op->inputs)
		if (!is_lookup(input))
		{
			append_sql(sql, ", (");
			append_table_select(sql, input, foreach_current_index(input) + 1);
			append_sql(sql, ") input_%d", foreach_current_index(input) + 1);
		}
	append_sql(sql, ") inputs");
	foreach_ptr(Op, input, op->inputs)
		if (is_lookup(input))
		{
			int varno = foreach_current_index(input) + 1;
			List *bindings = list_bindings(conditions, input, varno);

			append_sql(sql, " LEFT JOIN (");
			append_lookup_select(sql, input, varno, ((const LookupOp *) input)->is_semi);
			append_sql(sql, ") input_%d ON ", varno);
			append_sql_expression(sql, make_ands_explicit(bindings));
			conditions = list_difference_ptr(conditions, bindings);
		}
	append_sql_where(sql, conditions);
	run_uncached_query(op, analyze_sql(sql, NULL), sink);
}

/* Returns the statements of each term, as they run when only that term's input has changed. */
static List *
list_join_statements(Op *op)
{
	List *statements = NIL;

	for (int first_input = 1; first_input <= list_length(op->inputs); first_input++)
	{
		Segment segment = make_first_segment((JoinOp *) op, first_input, NULL);

		do
		{
			segment.end = find_segment_end(&segment);
			statements =
				lappend(statements, build_segment_query(&segment, create_empty_change_environment(
																	  make_tupdesc(segment.vars))));
			segment.vars = get_segment_targets(&segment);
			segment.begin = segment.end;
		} while (segment.end < list_length(segment.probes));
	}
	return statements;
}

static void
pass_join_column(Op *op, Var *column)
{
	JoinOp *join = (JoinOp *) op;

	join->targets = lappend(list_copy(join->targets), column);
}

const Rule join_rule = {
	.name = "Join",
	.summary = "joins each input's change with the other inputs",
	.compute_change = compute_join_change,
	.compute_rows = compute_join_rows,
	.list_statements = list_join_statements,
	.pass_column = pass_join_column,
};
