/* Estimates the size of a table without scanning it. */
#ifndef FRESHET_RELATION_SIZE_H
#define FRESHET_RELATION_SIZE_H

#include "nodes/pg_list.h"

/* Returns the planner's estimate of the number of rows in `table`. */
extern double estimate_row_count(Oid table);
/* Returns the sum of that for users' `tables`. It neither waits for a lock nor keeps one. */
extern double estimate_source_rows(const List *tables);

/* Returns the number of pages in `table` and its TOAST table, excluding indexes. */
extern int64 count_pages_with_toast(Oid table);
/* Returns a column's distinct values from pg_statistic, or else sqrt(row_count). At least 1. */
extern double estimate_distinct_count(Oid table, int attnum, double row_count);

#endif
