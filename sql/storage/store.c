/* Scans and modifies one table through the table access method. */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "funcapi.h"

#include "proto/compat.h"
#include "sql/storage/store.h"
#include "sql/util/catalog.h"

/* Decoding fewer writes than this costs less than calling can_set_skip_origin. */
#define SKIP_ORIGIN_MIN_WRITES 32

/* Opens the index on store->key and begins an equality scan. Raises an error if it is missing. */
static void
open_key_index(Store *store)
{
	Oid index = find_index(store->table, store->key);
	int key_count;

	if (!OidIsValid(index))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
		        errmsg("could not find the index that Freshet maintains on table \"%s\"",
		               RelationGetRelationName(store->table)));
	store->locator =
		create_locator(store->tupdesc, store->key->has_locator ? store->key->locator_columns
	                                                           : store->key->ordered_columns);
	store->index = index_open(index, AccessShareLock);
	key_count = store->key->has_locator + list_length(store->key->ordered_columns);
	store->scan_keys = palloc(key_count * sizeof(ScanKeyData));
	for (int i = 0; i < key_count; i++)
		init_index_key(&store->scan_keys[i], store->index, i, BTEqualStrategyNumber, 0);
	store->index_scan =
		begin_index_scan(store->table, store->index, store->estate->es_snapshot, key_count);
}

/*
 * Sets store->tupdesc, and the state for converting rows if the table has dropped columns or an
 * overflow column.
 */
static void
init_column_mapping(Store *store, bool is_private)
{
	store->tupdesc = RelationGetDescr(store->table);
	store->overflow = get_overflow_tupdesc(store->table);
	for (int i = 0; !is_private && store->live_columns == NIL && i < store->tupdesc->natts; i++)
		if (TupleDescAttr(store->tupdesc, i)->attisdropped)
			store->live_columns = make_row_expressions(store->table);
	if (store->live_columns == NIL && store->overflow == NULL)
		return;
	store->tupdesc = get_row_tupdesc(store->table);
	store->row_buffer = make_null_row(store->tupdesc->natts);
	store->row_context =
		AllocSetContextCreate(store->estate->es_query_cxt, "freshet row", ALLOCSET_DEFAULT_SIZES);
}

Store *
open_store_as_of(Oid table, const IndexKey *key, Snapshot snapshot)
{
	Store *store = palloc0(sizeof(Store));
	EState *estate = CreateExecutorState();
	bool is_private;

	CommandCounterIncrement();
	store->table = table_open(table, RowExclusiveLock);
	is_private = RelationGetNamespace(store->table) == get_private_schema();
	store->key = key;
	store->has_skip_origin = is_private;
	store->estate = estate;
	init_column_mapping(store, is_private);
	estate->es_snapshot =
		RegisterSnapshot(snapshot != InvalidSnapshot ? snapshot : GetTransactionSnapshot());
	estate->es_output_cid = GetCurrentCommandId(true);
	store->target = makeNode(ResultRelInfo);
	InitResultRelInfo(store->target, store->table, 0, NULL, 0);
	estate->es_opened_result_relations = list_make1(store->target);
	ExecOpenIndices(store->target, false);
	store->triggers = create_trigger_state(store->target, estate);
	store->current = table_slot_create(store->table, &estate->es_tupleTable);
	store->update_slot = table_slot_create(store->table, &estate->es_tupleTable);
	AfterTriggerBeginQuery();
	if (key != NULL)
		open_key_index(store);
	return store;
}

Store *
open_store(Oid table, const IndexKey *key)
{
	return open_store_as_of(table, key, InvalidSnapshot);
}

static void
end_table_scan(Store *store)
{
	if (store->table_scan != NULL)
		table_endscan(store->table_scan);
	store->table_scan = NULL;
}

/*
 * Prepares to write one row: sets the skip origin if allowed, and switches to the executor's memory
 * context. Returns the previous context, for end_write.
 */
