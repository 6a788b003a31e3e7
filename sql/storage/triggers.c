/* Fires the statement triggers of a stream table, and tracks the state that row triggers need. */
#include "postgres.h"

#include "access/sysattr.h"
#include "parser/parse_relation.h"
#include "utils/rel.h"

#include "proto/compat.h"
#include "sql/storage/triggers.h"
#include "sql/storage/write_guard.h"
#include "sql/util/row.h"

struct TriggerState
{
	ResultRelInfo *target;
	EState *estate;
	PermissionInfo *permission_info; /* the executor reads updatedCols here */
	Bitmapset *statement_columns;    /* the columns that any update has changed */
	bool has_begun[CMD_DELETE + 1];
	TransitionCaptureState *transition_tables[CMD_DELETE + 1];
};

/* Makes `target` the only range table entry of `estate`, and returns its permission info. */
static PermissionInfo *
add_range_table_entry(ResultRelInfo *target, EState *estate)
{
	ParseState *parser = make_parsestate(NULL);
	Query *query = makeNode(Query);

	addRangeTableEntryForRelation(parser, target->ri_RelationDesc, RowExclusiveLock, NULL, false,
	                              false);
	copy_range_table(query, parser);
	set_executor_range_table(estate, query);
	target->ri_RangeTableIndex = 1;
	return linitial(get_permission_infos(query));
}

/*
 * Edits the private copy of the trigger descriptor in `target`. A deferred trigger would run at
 * commit with the applier's privileges, so it runs at the end of the refresh instead.
 */
TriggerState *
create_trigger_state(ResultRelInfo *target, EState *estate)
{
	TriggerDesc *triggers = target->ri_TrigDesc;
	bool has_user_trigger = false;
	TriggerState *state;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		trigger->tgdeferrable = trigger->tginitdeferred = false;
		if (strcmp(trigger->tgname, WRITE_GUARD_NAME) == 0)
			trigger->tgenabled = TRIGGER_DISABLED;
		else
			has_user_trigger = true;
	}
	if (!has_user_trigger)
		return NULL;
	state = palloc(sizeof(TriggerState));
	*state = (TriggerState){target, estate, add_range_table_entry(target, estate)};
	return state;
}

static void
fire_before_statement(TriggerState *state, CmdType command)
{
	int column_count = RelationGetNumberOfAttributes(state->target->ri_RelationDesc);

	/* The columns that will change are not known yet, so mark all of them as updated. */
	state->permission_info->updatedCols =
		bms_add_range(NULL, 1 - FirstLowInvalidHeapAttributeNumber,
	                  column_count - FirstLowInvalidHeapAttributeNumber);
	if (command == CMD_INSERT)
		ExecBSInsertTriggers(state->estate, state->target);
	else if (command == CMD_UPDATE)
		ExecBSUpdateTriggers(state->estate, state->target);
	else
		ExecBSDeleteTriggers(state->estate, state->target);
}

TransitionCaptureState *
begin_trigger_statement(TriggerState *state, CmdType command)
{
	if (state == NULL)
		return NULL;
	if (!state->has_begun[command])
	{
		MemoryContext old_context = MemoryContextSwitchTo(state->estate->es_query_cxt);

		state->has_begun[command] = true;
		state->transition_tables[command] = MakeTransitionCaptureState(
			state->target->ri_TrigDesc, RelationGetRelid(state->target->ri_RelationDesc), command);
		fire_before_statement(state, command);
		MemoryContextSwitchTo(old_context);
	}
	return state->transition_tables[command];
}

void
record_updated_columns(TriggerState *state, TupleTableSlot *old, TupleTableSlot *new)
{
	Bitmapset *columns = NULL;

	if (state == NULL)
		return;
	for (int i = 0; i < new->tts_tupleDescriptor->natts; i++)
		if (!TupleDescAttr(new->tts_tupleDescriptor, i)->attisdropped &&
		    !is_same_value(new->tts_tupleDescriptor, i, get_slot_row(old), get_slot_row(new)))
			columns = bms_add_member(columns, i + 1 - FirstLowInvalidHeapAttributeNumber);
	bms_free(state->permission_info->updatedCols);
	state->permission_info->updatedCols = columns;
	state->statement_columns = bms_add_members(state->statement_columns, columns);
}

void
end_trigger_statements(TriggerState *state)
{
	if (state == NULL)
		return;
	state->permission_info->updatedCols = state->statement_columns;
	if (state->has_begun[CMD_DELETE])
		ExecASDeleteTriggers(state->estate, state->target, state->transition_tables[CMD_DELETE]);
	if (state->has_begun[CMD_UPDATE])
		ExecASUpdateTriggers(state->estate, state->target, state->transition_tables[CMD_UPDATE]);
	if (state->has_begun[CMD_INSERT])
		ExecASInsertTriggers(state->estate, state->target, state->transition_tables[CMD_INSERT]);
}
