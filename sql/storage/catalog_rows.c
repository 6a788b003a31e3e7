/*
 * Writes the extension's catalog on behalf of SQL. The catalog is stored in materialized views,
 * which no publication includes. DML cannot modify those, so each has a plain view whose INSTEAD OF
 * trigger writes it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "sql/storage/store.h"
#include "sql/util/catalog.h"

/*
 * Sets *tid to the row of `storage` that has the key of `old`, or returns false if there is none.
 * The key is the leading columns, which the only index covers. A table with no index has one row.
 */
static bool
find_stored_row(Relation storage, TupleTableSlot *old, Snapshot snapshot, ItemPointer tid)
{
	List *indexes = RelationGetIndexList(storage);
	Oid index_oid = indexes != NIL ? linitial_oid(indexes) : InvalidOid;
	ScanKeyData keys[INDEX_MAX_KEYS];
	int key_count = 0;
	SysScanDesc scan;
	HeapTuple tuple;

	if (OidIsValid(index_oid))
	{
		Relation index = index_open(index_oid, AccessShareLock);

		key_count = IndexRelationGetNumberOfKeyAttributes(index);
		for (int i = 0; i < key_count; i++)
			init_index_key(&keys[i], index, i, BTEqualStrategyNumber, get_slot_row(old).values[i]);
		index_close(index, NoLock);
	}
	scan = systable_beginscan(storage, index_oid, key_count > 0, snapshot, key_count, keys);
	tuple = systable_getnext(scan);
	if (tuple != NULL)
		*tid = tuple->t_self;
	systable_endscan(scan);
	return tuple != NULL;
}

/*
 * Locks the row with the key of `old` and returns a copy of its latest version. Returns NULL if the
 * row was deleted, or was already modified by the current command.
 */
static HeapTuple
lock_stored_row(Relation storage, TupleTableSlot *old)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TupleTableSlot *slot = table_slot_create(storage, NULL);
	HeapTuple tuple = NULL;
	TM_FailureData failure;
	ItemPointerData tid;

	if (find_stored_row(storage, old, snapshot, &tid) &&
	    table_tuple_lock(storage, &tid, snapshot, slot, GetCurrentCommandId(true),
	                     LockTupleExclusive, LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
	                     &failure) == TM_Ok)
		tuple = ExecCopySlotHeapTuple(slot);
	ExecDropSingleTupleTableSlot(slot);
	UnregisterSnapshot(snapshot);
	return tuple;
}

/*
 * Updates `stored` in only the columns where `old` and `new` differ, which preserves a concurrent
 * update of the others. Returns the new tuple.
 */
static HeapTuple
update_stored_row(Relation storage, HeapTuple stored, Row old, Row new)
{
	TupleDesc tupdesc = RelationGetDescr(storage);
	bool *is_changed = palloc(tupdesc->natts * sizeof(bool));
	HeapTuple updated;

	for (int i = 0; i < tupdesc->natts; i++)
		is_changed[i] = !is_same_value(tupdesc, i, old, new);
	updated = heap_modify_tuple(stored, tupdesc, new.values, new.nulls, is_changed);
	CatalogTupleUpdate(storage, &stored->t_self, updated);
	return updated;
}

PG_FUNCTION_INFO_V1(freshet_write_catalog_row);

/* The INSTEAD OF trigger of the catalog views: applies the change to the view's storage. */
Datum
freshet_write_catalog_row(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger_data = (TriggerData *) fcinfo->context;
	Relation storage;
	HeapTuple row;

	/* pg_write_all_data passes the view's permission check. */
	if (!CALLED_AS_TRIGGER(fcinfo) || !superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		        errmsg("permission denied to write the catalog of extension \"freshet\""));
	storage = table_open(get_catalog_storage(RelationGetRelationName(trigger_data->tg_relation)),
	                     RowExclusiveLock);
	if (TRIGGER_FIRED_BY_INSERT(trigger_data->tg_event))
	{
		row = trigger_data->tg_trigtuple;
		CatalogTupleInsert(storage, heap_copytuple(row));
	}
	else if ((row = lock_stored_row(storage, trigger_data->tg_trigslot)) != NULL)
	{
		if (TRIGGER_FIRED_BY_DELETE(trigger_data->tg_event))
			CatalogTupleDelete(storage, &row->t_self);
		else
			row = update_stored_row(storage, row, get_slot_row(trigger_data->tg_trigslot),
			                        get_slot_row(trigger_data->tg_newslot));
	}
	table_close(storage, NoLock);
	return PointerGetDatum(row);
}
