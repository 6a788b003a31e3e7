#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "sql/operators/plan.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/planning.h"
#include "sql/scheduler/pool.h"
#include "sql/scheduler/retry.h"
#include "sql/scheduler/scheduling.h"
#include "sql/sources/sources.h"
#include "sql/util/settings.h"

void
check_fingerprints(void)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		if (table->plan != NULL && !has_running_job(table) && is_plan_obsolete(table->plan))
			free_table_plan(table);
	foreach_ptr(Input, input, get_wal_inputs())
		input->methods->wal->check_fingerprint(input);
}

/* Returns true if the table's definition or fingerprint differs from that in its state. */
static bool
needs_new_version(const StreamTable *table)
{
	return table->state.version != table->definition.version ||
	       (table->plan != NULL && table->plan->fingerprint.value != table->state.fingerprint);
}

/* Adopts the new version, and invalidates its readers: its columns or its rows may have changed. */
static void
start_new_version(StreamTable *table)
{
	TableState *state = &table->state;

	if (table->plan != NULL && table->plan->fingerprint.value != state->fingerprint)
	{
		state->fingerprint = table->plan->fingerprint.value;
		/* After an upgrade no plan has been built, so there is nothing to compare with. */
		if (state->built_version != 0 && state->signature != 0)
			state->built_version = OBSOLETE_VERSION;
	}
	if (state->version == 0)
		state->as_of = table->definition.filled_at;
	state->version = table->definition.version;
	memset(state->violations, 0, sizeof(state->violations));
	set_state_text(table, &state->last_error, NULL);
	drop_change_buffer(&table->output.buffer);
	invalidate_read_offsets(&table->output);
	save_table_state(table);
	request_input_assignment();
}

/* Compiles the table's plan, and stores its strategy or the error. */
static void
plan_table(StreamTable *table)
{
	TimestampTz start_time = GetCurrentTimestamp();
	ErrorData *error = compile_table_plan(table);
	TableState *state = &table->state;

	if (error != NULL)
	{
		record_plan_failure(table, error, start_time);
		return;
	}
	set_state_text(table, &state->strategy, get_plan_strategy(table->plan));
	set_state_text(table, &state->fallback_reason, table->plan->fallback_reason);
	save_table_state(table);
	request_input_assignment();
}

/* Returns true if the plan uses a former owner's user mappings. REASSIGN OWNED fires no trigger. */
static bool
has_remote_owner_changed(const StreamTable *table)
{
	return table->plan != NULL && OidIsValid(table->plan->remote_owner) &&
	       get_rel_name(table->relid) != NULL &&
	       get_relation_owner(table->relid) != table->plan->remote_owner;
}

/*
 * Compiles every missing plan of the main lane, since a batch needs those, and others for up to
 * freshet.main_lane_budget. Returns true if a new plan has another fingerprint than its state.
 */
static bool
plan_tables(void)
{
	TimestampTz start_time = GetCurrentTimestamp();
	bool has_new_fingerprint = false;

	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		if (has_running_job(table))
			continue;
		if (needs_new_version(table))
			start_new_version(table);
		if (has_remote_owner_changed(table))
			free_table_plan(table);
		if (table->plan == NULL && can_retry_table(table) &&
		    (table->state.in_main_lane || get_elapsed_ms(start_time) < settings.main_lane_budget))
			plan_table(table);
		has_new_fingerprint |= needs_new_version(table);
	}
	return has_new_fingerprint;
}

/* Moves redefined tables and their readers to the pool, so that they have offsets to invalidate. */
static void
evict_redefined_tables(void)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		bool must_leave = needs_new_version(table);

		foreach_ptr(StreamTable, upstream, get_upstream_tables(table))
			must_leave |= !upstream->state.in_main_lane;
		if (table->state.in_main_lane && must_leave)
			move_table_to_pool(table, BUILDING_REASON);
	}
}

void
update_plans(void)
{
	do
		evict_redefined_tables();
	while (plan_tables());
}