static MemoryContext
begin_write(Store *store)
{
	CHECK_FOR_INTERRUPTS();
	ResetPerTupleExprContext(store->estate);
	if (++store->write_count == SKIP_ORIGIN_MIN_WRITES && !store->has_skip_origin)
		store->has_skip_origin = can_set_skip_origin(store->target);
	if (store->has_skip_origin)
		set_skip_origin();
	return MemoryContextSwitchTo(store->estate->es_query_cxt);
}

static void
end_write(MemoryContext old_context)
{
	clear_skip_origin();
	MemoryContextSwitchTo(old_context);
}

void
close_store(Store *store)
{
	if (store->multi_insert != NULL)
	{
		MemoryContext old_context = begin_write(store);

		end_multi_insert(store->multi_insert);
		end_write(old_context);
	}
	end_table_scan(store);
	if (store->range_scan != NULL)
		index_endscan(store->range_scan);
	if (store->index != NULL)
	{
		index_endscan(store->index_scan);
		index_close(store->index, AccessShareLock);
	}
	end_trigger_statements(store->triggers);
	AfterTriggerEndQuery(store->estate);
	ExecResetTupleTable(store->estate->es_tupleTable, false);
	ExecCloseResultRelations(store->estate);
	UnregisterSnapshot(store->estate->es_snapshot);
	FreeExecutorState(store->estate);
	table_close(store->table, NoLock);
	CommandCounterIncrement();
}

void
init_index_key(ScanKey key, Relation index, int column, StrategyNumber strategy, Datum value)
{
	Oid type = index->rd_opcintype[column];
	Oid operator= get_opfamily_member(index->rd_opfamily[column], type, type, (int16) strategy);

	ScanKeyEntryInitialize(key, 0, (AttrNumber) (column + 1), strategy, InvalidOid,
	                       index->rd_indcollation[column], get_opcode(operator), value);
}

/*
 * Restarts the index scan at the key of `row`. With is_last_column_free, the last ordered column
 * matches any non-null value.
 */
static void
rescan_key_index(Store *store, Row row, bool is_last_column_free, ScanDirection direction)
{
	ScanKey key = store->scan_keys;

	end_table_scan(store);
	if (store->key->has_locator)
		(key++)->sk_argument = Int64GetDatum(compute_locator(store->locator, row));
	foreach_int(column, store->key->ordered_columns)
	{
		if (is_last_column_free && column == llast_int(store->key->ordered_columns))
			key->sk_flags = SK_ISNULL | SK_SEARCHNOTNULL;
		else
		{
			key->sk_argument = row.values[column];
			key->sk_flags = row.nulls[column] ? SK_ISNULL | SK_SEARCHNULL : 0;
		}
		key++;
	}
	store->direction = direction;
	store->current_scan = store->index_scan;
	index_rescan(store->index_scan, store->scan_keys, (int) (key - store->scan_keys), NULL, 0);
}

void
seek_key(Store *store, Row row)
{
	rescan_key_index(store, row, false, ForwardScanDirection);
}

void
seek_key_backward(Store *store, Row row)
{
	rescan_key_index(store, row, false, BackwardScanDirection);
}

void
seek_key_in_order(Store *store, Row row, ScanDirection direction)
{
	rescan_key_index(store, row, true, direction);
}

static void
begin_range_scan(Store *store)
{
	MemoryContext old_context = MemoryContextSwitchTo(store->estate->es_query_cxt);

	init_index_key(&store->range_keys[0], store->index, 0, BTGreaterEqualStrategyNumber, 0);
	init_index_key(&store->range_keys[1], store->index, 0, BTLessEqualStrategyNumber, 0);
	store->range_scan = begin_index_scan(store->table, store->index, store->estate->es_snapshot,
	                                     lengthof(store->range_keys));
	MemoryContextSwitchTo(old_context);
}

void
seek_key_range(Store *store, Datum min_value, Datum max_value)
{
	end_table_scan(store);
	if (store->range_scan == NULL)
		begin_range_scan(store);
	store->range_keys[0].sk_argument = min_value;
	store->range_keys[1].sk_argument = max_value;
	store->direction = ForwardScanDirection;
	store->current_scan = store->range_scan;
	index_rescan(store->range_scan, store->range_keys, lengthof(store->range_keys), NULL, 0);
}

