#include "postgres.h"

#include "miscadmin.h"

#include "sql/refresh/progress.h"
#include "sql/scheduler/graph.h"
#include "sql/scheduler/scheduling.h"
#include "sql/sources/sources.h"

bool
would_create_cycle(const StreamTable *table, const List *inputs)
{
	List *reached = find_stream_tables(inputs);

	for (int i = 0; i < list_length(reached); i++)
		reached = list_concat_unique_ptr(reached, get_upstream_tables(list_nth(reached, i)));
	return list_member_ptr(reached, table);
}

/* Returns the length of the longest chain that ends in `table`, and caches it in `depth`. */
static int
compute_depth(StreamTable *table)
{
	SchedulingState *scheduling = table->scheduling;

	check_stack_depth();
	if (scheduling->depth == 0)
	{
		scheduling->depth = 1;
		foreach_ptr(StreamTable, upstream, get_upstream_tables(table))
		{
			int upstream_depth = compute_depth(upstream);

			scheduling->depth = Max(scheduling->depth, upstream_depth + 1);
		}
	}
	return scheduling->depth;
}

static int
compare_table_depths(const ListCell *a, const ListCell *b)
{
	const StreamTable *left = lfirst(a), *right = lfirst(b);

	if (left->scheduling->depth != right->scheduling->depth)
		return left->scheduling->depth - right->scheduling->depth;
	return left->relid < right->relid ? -1 : 1;
}

void
sort_tables_by_depth(void)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		table->scheduling->depth = 0;
	foreach_ptr(StreamTable, table, get_stream_tables())
		compute_depth(table);
	sort_stream_tables(compare_table_depths);
}

void
update_source_databases(StreamTable *table)
{
	List *ids = NIL;

	foreach_oid(relid, table->state.target_inputs)
	{
		const StreamTable *upstream = find_stream_table(relid);
		const Input *input = find_input(relid);

		if (upstream != NULL)
			ids = list_concat_unique_oid(ids, upstream->state.source_dbs);
		else if (input != NULL)
			ids = list_concat_unique_oid(ids, input->methods->wal->list_source_databases(input));
	}
	if (equal(ids, table->state.source_dbs))
		return;
	set_state_list(table, &table->state.source_dbs, ids);
	save_table_state(table);
}

/* Returns true for a manual table that is built, and has no refresh requested or running. */
static bool
is_idle_manual_table(const StreamTable *table)
{
	return table->definition.schedule_ms == MANUAL &&
	       table->scheduling->request.lsn == InvalidXLogRecPtr && !has_running_job(table) &&
	       is_version_built(table);
}

List *
find_stale_upstream_tables(const StreamTable *table, bool refreshes_manual, List **inactive_tables)
{
	List *stale_tables = list_make1((StreamTable *) table);

	for (int i = 0; i < list_length(stale_tables); i++)
		foreach_ptr(StreamTable, upstream, get_upstream_tables(list_nth(stale_tables, i)))
		{
			if (is_table_up_to_date(upstream))
				continue;
			if (upstream->definition.is_suspended ||
			    (!refreshes_manual && is_idle_manual_table(upstream)))
				*inactive_tables = list_append_unique_ptr(*inactive_tables, upstream);
			else
				stale_tables = list_append_unique_ptr(stale_tables, upstream);
		}
	return list_delete_first(stale_tables);
}
