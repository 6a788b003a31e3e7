/* Exponential backoff between retries, and elapsed time. */
#ifndef FRESHET_BACKOFF_H
#define FRESHET_BACKOFF_H

#include "datatype/timestamp.h"

typedef struct Backoff
{
	int failure_count;
	TimestampTz retry_time; /* 0 if no retry is pending */
} Backoff;

/*
 * Records a failure. The delay doubles each time up to `max_delay_ms`, and is at least four times
 * as long as the failed work, which began at `start_time`.
 */
extern void increase_backoff_delay(Backoff *backoff, TimestampTz start_time, int max_delay_ms);
extern double get_elapsed_ms(TimestampTz start_time);

/* In place of a delay: nothing becomes due by time alone. */
#define NO_TIMER (-1)

/* Returns the shorter of two delays, either of which may be NO_TIMER. */
static inline int
choose_shorter_delay(int a_ms, int b_ms)
{
	return a_ms == NO_TIMER || (b_ms != NO_TIMER && b_ms < a_ms) ? b_ms : a_ms;
}

#endif
