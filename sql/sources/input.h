/*
 * An input is what a scan reads: the rows of a source as of the last batch, and their changes. The
 * layers above use it only through this file and sources.h, whatever its kind.
 *
 * Its *serial* counts the rows of all its changes. A stream table's *read offset* is the serial up
 * to which it has read them. While any reader lags, changes also go to the change buffer.
 */
#ifndef FRESHET_INPUT_H
#define FRESHET_INPUT_H

#include "datatype/timestamp.h"

#include "sql/operators/plan.h"
#include "sql/storage/change_buffer.h"

typedef struct Input
{
	const struct InputMethods *methods;
	Oid relid;              /* the relation that scans are bound to, which identifies the input */
	Oid source;             /* the relation that the query names */
	List *key;              /* the columns that identify a row, if known */
	XLogRecPtr created_lsn; /* it has read its source only after this LSN */
	int64 serial;
	ChangeBuffer buffer;

	/* Of this transaction. */
	Change *change;
	int64 rows_decoded;
	int64 lookup_count; /* of the changed rows that end_batch has yet to read from the source */
	TimestampTz counted_batch; /* the start_time of the last batch that reserved locks for it */

	/* Scratch space for a pass over its readers. */
	bool is_referenced;
	int64 min_read_offset;
} Input;

/* The methods of every kind of input. input_kinds in sources.c lists the kinds. */
typedef struct InputMethods
{
	/* Returns true if this kind can serve `scan`. The first kind that can is used. */
	bool (*accepts_scan)(const ScanOp *scan);
	/* Returns the best input for `scan` whose created_lsn is at least `min_lsn`, or NULL. */
	Input *(*find_for_scan)(const ScanOp *scan, XLogRecPtr min_lsn);
	/* Returns the index in the input's rows of each column of `scan`, or -1 if it is missing. */
	List *(*map_columns)(const Input *input, const ScanOp *scan);
	/* Returns true if input->change, which is not empty, affects a column of `scan`. */
	bool (*is_change_relevant)(const Input *input, const ScanOp *scan);
	/* Returns false while the rows may differ from the source as of the last batch. */
	bool (*is_consistent)(const Input *input);

	/* NULL unless scans read the source itself. Returns it and its inheritors, as of the batch. */
	List *(*list_source_tables)(const Input *input);
	/* Sends up to max_row_count rows to `sink`. NULL if they are those of table input->relid. */
	void (*scan_source)(Input *input, Snapshot snapshot, int64 max_row_count, Sink *sink);
	/*
	 * Sends the change after read_offset to `sink`, in the columns of `scan`, and sets
	 * scan->has_removed_leaves. NULL if the buffer has all of it.
	 */
	void (*read_change)(const Input *input, ScanOp *scan, int64 read_offset, BatchSnapshot snapshot,
	                    Sink *sink);

	/* NULL for a kind whose changes do not come from WAL. See sources.h. */
	const struct WalInputMethods *wal;
} InputMethods;

/* Empties the registry of inputs, after reset_engine_state. */
extern void reset_inputs(void);
/* Makes `input` known to find_input. Its methods and relid must be set. */
extern void register_input(Input *input);
extern void unregister_input(const Input *input);
/* Returns the input with this relid, or NULL. */
extern Input *find_input(Oid relid);
extern const List *get_inputs(void);
/* Returns true if every OID in `relids` is an input that exists and is consistent. */
extern bool are_inputs_consistent(const List *relids);
/* Returns the inputs whose changes come from WAL. */
extern const List *get_wal_inputs(void);

/* Requests that the scheduler assign inputs to scans again, because either have changed. */
extern void request_input_assignment(void);
extern bool is_input_assignment_requested(void);
/* Returns true if an assignment was requested, and clears the request. */
extern bool consume_input_assignment_request(void);

/* Creates a Change that lasts until the end of the top-level transaction. */
extern Change *create_transaction_change(TupleDesc tupdesc);
/* Frees input->change without publishing it. */
extern void discard_change(Input *input);
/* Advances the serial by input->change, buffers it and frees it. Returns false if it was empty. */
extern bool publish_change(Input *input);

/* Starts appending changes to the buffer, unless it is already active. */
extern void start_change_buffer(Input *input);
/* Forces every reader outside the main lane to be rebuilt. The caller stores the new serial. */
extern void invalidate_read_offsets(Input *input);
/* Returns the net change after `read_offset`, in the columns of `scan`. */
extern Change *read_buffered_change(const Input *input, ScanOp *scan, int64 read_offset,
                                    BatchSnapshot snapshot);

static inline List *
map_input_columns(const Input *input, const ScanOp *scan)
{
	return input->methods->map_columns(input, scan);
}

/* Returns the tables that hold the rows of `input`. */
static inline List *
list_input_tables(const Input *input)
{
	return input->methods->list_source_tables != NULL ? input->methods->list_source_tables(input)
	                                                  : list_make1_oid(input->relid);
}

static inline bool
is_input_consistent(const Input *input)
{
	return input->methods->is_consistent(input);
}

/* Returns true if this transaction has changed a column of `input` that `scan` reads. */
static inline bool
has_relevant_change(const Input *input, const ScanOp *scan)
{
	return !is_change_empty(input->change) && input->methods->is_change_relevant(input, scan);
}

#endif
