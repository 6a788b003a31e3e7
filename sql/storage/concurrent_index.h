/*
 * Builds an index while its table is being written, as CREATE INDEX CONCURRENTLY does. That command
 * waits for every older snapshot in the database, including pg_dump's and that of a freshet.sync()
 * call that is waiting for this index. This module waits only for lock holders of the table.
 */
#ifndef FRESHET_CONCURRENT_INDEX_H
#define FRESHET_CONCURRENT_INDEX_H

#include "sql/storage/indexes.h"

/* Commits and starts a new transaction with a snapshot. Call it in a procedure connected to SPI. */
extern void commit_and_start_transaction(void);

/* Takes the ShareUpdateExclusiveLock on `table` that build_index_concurrently requires. */
extern void lock_table_for_index_build(Oid table);

/*
 * Marks invalid, like an interrupted build, each index of `table` on a locator that is not
 * immutable. DDL can change the hash function of a user-defined type, and with it the locator.
 */
extern void invalidate_locator_indexes(Oid table);

/*
 * Builds an index on `key` unless `table` has one or was dropped, resuming an interrupted build if
 * there is one. The caller has called lock_table_for_index_build. Calls
 * commit_and_start_transaction.
 */
extern void build_index_concurrently(Oid table, const IndexKey *key);

#endif
