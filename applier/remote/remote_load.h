/* The initial load of a remote table, through a cursor. */
#ifndef FRESHET_APPLIER_REMOTE_LOAD_H
#define FRESHET_APPLIER_REMOTE_LOAD_H

#include "applier/remote/remote_state.h"

/*
 * Connects for the running task, to the replica if there is one and the table has a key, and
 * declares the cursor "chunk" for the task's query. Returns false on failure.
 */
extern bool open_load_cursor(Receiver *receiver);

/*
 * Passes `rows` to freshet.load_remote_rows and schedules the next fetch. Ends the task after the
 * last row, at a chunk's deadline, or if the engine cancels it. Returns false on failure.
 */
extern bool load_fetched_rows(Receiver *receiver, const PGresult *rows);

#endif
