/*
 * The catalog is ahead of the stream, and some DDL is not MVCC-safe. These functions raise a
 * transient error if a source cannot show the rows that a stream snapshot should see.
 */
#ifndef FRESHET_SOURCE_CHECKS_H
#define FRESHET_SOURCE_CHECKS_H

#include "utils/relcache.h"
#include "utils/snapshot.h"

#include "sql/operators/operator.h"

/*
 * Opens table `relid` with AccessShareLock, and checks that it has had its storage since
 * `snapshot`. That may be InvalidSnapshot, which is an error too.
 */
extern Relation open_source_table(Oid relid, Snapshot snapshot);
/* Checks that `index` of `table` has every row version that `snapshot` sees. */
extern void check_index_complete(Relation table, Oid index, Snapshot snapshot);

/* Locks and checks scan->source_tables and their definitions, before a refresh reads them. */
extern void lock_scan_sources(ScanOp *scan, Snapshot snapshot);
/* After that refresh, checks for the DDL that those locks allow, such as ATTACH PARTITION. */
extern void recheck_scan_sources(const ScanOp *scan, Snapshot snapshot);

#endif
