/* Opening, heartbeats and closing of a remote source database. */
#ifndef FRESHET_APPLIER_REMOTE_SOURCE_H
#define FRESHET_APPLIER_REMOTE_SOURCE_H

#include "applier/remote/remote_state.h"

/*
 * Creates receiver->remote, and polls and applies the remote catalog. Returns false on failure. The
 * caller must call close_remote_source in either case.
 */
extern bool open_remote_source(Receiver *receiver);

/*
 * Polls the catalog, sets *end_of_wal to the remote WAL flush position, adds that to the LSN map
 * unless it is half full, and records health statistics in the engine. Returns false on failure.
 */
extern bool run_remote_heartbeat(Receiver *receiver, XLogRecPtr *end_of_wal);

/* Closes the connections of receiver->remote and frees it, if it is not NULL. */
extern void close_remote_source(Receiver *receiver);

#endif