void
seek_block_range(Store *store, BlockNumber first_block, BlockNumber last_block)
{
	ItemPointerData min_tid, max_tid;

	ItemPointerSet(&min_tid, first_block, FirstOffsetNumber);
	ItemPointerSet(&max_tid, last_block, MaxOffsetNumber);
	end_table_scan(store);
	store->table_scan =
		table_beginscan_tidrange(store->table, store->estate->es_snapshot, &min_tid, &max_tid);
}

void
seek_all_rows(Store *store)
{
	end_table_scan(store);
	store->table_scan = table_beginscan(store->table, store->estate->es_snapshot, 0, NULL);
}

/*
 * Fills store->row_buffer with the flat columns of `stored` and the fields of its overflow column.
 */
static void
deform_overflow_value(Store *store, Row stored)
{
	int flat_count = store->tupdesc->natts - store->overflow->natts;
	MemoryContext old_context;
	HeapTupleData overflow_tuple = {0};

	MemoryContextReset(store->row_context);
	old_context = MemoryContextSwitchTo(store->row_context);
	overflow_tuple.t_data = DatumGetHeapTupleHeader(stored.values[flat_count]);
	overflow_tuple.t_len = HeapTupleHeaderGetDatumLength(overflow_tuple.t_data);
	MemoryContextSwitchTo(old_context);
	copy_row_values(store->row_buffer, stored, flat_count);
	heap_deform_tuple(&overflow_tuple, store->overflow, store->row_buffer.values + flat_count,
	                  store->row_buffer.nulls + flat_count);
}

/* Fills `slot` with the flat columns of `row` and an overflow value made of its other columns. */
static void
form_overflow_value(const Store *store, TupleTableSlot *slot, Row row)
{
	int flat_count = store->tupdesc->natts - store->overflow->natts;
	MemoryContext old_context = MemoryContextSwitchTo(GetPerTupleMemoryContext(store->estate));

	copy_row_values((Row){slot->tts_values, slot->tts_isnull}, row, flat_count);
	slot->tts_values[flat_count] = HeapTupleGetDatum(
		heap_form_tuple(store->overflow, row.values + flat_count, row.nulls + flat_count));
	slot->tts_isnull[flat_count] = false;
	MemoryContextSwitchTo(old_context);
}

/* Advances the active scan into store->current. Returns false at the end of the scan. */
static bool
fetch_next_slot(Store *store)
{
	if (store->table_scan == NULL)
		return index_getnext_slot(store->current_scan, store->direction, store->current);
	if (store->table_scan->rs_flags & SO_TYPE_TIDRANGESCAN)
		return table_scan_getnextslot_tidrange(store->table_scan, ForwardScanDirection,
		                                       store->current);
	return table_scan_getnextslot(store->table_scan, ForwardScanDirection, store->current);
}

bool
fetch_next_row(Store *store, Row *row)
{
	/* The scan retains memory that it allocates, and callers run in short-lived contexts. */
	MemoryContext old_context = MemoryContextSwitchTo(store->estate->es_query_cxt);
	bool has_row = fetch_next_slot(store);

	MemoryContextSwitchTo(old_context);
	CHECK_FOR_INTERRUPTS();
	if (!has_row)
		return false;
	*row = get_slot_row(store->current);
	foreach_ptr(Var, column, store->live_columns)
	{
		store->row_buffer.values[foreach_current_index(column)] = row->values[column->varattno - 1];
		store->row_buffer.nulls[foreach_current_index(column)] = row->nulls[column->varattno - 1];
	}
	if (store->overflow != NULL)
		deform_overflow_value(store, *row);
	if (store->live_columns != NIL || store->overflow != NULL)
		*row = store->row_buffer;
	return true;
}

