#include "postgres.h"

#include "utils/timestamp.h"

#include "sql/util/backoff.h"

#define MIN_DELAY_MS 100
#define DELAY_FACTOR 4

void
increase_backoff_delay(Backoff *backoff, TimestampTz start_time, int max_delay_ms)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 delay_ms = Min((int64) MIN_DELAY_MS << Min(backoff->failure_count, 16), max_delay_ms);

	backoff->failure_count++;
	backoff->retry_time =
		Max(TimestampTzPlusMilliseconds(now, delay_ms), now + DELAY_FACTOR * (now - start_time));
}

double
get_elapsed_ms(TimestampTz start_time)
{
	return (double) (GetCurrentTimestamp() - start_time) / 1000;
}
