/*
 * A change buffer is a private table with the input's columns, followed by
 *
 *   serial        the input's serial after the change that the row belongs to
 *   action        D or I; an UPDATE is a D followed by an I
 *   changed_cols  the same bitmask on both rows of an UPDATE, and otherwise NULL
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "sql/storage/change_buffer.h"
#include "sql/storage/private_table.h"
#include "sql/storage/relation_size.h"
#include "sql/storage/store.h"
#include "sql/util/backoff.h"
#include "sql/util/catalog.h"
#include "sql/util/lock_budget.h"
#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

#define MIN_AUTOMATIC_LIMIT 1000000
#define MAX_TRIM_MS 10
#define MIN_PAGES_TO_TRUNCATE 64

/* Offsets from the end of the input's columns. */
enum
{
	SERIAL,
	ACTION,
	CHANGED_COLS,
	METADATA_COLUMN_COUNT
};

typedef struct BufferWriter
{
	Sink sink;
	TupleDesc change_tupdesc;
	const List *key;
	Store *store;
	int column_count; /* of the input */
	Row row;
	/* A deleted row, deferred until the next row shows whether the two are an UPDATE. */
	Row deleted_row;
	MemoryContext deleted_row_context;
} BufferWriter;

static IndexKey *
make_serial_index_key(int buffer_column_count)
{
	return make_column_index_key(
		list_make1_int(buffer_column_count - METADATA_COLUMN_COUNT + SERIAL));
}

static int
count_buffer_columns(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	int column_count = get_row_tupdesc(table)->natts;

	table_close(table, NoLock);
	return column_count;
}

void
read_buffer_state(ChangeBuffer *buffer, Snapshot snapshot)
{
	List *rows = query_catalog_as_of(
		snapshot, "SELECT storage, starts_after FROM freshet.buffer WHERE input = $1",
		make_oid_arg(buffer->input_relid));
	const Row *row = rows != NIL ? linitial(rows) : NULL;

	buffer->relid = row != NULL ? DatumGetObjectId(row->values[0]) : InvalidOid;
	buffer->start_serial = row != NULL ? DatumGetInt64(row->values[1]) : NOT_BUFFERED;
}

/* Creates the private table, index and catalog row of a ChangeBuffer, and sets its relid. */
static void
create_buffer_table(void *argument)
{
	static const char *const names[] = {
		[SERIAL] = "serial", [ACTION] = "action", [CHANGED_COLS] = "changed_cols"};
	ChangeBuffer *buffer = argument;
	Relation input;
	TupleDesc tupdesc;

	limit_lock_waits();
	input = table_open(buffer->input_relid, AccessShareLock);
	tupdesc = make_tupdesc(list_concat(make_row_expressions(input),
	                                   list_make3(makeNullConst(INT8OID, -1, InvalidOid),
	                                              makeNullConst(CHAROID, -1, InvalidOid),
	                                              makeNullConst(BYTEAOID, -1, InvalidOid))));
	table_close(input, AccessShareLock);
	for (int i = 0; i < METADATA_COLUMN_COUNT; i++)
		namestrcpy(&TupleDescAttr(tupdesc, tupdesc->natts - METADATA_COLUMN_COUNT + i)->attname,
		           names[i]);
	buffer->relid = create_private_table(buffer->input_relid, "buffer", tupdesc, false);
	ensure_index(buffer->relid, make_serial_index_key(tupdesc->natts));
	query_catalog("INSERT INTO freshet.buffer VALUES ($1, $2, $3)",
	              make_oid_arg(buffer->input_relid), make_oid_arg(buffer->relid),
	              make_int8_arg(NOT_BUFFERED));
}

ErrorData *
ensure_change_buffer(ChangeBuffer *buffer)
{
	ErrorData *error =
		OidIsValid(buffer->relid) ? NULL : run_in_subtransaction(create_buffer_table, buffer);

	if (error != NULL)
		buffer->relid = InvalidOid;
	return error;
}

void
drop_change_buffer(ChangeBuffer *buffer)
{
	if (OidIsValid(buffer->relid))
		query_catalog("DELETE FROM freshet.buffer WHERE input = $1",
		              make_oid_arg(buffer->input_relid));
	buffer->relid = InvalidOid;
	buffer->start_serial = NOT_BUFFERED;
}

