#include "postgres.h"

#include "access/xact.h"
#include "storage/condition_variable.h"
#include "utils/resowner.h"

#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/sync_status.h"
#include "sql/sources/source_database.h"
#include "sql/util/engine_state.h"
#include "sql/util/shmem.h"

static bool is_prepared;
static bool all_in_main_lane;
static bool has_committed;

static void
record_transaction_outcome(XactEvent event, void *unused)
{
	has_committed = event == XACT_EVENT_COMMIT;
}

/*
 * After a commit of the main backend, publishes the watermark and wakes the callers of sync. Only
 * in this phase have other backends been sent the transaction's invalidations.
 */
static void
publish_watermark(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *unused)
{
	ApplierSharedState *shared_state;
	XLogRecPtr watermark_lsn;
	TimestampTz as_of;

	if (!has_committed || phase != RESOURCE_RELEASE_AFTER_LOCKS || !is_main_backend())
		return;
	has_committed = false;
	watermark_lsn = is_prepared ? get_global_watermark_lsn() : InvalidXLogRecPtr;
	as_of = find_source_database(LOCAL_SOURCE_DB)->watermark.as_of;
	shared_state = lock_shared_state();
	shared_state->watermark_lsn = watermark_lsn;
	shared_state->as_of = as_of;
	shared_state->commit_count++;
	shared_state->all_in_main_lane = all_in_main_lane;
	unlock_shared_state();
	ConditionVariableBroadcast(get_commit_condition());
}

void
reset_sync_status(void)
{
	static bool is_registered;

	if (!is_registered)
	{
		RegisterXactCallback(record_transaction_outcome, NULL);
		RegisterResourceReleaseCallback(publish_watermark, NULL);
	}
	is_registered = true;
	is_prepared = all_in_main_lane = has_committed = false;
}

void
mark_engine_prepared(void)
{
	is_prepared = true;
}

bool
is_engine_prepared(void)
{
	return is_prepared;
}

void
set_main_lane_flag(bool value)
{
	all_in_main_lane = value;
}

/* Merges `request` into the table's pending one. */
static void
merge_request(StreamTable *table, const SyncRequest *request)
{
	TableRequest *pending = &table->scheduling->request;

	if (request->reload_lsn > pending->reload_lsn)
	{
		pending->reload_lsn = request->reload_lsn;
		request_input_assignment();
	}
	if (table->definition.is_suspended || pending->must_recompute)
		return;
	pending->must_recompute = request->must_recompute && table->state.recomputed_lsn < request->lsn;
	/* A later request must not postpone a pending one. is_current may not hold for this batch. */
	if (pending->must_recompute ||
	    (pending->lsn == InvalidXLogRecPtr && !table->state.in_main_lane &&
	     table->state.applied_lsn < request->lsn))
		pending->lsn = request->lsn;
}

void
consume_sync_requests(void)
{
	SyncRequest requests[MAX_REQUESTS];
	ApplierSharedState *shared_state = lock_shared_state();

	memcpy(requests, shared_state->requests, sizeof(requests));
	memset(shared_state->requests, 0, sizeof(requests));
	unlock_shared_state();
	for (int i = 0; i < MAX_REQUESTS; i++)
	{
		StreamTable *table = find_stream_table(requests[i].table);

		if (table != NULL)
			merge_request(table, &requests[i]);
	}
}
