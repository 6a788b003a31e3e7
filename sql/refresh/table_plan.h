/* Compiles a stream table's plan, and connects it to its inputs and its state tables. */
#ifndef FRESHET_TABLE_PLAN_H
#define FRESHET_TABLE_PLAN_H

#include "sql/refresh/stream_table.h"

/* Sets table->plan, in a subtransaction that keeps no locks. Returns the error, or NULL. */
extern ErrorData *compile_table_plan(StreamTable *table);
extern void free_table_plan(StreamTable *table);
/* Returns true if DDL has changed the fingerprint of `plan` since it was compiled. */
extern bool is_plan_obsolete(StreamPlan *plan);

/* Points the plan's scans to `inputs`, and its stored operators to state.state_tables. */
extern void bind_plan(StreamTable *table, const List *inputs);
/* Creates empty state tables if the plan's signature is new. Returns the error, or NULL. */
extern ErrorData *prepare_state_tables(StreamTable *table);

/* Returns true if state.inputs and state.state_tables belong to table->plan. */
static inline bool
has_matching_signature(const StreamTable *table)
{
	return table->plan->signature == table->state.signature;
}

/*
 * Returns true if the result can change as time passes. A relative time in a row clears is_built.
 */
static inline bool
depends_on_clock(const StreamTable *table)
{
	return table->plan->reads_clock ||
	       (table->plan->checks_relative_time && !table->state.is_built);
}

#endif
