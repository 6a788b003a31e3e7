#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "sql/sources/in_place/changes.h"
#include "sql/sources/in_place/in_place.h"
#include "sql/sources/in_place/leaf_changes.h"
#include "sql/sources/in_place/source_checks.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/sources/source_database.h"
#include "sql/util/engine_state.h"
#include "sql/util/subtransaction.h"

/* Projects the input's rows to `columns`, and drops those outside `leaves` unless that is NIL. */
typedef struct LeafSink
{
	Sink sink;
	const List *columns;
	int leaf_column;
	const List *leaves;
	Row row;
	Sink *output;
} LeafSink;

void
record_leaf_addition(Leaf *leaf)
{
	leaf->added_serial = ++leaf->mirror->input.serial;
	save_mirror(leaf->mirror);
}

void
record_leaf_removal(const Leaf *leaf)
{
	Mirror *mirror = leaf->mirror;

	if (leaf->relid == mirror->input.source)
		discard_change_history(mirror);
	mirror->removal_serial = ++mirror->input.serial;
	save_mirror(mirror);
}

void
scan_leaf_in_place(Leaf *leaf, Snapshot snapshot, int64 max_row_count, Sink *sink)
{
	Relation table = open_source_table(leaf->relid, snapshot);

	if (table->rd_rel->relkind == RELKIND_RELATION)
	{
		TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
		TupleTableSlot *slot = table_slot_create(table, NULL);
		MemoryContext scratch = create_scratch_context();

		if (get_attr_map(leaf) == NULL)
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			        errmsg(SCHEMA_CHANGED_REASON));
		while (max_row_count-- > 0 && table_scan_getnextslot(scan, ForwardScanDirection, slot))
		{
			MemoryContext old_context = MemoryContextSwitchTo(scratch);

			sink->put(sink, copy_source_row(leaf, slot), 1);
			MemoryContextSwitchTo(old_context);
			MemoryContextReset(scratch);
		}
		MemoryContextDelete(scratch);
		ExecDropSingleTupleTableSlot(slot);
		table_endscan(scan);
	}
	table_close(table, NoLock);
}

/* Sink callback of LeafSink. */
static void
put_leaf_row(Sink *sink, Row row, int64 weight)
{
	const LeafSink *state = (LeafSink *) sink;

	if (state->leaves != NIL &&
	    !list_member_oid(state->leaves, DatumGetObjectId(row.values[state->leaf_column])))
		return;
	foreach_int(column, state->columns)
	{
		state->row.values[foreach_current_index(column)] = row.values[column];
		state->row.nulls[foreach_current_index(column)] = row.nulls[column];
	}
	state->output->put(state->output, state->row, weight);
}

/* Sends all rows of `leaves` to `sink`. The main backend's `snapshot` is that of the last batch. */
static void
scan_added_leaves(const List *leaves, Snapshot snapshot, Sink *sink)
{
	int guc_nest_level = NewGUCNestLevel();

	limit_lock_waits();
	snapshot =
		is_main_backend() ? register_stream_snapshot(get_batch_lsn()) : RegisterSnapshot(snapshot);
	foreach_ptr(Leaf, leaf, leaves)
		scan_leaf_in_place(leaf, snapshot, PG_INT64_MAX, sink);
	UnregisterSnapshot(snapshot);
	AtEOXact_GUC(false, guc_nest_level);
}

void
read_change_in_place(const Input *input, ScanOp *scan, int64 read_offset, BatchSnapshot snapshot,
                     Sink *sink)
{
	const Mirror *mirror = (const Mirror *) input;
	LeafSink leaf_sink = {.sink = {put_leaf_row},
	                      .columns = map_input_columns(input, scan),
	                      .leaf_column = list_length(input->key),
	                      .row = make_null_row(scan->op.tupdesc->natts),
	                      .output = sink};
	List *added_leaves = NIL;

	scan->has_removed_leaves = mirror->removal_serial > read_offset;
	scan->retained_leaves = NIL;
	foreach_ptr(Leaf, leaf, mirror->leaves)
		if (leaf->added_serial > read_offset)
			added_leaves = lappend(added_leaves, leaf);
		else
			scan->retained_leaves = lappend_oid(scan->retained_leaves, leaf->relid);
	if (scan->has_removed_leaves && !scan->has_leaf_state)
		return;
	if (added_leaves == NIL && !scan->has_removed_leaves)
	{
		scan_change_buffer(&input->buffer, leaf_sink.columns, read_offset, snapshot.tables, sink);
		return;
	}
	scan_added_leaves(added_leaves, snapshot.sources, &leaf_sink.sink);
	leaf_sink.leaves = scan->retained_leaves;
	scan_change_buffer(&input->buffer, make_index_range(mirror->tupdesc->natts), read_offset,
	                   snapshot.tables, &leaf_sink.sink);
}
