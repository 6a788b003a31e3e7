/* Stores weighted rows in a tuplestore. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "sql/storage/change.h"

MemoryContext
create_scratch_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "freshet scratch", ALLOCSET_DEFAULT_SIZES);
}

void
put_row(Sink *sink, Row row, int64 weight, MemoryContext scratch_context)
{
	MemoryContext old_context = MemoryContextSwitchTo(scratch_context);

	CHECK_FOR_INTERRUPTS();
	sink->put(sink, row, weight);
	MemoryContextSwitchTo(old_context);
	MemoryContextReset(scratch_context);
}

/* Sink callback of a Change: stores `row` with `weight` as its last column. */
static void
append_change_row(Sink *sink, Row row, int64 weight)
{
	Change *change = (Change *) sink;
	int column_count = change->tupdesc->natts - 1;

	copy_row_values(change->row_buffer, row, column_count);
	change->row_buffer.values[column_count] = Int64GetDatum(weight);
	change->row_buffer.nulls[column_count] = false;
	tuplestore_putvalues(change->rows, change->tupdesc, change->row_buffer.values,
	                     change->row_buffer.nulls);
	change->row_count++;
}

Change *
create_change(TupleDesc tupdesc)
{
	Change *change = palloc0(sizeof(Change));

	change->sink.put = append_change_row;
	change->tupdesc = append_tupdesc_column(tupdesc, INT8OID);
	change->rows = tuplestore_begin_heap(false, false, work_mem);
	change->row_buffer = make_null_row(change->tupdesc->natts);
	return change;
}

ChangeCursor
open_change_cursor(Change *change)
{
	ChangeCursor cursor = {change, MakeSingleTupleTableSlot(change->tupdesc, &TTSOpsMinimalTuple)};

	tuplestore_select_read_pointer(change->rows, 0);
	tuplestore_rescan(change->rows);
	advance_change_cursor(&cursor);
	return cursor;
}

/* A row that is read from disk is allocated in the current memory context, and freed by the slot.
 */
void
advance_change_cursor(ChangeCursor *cursor)
{
	MemoryContext old_context = MemoryContextSwitchTo(cursor->slot->tts_mcxt);

	cursor->row = tuplestore_gettupleslot(cursor->change->rows, true, false, cursor->slot)
	                  ? get_slot_row(cursor->slot)
	                  : (Row){0};
	if (cursor->row.values != NULL)
		cursor->weight = DatumGetInt64(cursor->row.values[cursor->change->tupdesc->natts - 1]);
	MemoryContextSwitchTo(old_context);
}

void
replay_change_rows(Change *change, Sink *sink)
{
	ChangeCursor cursor = open_change_cursor(change);
	MemoryContext scratch_context = create_scratch_context();

	for (; cursor.row.values != NULL; advance_change_cursor(&cursor))
		put_row(sink, cursor.row, cursor.weight, scratch_context);
	ExecDropSingleTupleTableSlot(cursor.slot);
	MemoryContextDelete(scratch_context);
}

void
register_change(Change *change, const char *name, QueryEnvironment *environment)
{
	EphemeralNamedRelation relation = palloc0(sizeof(EphemeralNamedRelationData));

	relation->md.name = pstrdup(name);
	relation->md.tupdesc = change->tupdesc;
	relation->md.enrtype = ENR_NAMED_TUPLESTORE;
	relation->md.enrtuples = (double) change->row_count;
	relation->reldata = change->rows;
	register_ENR(environment, relation);
}

void
free_change(Change *change)
{
	if (change != NULL)
		tuplestore_end(change->rows);
}
