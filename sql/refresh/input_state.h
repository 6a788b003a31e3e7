/* Reads what a secondary backend needs to know about stream tables and their inputs. */
#ifndef FRESHET_INPUT_STATE_H
#define FRESHET_INPUT_STATE_H

#include "sql/refresh/stream_table.h"

/* Takes a snapshot, and the stream snapshot of the batch that it shows if there is one. */
extern BatchSnapshot register_batch_snapshot(void);
extern void unregister_batch_snapshot(BatchSnapshot snapshot);

/* Reads the watermarks, and the state of `tables` and of their inputs, as of `snapshot`. */
extern void read_input_state(const List *tables, Snapshot snapshot);
/*
 * Returns true if every input that a refresh would read is consistent, and built if it is a table.
 */
extern bool are_inputs_readable(const StreamTable *table);

#endif
