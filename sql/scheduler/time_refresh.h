/* Decides when a continuous table whose result depends on now() is refreshed for that alone. */
#ifndef FRESHET_TIME_REFRESH_H
#define FRESHET_TIME_REFRESH_H

#include "sql/refresh/stream_table.h"

/* Returns true after next_time_refresh, or if a sync waits for an LSN after time_refresh_lsn. */
extern bool is_time_refresh_due(const StreamTable *table);
/* Schedules the next time-based refresh, after one that took `duration_ms`. */
extern void record_time_refresh(StreamTable *table, double duration_ms);

#endif
