#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/refresh/read_offsets.h"
#include "sql/scheduler/cleanup.h"
#include "sql/scheduler/scheduling.h"
#include "sql/sources/sources.h"
#include "sql/storage/private_table.h"
#include "sql/storage/relation_size.h"
#include "sql/util/lock_budget.h"

/* An assignment takes time in proportion to all tables, so it must not follow every job. */
#define DELAY_FACTOR 10
#define LOCKED_RETRY_MS 500

/* Unlinking files takes time in proportion to their size, so a worker drops a larger table. */
#define MAX_PAGES_TO_DROP 1024

static bool is_cleanup_pending;
static TimestampTz next_cleanup_time;
static Oid table_to_drop;

void
reset_cleanup(void)
{
	is_cleanup_pending = false;
	next_cleanup_time = 0;
	table_to_drop = InvalidOid;
}

void
request_cleanup(bool is_urgent)
{
	is_cleanup_pending = true;
	if (is_urgent)
		next_cleanup_time = 0;
}

void
delay_next_cleanup(TimestampTz start_time)
{
	next_cleanup_time = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(), (int64) Max(DELAY_FACTOR * get_elapsed_ms(start_time),
	                                       is_cleanup_pending ? LOCKED_RETRY_MS : 0));
}

TimestampTz
get_next_cleanup_time(void)
{
	return is_cleanup_pending ? next_cleanup_time : DT_NOEND;
}

Oid
consume_table_to_drop(void)
{
	Oid relid = table_to_drop;

	table_to_drop = InvalidOid;
	return relid;
}

/* Sets is_referenced for each OID in `inputs` that still exists. */
static void
mark_inputs_referenced(const List *inputs)
{
	foreach_oid(relid, inputs)
		if (find_input(relid) != NULL)
			find_input(relid)->is_referenced = true;
}

/* Sets is_referenced of every input: whether a table is to read it, or may still read it. */
static void
mark_referenced_inputs(void)
{
	foreach_ptr(Input, input, get_inputs())
		input->is_referenced = false;
	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		mark_inputs_referenced(table->state.target_inputs);
		if (has_running_job(table) || has_valid_read_offsets(table))
			mark_inputs_referenced(table->state.inputs);
	}
}

/* Skips an input while a reader changes its plan or inputs, since that may need other indexes. */
static void
drop_unused_indexes(Input *input)
{
	List *keys = NIL;

	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		const TableState *state = &table->state;

		if (!list_member_oid(state->inputs, input->relid) &&
		    !list_member_oid(state->target_inputs, input->relid))
			continue;
		if (table->plan == NULL || !table->has_assigned_inputs || has_running_job(table) ||
		    !equal(state->inputs, state->target_inputs))
			return;
		foreach_ptr(ScanOp, scan, table->plan->scans)
			if (list_nth_oid(state->target_inputs, foreach_current_index(scan)) == input->relid)
				keys = list_concat(keys, map_index_keys(&scan->op, map_input_columns(input, scan)));
	}
	is_cleanup_pending |= !input->methods->wal->drop_unused_indexes(input, keys);
}

/* Drops a private table and returns true, unless it is locked or is left to a worker. */
static bool
try_drop_small_table(Oid relid)
{
	if (!has_lock_budget(0) || !try_lock_private_table(relid))
		return false;
	if (count_pages_with_toast(relid) > MAX_PAGES_TO_DROP)
	{
		table_to_drop = relid;
		return false;
	}
	drop_private_table(relid);
	return true;
}

void
drop_unused_state(void)
{
	List *table_relids = NIL, *input_relids = NIL;
	const Row *unused_tables;

	mark_referenced_inputs();
	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		table_relids = lappend_oid(table_relids, table->relid);
		if (!table->output.is_referenced && !has_running_job(table))
			drop_change_buffer(&table->output.buffer);
	}
	foreach_ptr(Input, input, list_copy(get_wal_inputs()))
		if (input->is_referenced)
			input_relids = lappend_oid(input_relids, input->relid);
		else
			input->methods->wal->free_input(input);

	unused_tables = linitial(query_catalog("SELECT freshet.prune_state($1, $2)",
	                                       make_array_arg(table_relids, OIDOID),
	                                       make_array_arg(input_relids, OIDOID)));
	is_cleanup_pending = query_catalog("SELECT relid FROM freshet.published_table"
	                                   " WHERE source_db = 0"
	                                   " EXCEPT SELECT leaf FROM freshet.leaf") != NIL;
	foreach_oid(relid, get_list_column(unused_tables, 0))
		is_cleanup_pending |= !try_drop_small_table(relid);
	foreach_ptr(Input, input, get_wal_inputs())
		if (is_input_consistent(input))
			drop_unused_indexes(input);
}
