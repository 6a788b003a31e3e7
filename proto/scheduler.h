/* Short names for the message types of scheduler.proto. */
#ifndef FRESHET_PROTO_SCHEDULER_H
#define FRESHET_PROTO_SCHEDULER_H

#include "scheduler.pb-c.h"

typedef Freshet__SchedulerResult SchedulerResult;
typedef Freshet__SourceStatus SourceStatus;
typedef Freshet__Job Job;
typedef Freshet__TableJob TableJob;
typedef Freshet__StagingJob StagingJob;

/* `busy_workers` has a bit for each worker whose job has not ended. */
static inline bool
is_worker_busy(uint64 busy_workers, int worker)
{
	return (busy_workers >> worker & 1) != 0;
}

#endif
