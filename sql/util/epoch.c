#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/timestamp.h"

#include "sql/util/catalog.h"
#include "sql/util/epoch.h"
#include "sql/util/shmem.h"

/* The third field of the advisory lock that jobs share. shmem.c uses 0 for the applier's lock. */
#define JOB_LOCK_ID 1

static LOCKTAG
make_job_lock_tag(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, JOB_LOCK_ID, ENGINE_LOCK_KIND);
	return tag;
}

void
begin_epoch(void)
{
	TimestampTz epoch = GetCurrentTimestamp();
	LOCKTAG tag = make_job_lock_tag();

	lock_shared_state()->epoch = epoch;
	unlock_shared_state();
	if (LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL)
		return;
	query_catalog("SELECT pg_cancel_backend(pid) FROM pg_locks WHERE locktype = 'advisory'"
	              " AND (database, objid, objsubid::oid) = ($1, $2, $3)",
	              make_oid_arg(MyDatabaseId), make_oid_arg(JOB_LOCK_ID),
	              make_oid_arg(ENGINE_LOCK_KIND));
	LockAcquire(&tag, ExclusiveLock, false, false);
}

TimestampTz
get_epoch(void)
{
	return copy_shared_state().epoch;
}

bool
lock_epoch(TimestampTz epoch)
{
	LOCKTAG tag = make_job_lock_tag();

	LockAcquire(&tag, ShareLock, false, false);
	return get_epoch() == epoch;
}
