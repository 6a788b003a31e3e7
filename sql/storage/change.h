/* A Change holds rows with signed weights in a tuplestore, which SQL can read by name. */
#ifndef FRESHET_CHANGE_H
#define FRESHET_CHANGE_H

#include "utils/queryenvironment.h"
#include "utils/tuplestore.h"

#include "sql/util/row.h"

typedef struct Change
{
	Sink sink;         /* appends a row; must be the first field */
	TupleDesc tupdesc; /* the rows' columns, then the weight */
	Tuplestorestate *rows;
	int64 row_count;
	Row row_buffer; /* workspace for appending the weight to a row */
} Change;

/*
 * Returns an empty change for rows of `tupdesc`. It belongs to the current memory context and
 * resource owner until free_change.
 */
extern Change *create_change(TupleDesc tupdesc);

/* Passes every row of `change`, with its weight, to `sink`. */
extern void replay_change_rows(Change *change, Sink *sink);

/* Reads the rows of a Change one at a time. A Change can have only one reader at a time. */
typedef struct ChangeCursor
{
	Change *change;
	TupleTableSlot *slot;
	Row row; /* valid until the cursor advances; row.values is NULL at the end */
	int64 weight;
} ChangeCursor;

/* Returns a cursor at the first row of `change`. */
extern ChangeCursor open_change_cursor(Change *change);
extern void advance_change_cursor(ChangeCursor *cursor);

/* Adds `change` to `environment` as the ephemeral named relation `name`. */
extern void register_change(Change *change, const char *name, QueryEnvironment *environment);

/* Releases the tuplestore of `change`, which may be NULL. */
extern void free_change(Change *change);

/* Returns true if `change` is NULL or has no rows. */
static inline bool
is_change_empty(const Change *change)
{
	return change == NULL || change->row_count == 0;
}

/* Passes `row` and `weight` to `sink` in scratch_context, then resets that context. */
extern void put_row(Sink *sink, Row row, int64 weight, MemoryContext scratch_context);

/* Returns a new child of the current memory context, for use with put_row. */
extern MemoryContext create_scratch_context(void);

#endif
