#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/refresh/progress.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/retry.h"
#include "sql/scheduler/scheduling.h"
#include "sql/util/fence.h"
#include "sql/util/subtransaction.h"

#define MAX_TRANSIENT_BACKOFF_MS 1000
#define MAX_ERROR_BACKOFF_MS 5000

void
delay_retry(StreamTable *table, bool is_transient, TimestampTz start_time)
{
	if (is_transient)
		increase_backoff_delay(&table->scheduling->backoff, GetCurrentTimestamp(),
		                       MAX_TRANSIENT_BACKOFF_MS);
	else
		increase_backoff_delay(&table->scheduling->backoff, start_time, MAX_ERROR_BACKOFF_MS);
}

bool
can_retry_table(const StreamTable *table)
{
	const SchedulingState *scheduling = table->scheduling;

	return scheduling->backoff.retry_time == 0 ||
	       GetCurrentTimestamp() >= scheduling->backoff.retry_time ||
	       (scheduling->job.watermark_lsn < get_sync_lsn() &&
	        get_sync_lsn() <= get_watermark_lsn(table));
}

void
record_plan_failure(StreamTable *table, const ErrorData *error, TimestampTz start_time)
{
	free_table_plan(table);
	table->scheduling->job.watermark_lsn = get_watermark_lsn(table);
	delay_retry(table, is_transient_error(error), start_time);
	if (is_transient_error(error))
		return;
	record_table_error(table, describe_error(error));
	save_table_state(table);
}
