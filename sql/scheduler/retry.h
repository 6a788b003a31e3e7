/* Decides when a stream table that has failed is tried again. */
#ifndef FRESHET_RETRY_H
#define FRESHET_RETRY_H

#include "sql/refresh/stream_table.h"

/* Extends the table's backoff. The failed work began at `start_time`. */
extern void delay_retry(StreamTable *table, bool is_transient, TimestampTz start_time);
/*
 * Returns true if the table's backoff has expired, or if freshet.sync waits for an LSN that is
 * later than the last attempt and that the table's watermark has reached.
 */
extern bool can_retry_table(const StreamTable *table);
/* Frees the plan, since the fix may change it, delays the retry, and stores a lasting error. */
extern void record_plan_failure(StreamTable *table, const ErrorData *error, TimestampTz start_time);

#endif
