/* The functions that the applier's main thread and its workers call. applier.sql describes them. */
#include "postgres.h"

#include "access/xlog.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/pidfile.h"
#include "utils/timestamp.h"

#include "sql/refresh/costs.h"
#include "sql/scheduler/dispatch.h"
#include "sql/scheduler/scheduler.h"
#include "sql/scheduler/worker.h"
#include "sql/sources/source_database.h"
#include "sql/util/backoff.h"
#include "sql/util/shmem.h"

#define SHUTDOWN_CHECK_MS 500

PG_FUNCTION_INFO_V1(freshet_attach);

Datum
freshet_attach(PG_FUNCTION_ARGS)
{
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
		        errmsg("the server is a standby"),
		        errhint("The applier starts once it is promoted."));
	check_format();
	if (PG_GETARG_INT32(0) != FRESHET_FORMAT)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("the applier has format %d, and the extension format %d", PG_GETARG_INT32(0),
		               FRESHET_FORMAT),
		        errhint("Install the same version of Freshet on the server and for the applier."));
	register_applier();
	lock_shared_state()->allows_unlimited_wal = PG_GETARG_BOOL(1);
	unlock_shared_state();
	create_cost_cache();
	PG_RETURN_VOID();
}

/* Ends this backend during a smart shutdown, which waits for every session and signals none. */
static void
exit_on_smart_shutdown(void)
{
	static TimestampTz last_check_time;

	if (get_elapsed_ms(last_check_time) < SHUTDOWN_CHECK_MS)
		return;
	last_check_time = GetCurrentTimestamp();
	if (query_catalog("SELECT WHERE strpos(pg_read_file('postmaster.pid'), $1) > 0",
	                  make_text_arg("\n" PM_STATUS_STOPPING)) != NIL)
		ereport(FATAL, errcode(ERRCODE_ADMIN_SHUTDOWN), errmsg("the server is shutting down"));
}

/* Fills result->sources with the status of every source database. */
static void
add_source_statuses(SchedulerResult *result)
{
	result->sources = palloc(list_length(get_source_databases()) * sizeof(SourceStatus *));
	foreach_ptr(SourceDatabase, source_db, get_source_databases())
	{
		SourceStatus *status = result->sources[result->n_sources++] = palloc(sizeof(SourceStatus));

		freshet__source_status__init(status);
		status->source_db = source_db->id;
		status->config_hash = source_db->config_hash;
		status->has_remote_task = source_db->has_remote_task;
	}
}

PG_FUNCTION_INFO_V1(freshet_run_scheduler);

Datum
freshet_run_scheduler(PG_FUNCTION_ARGS)
{
	SchedulerResult result = FRESHET__SCHEDULER_RESULT__INIT;
	StringInfo packed = makeStringInfo();
	List *jobs;

	exit_on_smart_shutdown();
	begin_applier_call();
	result.wait_ms = run_scheduler(PG_GETARG_INT64(0), &jobs);
	result.jobs = palloc(list_length(jobs) * sizeof(Job *));
	foreach_ptr(Job, job, jobs)
		result.jobs[result.n_jobs++] = job;
	add_source_statuses(&result);
	pack_message(&result.base, packed);
	return make_bytea_datum(packed);
}

PG_FUNCTION_INFO_V1(freshet_run_job);

Datum
freshet_run_job(PG_FUNCTION_ARGS)
{
	StringInfoData packed =
		PG_ARGISNULL(0) ? *makeStringInfo() : get_bytea_contents(PG_GETARG_DATUM(0));
	const Job *job;

	SPI_connect_ext(((CallContext *) fcinfo->context)->atomic ? 0 : SPI_OPT_NONATOMIC);
	job = freshet__job__unpack(&wire_allocator, packed.len, (const uint8 *) packed.data);
	if (job == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
		        errmsg("argument \"job\" is not a job from freshet.run_scheduler"));
	run_job(job);
	SPI_finish();
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(freshet_fail_job);

Datum
freshet_fail_job(PG_FUNCTION_ARGS)
{
	begin_applier_call();
	fail_job(PG_GETARG_INT32(0), text_to_cstring(PG_GETARG_TEXT_PP(1)));
	PG_RETURN_VOID();
}
