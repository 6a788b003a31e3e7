#include "postgres.h"

#include "sql/refresh/read_offsets.h"
#include "sql/refresh/thresholds.h"
#include "sql/scheduler/buffer_retention.h"
#include "sql/scheduler/scheduling.h"

/* Lowers the min_read_offset of the inputs of `table`, and reports an excessive backlog. */
static void
retain_unread_changes(StreamTable *table)
{
	TableState *state = &table->state;
	bool has_offsets = has_valid_read_offsets(table);

	/*
	 * A job that starts over takes its offsets from its snapshot, which may be as
	 * old as the buffer.
	 */
	if (has_running_job(table) && (!has_offsets || !equal(state->inputs, state->target_inputs)))
		foreach_oid(relid, state->target_inputs)
		{
			Input *input = find_input(relid);

			if (input != NULL)
				input->min_read_offset = Min(input->min_read_offset, input->buffer.start_serial);
		}
	foreach_oid(relid, has_offsets ? state->inputs : NIL)
	{
		Input *input = find_input(relid);
		int64 read_offset = state->read_offsets[foreach_current_index(relid)];
		int64 backlog = input->serial - read_offset;

		input->min_read_offset = Min(input->min_read_offset, read_offset);
		if (backlog > get_buffer_limit(&input->buffer, input->serial) && !has_running_job(table))
		{
			record_violation(table, CHANGE_BUFFER_LIMIT, (double) backlog);
			save_table_state(table);
		}
	}
}

/*
 * Moves the start of the input's buffer to min_read_offset. Returns true if more is left to trim.
 */
static bool
trim_input_buffer(Input *input)
{
	ChangeBuffer *buffer = &input->buffer;
	const StreamTable *writer = find_stream_table(input->relid);
	bool is_written_in_pool = writer != NULL && !writer->state.in_main_lane;
	bool is_being_written = writer != NULL && has_running_job(writer);

	/*
	 * A worker would not see a start in time, so the output of a table in the pool always buffers.
	 */
	if (is_written_in_pool && !is_being_written)
		start_change_buffer(input);
	if (input->min_read_offset == NOT_BUFFERED && !is_written_in_pool)
		set_buffer_start(buffer, NOT_BUFFERED);
	else if (is_buffer_active(buffer))
		set_buffer_start(buffer, Max(Min(input->min_read_offset, input->serial),
		                             input->serial - get_buffer_limit(buffer, input->serial)));
	return trim_change_buffer(buffer, input->serial, is_being_written);
}

bool
trim_change_buffers(void)
{
	bool has_more = false;

	foreach_ptr(Input, input, get_inputs())
		input->min_read_offset = NOT_BUFFERED;
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (!table->state.in_main_lane)
			retain_unread_changes(table);
	foreach_ptr(Input, input, get_inputs())
		has_more |= trim_input_buffer(input);
	return has_more;
}
