/*
 * A Store finds and writes the rows of one table through the executor's tuple routines. The engine
 * is the table's only writer. Scans see the table as of open_store, not the store's own writes, and
 * each row may be updated or deleted only once.
 */
#ifndef FRESHET_STORE_H
#define FRESHET_STORE_H

#include "access/genam.h"
#include "access/tableam.h"
#include "nodes/execnodes.h"

#include "sql/storage/indexes.h"
#include "sql/storage/locator.h"
#include "sql/storage/multi_insert.h"
#include "sql/storage/origin.h"
#include "sql/storage/triggers.h"
#include "sql/util/catalog.h"

typedef struct Store
{
	Relation table;
	TupleDesc tupdesc;         /* of the rows; see columns.h */
	List *live_columns;        /* Vars of the undropped columns; NIL if none is dropped */
	TupleDesc overflow;        /* fields of the overflow column, or NULL */
	MemoryContext row_context; /* holds the detoasted overflow value */
	Row row_buffer;            /* the fetched row, if it needs conversion */
	const IndexKey *key;
	Locator *locator;     /* of key->locator_columns, or else of key->ordered_columns */
	bool has_skip_origin; /* writes are filtered out of decoding; see origin.h */
	int64 write_count;

	EState *estate;
	ResultRelInfo *target;
	TriggerState *triggers;
	TupleTableSlot *current; /* the row that was fetched last */
	TupleTableSlot *update_slot;
	MultiInsert *multi_insert; /* NULL until the first insert */

	Relation index;
	IndexScanDesc index_scan;
	IndexScanDesc range_scan;   /* NULL until the first seek_key_range */
	IndexScanDesc current_scan; /* index_scan or range_scan */
	ScanKeyData range_keys[2];
	ScanKey scan_keys;
	ScanDirection direction;
	TableScanDesc table_scan; /* if not NULL, used instead of current_scan */
} Store;

/*
 * Opens `table` with RowExclusiveLock, under the transaction snapshot. `table` must have an index
 * on `key`. If `key` is NULL, the seek_key functions cannot be used.
 */
extern Store *open_store(Oid table, const IndexKey *key);

/* Like open_store, but scans use `snapshot` unless it is InvalidSnapshot. */
extern Store *open_store_as_of(Oid table, const IndexKey *key, Snapshot snapshot);

/* Flushes buffered inserts, fires AFTER triggers, and makes the writes visible. Keeps the lock. */
extern void close_store(Store *store);

/* Starts a scan for the key of `row`. It can return other rows too, so the caller rechecks each. */
extern void seek_key(Store *store, Row row);

/* Like seek_key, but in reverse index order. */
extern void seek_key_backward(Store *store, Row row);

/*
 * Like seek_key, but the last key column matches any non-null value. Rows are returned in the order
 * of that column, in `direction`.
 */
extern void seek_key_in_order(Store *store, Row row, ScanDirection direction);

/*
 * Starts a scan for rows whose first key column is between min_value and max_value, inclusive. The
 * key must have no locator.
 */
extern void seek_key_range(Store *store, Datum min_value, Datum max_value);

/* Starts a scan of the blocks from first_block to last_block, inclusive. */
extern void seek_block_range(Store *store, BlockNumber first_block, BlockNumber last_block);

/* Starts a sequential scan. */
extern void seek_all_rows(Store *store);

/* Sets *row to the scan's next row, valid until the next call. Returns false at the end. */
extern bool fetch_next_row(Store *store, Row *row);

/* Inserts `row`. The insert may be buffered until close_store. */
extern void insert_store_row(Store *store, Row row);

/* Replaces the row that was fetched last with `row`. */
extern void update_current_row(Store *store, Row row);

/* Deletes the row that was fetched last. */
extern void delete_current_row(Store *store);

/*
 * Inserts or updates `row` in the extension's catalog table table_name, whose primary key is its
 * first key_column_count columns.
 */
extern void upsert_catalog_row(const char *table_name, int key_column_count, Row row);

/* A new value for a column of the extension's catalog. */
typedef struct ColumnValue
{
	const char *name;
	Argument value;
} ColumnValue;

/*
 * Updates the row whose first column is `key` in catalog table table_name, if there is one. That is
 * several times faster than query_catalog. `columns` ends with an entry whose name is NULL.
 */
extern void update_catalog_row(const char *table_name, Oid key, const ColumnValue *columns);

/*
 * Initializes `key` to compare the 0-based `column` of a btree index with `value`, using the
 * operator for `strategy` from that column's operator family.
 */
extern void init_index_key(ScanKey key, Relation index, int column, StrategyNumber strategy,
                           Datum value);

#endif
