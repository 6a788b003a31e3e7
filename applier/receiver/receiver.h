/* Starts and frees receiver threads. */
#ifndef FRESHET_APPLIER_RECEIVER_H
#define FRESHET_APPLIER_RECEIVER_H

#include "applier/stream/receiver_state.h"

/*
 * Starts a thread for source_db, and returns its state. target_conninfo and main_wakeup_pipe must
 * outlive it.
 */
extern Receiver *start_receiver(Oid source_db, const char *target_conninfo,
                                const WakeupPipe *main_wakeup_pipe);

/* Joins the thread, which must have set has_ended, and frees `receiver`. */
extern void free_receiver(Receiver *receiver);

#endif
