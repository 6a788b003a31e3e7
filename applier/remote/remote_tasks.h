/* Remote tasks: statements and loads that the engine asks the applier to run on a remote server. */
#ifndef FRESHET_APPLIER_REMOTE_TASKS_H
#define FRESHET_APPLIER_REMOTE_TASKS_H

#include "applier/remote/remote_state.h"

/*
 * Continues the running task, or starts one if receiver->has_remote_task. A TASK_SNAPSHOT returns
 * after at most one fetch, so that batches are applied in between; any other task runs to its end.
 * Returns false on failure.
 */
extern bool run_remote_task(Receiver *receiver);

#endif
