/* Detects the threshold inputs of a join, and computes the range of rows that a change affects. */
#include "postgres.h"

#include "access/nbtree.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "sql/operators/threshold.h"
#include "sql/util/trees.h"

/* How a join's conditions and targets reference one input. */
typedef struct InputReferences
{
	int input;
	Comparison *comparison;
	bool has_other_references;
} InputReferences;

/* Collects the old and new row from the change of a threshold. */
typedef struct ThresholdChange
{
	Sink sink;
	TupleDesc tupdesc;
	MemoryContext context;
	Row old_row, new_row;
	bool has_extra_rows; /* the change has more than one deletion or one insertion */
} ThresholdChange;

/*
 * Mutator used as a walker: records the first inequality whose outer side reads only
 * references->input, without descending into it or its duplicates. Any other Var of that input sets
 * has_other_references.
 */
static Node *
record_reference(Node *node, int depth, void *context)
{
	InputReferences *references = context;

	if (IsA(node, Var) && ((Var *) node)->varlevelsup == (Index) depth)
		references->has_other_references |= ((Var *) node)->varno == references->input;
	foreach_ptr(Comparison, comparison, depth == 0 ? parse_comparisons(node) : NIL)
		if (comparison->kind == COMPARISON_INEQUALITY &&
		    bms_equal(comparison->required_inputs, bms_make_singleton(references->input)) &&
		    (references->comparison == NULL || equal(references->comparison->clause, node)))
		{
			references->comparison = comparison;
			return node;
		}
	return NULL;
}

Comparison *
find_threshold(List *inputs, int input, List *conditions, List *targets)
{
	InputReferences references = {.input = input};

	if (!is_single_row(list_nth(inputs, input - 1)))
		return NULL;
	mutate_tree(list_make2(conditions, targets), record_reference, &references);
	if (references.comparison == NULL || references.has_other_references ||
	    is_single_row(list_nth(inputs, references.comparison->input - 1)))
		return NULL;
	return references.comparison;
}

/* Sink callback: copies row to old_row or new_row, according to the sign of weight. */
static void
record_threshold_row(Sink *sink, Row row, int64 weight)
{
	ThresholdChange *change = (ThresholdChange *) sink;
	Row *target = weight < 0 ? &change->old_row : &change->new_row;
	MemoryContext old_context = MemoryContextSwitchTo(change->context);

	change->has_extra_rows |= target->values != NULL || (weight != 1 && weight != -1);
	if (!change->has_extra_rows)
		*target = copy_row(change->tupdesc, row);
	MemoryContextSwitchTo(old_context);
}

/* Adds row to rows, with low and high as two extra columns. */
static void
put_row_with_bounds(Change *rows, Row row, int64 weight, Datum low, Datum high)
{
	int column_count = rows->tupdesc->natts - 3;
	Row extended_row = make_null_row(column_count + 2);

	copy_row_values(extended_row, row, column_count);
	extended_row.values[column_count] = low;
	extended_row.values[column_count + 1] = high;
	extended_row.nulls[column_count] = extended_row.nulls[column_count + 1] = false;
	rows->sink.put(&rows->sink, extended_row, weight);
}

/* Returns the condition "threshold->inner <operator> bound" for a btree strategy number. */
static Expr *
make_bound_condition(const Comparison *threshold, int strategy, Var *bound)
{
	return make_opclause(get_opfamily_member(threshold->opfamily, threshold->inner_type,
	                                         threshold->outer_type, (int16) strategy),
	                     BOOLOID, false, threshold->inner, (Expr *) bound, InvalidOid,
	                     threshold->collation);
}

/* threshold->outer is a plain column of input, because make_join precomputes any expression. */
bool
compute_threshold_range(ThresholdRange *range, const Comparison *threshold, const Op *input)
{
	Var *value = linitial(collect_vars(threshold->outer));
	int column = value->varattno - 1;
	ThresholdChange change = {
		.sink = {record_threshold_row}, .tupdesc = input->tupdesc, .context = CurrentMemoryContext};
	Oid compare_proc = get_opfamily_proc(threshold->opfamily, threshold->outer_type,
	                                     threshold->outer_type, BTORDER_PROC);
	TupleDesc tupdesc;
	Datum low, high;
	bool has_increased;

	replay_change_rows(input->change, &change.sink);
	if (change.has_extra_rows || change.old_row.values == NULL || change.new_row.values == NULL ||
	    change.old_row.nulls[column] || change.new_row.nulls[column] || !OidIsValid(compare_proc))
		return false;
	has_increased = DatumGetInt32(OidFunctionCall2Coll(compare_proc, threshold->collation,
	                                                   change.old_row.values[column],
	                                                   change.new_row.values[column])) < 0;
	low = (has_increased ? change.old_row : change.new_row).values[column];
	high = (has_increased ? change.new_row : change.old_row).values[column];

	tupdesc =
		make_tupdesc(list_concat(make_tupdesc_vars(input->tupdesc, 1), list_make2(value, value)));
	range->vars = make_tupdesc_vars(tupdesc, value->varno);
	range->conditions =
		list_make2(make_bound_condition(threshold, BTGreaterEqualStrategyNumber,
	                                    list_nth(range->vars, input->tupdesc->natts)),
	               make_bound_condition(threshold, BTLessEqualStrategyNumber, llast(range->vars)));
	range->rows = create_change(tupdesc);
	put_row_with_bounds(range->rows, change.old_row, -1, low, high);
	put_row_with_bounds(range->rows, change.new_row, 1, low, high);
	return true;
}
