/* The indexes that Freshet maintains on stream tables and private tables. */
#ifndef FRESHET_INDEXES_H
#define FRESHET_INDEXES_H

#include "nodes/parsenodes.h"
#include "utils/relcache.h"
#include "utils/sortsupport.h"

#include "sql/storage/columns.h"
#include "sql/util/row.h"

/* A longer key is truncated to this many columns, which leaves one index column for a locator. */
#define MAX_KEY_COLUMNS (INDEX_MAX_KEYS - 1)

/*
 * The columns of an index: the locator of locator_columns if has_locator, then ordered_columns.
 * Either part may be absent. Columns are 0-based indexes into the row.
 */
typedef struct IndexKey
{
	bool has_locator;
	List *locator_columns;
	List *ordered_columns;
	List *directions;  /* INDOPTION flags for each ordered column, or NIL to accept any order */
	Oid access_method; /* for an index on one column that is not a btree, or InvalidOid */
	bool is_range;     /* it is searched by an inequality */
} IndexKey;

/* Returns true if `columns` is not empty, has btree ordering and always fits in an index entry. */
extern bool is_directly_indexable_key(TupleDesc tupdesc, const List *columns);

/* Returns the key of an index directly on `columns`. */
extern IndexKey *make_column_index_key(const List *columns);

/* Returns the key of an index on the locator of `columns`. */
extern IndexKey *make_locator_index_key(const List *columns);

/*
 * Returns a key directly on `columns` if is_directly_indexable_key accepts them, and otherwise on
 * their locator.
 */
extern IndexKey *choose_index_key(TupleDesc tupdesc, const List *columns);

/*
 * Appends `column` of `tupdesc` to key->ordered_columns, in the order of `clause`. Returns false
 * instead if that is not an order of the type's default operator class.
 */
extern bool add_ordered_column(IndexKey *key, TupleDesc tupdesc, int column,
                               const SortGroupClause *clause);

/*
 * Returns the sort operator of the ordered column of `key` at `index`. Initializes `order` for
 * PrepareSortSupportFromOrderingOp.
 */
extern Oid get_column_order(TupleDesc tupdesc, const IndexKey *key, int index, SortSupport order);

/* Returns a valid index of `table` whose leading columns match `key`, or InvalidOid. */
extern Oid find_index(Relation table, const IndexKey *key);

/* Returns the index on `key` that an interrupted concurrent build left, or InvalidOid. */
extern Oid find_invalid_index(Relation table, const IndexKey *key);

/* Returns true if find_index finds an index of `table` on `key`. */
extern bool has_index(Oid table, const IndexKey *key);

/* Creates an index of `table` on `key` and returns its OID. With skip_build, it is left unbuilt. */
extern Oid create_index(Oid table, const IndexKey *key, bool skip_build);

/* Creates and builds an index on `key`, unless `table` has one. */
extern void ensure_index(Oid table, const IndexKey *key);

/*
 * Drops every index of `table` except the one that find_index returns for each of `keys`. Returns
 * false, without waiting, if that needs a lock on `table` that is not available.
 */
extern bool drop_other_indexes(Oid table, const List *keys);

#endif
