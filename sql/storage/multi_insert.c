/* Buffers inserted rows and writes them with table_multi_insert. */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "utils/rel.h"

#include "proto/compat.h"
#include "sql/storage/multi_insert.h"

#define MAX_BUFFERED_ROWS 256
#define MAX_BUFFERED_BYTES 65536

/* After this many bytes, write through a ring buffer to avoid evicting all of shared buffers. */
#define BULK_WRITE_THRESHOLD_BYTES (16L * 1024 * 1024)

struct MultiInsert
{
	ResultRelInfo *target;
	EState *estate;
	TransitionCaptureState *transition_tables;
	TupleDesc tupdesc; /* a copy, so that slots need not pin it */
	int row_count;     /* slots in use */
	Size buffered_bytes;
	Size written_bytes;
	BulkInsertState bulk_state; /* NULL until written_bytes exceeds BULK_WRITE_THRESHOLD_BYTES */
	TupleTableSlot *slots[MAX_BUFFERED_ROWS];
};

MultiInsert *
create_multi_insert(ResultRelInfo *target, EState *estate,
                    TransitionCaptureState *transition_tables)
{
	MultiInsert *state = palloc0(sizeof(MultiInsert));

	state->target = target;
	state->estate = estate;
	state->transition_tables = transition_tables;
	state->tupdesc = CreateTupleDescCopy(RelationGetDescr(target->ri_RelationDesc));
	return state;
}

TupleTableSlot *
get_multi_insert_slot(MultiInsert *state)
{
	TupleTableSlot **slot = &state->slots[state->row_count];

	if (*slot == NULL)
		*slot = MakeSingleTupleTableSlot(state->tupdesc,
		                                 table_slot_callbacks(state->target->ri_RelationDesc));
	return *slot;
}

/*
 * Returns the bytes that inserting `slot` writes, including out-of-line values, which are copied.
 */
static Size
estimate_row_size(TupleDesc tupdesc, const TupleTableSlot *slot)
{
	Size byte_count = heap_compute_data_size(tupdesc, slot->tts_values, slot->tts_isnull);

	for (int i = 0; i < tupdesc->natts; i++)
		if (TupleDescAttr(tupdesc, i)->attlen == -1 && !slot->tts_isnull[i] &&
		    VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(slot->tts_values[i])))
			byte_count += toast_datum_size(slot->tts_values[i]);
	return byte_count;
}

bool
add_multi_insert_row(MultiInsert *state)
{
	TupleTableSlot *slot = state->slots[state->row_count++];

	if (RelationGetDescr(state->target->ri_RelationDesc)->constr != NULL)
		ExecConstraints(state->target, slot, state->estate);
	state->buffered_bytes += estimate_row_size(state->tupdesc, slot);
	ExecMaterializeSlot(slot);
	return state->row_count == MAX_BUFFERED_ROWS || state->buffered_bytes >= MAX_BUFFERED_BYTES;
}

void
flush_multi_insert(MultiInsert *state)
{
	ResultRelInfo *target = state->target;
	EState *estate = state->estate;
	MemoryContext old_context;

	if (state->row_count == 0)
		return;
	if (state->bulk_state == NULL && state->written_bytes > BULK_WRITE_THRESHOLD_BYTES)
		state->bulk_state = GetBulkInsertState();
	/* table_multi_insert frees nothing, not even its toasted copies of the tuples. */
	old_context = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	table_multi_insert(target->ri_RelationDesc, state->slots, state->row_count,
	                   estate->es_output_cid, 0, state->bulk_state);
	MemoryContextSwitchTo(old_context);
	for (int i = 0; i < state->row_count; i++)
	{
		List *recheck_indexes;

		ResetPerTupleExprContext(estate);
		recheck_indexes = insert_index_entries(target, state->slots[i], estate);
		ExecARInsertTriggers(estate, target, state->slots[i], recheck_indexes,
		                     state->transition_tables);
		list_free(recheck_indexes);
		ExecClearTuple(state->slots[i]);
	}
	state->written_bytes += state->buffered_bytes + state->row_count * SizeofHeapTupleHeader;
	state->row_count = 0;
	state->buffered_bytes = 0;
}

void
end_multi_insert(MultiInsert *state)
{
	flush_multi_insert(state);
	if (state->bulk_state != NULL)
		FreeBulkInsertState(state->bulk_state);
}
