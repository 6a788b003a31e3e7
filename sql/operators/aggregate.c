/*
 * Aggregate: GROUP BY, with aggregates that have an accumulator. Accumulators are additive, so for
 * each key in the change
 *
 *     state = state + accumulate(the change's rows with that key)
 *
 * and the group's new row replaces its old one. A group's input rows are never read again. A group
 * is deleted with its last row, except that an Aggregate without keys always has one group.
 *
 * min and max have no accumulator. Each has an input that keeps the group's distinct values in an
 * index, and reads the first or last entry.
 *
 * A PartialAggregate outputs each group's state instead of its results. An Aggregate over it adds
 * up the states of finer groups, which gives the same as accumulating their rows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "sql/operators/groups.h"
#include "sql/operators/leaf_state.h"
#include "sql/operators/table_writer.h"
#include "sql/storage/merge.h"

/* An entry of the in-memory hash table of groups, whose private_data is the key's TupleDesc. */
typedef struct GroupEntry
{
	Row key; /* hashed and compared by image; points into group */
	AggregateGroup *group;
	uint32 hash;
	char status;
} GroupEntry;

#define SH_PREFIX group_table
#define SH_ELEMENT_TYPE GroupEntry
#define SH_KEY_TYPE Row
#define SH_KEY key
#define SH_HASH_KEY(table, row) hash_row((table)->private_data, row)
#define SH_EQUAL(table, a, b) is_same_row((table)->private_data, a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

#define INITIAL_GROUP_COUNT 16

/*
 * Execution state. Input rows are first aggregated in a hash table by key image, and spilled to
 * partial_states at maintenance_work_mem. That sorter then brings equal keys together.
 */
typedef struct AggregateState
{
	Sink sink;
	AggregateOp *aggregate;
	int input;                /* 0-based index of the input being read */
	MemoryContext context;    /* holds the hash table and its groups */
	group_table_hash *groups; /* NULL until a group is added, and after a spill */
	Sorter *partial_states;

	Store *store;       /* the state table, or NULL during a rebuild */
	List *value_stores; /* per result: the Store of its input for min and max, else NULL */
	Sink *output;
} AggregateState;

/* Moves all groups from the hash table to state->partial_states, and frees the table. */
static void
spill_groups(AggregateState *state)
{
	MemoryContext scratch = create_scratch_context();
	MemoryContext old_context = MemoryContextSwitchTo(scratch);
	group_table_iterator iterator;
	GroupEntry *entry;

	group_table_start_iterate(state->groups, &iterator);
	while ((entry = group_table_iterate(state->groups, &iterator)) != NULL)
		put_row(get_sorter_sink(state->partial_states),
		        make_group_state_row(state->aggregate, entry->group), 1, scratch);
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
	MemoryContextReset(state->context);
	state->groups = NULL;
}

/* Returns the in-memory group for the key image of row, creating it if needed. */
static AggregateGroup *
find_or_create_group(AggregateState *state, Row row)
{
	GroupEntry *entry;
	bool found;

	if (state->groups == NULL)
		state->groups =
			group_table_create(state->context, INITIAL_GROUP_COUNT, state->aggregate->keys.tupdesc);
	entry = group_table_insert(state->groups, row, &found);
	if (!found)
	{
		MemoryContext old_context = MemoryContextSwitchTo(state->context);

		entry->group = create_group(state->aggregate, row);
		/* row is valid only during this call, so the entry must use the group's copy. */
		entry->key = ((KeyImage *) linitial(entry->group->key_images))->key;
		MemoryContextSwitchTo(old_context);
	}
	return entry->group;
}

/* Sink callback: adds row to its group, and spills if memory exceeds maintenance_work_mem. */
static void
aggregate_row(Sink *sink, Row row, int64 weight)
{
	AggregateState *state = (AggregateState *) sink;
	const AggregateOp *aggregate = state->aggregate;
	AggregateGroup *group = find_or_create_group(state, row);

	if (aggregate->combines_states && state->input == 0)
		add_group_state(aggregate, group, row,
		                ((Op *) linitial(aggregate->op.inputs))->tupdesc->natts, weight);
	else
		add_group_row(aggregate, group, state->input, row, weight);
	if (MemoryContextMemAllocated(state->context, true) > maintenance_work_mem * (Size) 1024)
		spill_groups(state);
}

/* Positions state->store on the group equal to key and sets *stored. Returns false if absent. */
static bool
find_stored_group(AggregateState *state, Row key, Row *stored)
{
	seek_key(state->store, key);
	while (fetch_next_row(state->store, stored))
		if (is_same_key(&state->aggregate->keys, *stored, key))
			return true;
	return false;
}

