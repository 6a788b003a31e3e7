/* Searches and subsets of a List, by 0-based index. */
#ifndef FRESHET_LIST_INDEX_H
#define FRESHET_LIST_INDEX_H

#include "nodes/pg_list.h"

#include "proto/compat.h"

/* Returns the index of the first `value` in an integer list, or -1. */
static inline int
find_int_index(const List *list, int value)
{
	foreach_int(item, list)
		if (item == value)
			return foreach_current_index(item);
	return -1;
}

/* Returns the index of the first node that is equal() to `value`, or -1. */
static inline int
find_equal_index(const List *list, const void *value)
{
	foreach_ptr(Node, item, list)
		if (equal(item, value))
			return foreach_current_index(item);
	return -1;
}

/* Returns the elements of the pointer list `list` at `indexes`, in that order. */
static inline List *
select_list_items(const List *list, const List *indexes)
{
	List *items = NIL;

	foreach_int(index, indexes)
		items = lappend(items, list_nth(list, index));
	return items;
}

/* Returns the elements of the integer list `list` at `indexes`, in that order. */
static inline List *
select_list_ints(const List *list, const List *indexes)
{
	List *ints = NIL;

	foreach_int(index, indexes)
		ints = lappend_int(ints, list_nth_int(list, index));
	return ints;
}

/* Returns a shallow copy of the first `count` elements of `list`. */
static inline List *
copy_list_prefix(const List *list, int count)
{
	return list_truncate(list_copy(list), count);
}

/* Returns the integer list 0, 1, ..., count - 1. */
static inline List *
make_index_range(int count)
{
	List *list = NIL;

	for (int i = 0; i < count; i++)
		list = lappend_int(list, i);
	return list;
}

#endif
