/* The main loop of a receiver whose stream is open. */
#ifndef FRESHET_APPLIER_BATCHING_H
#define FRESHET_APPLIER_BATCHING_H

#include "applier/stream/receiver_state.h"

/*
 * Applies batches from the open stream. Returns true once the receiver is outdated, or false on
 * failure.
 */
extern bool apply_stream(Receiver *receiver);

#endif
