#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "proto/row_key.h"
#include "sql/compiler/compiler.h"
#include "sql/sources/in_place/leaf_changes.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/load/local_load.h"
#include "sql/sources/load/source_reader.h"
#include "sql/sources/load/staging.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/edits.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/storage/relation_size.h"
#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

/* A worker reads a keyless table that has more pages, because it cannot be read in chunks. */
#define MAX_KEYLESS_PAGES 256

#define SHORT_RETRY_MS 20
#define LONG_RETRY_MS 500

typedef struct LoadStep
{
	Leaf *leaf;
	TimestampTz deadline;
	/* The step modifies this copy, which replaces the leaf only if the subtransaction commits. */
	Leaf new_leaf;
	int delay_ms;
	int64 row_count;
	bool is_load_complete;
	bool has_schema_changed;
	Store *store;
	Change *loaded_rows; /* NULL unless the mirror records its change */
} LoadStep;

/* LEAF_NEW: adds the table to the publication. */
static void
publish_leaf(LoadStep *step)
{
	const Row *row;

	check_source_maintainable(step->leaf->relid);
	row = linitial(
		query_catalog("SELECT freshet.publish_table($1)", make_oid_arg(step->leaf->relid)));
	if (DatumGetBool(row->values[0]))
		complete_load_stage(&step->new_leaf);
	else
		step->delay_ms = LONG_RETRY_MS;
}

/* LEAF_PUBLISHED: finds the open writers. The publication has committed, so later ones see it. */
static void
find_writers(LoadStep *step)
{
	const Row *row = linitial(
		query_catalog("SELECT freshet.list_writer_xids($1)", make_oid_arg(step->leaf->relid)));
	MemoryContext old_context = MemoryContextSwitchTo(step->leaf->mirror->context);

	step->new_leaf.writer_xids = get_list_column(row, 0);
	MemoryContextSwitchTo(old_context);
	complete_load_stage(&step->new_leaf);
}

/* LEAF_AWAITING_WRITERS: completes the stage if none of writer_xids is in progress. */
static void
poll_writers(LoadStep *step)
{
	step->delay_ms = SHORT_RETRY_MS;
	foreach_oid(xid, step->leaf->writer_xids)
		if (TransactionIdIsInProgress(xid))
			return;
	complete_load_stage(&step->new_leaf);
	step->delay_ms = NO_TIMER;
}

static bool
is_row_in_mirror(LoadStep *step, Row row)
{
	Row stored;

	seek_key(step->store, row);
	while (fetch_next_row(step->store, &stored))
		if (is_same_source_row(step->leaf, stored, row))
			return true;
	return false;
}

/*
 * RowCallback. Inserts `row` unless the stream has inserted its key, in which case the stream also
 * updates it. At the chunk's time or row limit, sets the resume key and returns false.
 */
static bool
insert_loaded_row(Row row, void *argument)
{
	LoadStep *step = argument;
	const LeafAttrMap *attr_map = step->leaf->attr_map;
	StringInfoData key;

	if (step->new_leaf.has_only_loaded_rows || !is_row_in_mirror(step, row))
	{
		insert_store_row(step->store, row);
		if (step->loaded_rows != NULL)
			step->loaded_rows->sink.put(&step->loaded_rows->sink, row, 1);
	}
	step->row_count++;
	step->new_leaf.rows_loaded++;
	if (attr_map->key == NIL ||
	    (GetCurrentTimestamp() < step->deadline &&
	     step->row_count < (int64) settings.max_load_rate * CHUNK_DURATION_MS / 1000))
		return true;
	initStringInfo(&key);
	pack_row(&key, attr_map->key_tupdesc, extract_leaf_key(attr_map, row));
	set_resume_key(&step->new_leaf, &key);
	return false;
}

/* Reads the rows after the resume key, or all rows if there is no key. Returns true at the end. */
static bool
read_chunk(LoadStep *step, SourceReader *reader)
{
	const Leaf *leaf = step->leaf;
	StringInfoData packed_key;
	Row last_key;

	if (leaf->key == NIL)
	{
		set_resume_key(&step->new_leaf, pack_snapshot(reader->snapshot->xmax, reader->snapshot->xip,
		                                              reader->snapshot->xcnt));
		return read_all_rows(reader);
	}
	if (leaf->stage < LEAF_LOADING)
		return read_rows_after_key(reader, NULL);
	packed_key = get_bytea_contents(PointerGetDatum(leaf->resume_key));
	last_key = unpack_row(&packed_key, list_length(leaf->key));
	return read_rows_after_key(reader, &last_key);
}

