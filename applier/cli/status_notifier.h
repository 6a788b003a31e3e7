/* The thread that notifies listeners of status changes. */
#ifndef FRESHET_APPLIER_STATUS_NOTIFIER_H
#define FRESHET_APPLIER_STATUS_NOTIFIER_H

/* Starts the thread, which runs until the process exits. `conninfo` must remain valid. */
extern void start_status_notifier(const char *conninfo);

#endif
