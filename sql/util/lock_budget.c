/* Counts this backend's heavyweight locks against its lock budget. */
#include "postgres.h"

#include "access/twophase.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/lock.h"
#include "storage/proc.h"

#include "proto/compat.h"
#include "sql/util/lock_budget.h"

/*
 * Fraction of the budget reserved for uncounted locks: fast-path locks and those of the next step.
 */
#define RESERVED_FRACTION 0.25

int
get_lock_budget(void)
{
	return (int) ((int64) max_locks_per_xact * (MaxBackends + max_prepared_xacts) / 8);
}

/* Returns this backend's locks in the shared lock table, counting each mode as pg_locks does. */
static int
count_held_locks(void)
{
	int lock_count = 0;

	for (int partition = 0; partition < NUM_LOCK_PARTITIONS; partition++)
	{
		typeof(get_lock_list_head(partition)) head = get_lock_list_head(partition);

		if (head->next == head)
			continue;
		LWLockAcquire(LockHashPartitionLockByIndex(partition), LW_SHARED);
		for (typeof(head) link = head->next; link != NULL && link != head; link = link->next)
			lock_count += pg_popcount32(
				((PROCLOCK *) ((char *) link - offsetof(PROCLOCK, procLink)))->holdMask);
		LWLockRelease(LockHashPartitionLockByIndex(partition));
	}
	return lock_count;
}

bool
has_lock_budget(int lock_count)
{
	return count_held_locks() + lock_count <= get_lock_budget() * (1 - RESERVED_FRACTION);
}
