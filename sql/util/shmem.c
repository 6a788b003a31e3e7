#include "postgres.h"

#include "miscadmin.h"
#include "storage/condition_variable.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/lock.h"
#include "storage/spin.h"

#include "proto/compat.h"
#include "proto/wire.h"
#include "sql/util/shmem.h"

#define MAX_APPLIERS 64

typedef struct SharedSegment
{
	slock_t mutex;
	ApplierSharedState entries[MAX_APPLIERS];
	ConditionVariable commit_conditions[MAX_APPLIERS];
} SharedSegment;

static SharedSegment *segment;

static void
initialize_segment(void *address)
{
	SharedSegment *new_segment = memset(address, 0, sizeof(SharedSegment));

	SpinLockInit(&new_segment->mutex);
	for (int i = 0; i < MAX_APPLIERS; i++)
		ConditionVariableInit(&new_segment->commit_conditions[i]);
}

/* Returns the entry of `database`, or NULL. InvalidOid finds a free entry. */
static ApplierSharedState *
find_database_entry(Oid database)
{
	for (int i = 0; i < MAX_APPLIERS; i++)
		if (segment->entries[i].database == database)
			return &segment->entries[i];
	return NULL;
}

/* Takes the mutex, and calls find_database_entry. */
static ApplierSharedState *
lock_database_entry(Oid database)
{
	bool is_found;

	if (segment == NULL)
		segment = GetNamedDSMSegment("freshet_" CppAsString2(FRESHET_FORMAT), sizeof(SharedSegment),
		                             initialize_segment, &is_found);
	SpinLockAcquire(&segment->mutex);
	return find_database_entry(database);
}

ApplierSharedState *
lock_shared_state(void)
{
	static ApplierSharedState dummy;
	ApplierSharedState *shared_state = lock_database_entry(MyDatabaseId);

	if (shared_state == NULL)
		dummy = (ApplierSharedState){0};
	return shared_state != NULL ? shared_state : &dummy;
}

void
unlock_shared_state(void)
{
	SpinLockRelease(&segment->mutex);
}

ApplierSharedState
copy_shared_state(void)
{
	ApplierSharedState copy = *lock_shared_state();

	unlock_shared_state();
	return copy;
}

/* A caller may wait before any applier has an entry, so the database's OID selects the variable. */
ConditionVariable *
get_commit_condition(void)
{
	copy_shared_state();
	return &segment->commit_conditions[MyDatabaseId % MAX_APPLIERS];
}

/* Clears the applier's fields. The entry becomes free unless it has an xmin holder. */
static void
clear_applier_state(ApplierSharedState *shared_state)
{
	dsm_handle xmin_holder = shared_state->xmin_holder;

	*shared_state = (ApplierSharedState){
		.database = xmin_holder != DSM_HANDLE_INVALID ? MyDatabaseId : InvalidOid,
		.xmin_holder = xmin_holder};
}

int
count_xmin_holders(void)
{
	int holder_count = 0;

	lock_shared_state();
	for (int i = 0; i < MAX_APPLIERS; i++)
		holder_count += segment->entries[i].xmin_holder != DSM_HANDLE_INVALID;
	unlock_shared_state();
	return holder_count;
}

void
unregister_xmin_holder(dsm_handle handle)
{
	ApplierSharedState *shared_state = lock_shared_state();

	if (shared_state->xmin_holder == handle)
		shared_state->xmin_holder = DSM_HANDLE_INVALID;
	if (shared_state->applier_pid == 0)
		clear_applier_state(shared_state);
	unlock_shared_state();
}

/* Exit callback. Clears the main backend's state, or clears the fence backend's latch. */
static void
unregister_backend(int code, Datum unused)
{
	ApplierSharedState *shared_state = lock_shared_state();

	if (shared_state->applier_pid == MyProcPid)
		clear_applier_state(shared_state);
	else if (shared_state->fence_latch == MyLatch)
		shared_state->fence_latch = NULL;
	unlock_shared_state();
}

static void
register_exit_callback(void)
{
	static bool is_registered;

	if (!is_registered)
		before_shmem_exit(unregister_backend, 0);
	is_registered = true;
}

bool
try_lock_engine(bool is_session_lock)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, 0, ENGINE_LOCK_KIND);
	/* The lock alone is not enough, since users' code can call pg_advisory_unlock_all. */
	return copy_shared_state().applier_pid == 0 &&
	       LockAcquire(&tag, ExclusiveLock, is_session_lock, true) != LOCKACQUIRE_NOT_AVAIL;
}

void
register_applier(void)
{
	ApplierSharedState *shared_state;

	if (!try_lock_engine(true))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
		        errmsg("another applier is serving this database"));
	register_exit_callback();
	shared_state = lock_database_entry(MyDatabaseId);
	if (shared_state == NULL)
		shared_state = find_database_entry(InvalidOid);
	if (shared_state != NULL)
		*shared_state = (ApplierSharedState){.database = MyDatabaseId,
		                                     .applier_pid = MyProcPid,
		                                     .start_time = MyStartTimestamp,
		                                     .xmin_holder = shared_state->xmin_holder};
	unlock_shared_state();
	if (shared_state == NULL)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
		        errmsg("a server can have at most %d appliers", MAX_APPLIERS));
}

void
register_fence_backend(void)
{
	register_exit_callback();
	lock_shared_state()->fence_latch = MyLatch;
	unlock_shared_state();
}

void
submit_sync_request(SyncRequest request)
{
	ApplierSharedState *shared_state = lock_shared_state();

	shared_state->sync_lsn = Max(shared_state->sync_lsn, request.lsn);
	if (!OidIsValid(request.table))
		shared_state->sync_all_lsn = Max(shared_state->sync_all_lsn, request.lsn);
	for (int i = 0; OidIsValid(request.table) && i < MAX_REQUESTS; i++)
	{
		SyncRequest *slot = &shared_state->requests[i];

		if (OidIsValid(slot->table) && slot->table != request.table)
			continue;
		*slot = (SyncRequest){.table = request.table,
		                      .must_recompute = slot->must_recompute || request.must_recompute,
		                      .lsn = Max(slot->lsn, request.lsn),
		                      .reload_lsn = Max(slot->reload_lsn, request.reload_lsn)};
		break;
	}
	unlock_shared_state();
}