/* Adds the partial states in run that match key to group, and zeroes their weights. */
static void
add_partial_states(const AggregateOp *aggregate, AggregateGroup *group, Row key, List *run)
{
	foreach_ptr(NetRow, partial, run)
		if (partial->weight != 0 && is_same_key(&aggregate->keys, partial->row, key))
		{
			add_group_state(aggregate, group, partial->row, aggregate->op.table_tupdesc->natts,
			                partial->weight);
			partial->weight = 0;
		}
}

/*
 * Sets the given column of group_row to the group's minimum or maximum, read from the index of
 * value_store. Leaves it NULL if the group has no values.
 */
static void
fetch_min_or_max(const AggregateOp *aggregate, Store *value_store, bool is_max, Row group_row,
                 int column)
{
	int value_column = aggregate->keys.tupdesc->natts;
	Form_pg_attribute attribute = TupleDescAttr(value_store->tupdesc, value_column);
	Row found;

	seek_key_in_order(value_store, group_row,
	                  is_max ? BackwardScanDirection : ForwardScanDirection);
	while (group_row.nulls[column] && fetch_next_row(value_store, &found))
		if (is_same_key(&aggregate->keys, found, group_row))
		{
			group_row.values[column] =
				datumCopy(found.values[value_column], attribute->attbyval, attribute->attlen);
			group_row.nulls[column] = false;
		}
}

/* Returns the row of group with all its results, including min and max. */
static Row
make_output_row(AggregateState *state, const AggregateGroup *group)
{
	const AggregateOp *aggregate = state->aggregate;
	Row row;

	if (aggregate->is_partial)
		return make_group_state_row(aggregate, group);
	row = make_group_result_row(aggregate, group);
	foreach_ptr(AggregateColumn, result, aggregate->results)
		if (result->accumulator_type == NULL)
			fetch_min_or_max(aggregate,
			                 list_nth(state->value_stores, foreach_current_index(result)),
			                 result->is_max, row,
			                 aggregate->keys.tupdesc->natts + foreach_current_index(result));
	return row;
}

/*
 * Adds the partial states in run that match key to the stored group. Inserts, updates or deletes
 * its row in the state table, and sends any change of its output columns to state->output.
 */
static void
update_group(AggregateState *state, Row key, List *run)
{
	const AggregateOp *aggregate = state->aggregate;
	Row old_row, new_row = {0};
	bool existed = find_stored_group(state, key, &old_row);
	AggregateGroup *group = create_group(aggregate, existed ? old_row : key);
	bool exists;

	if (existed)
		add_group_state(aggregate, group, old_row, aggregate->op.table_tupdesc->natts, 1);
	add_partial_states(aggregate, group, key, run);
	if (count_group_rows(group) < 0)
		report_missing_row(state->store);
	exists = count_group_rows(group) > 0 || aggregate->keys.equalities == NIL;
	if (exists)
		new_row = make_output_row(state, group);
	if (!existed || !exists || !is_same_row(aggregate->op.tupdesc, old_row, new_row))
	{
		if (existed)
			state->output->put(state->output, old_row, -1);
		if (exists)
			state->output->put(state->output, new_row, 1);
	}

	if (existed && exists && !is_same_row(aggregate->op.table_tupdesc, old_row, new_row))
		update_current_row(state->store, new_row);
	else if (existed && !exists)
		delete_current_row(state->store);
	else if (exists && !existed)
		insert_store_row(state->store, new_row);
}

/* Combines the partial states in run that match key, and sends the row to state->output. */
static void
emit_new_group(AggregateState *state, Row key, List *run)
{
	AggregateGroup *group = create_group(state->aggregate, key);

	add_partial_states(state->aggregate, group, key, run);
	state->output->put(state->output, make_output_row(state, group), 1);
}

/* Sorter callback: updates or emits each group in run, a list of partial states. */
static void
finalize_run(List *run, void *context)
{
	AggregateState *state = context;

	foreach_ptr(NetRow, partial, run)
		if (partial->weight != 0)
			(state->store != NULL ? update_group : emit_new_group)(state, partial->row, run);
}

/* Drains state->partial_states through finalize_run, with the inputs of min and max open. */
static void
finalize_groups(AggregateState *state)
{
	foreach_ptr(AggregateColumn, result,
	            state->aggregate->is_partial ? NIL : state->aggregate->results)
	{
		const Op *input = list_nth(state->aggregate->op.inputs, result->input);

		state->value_stores = lappend(
			state->value_stores,
			result->accumulator_type ? NULL : open_store(input->table, linitial(input->indexes)));
	}
	drain_sorter(state->partial_states, true, finalize_run, state);
	for (int i = list_length(state->value_stores) - 1; i >= 0; i--)
		if (list_nth(state->value_stores, i) != NULL)
			close_store(list_nth(state->value_stores, i));
}

