/*
 * A fence is an empty transaction that the applier commits on request. Once a source database's
 * stream has delivered it, the engine has everything that had committed before the request.
 */
#ifndef FRESHET_FENCE_H
#define FRESHET_FENCE_H

#include "sql/util/shmem.h"

/* Requests a fence. Returns the current end of WAL, which every watermark then passes. */
extern XLogRecPtr request_fence(void);
/* Requests a fence after `lsn`, unless one has been requested already. */
extern void request_fence_after_lsn(XLogRecPtr lsn);

/* Copies the LSNs below from shared memory, so that they are constant during an applier call. */
extern void cache_sync_lsns(const ApplierSharedState *shared_state);
/* Returns the latest LSN that any caller of freshet.sync or refresh_stream_table waits for. */
extern XLogRecPtr get_sync_lsn(void);
/* Like get_sync_lsn, but only for the callers that name no stream table. */
extern XLogRecPtr get_sync_all_lsn(void);

#endif
