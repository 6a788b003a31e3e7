#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "sql/scheduler/cleanup.h"
#include "sql/scheduler/engine.h"
#include "sql/scheduler/graph.h"
#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/sync_status.h"
#include "sql/sources/source_database.h"
#include "sql/sources/sources.h"
#include "sql/util/engine_state.h"
#include "sql/util/epoch.h"
#include "sql/util/fence.h"

void
lock_extension(void)
{
	LockRelationOid(get_relname_relid("source_db", get_freshet_schema()), AccessShareLock);
}

/* Replaces the state of every module by an empty one. */
static void
create_engine_state(bool is_main)
{
	reset_engine_state();
	reset_sources();
	reset_stream_tables();
	reset_cleanup();
	reset_sync_status();
	mark_engine_open(is_main);
}

void
update_definitions(void)
{
	if (!reload_definitions())
		return;
	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		if (table->scheduling == NULL)
			table->scheduling = MemoryContextAllocZero(table->context, sizeof(SchedulingState));
		if (!is_main_backend() || table->scheduling->version == table->definition.version)
			continue;
		table->scheduling->version = table->definition.version;
		table->scheduling->backoff = (Backoff){0};
		if (!is_version_built(table))
			table->scheduling->min_refresh_lsn = request_fence();
	}
	request_input_assignment();
	if (is_main_backend())
		sort_tables_by_depth();
}

/* Starts an epoch, and reads everything that the main backend caches. */
static void
read_main_state(void)
{
	reset_engine_state();
	check_format();
	begin_epoch();
	create_engine_state(true);
	read_source_databases(InvalidSnapshot);
	foreach_ptr(WalInputMethods, kind, list_wal_input_kinds())
		kind->read_inputs();
	update_definitions();
}

void
open_main_engine(void)
{
	/* Less one, so that the batch LSN passes a sync's LSN only in a batch that began later. */
	XLogRecPtr end_lsn = GetXLogInsertRecPtr() - 1;
	ApplierSharedState shared_state = copy_shared_state();

	if (shared_state.applier_pid != MyProcPid)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("this function can be called only in the applier's main session"));
	lock_extension();
	if (!is_main_backend())
		read_main_state();
	begin_watermark_update(end_lsn);
	cache_sync_lsns(&shared_state);
}

void
open_secondary_engine(void)
{
	if (InSecurityRestrictedOperation() || is_main_backend())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("this function cannot run within a refresh"));
	lock_extension();
	if (!is_engine_open())
	{
		check_format();
		create_engine_state(false);
	}
	update_definitions();
}
