#include "postgres.h"

#include "access/xlog.h"
#include "storage/latch.h"

#include "sql/util/fence.h"

static XLogRecPtr sync_lsn;
static XLogRecPtr sync_all_lsn;

void
request_fence_after_lsn(XLogRecPtr lsn)
{
	ApplierSharedState *shared_state = lock_shared_state();
	Latch *latch = lsn > shared_state->requested_fence_lsn ? shared_state->fence_latch : NULL;

	shared_state->requested_fence_lsn = Max(shared_state->requested_fence_lsn, lsn);
	unlock_shared_state();
	if (latch != NULL)
		SetLatch(latch);
}

XLogRecPtr
request_fence(void)
{
	XLogRecPtr lsn = GetXLogInsertRecPtr();

	request_fence_after_lsn(lsn);
	return lsn;
}

void
cache_sync_lsns(const ApplierSharedState *shared_state)
{
	sync_lsn = shared_state->sync_lsn;
	sync_all_lsn = shared_state->sync_all_lsn;
}

XLogRecPtr
get_sync_lsn(void)
{
	return sync_lsn;
}

XLogRecPtr
get_sync_all_lsn(void)
{
	return sync_all_lsn;
}
