/* The monotonic clock. The applier's times, deadlines and durations are in microseconds. */
#ifndef FRESHET_APPLIER_CLOCK_H
#define FRESHET_APPLIER_CLOCK_H

#define MILLISECOND INT64CONST(1000)
#define SECOND (1000 * MILLISECOND)

/* Returns the time of CLOCK_MONOTONIC, in microseconds. */
extern int64 get_monotonic_time(void);

#endif
