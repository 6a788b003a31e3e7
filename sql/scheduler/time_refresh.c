#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/refresh/progress.h"
#include "sql/refresh/table_plan.h"
#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/time_refresh.h"
#include "sql/util/fence.h"

#define MIN_INTERVAL_MS 1000
/* The interval is at least this many times the duration of the refresh. */
#define DELAY_FACTOR 10

bool
is_time_refresh_due(const StreamTable *table)
{
	return depends_on_clock(table) &&
	       (GetCurrentTimestamp() >= table->scheduling->next_time_refresh ||
	        table->scheduling->time_refresh_lsn < Min(get_watermark_lsn(table), get_sync_lsn()));
}

void
record_time_refresh(StreamTable *table, double duration_ms)
{
	table->scheduling->next_time_refresh = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(), (int64) Max(MIN_INTERVAL_MS, DELAY_FACTOR * duration_ms));
	table->scheduling->time_refresh_lsn = get_watermark_lsn(table);
}
