#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

#include "sql/sources/input.h"
#include "sql/storage/sorter.h"
#include "sql/util/engine_state.h"

typedef struct InputEntry
{
	Oid relid;
	Input *input;
} InputEntry;

static HTAB *inputs_by_relid;
static List *inputs;
static List *wal_inputs;
static bool is_assignment_requested;

void
reset_inputs(void)
{
	inputs_by_relid = hash_create("freshet inputs", 64,
	                              &(HASHCTL){.keysize = sizeof(Oid),
	                                         .entrysize = sizeof(InputEntry),
	                                         .hcxt = get_engine_context()},
	                              HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	inputs = wal_inputs = NIL;
	is_assignment_requested = true;
}

void
register_input(Input *input)
{
	MemoryContext old_context = MemoryContextSwitchTo(get_engine_context());
	InputEntry *entry = hash_search(inputs_by_relid, &input->relid, HASH_ENTER, NULL);

	entry->input = input;
	input->buffer = (ChangeBuffer){
		.input_relid = input->relid, .counted_relid = input->relid, .start_serial = NOT_BUFFERED};
	inputs = lappend(inputs, input);
	if (input->methods->wal != NULL)
		wal_inputs = lappend(wal_inputs, input);
	MemoryContextSwitchTo(old_context);
}

void
unregister_input(const Input *input)
{
	free_change(input->change);
	hash_search(inputs_by_relid, &input->relid, HASH_REMOVE, NULL);
	inputs = list_delete_ptr(inputs, (Input *) input);
	wal_inputs = list_delete_ptr(wal_inputs, (Input *) input);
}

Input *
find_input(Oid relid)
{
	InputEntry *entry = hash_search(inputs_by_relid, &relid, HASH_FIND, NULL);

	return entry != NULL ? entry->input : NULL;
}

const List *
get_inputs(void)
{
	return inputs;
}

const List *
get_wal_inputs(void)
{
	return wal_inputs;
}

bool
are_inputs_consistent(const List *relids)
{
	foreach_oid(relid, relids)
	{
		const Input *input = find_input(relid);

		if (input == NULL || !is_input_consistent(input))
			return false;
	}
	return true;
}

void
request_input_assignment(void)
{
	is_assignment_requested = true;
}

bool
is_input_assignment_requested(void)
{
	return is_assignment_requested;
}

bool
consume_input_assignment_request(void)
{
	bool was_requested = is_assignment_requested;

	is_assignment_requested = false;
	return was_requested;
}

Change *
create_transaction_change(TupleDesc tupdesc)
{
	MemoryContext old_context = MemoryContextSwitchTo(TopTransactionContext);
	ResourceOwner old_owner = CurrentResourceOwner;
	Change *change;

	CurrentResourceOwner = TopTransactionResourceOwner;
	change = create_change(tupdesc);
	CurrentResourceOwner = old_owner;
	MemoryContextSwitchTo(old_context);
	return change;
}

void
discard_change(Input *input)
{
	free_change(input->change);
	input->change = NULL;
}

bool
publish_change(Input *input)
{
	int64 row_count = input->change != NULL ? input->change->row_count : 0;

	input->serial += row_count;
	if (row_count > 0 && is_buffer_active(&input->buffer))
	{
		if (is_main_backend() && row_count > get_buffer_limit(&input->buffer, input->serial))
			set_buffer_start(&input->buffer, input->serial);
		else
			append_change_to_buffer(&input->buffer, input->change, input->key, input->serial);
	}
	discard_change(input);
	return row_count > 0;
}

void
start_change_buffer(Input *input)
{
	if (!is_buffer_active(&input->buffer))
		set_buffer_start(&input->buffer, input->serial);
}

void
invalidate_read_offsets(Input *input)
{
	input->serial++;
	if (is_buffer_active(&input->buffer))
		set_buffer_start(&input->buffer, input->serial);
}

Change *
read_buffered_change(const Input *input, ScanOp *scan, int64 read_offset, BatchSnapshot snapshot)
{
	const Op *op = &scan->op;
	Sorter *sorter =
		create_sorter(op->tupdesc, op->has_key ? op->key : make_index_range(op->tupdesc->natts));

	PushCopiedSnapshot(snapshot.tables != InvalidSnapshot ? snapshot.tables
	                                                      : GetTransactionSnapshot());
	UpdateActiveSnapshotCommandId();
	snapshot.tables = GetActiveSnapshot();
	if (input->methods->read_change != NULL)
		input->methods->read_change(input, scan, read_offset, snapshot, get_sorter_sink(sorter));
	else
		scan_change_buffer(&input->buffer, map_input_columns(input, scan), read_offset,
		                   snapshot.tables, get_sorter_sink(sorter));
	PopActiveSnapshot();
	return drain_sorter_to_change(sorter);
}
