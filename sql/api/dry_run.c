#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "sql/api/dry_run.h"
#include "sql/refresh/input_state.h"
#include "sql/refresh/refresh.h"
#include "sql/scheduler/engine.h"
#include "sql/util/engine_state.h"

void
run_table_dry_run(Oid relid, StreamTable **table, SubtransactionCallback callback, void *argument)
{
	ErrorData *error;

	open_secondary_engine();
	*table = find_stream_table(relid);
	if (*table == NULL)
		report_redefinition(relid);
	error = run_rolled_back_subtransaction(callback, argument);
	reset_engine_state();
	if (error != NULL)
		ReThrowError(error);
}

/* The main lane moves a locked table to the pool, so no other table waits for these locks. */
BatchSnapshot
lock_table_and_take_snapshot(StreamTable *table, bool is_for_write)
{
	LockRelationOid(table->relid, is_for_write ? ShareRowExclusiveLock : RowExclusiveLock);
	read_input_state(list_make1(table), InvalidSnapshot);
	lock_refresh_relations(table);
	return register_batch_snapshot();
}
