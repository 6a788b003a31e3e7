/*
 * Fires a stream table's triggers as if a refresh ran one DELETE, one UPDATE and one INSERT
 * statement. A statement that changes no row fires nothing.
 */
#ifndef FRESHET_TRIGGERS_H
#define FRESHET_TRIGGERS_H

#include "commands/trigger.h"
#include "nodes/execnodes.h"

typedef struct TriggerState TriggerState;

/*
 * Returns the state for firing the triggers of `target`, or NULL if it has none but the write
 * guard. The functions below accept NULL.
 */
extern TriggerState *create_trigger_state(ResultRelInfo *target, EState *estate);

/*
 * Call before writing each row. The first call for `command` fires its BEFORE STATEMENT triggers.
 * Returns the transition tables for `command`, or NULL if there are none.
 */
extern TransitionCaptureState *begin_trigger_statement(TriggerState *state, CmdType command);

/* Sets the columns that UPDATE OF triggers test to those in which `old` and `new` differ. */
extern void record_updated_columns(TriggerState *state, TupleTableSlot *old, TupleTableSlot *new);

/* Queues the AFTER STATEMENT triggers of each command that has begun. */
extern void end_trigger_statements(TriggerState *state);

#endif
