/*
 * Maps positions in a remote stream to local fences and times, since LSNs of different servers
 * cannot be compared.
 */
#ifndef FRESHET_APPLIER_LSN_MAP_H
#define FRESHET_APPLIER_LSN_MAP_H

#include "applier/remote/remote_state.h"

/*
 * Appends `entry` to remote->lsn_map, with remote->last_fence as its fence. A full map has its
 * newest entry overwritten, whose waiters are then released at entry.lsn.
 */
extern void append_lsn_mapping(RemoteState *remote, LsnMapping entry);

/*
 * Returns the last entry at or before stream_lsn, and removes the entries before that one. Returns
 * a zeroed entry if there is none.
 */
extern LsnMapping advance_lsn_map(RemoteState *remote, XLogRecPtr stream_lsn);

/*
 * If receiver->requested_fence is new, commits a fence message on the remote server and adds it to
 * the LSN map. Returns false on failure.
 */
extern bool emit_remote_fence(Receiver *receiver);

#endif
