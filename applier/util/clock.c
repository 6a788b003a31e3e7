/* Reads the monotonic clock. */
#include "postgres_fe.h"

#include <time.h>

#include "applier/util/clock.h"

int64
get_monotonic_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec / 1000;
}