void
set_buffer_start(ChangeBuffer *buffer, int64 start_serial)
{
	if (buffer->start_serial == start_serial || !OidIsValid(buffer->relid))
		return;
	buffer->start_serial = start_serial;
	if (buffer->trimmed_serial == NOT_BUFFERED)
		buffer->trimmed_serial = 0;
	query_catalog("UPDATE freshet.buffer SET starts_after = $2 WHERE input = $1",
	              make_oid_arg(buffer->input_relid), make_int8_arg(start_serial));
}

/* The automatic limit is the input's row count, beyond which recomputing is cheaper. */
int64
get_buffer_limit(const ChangeBuffer *buffer, int64 serial)
{
	int64 row_count = 0;

	if (settings.change_buffer_limit > 0)
		return settings.change_buffer_limit;
	if (serial - buffer->start_serial > MIN_AUTOMATIC_LIMIT)
		row_count = (int64) estimate_source_rows(list_make1_oid(buffer->counted_relid));
	return Max(row_count, MIN_AUTOMATIC_LIMIT);
}

/* Inserts one buffer row. `changed_cols` is 0 unless the row is half of an UPDATE. */
static void
insert_buffer_row(BufferWriter *writer, Row row, char action, Datum changed_cols)
{
	Row buffer_row = writer->row;

	copy_row_values(buffer_row, row, writer->column_count);
	buffer_row.values[writer->column_count + ACTION] = CharGetDatum(action);
	buffer_row.values[writer->column_count + CHANGED_COLS] = changed_cols;
	buffer_row.nulls[writer->column_count + CHANGED_COLS] = changed_cols == 0;
	insert_store_row(writer->store, buffer_row);
}

/* Inserts the deferred writer->deleted_row, if there is one. */
static void
flush_deleted_row(BufferWriter *writer, Datum changed_cols)
{
	if (writer->deleted_row.values != NULL)
		insert_buffer_row(writer, writer->deleted_row, 'D', changed_cols);
	writer->deleted_row.values = NULL;
	MemoryContextReset(writer->deleted_row_context);
}

/* Returns a bitmask of the columns in which `row` updates the deferred row, or 0 if it does not. */
static Datum
compute_changed_columns(const BufferWriter *writer, Row row)
{
	TupleDesc tupdesc = writer->store->tupdesc;
	bytea *mask;

	if (writer->deleted_row.values == NULL ||
	    !are_same_columns(tupdesc, writer->key, writer->deleted_row, row))
		return 0;
	mask = palloc0(VARHDRSZ + MASK_BYTES(writer->column_count));
	SET_VARSIZE(mask, VARHDRSZ + MASK_BYTES(writer->column_count));
	for (int column = 0; column < writer->column_count; column++)
		if (!is_same_value(tupdesc, column, writer->deleted_row, row))
			set_mask_bit((uint8 *) VARDATA(mask), column);
	return PointerGetDatum(mask);
}

/* Sink callback. Writes one buffer row for each unit of `weight`. */
static void
write_weighted_row(Sink *sink, Row row, int64 weight)
{
	BufferWriter *writer = (BufferWriter *) sink;

	for (; weight > 0; weight--)
	{
		Datum mask = compute_changed_columns(writer, row);

		flush_deleted_row(writer, mask);
		insert_buffer_row(writer, row, 'I', mask);
	}
	for (; weight < 0; weight++)
	{
		MemoryContext old_context;

		flush_deleted_row(writer, 0);
		old_context = MemoryContextSwitchTo(writer->deleted_row_context);
		writer->deleted_row = copy_row(writer->change_tupdesc, row);
		MemoryContextSwitchTo(old_context);
	}
}

void
append_change_to_buffer(const ChangeBuffer *buffer, Change *change, const List *key, int64 serial)
{
	int column_count = change->tupdesc->natts - 1;
	BufferWriter writer = {.sink = {write_weighted_row},
	                       .change_tupdesc = change->tupdesc,
	                       .key = key,
	                       .store = open_store(buffer->relid, NULL),
	                       .column_count = column_count,
	                       .row = make_null_row(column_count + METADATA_COLUMN_COUNT),
	                       .deleted_row_context = create_scratch_context()};

	writer.row.values[column_count + SERIAL] = Int64GetDatum(serial);
	writer.row.nulls[column_count + SERIAL] = writer.row.nulls[column_count + ACTION] = false;
	replay_change_rows(change, &writer.sink);
	flush_deleted_row(&writer, 0);
	MemoryContextDelete(writer.deleted_row_context);
	close_store(writer.store);
}

