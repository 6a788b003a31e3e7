/*
 * The state that backends share with their database's applier. It is in a dynamic shared memory
 * segment, so the library needs no preloading.
 */
#ifndef FRESHET_SHMEM_H
#define FRESHET_SHMEM_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "storage/condition_variable.h"
#include "storage/dsm_impl.h"
#include "storage/latch.h"

/* The last field of the engine's advisory lock tags, which pg_advisory_lock cannot produce. */
#define ENGINE_LOCK_KIND 'F'

#define MAX_REQUESTS 4

/* A caller's request for one table. The caller repeats it while it waits, so it may be dropped. */
typedef struct SyncRequest
{
	Oid table;
	bool must_recompute;
	XLogRecPtr lsn;
	XLogRecPtr reload_lsn; /* if set, the table's sources must be loaded again after this LSN */
} SyncRequest;

/* Since the applier started. */
typedef struct ApplierCounters
{
	int64 batches;
	int64 rows_decoded;
	int64 poll_microseconds; /* of the last batch */
	int64 cost_cache_capacity;
	int64 cost_cache_hits;
	int64 cost_cache_misses;
	int64 cost_cache_collisions;
} ApplierCounters;

typedef struct ApplierSharedState
{
	Oid database;
	int applier_pid; /* of the main backend, or 0 */
	TimestampTz start_time;
	TimestampTz epoch; /* see epoch.h */
	bool allows_unlimited_wal;
	Latch *fence_latch; /* of the backend that commits fences */
	dsm_handle cost_cache;
	dsm_handle xmin_holder; /* its segment, which outlives the applier */

	/* Written by the main backend. */
	XLogRecPtr watermark_lsn; /* the committed minimum over all source databases */
	TimestampTz as_of;        /* of the local watermark */
	XLogRecPtr received_lsn;  /* the local stream has no unapplied change up to here */
	bool all_in_main_lane;    /* so every continuous table has reached watermark_lsn */
	uint32 commit_count;
	ApplierCounters counters;

	/* Written by those who wait. See fence.h. */
	XLogRecPtr requested_fence_lsn;
	XLogRecPtr sync_lsn;
	XLogRecPtr sync_all_lsn;
	SyncRequest requests[MAX_REQUESTS];
} ApplierSharedState;

/* Returns a copy of this database's state, which is zeros if it has no applier or xmin holder. */
extern ApplierSharedState copy_shared_state(void);
/* Takes a spinlock, and returns this database's state, or a dummy if it has no applier. */
extern ApplierSharedState *lock_shared_state(void);
extern void unlock_shared_state(void);

/* Takes the lock that excludes an applier. Returns false, without waiting, if one is running. */
extern bool try_lock_engine(bool is_session_lock);
/* These make this backend the main backend, or the one that commits fences, until it exits. */
extern void register_applier(void);
extern void register_fence_backend(void);

/* Returns the number of databases that have an xmin holder. */
extern int count_xmin_holders(void);
/* Clears xmin_holder if it equals `handle`. */
extern void unregister_xmin_holder(dsm_handle handle);

/* Publishes `request`. With no table, it is for all continuous ones. */
extern void submit_sync_request(SyncRequest request);
/* Returns the condition variable that is signaled after each commit of the main backend. */
extern ConditionVariable *get_commit_condition(void);

#endif
