#include "postgres.h"

#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "sql/sources/in_place/deferral.h"
#include "sql/sources/in_place/in_place.h"
#include "sql/sources/snapshot/xmin_holder.h"
#include "sql/sources/source_database.h"
#include "sql/util/backoff.h"
#include "sql/util/fence.h"
#include "sql/util/settings.h"

/* Parallel queries can take every worker slot for a moment, which must not cause a mirror. */
#define WORKER_SLOT_TIMEOUT_MS 3000
#define RETRY_MS 90

/* So many truncations, each soon after the last, might never let a recomputation finish. */
#define FREQUENT_TRUNCATION_COUNT 20
#define FREQUENT_TRUNCATION_MS 1000
#define TRUNCATION_EXPIRY_MS (10 * 60 * 1000)

typedef struct TableEvents
{
	Oid relid;
	int truncation_count;
	TimestampTz truncation_time;
	bool has_missed_old_row;
} TableEvents;

/* These survive an abort. */
static HTAB *table_events;
static TimestampTz first_failure_time; /* of starting the holder, or 0 */

bool
is_xmin_holder_unavailable(void)
{
	return first_failure_time != 0 && get_elapsed_ms(first_failure_time) > WORKER_SLOT_TIMEOUT_MS;
}

bool
is_old_snapshot_threshold_set(void)
{
	const char *threshold = GetConfigOption("old_snapshot_threshold", true, false);

	return threshold != NULL && strcmp(threshold, "-1") != 0;
}

int
maintain_xmin_holder(void)
{
	static TimestampTz fence_time;
	bool was_unavailable = is_xmin_holder_unavailable(), has_input = false;

	foreach_ptr(Mirror, mirror, get_mirrors())
	{
		has_input |= is_in_place(mirror);
		/* Only the end of a batch can end a deferral. */
		if (mirror->deferral != NULL && get_elapsed_ms(fence_time) > RETRY_MS)
		{
			fence_time = GetCurrentTimestamp();
			request_fence();
		}
	}
	if ((!has_input && !was_unavailable) || is_old_snapshot_threshold_set())
	{
		stop_xmin_holder();
		return NO_TIMER;
	}
	/* A holder would be of no use while the stream lags. The fence shows whether it does. */
	if (has_input && get_held_xmin_age_ms() < 0 &&
	    get_elapsed_ms(find_source_database(LOCAL_SOURCE_DB)->watermark.as_of) >
	        settings.max_xmin_age / 2.0)
	{
		request_fence();
		return NO_TIMER;
	}
	if (ensure_xmin_holder(get_batch_lsn()))
		first_failure_time = 0;
	else if (first_failure_time == 0)
		first_failure_time = GetCurrentTimestamp();
	if (was_unavailable && (has_input || first_failure_time == 0))
		request_input_assignment();
	return first_failure_time != 0 && !was_unavailable ? RETRY_MS : NO_TIMER;
}

void
discard_change_history(Mirror *mirror)
{
	end_deferral(mirror);
	discard_change(&mirror->input);
	set_buffer_start(&mirror->input.buffer, NOT_BUFFERED);
	mirror->records_change = false;
}

static TableEvents *
get_table_events(Oid relid)
{
	TableEvents *events;
	bool is_found;

	if (table_events == NULL)
		table_events =
			hash_create("freshet table events", 64,
		                &(HASHCTL){.keysize = sizeof(Oid), .entrysize = sizeof(TableEvents)},
		                HASH_ELEM | HASH_BLOBS);
	events = hash_search(table_events, &relid, HASH_ENTER, &is_found);
	if (!is_found)
		*events = (TableEvents){.relid = relid};
	return events;
}

void
record_truncation(Oid relid)
{
	TableEvents *events = get_table_events(relid);

	if (!is_truncated_often(relid) &&
	    get_elapsed_ms(events->truncation_time) > FREQUENT_TRUNCATION_MS)
		events->truncation_count = 0;
	events->truncation_count = Min(events->truncation_count + 1, FREQUENT_TRUNCATION_COUNT);
	events->truncation_time = GetCurrentTimestamp();
}

bool
is_truncated_often(Oid relid)
{
	const TableEvents *events = get_table_events(relid);

	return events->truncation_count == FREQUENT_TRUNCATION_COUNT &&
	       get_elapsed_ms(events->truncation_time) < TRUNCATION_EXPIRY_MS;
}

void
record_missing_old_row(Oid relid)
{
	get_table_events(relid)->has_missed_old_row = true;
}

bool
has_missed_old_row(Oid relid)
{
	return get_table_events(relid)->has_missed_old_row;
}