/* Returns false if `stored` is half of an UPDATE that changes none of `columns`. */
static bool
is_relevant_row(Row stored, int input_column_count, const List *columns)
{
	const uint8 *mask;

	if (stored.nulls[input_column_count + CHANGED_COLS])
		return true;
	mask = (uint8 *) VARDATA_ANY(DatumGetByteaPP(stored.values[input_column_count + CHANGED_COLS]));
	foreach_int(column, columns)
		if (is_mask_bit_set(mask, column))
			return true;
	return false;
}

/* Sends `columns` of a buffer row to `sink`, with weight 1 for an I and -1 for a D. */
static void
emit_buffer_row(Row stored, int input_column_count, const List *columns, Sink *sink)
{
	Row row = make_null_row(list_length(columns));

	foreach_int(column, columns)
	{
		row.values[foreach_current_index(column)] = stored.values[column];
		row.nulls[foreach_current_index(column)] = stored.nulls[column];
	}
	sink->put(sink, row, DatumGetChar(stored.values[input_column_count + ACTION]) == 'I' ? 1 : -1);
}

void
scan_change_buffer(const ChangeBuffer *buffer, const List *columns, int64 read_offset,
                   Snapshot snapshot, Sink *sink)
{
	int column_count = count_buffer_columns(buffer->relid);
	Store *store = open_store_as_of(buffer->relid, make_serial_index_key(column_count), snapshot);
	MemoryContext scratch = create_scratch_context();
	Row stored;

	seek_key_range(store, Int64GetDatum(read_offset + 1), Int64GetDatum(PG_INT64_MAX));
	while (fetch_next_row(store, &stored))
	{
		MemoryContext old_context = MemoryContextSwitchTo(scratch);

		if (is_relevant_row(stored, column_count - METADATA_COLUMN_COUNT, columns))
			emit_buffer_row(stored, column_count - METADATA_COLUMN_COUNT, columns, sink);
		MemoryContextSwitchTo(old_context);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	close_store(store);
}

/*
 * Truncates a large buffer that nobody has locked, and returns true if it did. A worker locks a
 * buffer before it takes its snapshot, so no snapshot can miss the rows.
 */
static bool
try_truncate_buffer(Oid relid)
{
	if (count_pages_with_toast(relid) < MIN_PAGES_TO_TRUNCATE ||
	    !ConditionalLockRelationOid(relid, AccessExclusiveLock))
		return false;
	truncate_private_table(relid);
	return true;
}

/* Deletes the rows up to `serial`. Returns false if it stopped after MAX_TRIM_MS. */
static bool
delete_buffer_rows(Oid relid, int64 serial)
{
	int column_count = count_buffer_columns(relid);
	Store *store = open_store(relid, make_serial_index_key(column_count));
	TimestampTz start_time = 0;
	bool is_within_limit = true;
	Row stored;

	seek_key_in_order(store, make_null_row(column_count), ForwardScanDirection);
	while (is_within_limit && fetch_next_row(store, &stored) &&
	       DatumGetInt64(stored.values[column_count - METADATA_COLUMN_COUNT + SERIAL]) <= serial)
	{
		/* The time spent skipping dead tuples before the first row does not count. */
		start_time = start_time != 0 ? start_time : GetCurrentTimestamp();
		delete_current_row(store);
		is_within_limit = get_elapsed_ms(start_time) < MAX_TRIM_MS;
	}
	close_store(store);
	return is_within_limit;
}

bool
trim_change_buffer(ChangeBuffer *buffer, int64 serial, bool is_being_written)
{
	int64 trim_serial = Min(buffer->start_serial, serial);

	if (!OidIsValid(buffer->relid) || buffer->trimmed_serial >= trim_serial)
		return false;
	if (!has_lock_budget(0))
		return true;
	if (!(trim_serial == serial && !is_being_written && try_truncate_buffer(buffer->relid)) &&
	    !delete_buffer_rows(buffer->relid, trim_serial))
		return true;
	/* An inactive buffer stays empty, so it needs no further trimming. */
	buffer->trimmed_serial = is_buffer_active(buffer) ? trim_serial : NOT_BUFFERED;
	return false;
}