/* Stores `row` in `slot` as a virtual tuple with the table's attributes. */
static void
fill_slot(const Store *store, TupleTableSlot *slot, Row row)
{
	if (store->overflow != NULL)
		form_overflow_value(store, slot, row);
	else if (store->live_columns == NIL)
		copy_row_values((Row){slot->tts_values, slot->tts_isnull}, row, store->tupdesc->natts);
	else
		memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	foreach_ptr(Var, column, store->live_columns)
	{
		slot->tts_values[column->varattno - 1] = row.values[foreach_current_index(column)];
		slot->tts_isnull[column->varattno - 1] = row.nulls[foreach_current_index(column)];
	}
	ExecStoreVirtualTuple(slot);
}

void
insert_store_row(Store *store, Row row)
{
	TransitionCaptureState *transition_tables =
		begin_trigger_statement(store->triggers, CMD_INSERT);
	MemoryContext old_context = begin_write(store);

	if (store->multi_insert == NULL)
		store->multi_insert = create_multi_insert(store->target, store->estate, transition_tables);
	fill_slot(store, get_multi_insert_slot(store->multi_insert), row);
	if (add_multi_insert_row(store->multi_insert))
		flush_multi_insert(store->multi_insert);
	end_write(old_context);
}

/* ExecSimpleRelationUpdate accepts neither a materialized view nor transition tables. */
void
update_current_row(Store *store, Row row)
{
	TransitionCaptureState *transition_tables =
		begin_trigger_statement(store->triggers, CMD_UPDATE);
	MemoryContext old_context = begin_write(store);
	ItemPointer old_tid = &store->current->tts_tid;
	List *deferred_indexes = NIL;
	IndexUpdates index_updates;

	CheckCmdReplicaIdentity(store->table, CMD_UPDATE);
	fill_slot(store, ExecClearTuple(store->update_slot), row);
	record_updated_columns(store->triggers, store->current, store->update_slot);
	if (RelationGetDescr(store->table)->constr != NULL)
		ExecConstraints(store->target, store->update_slot, store->estate);
	simple_table_tuple_update(store->table, old_tid, store->update_slot, store->estate->es_snapshot,
	                          &index_updates);
	if (index_updates)
		deferred_indexes =
			update_index_entries(store->target, store->update_slot, store->estate, index_updates);
	ExecARUpdateTriggers(store->estate, store->target, NULL, NULL, old_tid, NULL,
	                     store->update_slot, deferred_indexes, transition_tables, false);
	list_free(deferred_indexes);
	end_write(old_context);
}

void
delete_current_row(Store *store)
{
	TransitionCaptureState *transition_tables =
		begin_trigger_statement(store->triggers, CMD_DELETE);
	MemoryContext old_context = begin_write(store);
	ItemPointer old_tid = &store->current->tts_tid;

	CheckCmdReplicaIdentity(store->table, CMD_DELETE);
	simple_table_tuple_delete(store->table, old_tid, store->estate->es_snapshot);
	ExecARDeleteTriggers(store->estate, store->target, old_tid, NULL, transition_tables, false);
	end_write(old_context);
}

void
upsert_catalog_row(const char *table_name, int key_column_count, Row row)
{
	Store *store = open_store(get_catalog_storage(table_name),
	                          make_column_index_key(make_index_range(key_column_count)));
	Row stored;

	store->has_skip_origin = true;
	seek_key(store, row);
	(fetch_next_row(store, &stored) ? update_current_row : insert_store_row)(store, row);
	close_store(store);
}

void
update_catalog_row(const char *table_name, Oid key, const ColumnValue *columns)
{
	Store *store =
		open_store(get_catalog_storage(table_name), make_column_index_key(list_make1_int(0)));
	Row row = make_null_row(store->tupdesc->natts), stored;

	store->has_skip_origin = true;
	seek_key(store, (Row){&(Datum){ObjectIdGetDatum(key)}, &(bool){false}});
	if (fetch_next_row(store, &stored))
	{
		copy_row_values(row, stored, store->tupdesc->natts);
		for (const ColumnValue *column = columns; column->name != NULL; column++)
		{
			int column_index = attnameAttNum(store->table, column->name, false) - 1;

			row.values[column_index] = column->value.value;
			row.nulls[column_index] = column->value.isnull;
		}
		update_current_row(store, row);
	}
	close_store(store);
}
