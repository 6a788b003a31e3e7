/* The replication slot of a source database. */
#ifndef FRESHET_APPLIER_SLOT_H
#define FRESHET_APPLIER_SLOT_H

#include "applier/stream/receiver_state.h"

/* Drops replication slot `name` over `connection`, if it exists. Returns false on failure. */
extern bool drop_slot_if_exists(PGconn *connection, const char *name);

/* Drops the slot of `receiver`, local or remote. Returns false on failure. */
extern bool drop_receiver_slot(Receiver *receiver);

/*
 * Connects to `conninfo` and drops the slot and the publication called `name`. Returns false if the
 * slot remains. Failing to drop the publication, which an administrator may own, only logs a
 * warning.
 */
extern bool drop_remote_slot(const char *conninfo, const char *name);

/*
 * Connects receiver->stream, finds or creates its slot, and starts replication. Returns false on
 * failure.
 */
extern bool open_source_stream(Receiver *receiver);

#endif
