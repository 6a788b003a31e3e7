/* Creates and checks the write guard trigger of a stream table. */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "sql/storage/write_guard.h"
#include "sql/util/catalog.h"

#define GUARDED_EVENTS                                                                             \
	(TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE | TRIGGER_TYPE_TRUNCATE)

void
create_write_guard(Oid table)
{
	CreateTrigStmt *trigger = makeNode(CreateTrigStmt);

	trigger->trigname = WRITE_GUARD_NAME;
	trigger->timing = TRIGGER_TYPE_BEFORE;
	trigger->events = GUARDED_EVENTS;
	CreateTriggerFiringOn(trigger, NULL, table, InvalidOid, InvalidOid, InvalidOid,
	                      get_extension_function("refuse_write"), InvalidOid, NULL, false, false,
	                      TRIGGER_FIRES_ALWAYS);
	CommandCounterIncrement();
}

/* Returns true if `trigger` is a write guard as create_write_guard defines it, and always fires. */
static bool
is_active_guard(const Trigger *trigger)
{
	return strcmp(trigger->tgname, WRITE_GUARD_NAME) == 0 &&
	       trigger->tgenabled == TRIGGER_FIRES_ALWAYS &&
	       trigger->tgtype == (TRIGGER_TYPE_BEFORE | GUARDED_EVENTS) && trigger->tgnattr == 0 &&
	       trigger->tgqual == NULL && get_func_namespace(trigger->tgfoid) == get_freshet_schema();
}

void
check_write_guard(Oid table)
{
	Relation relation = table_open(table, AccessShareLock);
	const TriggerDesc *triggers = relation->trigdesc;
	bool is_guarded = false;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		is_guarded |= is_active_guard(&triggers->triggers[i]);
	table_close(relation, AccessShareLock);
	if (!is_guarded)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("trigger \"%s\" on stream table \"%s\" is missing or disabled",
		               WRITE_GUARD_NAME, get_rel_name(table)),
		        errhint("Enable the trigger, or create the stream table again."));
}
