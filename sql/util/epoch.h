/*
 * An epoch is one lifetime of the main backend's state. Each job carries the epoch that dispatched
 * it, so that a job from discarded state cannot write the catalog that the new state has cached.
 */
#ifndef FRESHET_EPOCH_H
#define FRESHET_EPOCH_H

#include "datatype/timestamp.h"

/* Starts a new epoch in the main backend. Cancels the jobs of earlier ones, and waits for them. */
extern void begin_epoch(void);
extern TimestampTz get_epoch(void);
/* Blocks begin_epoch until this transaction ends. Returns false if `epoch` is already over. */
extern bool lock_epoch(TimestampTz epoch);

#endif
