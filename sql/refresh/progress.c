#include "postgres.h"

#include "sql/refresh/progress.h"
#include "sql/sources/source_database.h"

XLogRecPtr
get_watermark_lsn(const StreamTable *table)
{
	return get_min_watermark(table->state.source_dbs).lsn;
}

static XLogRecPtr
get_applied_lsn(const StreamTable *table)
{
	return table->state.is_current ? get_watermark_lsn(table) : table->state.applied_lsn;
}

XLogRecPtr
get_checked_lsn(const StreamTable *table)
{
	return table->state.is_current ? get_watermark_lsn(table) : table->state.checked_lsn;
}

bool
is_table_up_to_date(const StreamTable *table)
{
	return table->state.is_current && is_version_built(table);
}

/* Returns true if the table's inputs are assigned, consistent, and were created after `lsn`. */
static bool
are_inputs_reloaded(const StreamTable *table, XLogRecPtr lsn)
{
	const TableDefinition *definition = &table->definition;
	/* A table that keeps the rows of its creation until its first refresh is not built yet. */
	bool awaits_first_refresh =
		table->state.job_count > 0 && definition->version == 1 && !is_continuous_table(table);

	foreach_oid(relid, table->state.target_inputs)
	{
		const Input *input = find_input(relid);

		/* A missing input has been replaced since the snapshot. */
		if (input == NULL || !is_input_consistent(input) || input->created_lsn < lsn)
			return false;
	}
	return is_version_built(table) || definition->is_suspended || awaits_first_refresh;
}

bool
has_reached_sync_goal(const StreamTable *table, SyncGoal goal, XLogRecPtr lsn)
{
	if (goal == GOAL_RELOADED)
		return are_inputs_reloaded(table, lsn);
	if (table->definition.is_suspended || !is_version_built(table))
		return false;
	if (goal == GOAL_RECOMPUTED)
		return table->state.recomputed_lsn >= lsn;
	return (goal == GOAL_CHECKED ? get_checked_lsn(table) : get_applied_lsn(table)) >= lsn;
}

/* Adds an input that shows batch `batch_lsn`. One with no inputs of its own, and so 0, fits any. */
static void
merge_batch_lsn(InputFrontier *frontier, XLogRecPtr batch_lsn)
{
	if (batch_lsn == InvalidXLogRecPtr)
		return;
	frontier->is_consistent &=
		frontier->batch_lsn == InvalidXLogRecPtr || frontier->batch_lsn == batch_lsn;
	frontier->batch_lsn = batch_lsn;
}

InputFrontier
get_input_frontier(const StreamTable *table)
{
	Watermark watermark = get_min_watermark(table->state.source_dbs);
	InputFrontier frontier = {.is_consistent = true,
	                          .applied_lsn = watermark.lsn,
	                          .checked_lsn = watermark.lsn,
	                          .as_of = watermark.as_of};

	foreach_oid(relid, table->state.target_inputs)
	{
		const StreamTable *upstream = find_stream_table(relid);

		if (upstream == NULL || upstream->state.is_current)
		{
			merge_batch_lsn(&frontier, get_batch_lsn());
			continue;
		}
		merge_batch_lsn(&frontier, upstream->state.frontier);
		frontier.applied_lsn = Min(frontier.applied_lsn, upstream->state.applied_lsn);
		frontier.as_of = Min(frontier.as_of, upstream->state.as_of);
		if (!is_table_inactive(upstream))
			frontier.checked_lsn = Min(frontier.checked_lsn, upstream->state.checked_lsn);
	}
	return frontier;
}

/* If the table is current, clears that, and stores the LSNs that `get_watermark` returns. */
static void
store_progress_lsns(StreamTable *table, Watermark (*get_watermark)(const List *ids))
{
	TableState *state = &table->state;
	Watermark watermark;

	if (!state->is_current)
		return;
	watermark = get_watermark(state->source_dbs);
	state->is_current = false;
	state->frontier = state->inputs != NIL ? get_watermark(NIL).lsn : InvalidXLogRecPtr;
	state->applied_lsn = state->checked_lsn = watermark.lsn;
	state->as_of = Max(state->as_of, watermark.as_of);
}

void
set_table_current(StreamTable *table, bool is_current)
{
	if (is_current)
		table->state.is_current = true;
	else
		store_progress_lsns(table, get_previous_watermark);
}

void
clear_table_current(StreamTable *table)
{
	store_progress_lsns(table, get_min_watermark);
}
