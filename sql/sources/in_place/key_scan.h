/*
 * Returns every version of the rows with given keys, from the index of a table's row key. Keys must
 * come in ascending order, so that one range scan can serve those that are neighbors.
 */
#ifndef FRESHET_KEY_SCAN_H
#define FRESHET_KEY_SCAN_H

#include "access/genam.h"
#include "utils/sortsupport.h"

#include "sql/util/row.h"

typedef struct KeyScan KeyScan;

/*
 * `key` has the attribute numbers of the key's columns, and `comparators` one entry for each. They
 * are the leading columns of the rows that are passed to seek_source_key.
 */
extern KeyScan *begin_key_scan(Relation table, Relation index, const List *key,
                               SortSupport comparators);
/* Moves the scan to `key`, which must stay valid until the next call. */
extern void seek_source_key(KeyScan *scan, Row key);
/* Returns the next version with that key that vacuum cannot remove yet, or NULL. */
extern TupleTableSlot *fetch_key_version(KeyScan *scan);
extern void end_key_scan(KeyScan *scan);

#endif
