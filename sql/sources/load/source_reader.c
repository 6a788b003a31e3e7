#include "postgres.h"

#include "access/genam.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_index.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "proto/row_key.h"
#include "sql/sources/load/source_reader.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/storage/store.h"

bool
open_source_reader(SourceReader *reader, Leaf *leaf, RowCallback callback, void *context)
{
	*reader = (SourceReader){.leaf = leaf, .callback = callback, .context = context};
	/*
	 * Lock before taking the snapshot, or a concurrent rewrite would make the table appear empty.
	 */
	if (!ConditionalLockRelationOid(leaf->relid, AccessShareLock))
		return false;
	reader->table = try_table_open(leaf->relid, NoLock);
	if (reader->table != NULL)
		reader->snapshot = RegisterSnapshot(GetLatestSnapshot());
	return reader->table != NULL;
}

void
close_source_reader(SourceReader *reader)
{
	UnregisterSnapshot(reader->snapshot);
	table_close(reader->table, AccessShareLock);
}

bool
is_leaf_schema_unchanged(const SourceReader *reader)
{
	free_attr_map(reader->leaf);
	return get_attr_map(reader->leaf) != NULL &&
	       equal(get_row_key_columns(reader->table), reader->leaf->key);
}

/*
 * Returns `value` after a round trip through its text form. An array or a composite value has
 * several binary representations, and decoding the stream yields the canonical one. A value that is
 * used to look up rows must have that representation in the mirror too.
 */
static Datum
normalize_value(Codec *codec, Datum value)
{
	Oid output_function;
	bool is_varlena;

	getTypeOutputInfo(codec->type, &output_function, &is_varlena);
	return InputFunctionCall(&codec->function, OidOutputFunctionCall(output_function, value),
	                         codec->io_parameter, codec->typmod);
}

/*
 * Returns the indexes of the array, composite, range and multirange columns in the key, or among
 * all columns if there is no key.
 */
static List *
list_columns_to_normalize(const LeafAttrMap *attr_map)
{
	List *columns = NIL;

	foreach_int(column,
	            attr_map->key != NIL ? attr_map->key : make_index_range(attr_map->tupdesc->natts))
	{
		Oid type = attr_map->codecs[column].type;

		if (type_is_array(type) || type_is_rowtype(type) || type_is_range(type) ||
		    type_is_multirange(type))
			columns = lappend_int(columns, column);
	}
	return columns;
}

/* Returns the tuple in `slot` as a row of the leaf's attribute map, with its leaf columns set. */
static Row
make_leaf_row(const Leaf *leaf, TupleTableSlot *slot, const List *columns_to_normalize)
{
	const LeafAttrMap *attr_map = leaf->attr_map;
	Row row = make_null_row(attr_map->tupdesc->natts);

	foreach_int(attnum, attr_map->attnums)
		if (attnum > 0)
			row.values[foreach_current_index(attnum)] =
				slot_getattr(slot, attnum, &row.nulls[foreach_current_index(attnum)]);
	foreach_int(column, columns_to_normalize)
		if (!row.nulls[column])
			row.values[column] = normalize_value(&attr_map->codecs[column], row.values[column]);
	set_leaf_columns(leaf, row);
	return row;
}

/*
 * Passes the rows of `table_scan` or `index_scan`, whichever is not NULL, to the callback. Returns
 * false if the callback stopped it. Runs as the table's owner, because input functions may be
 * user-defined.
 */
static bool
read_scan_rows(SourceReader *reader, TableScanDesc table_scan, IndexScanDesc index_scan)
{
	TupleTableSlot *slot = table_slot_create(reader->table, NULL);
	List *columns_to_normalize = list_columns_to_normalize(reader->leaf->attr_map);
	MemoryContext scratch = create_scratch_context();
	SavedUserContext saved_user = switch_to_user(reader->table->rd_rel->relowner);
	bool should_continue = true;

	apply_wire_settings(GUC_ACTION_SAVE);
	while (should_continue &&
	       (table_scan ? table_scan_getnextslot(table_scan, ForwardScanDirection, slot)
	                   : index_getnext_slot(index_scan, ForwardScanDirection, slot)))
	{
		MemoryContext old_context = MemoryContextSwitchTo(scratch);

		CHECK_FOR_INTERRUPTS();
		should_continue = reader->callback(make_leaf_row(reader->leaf, slot, columns_to_normalize),
		                                   reader->context);
		MemoryContextSwitchTo(old_context);
		MemoryContextReset(scratch);
	}
	restore_user(saved_user);
	MemoryContextDelete(scratch);
	ExecDropSingleTupleTableSlot(slot);
	return should_continue;
}

bool
read_all_rows(SourceReader *reader)
{
	TableScanDesc scan = table_beginscan(reader->table, reader->snapshot, 0, NULL);
	bool is_complete = read_scan_rows(reader, scan, NULL);

	table_endscan(scan);
	return is_complete;
}

/*
 * Reads the rows that equal `key` in the first `column_count` index columns. With `is_after_key`,
 * the last of those columns must instead follow `key` in index order.
 */
static bool
read_key_range(SourceReader *reader, const Row *key, int column_count, bool is_after_key)
{
	Relation index = index_open(get_row_key_index(reader->table), AccessShareLock);
	IndexScanDesc scan = begin_index_scan(reader->table, index, reader->snapshot, column_count);
	ScanKeyData scan_keys[INDEX_MAX_KEYS];
	bool is_complete;

	for (int i = 0; i < column_count; i++)
	{
		StrategyNumber strategy = BTEqualStrategyNumber;

		if (is_after_key && i == column_count - 1)
			strategy = index->rd_indoption[i] & INDOPTION_DESC ? BTLessStrategyNumber
			                                                   : BTGreaterStrategyNumber;
		init_index_key(
			&scan_keys[i], index, i, strategy,
			key->values[find_int_index(reader->leaf->key, index->rd_index->indkey.values[i])]);
	}
	index_rescan(scan, scan_keys, column_count, NULL, 0);
	is_complete = read_scan_rows(reader, NULL, scan);
	index_endscan(scan);
	index_close(index, AccessShareLock);
	return is_complete;
}

/* Returns the number of key attributes of the index on the table's row key. */
static int
count_key_columns(const SourceReader *reader)
{
	Relation index = index_open(get_row_key_index(reader->table), AccessShareLock);
	int column_count = IndexRelationGetNumberOfKeyAttributes(index);

	index_close(index, AccessShareLock);
	return column_count;
}

bool
read_rows_after_key(SourceReader *reader, const Row *key)
{
	if (key == NULL)
		return read_key_range(reader, NULL, 0, false);
	for (int column_count = count_key_columns(reader); column_count > 0; column_count--)
		if (!read_key_range(reader, key, column_count, true))
			return false;
	return true;
}

bool
read_rows_with_key(SourceReader *reader, Row key)
{
	return read_key_range(reader, &key, count_key_columns(reader), false);
}
