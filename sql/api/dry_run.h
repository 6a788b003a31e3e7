/* Works on a stream table in a user's backend, and rolls that back. For explain and verify. */
#ifndef FRESHET_DRY_RUN_H
#define FRESHET_DRY_RUN_H

#include "sql/refresh/stream_table.h"
#include "sql/util/subtransaction.h"

/* Sets *table to the stream table `relid`, calls `callback`, and rolls back. Rethrows its error. */
extern void run_table_dry_run(Oid relid, StreamTable **table, SubtransactionCallback callback,
                              void *argument);
/* Takes the locks of a refresh, and with `is_for_write` excludes the engine. Returns a snapshot. */
extern BatchSnapshot lock_table_and_take_snapshot(StreamTable *table, bool is_for_write);

#endif
