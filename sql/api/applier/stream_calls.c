/* The functions that the applier calls for a source database's stream. See applier.sql. */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"

#include "sql/scheduler/job_selection.h"
#include "sql/scheduler/scheduler.h"
#include "sql/sources/batch.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/sources/sources.h"
#include "sql/sources/stream_config.h"
#include "sql/sources/stream_warnings.h"
#include "sql/util/fence.h"
#include "sql/util/lock_budget.h"
#include "sql/util/settings.h"

/*
 * For each changed source, a batch locks an input, its change buffer and the tables that read it.
 */
#define LOCKS_PER_RELATION 8

/* Starts a call, and returns the source database in its first argument. */
static SourceDatabase *
begin_stream_call(FunctionCallInfo fcinfo)
{
	begin_applier_call();
	return get_source_database(PG_GETARG_OID(0));
}

PG_FUNCTION_INFO_V1(freshet_get_stream_config);

Datum
freshet_get_stream_config(PG_FUNCTION_ARGS)
{
	const SourceDatabase *source_db = begin_stream_call(fcinfo);
	Datum values[] = {Int64GetDatum((int64) source_db->config_hash),
	                  CStringGetTextDatum(source_db->column_filter),
	                  Int32GetDatum(settings.wal_max_changes_per_poll),
	                  Int32GetDatum(get_lock_budget() / LOCKS_PER_RELATION)};

	return make_record_datum(fcinfo,
	                         (Row){values, (bool[]){false, !source_db->is_in_use, false, false}});
}

/* Moves the stream to `lsn`, and reloads every source, because the changes before it are lost. */
static void
skip_stream_gap(SourceDatabase *source_db, XLogRecPtr lsn, const char *reason)
{
	invalidate_source_relation(source_db->id, InvalidOid, reason);
	evict_inconsistent_tables();
	source_db->stream_lsn = lsn;
	save_source_database(source_db);
}

/* The arguments of freshet.resume_stream, after the source database. */
enum
{
	SYSTEM = 1,
	IS_NEW_SLOT,
	SLOT_LSN,
	END_OF_WAL
};

PG_FUNCTION_INFO_V1(freshet_resume_stream);

/* The server would silently skip the WAL between stream_lsn and the slot's position. */
Datum
freshet_resume_stream(PG_FUNCTION_ARGS)
{
	SourceDatabase *source_db = begin_stream_call(fcinfo);
	XLogRecPtr slot_lsn = PG_GETARG_LSN(SLOT_LSN);
	const Row *is_same_system = linitial(
		query_catalog("SELECT freshet.record_system_identifier($1, $2)",
	                  make_oid_arg(source_db->id), ((Argument){TEXTOID, PG_GETARG_DATUM(SYSTEM)})));

	if (!DatumGetBool(is_same_system->values[0]))
		skip_stream_gap(source_db, slot_lsn, "its server was replaced or promoted");
	else if (PG_GETARG_BOOL(IS_NEW_SLOT) || slot_lsn > source_db->stream_lsn ||
	         source_db->stream_lsn > Max(slot_lsn, PG_GETARG_LSN(END_OF_WAL)))
		skip_stream_gap(source_db, slot_lsn, "the replication slot has a gap");
	/* A column filter or a fence that was written before the slot began is never decoded. */
	emit_column_filter(source_db);
	request_fence();
	PG_RETURN_LSN(source_db->stream_lsn);
}

/* The arguments of freshet.apply_batch, after the source database. */
enum
{
	MESSAGES = 1,
	END_LSN,
	WATERMARK_LSN,
	AGE
};

PG_FUNCTION_INFO_V1(freshet_apply_batch);

Datum
freshet_apply_batch(PG_FUNCTION_ARGS)
{
	StringInfoData messages = get_bytea_contents(PG_GETARG_DATUM(MESSAGES));
	SourceDatabase *source_db = begin_stream_call(fcinfo);
	Watermark *watermark = &source_db->watermark;
	bool has_pool_changed;

	apply_messages(source_db, &messages);
	if (PG_GETARG_LSN(END_LSN) == InvalidXLogRecPtr)
		PG_RETURN_BOOL(false);

	source_db->stream_lsn = Max(source_db->stream_lsn, PG_GETARG_LSN(END_LSN));
	if (source_db->id == LOCAL_SOURCE_DB)
	{
		watermark->lsn = Max(watermark->lsn, source_db->stream_lsn);
		watermark->as_of = Max(watermark->as_of, get_batch()->commit_time);
	}
	else
	{
		watermark->lsn = Max(watermark->lsn, PG_GETARG_LSN(WATERMARK_LSN));
		advance_watermark_time(source_db, PG_GETARG_INT64(AGE));
		save_source_database(source_db);
	}
	check_batch_size();
	has_pool_changed = end_batch();
	finish_batch();
	PG_RETURN_BOOL(has_pool_changed || is_any_job_due() || has_pending_scheduler_work());
}

/* The arguments of freshet.record_heartbeat, after the source database. */
enum
{
	RECEIVED_LSN = 1,
	RECEIVED_AGE,
	SOURCE_END_LSN
};

PG_FUNCTION_INFO_V1(freshet_record_heartbeat);

Datum
freshet_record_heartbeat(PG_FUNCTION_ARGS)
{
	SourceDatabase *source_db = begin_stream_call(fcinfo);
	XLogRecPtr end_lsn =
		source_db->id == LOCAL_SOURCE_DB ? GetFlushRecPtr(NULL) : PG_GETARG_LSN(SOURCE_END_LSN);
	XLogRecPtr received_lsn = Min(Max(PG_GETARG_LSN(RECEIVED_LSN), source_db->stream_lsn), end_lsn);
	XLogRecPtr last_commit_bound = InvalidXLogRecPtr;

	/* Batches commit asynchronously, so stream_lsn is durable only after this. */
	XLogFlush(XactLastCommitEnd);
	check_stream_lag(source_db, (int64) (end_lsn - received_lsn));
	if (source_db->id == LOCAL_SOURCE_DB)
	{
		advance_watermark_time(source_db, PG_GETARG_LSN(RECEIVED_LSN) >= end_lsn ? 0 : -1);
		last_commit_bound = advance_idle_position(source_db, received_lsn);
		advance_stream_snapshot(get_batch_lsn(), get_batch_lsn(), received_lsn);
		lock_shared_state()->received_lsn = received_lsn;
		unlock_shared_state();
	}
	else
	{
		advance_watermark_time(source_db, PG_GETARG_INT64(RECEIVED_AGE));
		save_source_database(source_db);
	}
	return make_record_datum(fcinfo,
	                         (Row){(Datum[]){LSNGetDatum(source_db->stream_lsn),
	                                         Int32GetDatum(settings.wal_max_changes_per_poll),
	                                         LSNGetDatum(last_commit_bound)},
	                               (bool[]){false, false, false}});
}

PG_FUNCTION_INFO_V1(freshet_invalidate_failed_relation);

Datum
freshet_invalidate_failed_relation(PG_FUNCTION_ARGS)
{
	RelationKey failed = consume_failed_relation();

	begin_applier_call();
	if (OidIsValid(failed.relid))
		invalidate_source_relation(failed.source_db, failed.relid,
		                           psprintf("a value could not be read from the stream: %s",
		                                    text_to_cstring(PG_GETARG_TEXT_PP(0))));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(freshet_remove_source_database);

Datum
freshet_remove_source_database(PG_FUNCTION_ARGS)
{
	remove_source_database(begin_stream_call(fcinfo));
	PG_RETURN_VOID();
}
