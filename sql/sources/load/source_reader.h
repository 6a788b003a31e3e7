/* Reads a local leaf's rows from the source table itself. No other part of the engine does. */
#ifndef FRESHET_SOURCE_READER_H
#define FRESHET_SOURCE_READER_H

#include "sql/sources/mirror/leaf.h"

/*
 * Receives a row with its leaf columns set (see set_leaf_columns), in a short-lived memory context.
 * Returns false to stop the scan.
 */
typedef bool (*RowCallback)(Row row, void *context);

typedef struct SourceReader
{
	Leaf *leaf;
	Relation table;
	Snapshot snapshot;
	RowCallback callback;
	void *context;
} SourceReader;

/*
 * Locks and opens the table of `leaf`, and takes a snapshot. Returns false, without waiting, if the
 * table is locked or has been dropped.
 */
extern bool open_source_reader(SourceReader *reader, Leaf *leaf, RowCallback callback,
                               void *context);
/* Releases the reader's snapshot, table and lock. */
extern void close_source_reader(SourceReader *reader);

/*
 * Rebuilds the leaf's attribute map. Returns true if the table still has the columns and the key
 * that its load began with.
 */
extern bool is_leaf_schema_unchanged(const SourceReader *reader);

/*
 * Passes every row to the callback. This and the next two return false if the callback stopped
 * them.
 */
extern bool read_all_rows(SourceReader *reader);
/* Passes the rows after `key` in index order to the callback, or all rows if `key` is NULL. */
extern bool read_rows_after_key(SourceReader *reader, const Row *key);
/* Passes the rows whose key equals `key` to the callback. */
extern bool read_rows_with_key(SourceReader *reader, Row key);

#endif
