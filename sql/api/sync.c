/* freshet.sync and freshet.refresh_stream_table. */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "sql/api/arguments.h"
#include "sql/api/wait.h"
#include "sql/util/wal.h"

static bool
is_manual_table(Oid relid)
{
	return query_catalog("SELECT FROM freshet.table_definition"
	                     " WHERE stream_table = $1 AND schedule = 'manual'",
	                     make_oid_arg(relid)) != NIL;
}

PG_FUNCTION_INFO_V1(freshet_sync);

/* Waits until one table, or all continuous ones, show every earlier commit. Returns an LSN. */
Datum
freshet_sync(PG_FUNCTION_ARGS)
{
	Wait wait = {.function_name = "sync",
	             .goal = PG_ARGISNULL(1) ? GOAL_CHECKED : GOAL_APPLIED,
	             .deadline = DT_NOEND,
	             .applier_deadline = DT_NOEND};
	XLogRecPtr end_of_wal;

	check_wait_allowed(wait.function_name, TransactionIdIsValid(GetTopTransactionIdIfAny()));
	check_format();
	if (!PG_ARGISNULL(0))
		wait.deadline = DatumGetTimestampTz(
			DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTimestamp()),
		                        PG_GETARG_DATUM(0)));
	if (!PG_ARGISNULL(1))
		wait.request.table = resolve_stream_table(PG_GETARG_DATUM(1));
	if (!PG_ARGISNULL(1) && is_manual_table(wait.request.table))
		check_owner(wait.request.table);
	wait.lsn = wait.request.lsn = GetXLogInsertRecPtr();
	wait_for_tables(wait);

	/* This follows every visible refresh. A standby reaches it even if the primary stays idle. */
	end_of_wal = get_last_record_end();
	XLogSetAsyncXactLSN(end_of_wal);
	PG_RETURN_LSN(end_of_wal);
}

PG_FUNCTION_INFO_V1(freshet_refresh_stream_table);

/* Has the applier refresh or recompute one table, and waits for that with no timeout. */
Datum
freshet_refresh_stream_table(PG_FUNCTION_ARGS)
{
	Wait wait;

	check_arguments_not_null(fcinfo, (const char *const[]){"name", "recompute", NULL});
	wait =
		make_table_wait("refresh_stream_table", PG_GETARG_BOOL(1) ? GOAL_RECOMPUTED : GOAL_APPLIED,
	                    resolve_stream_table(PG_GETARG_DATUM(0)));
	check_wait_allowed(wait.function_name, TransactionIdIsValid(GetTopTransactionIdIfAny()));
	check_owner(wait.request.table);
	wait.request.lsn = wait.lsn;
	wait.request.must_recompute = PG_GETARG_BOOL(1);
	wait.request.reload_lsn = wait.request.must_recompute ? wait.lsn : InvalidXLogRecPtr;
	wait_for_tables(wait);
	PG_RETURN_VOID();
}
