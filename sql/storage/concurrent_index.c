/* Builds an index without blocking writes to its table. */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/storage.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "sql/storage/concurrent_index.h"
#include "sql/storage/locator.h"
#include "sql/util/catalog.h"
#include "sql/util/settings.h"

#define POLL_INTERVAL_US 2000

void
commit_and_start_transaction(void)
{
	SPI_commit();
	EnsurePortalSnapshotExists();
}

void
lock_table_for_index_build(Oid table)
{
	LockRelationOid(table, ShareUpdateExclusiveLock);
}

/*
 * Sets indisready and indisvalid of `index` to is_usable, and indcheckxmin to checks_xmin. With
 * indcheckxmin, the planner ignores the index under snapshots older than this transaction.
 */
static void
set_index_flags(Oid index, bool is_usable, bool checks_xmin)
{
	Relation catalog = table_open(IndexRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));
	Form_pg_index form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", index);
	form = (Form_pg_index) GETSTRUCT(tuple);
	form->indisready = form->indisvalid = is_usable;
	form->indcheckxmin = checks_xmin;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	CacheInvalidateRelcacheByRelid(form->indrelid);
	table_close(catalog, RowExclusiveLock);
}

/* Returns true if the first column of `index` is a locator whose value DDL can change. */
static bool
has_alterable_locator(Relation index)
{
	const FuncExpr *locator = index->rd_index->indkey.values[0] == 0
	                              ? linitial(RelationGetIndexExpressions(index))
	                              : NULL;

	if (locator == NULL || !IsA(locator, FuncExpr) ||
	    locator->funcid != get_extension_function("locator"))
		return false;
	return !is_locator_immutable(locator->args);
}

void
invalidate_locator_indexes(Oid table)
{
	Relation relation = table_open(table, AccessShareLock);

	foreach_oid(oid, RelationGetIndexList(relation))
	{
		Relation index = index_open(oid, AccessShareLock);

		if (index->rd_index->indisvalid && has_alterable_locator(index))
		{
			lock_table_for_index_build(table);
			set_index_flags(oid, false, false);
		}
		index_close(index, AccessShareLock);
	}
	table_close(relation, NoLock);
	CommandCounterIncrement();
}

/*
 * Removes from `vxids` the transactions that no longer hold a lock on `tag` that conflicts with
 * lock_mode. Returns the number that remain.
 */
static int
filter_lock_holders(const LOCKTAG *tag, LOCKMODE lock_mode, VirtualTransactionId *vxids,
                    int vxid_count)
{
	int holder_count, kept_count = 0;
	VirtualTransactionId *holders = GetLockConflicts(tag, lock_mode, &holder_count);

	for (int i = 0; i < vxid_count; i++)
		for (int k = 0; k < holder_count; k++)
			if (VirtualTransactionIdEquals(vxids[i], holders[k]))
			{
				vxids[kept_count++] = holders[k];
				break;
			}
	pfree(holders);
	return kept_count;
}

/*
 * Waits until the current holders of locks on `table` that conflict with lock_mode release them.
 * Unlike WaitForLockers, it does not wait for their transactions to end: one that only read the
 * table's size may be in freshet.sync(), waiting for this index.
 */
static void
wait_for_lock_holders(Oid table, LOCKMODE lock_mode)
{
	VirtualTransactionId *vxids;
	LOCKTAG tag;
	int vxid_count;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, table);
	vxids = GetLockConflicts(&tag, lock_mode, &vxid_count);
	while ((vxid_count = filter_lock_holders(&tag, lock_mode, vxids, vxid_count)) > 0)
	{
		pg_usleep(POLL_INTERVAL_US);
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Returns an invalid index on `key`, which it creates unless an interrupted build left one. Sets
 * *is_ready to its indisready. If that is false, the index is empty and writers do not maintain it.
 */
static Oid
prepare_index(Oid table, const IndexKey *key, bool *is_ready)
{
	Relation relation = table_open(table, AccessShareLock);
	Oid index = find_invalid_index(relation, key);

	table_close(relation, NoLock);
	*is_ready = false;
	if (!OidIsValid(index))
	{
		index = create_index(table, key, true);
		set_index_flags(index, false, false);
		return index;
	}
	LockRelationOid(table, ShareLock);
	relation = index_open(index, AccessExclusiveLock);
	*is_ready = relation->rd_index->indisready;
	if (!*is_ready)
		RelationTruncate(relation, 0);
	index_close(relation, NoLock);
	return index;
}

/* Returns true if any page of `table` has an LSN after `lsn`, or if `table` is not WAL-logged. */
static bool
is_tuple_modified_since(Oid table, XLogRecPtr lsn)
{
	Relation relation = table_open(table, AccessShareLock);
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	bool is_modified = !RelationNeedsWAL(relation);

	for (BlockNumber remaining = RelationGetNumberOfBlocks(relation); !is_modified && remaining > 0;
	     remaining--)
	{
		Buffer buffer =
			ReadBufferExtended(relation, MAIN_FORKNUM, remaining - 1, RBM_NORMAL, strategy);

		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		is_modified = BufferGetLSNAtomic(buffer) > lsn;
		UnlockReleaseBuffer(buffer);
		CHECK_FOR_INTERRUPTS();
	}
	FreeAccessStrategy(strategy);
	table_close(relation, NoLock);
	return is_modified;
}

/*
 * Builds `index` unless is_ready, then inserts the entries that the build missed. Commits. The
 * table had no writer at start_lsn, so validation is skipped for a new build if no page changed
 * since.
 */
static void
populate_index(Oid table, Oid index, bool is_ready, XLogRecPtr start_lsn)
{
	Snapshot snapshot;

	if (!is_ready)
	{
		index_concurrently_build(table, index);
		commit_and_start_transaction();
	}
	wait_for_lock_holders(table, ShareLock);
	if (is_ready || is_tuple_modified_since(table, start_lsn))
	{
		snapshot = RegisterSnapshot(GetTransactionSnapshot());
		validate_index(table, index, snapshot);
		UnregisterSnapshot(snapshot);
	}
	commit_and_start_transaction();
}

void
build_index_concurrently(Oid table, const IndexKey *key)
{
	LockRelId lock = {.relId = table, .dbId = MyDatabaseId};
	bool is_private = get_rel_namespace(table) == get_private_schema();
	XLogRecPtr start_lsn;
	bool is_ready;
	Oid index;

	if (get_rel_name(table) == NULL || has_index(table, key))
	{
		commit_and_start_transaction();
		return;
	}
	LockRelationIdForSession(&lock, ShareUpdateExclusiveLock);
	set_scoped_config("lock_timeout", "0");
	index = prepare_index(table, key, &is_ready);
	start_lsn = GetXLogInsertRecPtr();
	commit_and_start_transaction();
	populate_index(table, index, is_ready, start_lsn);
	/*
	 * The index lacks rows that only older snapshots see. Readers of a private table lock it before
	 * they take a snapshot, so wait for them. Other tables rely on indcheckxmin.
	 */
	if (is_private)
		wait_for_lock_holders(table, AccessExclusiveLock);
	set_index_flags(index, true, !is_private);
	commit_and_start_transaction();
	UnlockRelationIdForSession(&lock, ShareUpdateExclusiveLock);
}
