/* The parts of the event triggers and of DDL handling that cannot be written in SQL. */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"

#include "sql/storage/private_access.h"
#include "sql/storage/private_table.h"
#include "sql/util/catalog.h"
#include "sql/util/fence.h"

PG_FUNCTION_INFO_V1(freshet_adds_column);

/* Returns true if the pg_ddl_command argument is an ALTER TABLE with an ADD COLUMN subcommand. */
Datum
freshet_adds_column(PG_FUNCTION_ARGS)
{
	const Node *command = ((CollectedCommand *) PG_GETARG_POINTER(0))->parsetree;

	if (command != NULL && IsA(command, AlterTableStmt))
		foreach_ptr(AlterTableCmd, subcommand, ((const AlterTableStmt *) command)->cmds)
			if (subcommand->subtype == AT_AddColumn)
				PG_RETURN_BOOL(true);
	PG_RETURN_BOOL(false);
}

/*
 * Returns true if `command` drops the extension: by DROP EXTENSION, by DROP SCHEMA ... CASCADE, or
 * by DROP OWNED for its owner. Sets *behavior to the command's CASCADE or RESTRICT.
 */
static bool
is_extension_drop(Node *command, DropBehavior *behavior)
{
	const DropStmt *drop = (DropStmt *) command;

	if (IsA(command, DropOwnedStmt))
	{
		*behavior = ((DropOwnedStmt *) command)->behavior;
		foreach_ptr(RoleSpec, role, ((DropOwnedStmt *) command)->roles)
			if (get_rolespec_oid(role, true) == get_extension_owner())
				return true;
		return false;
	}
	*behavior = drop->behavior;
	return list_member(drop->objects, makeString(EXTENSION_NAME)) &&
	       (drop->removeType == OBJECT_EXTENSION || drop->behavior == DROP_CASCADE);
}

/* Returns the parse tree of the command that fired the event trigger. Rejects any other call. */
static Node *
get_event_trigger_command(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");
	return ((EventTriggerData *) fcinfo->context)->parsetree;
}

PG_FUNCTION_INFO_V1(freshet_before_drop_extension);

/*
 * Event trigger. Calls freshet.prepare_uninstall if the command drops the extension. It checks
 * superuser() because it runs before the command's own permission check.
 */
Datum
freshet_before_drop_extension(PG_FUNCTION_ARGS)
{
	Node *command = get_event_trigger_command(fcinfo);
	DropBehavior behavior;

	if (superuser() && is_extension_drop(command, &behavior))
		query_catalog("SELECT freshet.prepare_uninstall($1)",
		              make_bool_arg(behavior == DROP_CASCADE));

	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(freshet_protect_private_relations);

/*
 * Event trigger. Rejects REFRESH MATERIALIZED VIEW on the extension's relations. Before a command
 * that can drop a type by cascading, it calls freshet.remove_restored_dependencies.
 */
Datum
freshet_protect_private_relations(PG_FUNCTION_ARGS)
{
	Node *command = get_event_trigger_command(fcinfo);
	Oid relid;

	if (!IsA(command, RefreshMatViewStmt))
	{
		if (!IsA(command, DropStmt) || ((DropStmt *) command)->behavior == DROP_CASCADE)
			query_catalog("SELECT freshet.remove_restored_dependencies()");
		PG_RETURN_VOID();
	}
	relid = RangeVarGetRelid(((RefreshMatViewStmt *) command)->relation, NoLock, true);
	if (OidIsValid(relid) && is_extension_relation(relid))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot refresh \"%s\", because it stores rows of extension \"freshet\"",
		           get_rel_name(relid)),
			errhint("Exclude the materialized views in schemas freshet and " PRIVATE_SCHEMA "."));
	PG_RETURN_VOID();
}

static bool must_wake_applier;

/*
 * Resource release callback. Requests a fence after a commit if must_wake_applier is set. By
 * RESOURCE_RELEASE_AFTER_LOCKS, the transaction's invalidations have been sent to other backends.
 */
static void
wake_applier(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *unused)
{
	if (phase != RESOURCE_RELEASE_AFTER_LOCKS || !is_top_level || !must_wake_applier)
		return;
	must_wake_applier = false;
	if (is_commit)
		request_fence_after_lsn(GetXLogInsertRecPtr());
}

PG_FUNCTION_INFO_V1(freshet_invalidate);

/*
 * Invalidates a relation's relcache entry, and wakes the applier at commit. The engine receives the
 * invalidation together with those of the DDL that caused it, and the fence makes it process them.
 * After COMMIT PREPARED it processes them within a second without a fence. NOTIFY is not used
 * because it would make PREPARE TRANSACTION fail.
 */
Datum
freshet_invalidate(PG_FUNCTION_ARGS)
{
	static bool is_registered;

	/* Attach to shared memory now, because wake_applier cannot do so after the commit. */
	copy_shared_state();
	if (!is_registered)
		RegisterResourceReleaseCallback(wake_applier, NULL);
	is_registered = must_wake_applier = true;
	CacheInvalidateRelcacheByRelid(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(freshet_drop_private_tables);

/* Calls try_drop_private_tables on an oid[]. Returns true if all of the tables were dropped. */
Datum
freshet_drop_private_tables(PG_FUNCTION_ARGS)
{
	Row arguments = {(Datum[]){PG_GETARG_DATUM(0)}, (bool[]){false}};

	PG_RETURN_BOOL(try_drop_private_tables(get_list_column(&arguments, 0)));
}