/* Reads each input of op through emit, and returns a state with partial_states filled. */
static AggregateState
aggregate_inputs(Op *op, void (*emit)(Op *, Sink *))
{
	AggregateState state = {.sink = {aggregate_row},
	                        .aggregate = (AggregateOp *) op,
	                        .context = create_scratch_context(),
	                        .partial_states = create_sorter(op->table_tupdesc, op->table_key)};

	if (state.aggregate->keys.equalities == NIL)
		find_or_create_group(&state, make_null_row(0));
	for (; state.input < list_length(op->inputs); state.input++)
		emit(list_nth(op->inputs, state.input), &state.sink);
	if (state.groups != NULL)
		spill_groups(&state);
	MemoryContextDelete(state.context);
	return state;
}

static void
compute_aggregate_change(Op *op, Sink *sink)
{
	AggregateState state = aggregate_inputs(op, emit_change);

	state.store = open_store(op->table, linitial(op->indexes));
	state.output = sink;
	finalize_groups(&state);
	close_store(state.store);
}

/* RowProducer, for a rebuild. A delta updates each group as it finds it. */
static void
produce_all_groups(Op *op, bool is_delta, Sink *output)
{
	AggregateState state = aggregate_inputs(op, emit_all_rows);

	state.output = output;
	finalize_groups(&state);
}

static void
compute_aggregate_rows(Op *op, Sink *sink)
{
	write_table_rows(op, produce_all_groups, sink);
}

static const Rule partial_aggregate_rule = {
	.name = "PartialAggregate",
	.summary = "adds the change to the stored aggregate state of each group and partition",
	.is_stored = true,
	.compute_change = compute_aggregate_change,
	.compute_rows = compute_aggregate_rows,
};

/* Inserts a PartialAggregate below op, which groups by the images of the keys and by `leaf`. */
static void
store_groups_by_leaf(Op *op, const ScanOp *scan, Var *leaf)
{
	AggregateOp *aggregate = (AggregateOp *) op;
	int key_count = aggregate->keys.tupdesc->natts;
	List *vars = make_tupdesc_vars(((Op *) linitial(op->inputs))->tupdesc, 1);
	List *keys = lappend(copy_list_prefix(vars, key_count), leaf);
	Op *input = make_project(linitial(op->inputs), list_concat_copy(keys, vars));
	AggregateOp *partial =
		create_operator(sizeof(AggregateOp), &partial_aggregate_rule, list_make1(input),
	                    lappend(list_copy(keys), makeNullConst(BYTEAOID, -1, InvalidOid)));

	foreach_ptr(AggregateColumn, result, aggregate->results)
	{
		AggregateColumn *shifted = memcpy(palloc(sizeof(*result)), result, sizeof(*result));

		shifted->column += result->column >= 0 ? list_length(keys) : 0;
		partial->results = lappend(partial->results, shifted);
	}
	partial->keys = make_keys(input, list_image_equalities(keys));
	partial->is_partial = aggregate->combines_states = partial->op.has_key = true;
	partial->op.key = make_index_range(list_length(keys));
	set_state_table(&partial->op, partial->op.tupdesc, partial->op.key);
	set_leaf_column(&partial->op, scan, key_count);
	linitial(op->inputs) = partial;
}

static const Rule aggregate_rule = {
	.name = "Aggregate",
	.summary = "adds the change to the stored aggregate state of each group",
	.is_stored = true,
	.compute_change = compute_aggregate_change,
	.compute_rows = compute_aggregate_rows,
	.store_by_leaf = store_groups_by_leaf,
};

Op *
make_aggregate(List *inputs, List *equalities, List *results)
{
	Keys keys = make_keys(linitial(inputs), equalities);
	List *columns = make_tupdesc_vars(keys.tupdesc, 1);
	AggregateOp *aggregate;

	foreach_ptr(AggregateColumn, result, results)
	{
		result->result_tupdesc = make_tupdesc(list_make1(result->result));
		columns = lappend(columns, result->result);
	}
	aggregate = create_operator(sizeof(AggregateOp), &aggregate_rule, NIL, columns);
	foreach_ptr(Op, input, inputs)
		aggregate->op.inputs = lappend(aggregate->op.inputs, ensure_incremental_op(input));
	aggregate->keys = keys;
	aggregate->results = results;
	aggregate->op.has_key = true;
	aggregate->op.key = make_index_range(list_length(equalities));
	set_state_table(&aggregate->op, append_tupdesc_column(aggregate->op.tupdesc, BYTEAOID),
	                aggregate->op.key);
	return &aggregate->op;
}

Op *
make_ordered_values(Op *input, List *equalities, List *results)
{
	int key_count = list_length(equalities) - 1;
	Op *values = make_aggregate(list_make1(input), equalities, results);
	IndexKey *index = make_locator_index_key(make_index_range(key_count));

	index->has_locator = key_count > 0;
	index->ordered_columns = list_make1_int(key_count);
	values->indexes = list_make1(index);
	return values;
}
