#include "postgres.h"

#include "sql/refresh/read_offsets.h"
#include "sql/refresh/table_plan.h"

/* Returns true if each input's buffer has every change after the table's read offset. */
static bool
are_unread_changes_buffered(const StreamTable *table)
{
	foreach_oid(relid, table->state.inputs)
	{
		const Input *input = find_input(relid);

		if (input == NULL ||
		    input->buffer.start_serial > table->state.read_offsets[foreach_current_index(relid)])
			return false;
	}
	return true;
}

bool
has_valid_read_offsets(const StreamTable *table)
{
	if (!is_version_built(table) || (table->plan != NULL && (!has_matching_signature(table) ||
	                                                         list_length(table->plan->scans) !=
	                                                             list_length(table->state.inputs))))
		return false;
	return table->state.in_main_lane || are_unread_changes_buffered(table);
}

bool
has_pending_changes(const StreamTable *table)
{
	if (!has_valid_read_offsets(table))
		return true;
	foreach_oid(relid, table->state.in_main_lane ? NIL : table->state.inputs)
		if (table->state.read_offsets[foreach_current_index(relid)] < find_input(relid)->serial)
			return true;
	return false;
}

void
advance_read_offsets(StreamTable *table, const List *inputs)
{
	TableState *state = &table->state;

	if (list_length(inputs) != list_length(state->inputs))
		state->read_offsets =
			MemoryContextAlloc(table->state_context, list_length(inputs) * sizeof(int64));
	set_state_list(table, &state->inputs, inputs);
	foreach_oid(relid, state->inputs)
	{
		const Input *input = find_input(relid);

		state->read_offsets[foreach_current_index(relid)] = input != NULL ? input->serial : 0;
	}
}
