/* Finds the indexes of a source that can replace those of a mirror. It locks no index. */
#ifndef FRESHET_SOURCE_INDEXES_H
#define FRESHET_SOURCE_INDEXES_H

#include "utils/relcache.h"

#include "sql/operators/operator.h"

/* Returns true if the row key's index compares each column as its type and collation do. */
extern bool has_default_key_index(Relation table);

/* Returns the source's attribute numbers for `key`, one of the indexes that `scan` requires. */
extern List *list_probed_attnums(const ScanOp *scan, const IndexKey *key);

/*
 * Returns an index that `scan` requires and that `table`, the source or an inheritor, lacks.
 * Returns NULL if there is none, or if the table is small enough to scan.
 */
extern const IndexKey *find_unindexed_probe(const ScanOp *scan, Relation table);

#endif
