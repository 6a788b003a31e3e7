/*
 * Reads the rows of a Store that have one locator, in index order, from any position in either
 * direction. A position is the values of the leading ordered columns of the store's key.
 */
#ifndef FRESHET_ORDERED_SCAN_H
#define FRESHET_ORDERED_SCAN_H

#include "sql/storage/store.h"

typedef struct OrderedScan OrderedScan;

/* Returns the comparator for each ordered column of `key`. */
extern SortSupport prepare_key_order(TupleDesc tupdesc, const IndexKey *key);

/* Compares the positions of `a` and `b` by the first column_count comparators of `order`. */
extern int compare_positions(SortSupport order, int column_count, Row a, Row b);

/* The directions of the store's key must be those of its index, or NIL if all are ascending. */
extern OrderedScan *begin_ordered_scan(Store *store);

/*
 * Starts at the position of `row` in column_count columns, or just past it unless is_inclusive.
 * With no column, starts at the first or last row that has the locator of `row`.
 */
extern void seek_position(OrderedScan *scan, Row row, int column_count, ScanDirection direction,
                          bool is_inclusive);

/* Like fetch_next_row. Rows of other keys can have the same locator. */
extern bool fetch_ordered_row(OrderedScan *scan, Row *row);

/* Must precede close_store. */
extern void end_ordered_scan(OrderedScan *scan);

#endif