/* LEAF_AWAITING_FENCE and LEAF_LOADING: copies one chunk of rows into the mirror. */
static void
load_chunk(LoadStep *step)
{
	Leaf *leaf = step->leaf;
	Mirror *mirror = leaf->mirror;
	SourceReader reader;

	if (!open_source_reader(&reader, leaf, insert_loaded_row, step))
	{
		request_schema_check(mirror);
		step->delay_ms = LONG_RETRY_MS;
		return;
	}
	if (leaf->stage < LEAF_LOADING)
	{
		begin_load(&step->new_leaf, get_row_key_columns(reader.table));
		step->new_leaf.key_index = get_row_key_index(reader.table);
		leaf->key = step->new_leaf.key;
	}
	if (reader.table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		step->is_load_complete = true;
	else if (!is_leaf_schema_unchanged(&reader) ||
	         get_row_key_index(reader.table) != step->new_leaf.key_index)
		step->has_schema_changed = true;
	else if (leaf->key != NIL || count_pages_with_toast(leaf->relid) <= MAX_KEYLESS_PAGES)
	{
		if (mirror->records_change)
			step->loaded_rows = create_transaction_change(mirror->tupdesc);
		step->store = open_store(mirror->input.relid, mirror->index);
		step->is_load_complete = read_chunk(step, &reader);
		close_store(step->store);
	}
	close_source_reader(&reader);
}

/* LEAF_AWAITING_FENCE, in place: adopts the leaf's key once the stream snapshot is exact for it. */
static void
begin_reading_in_place(LoadStep *step)
{
	Leaf *leaf = step->leaf;
	Snapshot snapshot = register_stream_snapshot(get_batch_lsn());
	Relation table;

	/* A deferral's snapshot is older than the one that the leaf's rows would be read under. */
	if (snapshot == InvalidSnapshot || leaf->mirror->deferral != NULL ||
	    !has_merged_sample(get_batch_lsn(), leaf->wait_sample) ||
	    !ConditionalLockRelationOid(leaf->relid, AccessShareLock) ||
	    (table = try_table_open(leaf->relid, NoLock)) == NULL)
	{
		UnregisterSnapshot(snapshot);
		request_schema_check(leaf->mirror);
		step->delay_ms = snapshot == InvalidSnapshot ? SHORT_RETRY_MS : 5 * SHORT_RETRY_MS;
		return;
	}
	begin_load(&step->new_leaf, get_row_key_columns(table));
	step->new_leaf.key_index = get_row_key_index(table);
	leaf->key = step->new_leaf.key;
	free_attr_map(leaf);
	step->has_schema_changed =
		table->rd_rel->relkind == RELKIND_RELATION && get_attr_map(leaf) == NULL;
	step->is_load_complete = !step->has_schema_changed;
	table_close(table, AccessShareLock);
	UnregisterSnapshot(snapshot);
}

/* SubtransactionCallback. Calls the function for the leaf's stage. */
static void
run_stage_step(void *argument)
{
	LoadStep *step = argument;

	limit_lock_waits();
	if (step->leaf->stage == LEAF_NEW)
		publish_leaf(step);
	else if (step->leaf->stage == LEAF_PUBLISHED)
		find_writers(step);
	else if (step->leaf->stage == LEAF_AWAITING_WRITERS)
		poll_writers(step);
	else if (is_in_place(step->leaf->mirror))
		begin_reading_in_place(step);
	else
		load_chunk(step);
}

int
run_local_step(Leaf *leaf, TimestampTz deadline)
{
	LoadStep step = {.leaf = leaf, .deadline = deadline, .new_leaf = *leaf};
	TimestampTz start_time = GetCurrentTimestamp();
	ErrorData *error = run_in_subtransaction(run_stage_step, &step);

	if (error == NULL && step.loaded_rows != NULL)
		record_loaded_rows(leaf->mirror, step.loaded_rows);
	free_change(step.loaded_rows);
	if (error != NULL)
	{
		leaf->start_time = GetCurrentTimestamp();
		request_schema_check(leaf->mirror);
		record_load_failure(leaf, describe_error(error));
		return 0;
	}
	if (step.has_schema_changed)
	{
		invalidate_leaf(leaf, SCHEMA_CHANGED_REASON);
		return SHORT_RETRY_MS;
	}
	if (leaf->resume_key != NULL && leaf->resume_key != step.new_leaf.resume_key)
		pfree(leaf->resume_key);
	step.new_leaf.attr_map = leaf->attr_map;
	*leaf = step.new_leaf;
	apply_load_rate_limit(leaf, step.row_count, start_time);
	if (step.is_load_complete && is_in_place(leaf->mirror))
		record_leaf_addition(leaf);
	if (step.is_load_complete)
		finish_load(leaf);
	else if (leaf->stage == LEAF_LOADING)
		save_leaf(leaf);
	return step.delay_ms;
}
