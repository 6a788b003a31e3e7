/* Sorts weighted rows of an input by leaf, and then in the order of its key's index. */
#ifndef FRESHET_KEY_SORT_H
#define FRESHET_KEY_SORT_H

#include "utils/sortsupport.h"
#include "utils/tuplesort.h"

#include "sql/sources/mirror/mirror.h"

typedef struct KeySort
{
	Sink sink; /* adds a row, until the first fetch */
	Tuplesortstate *sort;
	bool is_sorted;
	TupleTableSlot *input_slot, *output_slot, *previous_slot;
	int key_count;
	SortSupport keys;
} KeySort;

/* Returns an empty sort for rows of `mirror`. It may last for the whole transaction. */
extern KeySort *create_key_sort(const Mirror *mirror);
/* Returns the next row and its weight, valid until the next call. Its arrays are NULL at the end.
 */
extern Row fetch_sorted_row(KeySort *sort, int64 *weight);
/* Like fetch_sorted_row, but skips the rows that have the same key as the last. */
extern Row fetch_next_distinct_key(KeySort *sort);
extern int compare_row_keys(const KeySort *sort, Row a, Row b);
/* Frees `sort`, which may be NULL. */
extern void end_key_sort(KeySort *sort);

#endif
