/* Buffers a table's new rows and writes them a page at a time, as COPY does. */
#ifndef FRESHET_MULTI_INSERT_H
#define FRESHET_MULTI_INSERT_H

#include "commands/trigger.h"
#include "nodes/execnodes.h"

typedef struct MultiInsert MultiInsert;

/* Returns an empty buffer for `target`. Call it in estate->es_query_cxt, which then owns it. */
extern MultiInsert *create_multi_insert(ResultRelInfo *target, EState *estate,
                                        TransitionCaptureState *transition_tables);

/* Returns the next free slot. Store a virtual tuple in it, then call add_multi_insert_row. */
extern TupleTableSlot *get_multi_insert_slot(MultiInsert *state);

/* Checks constraints on that slot and buffers it. Returns true if the caller must now flush. */
extern bool add_multi_insert_row(MultiInsert *state);

/* Inserts the buffered rows and their index entries, and queues their AFTER ROW triggers. */
extern void flush_multi_insert(MultiInsert *state);

/* Flushes the remaining rows and releases the bulk insert state. */
extern void end_multi_insert(MultiInsert *state);

#endif
