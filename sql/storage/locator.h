/*
 * A locator is a 64-bit hash of a key of any width. Equal keys have equal locators, NULLs included.
 * Different keys can collide, so a row found by locator must be rechecked. If the first key column
 * is an integer, locators preserve its order, and with that the locality of most changes.
 */
#ifndef FRESHET_LOCATOR_H
#define FRESHET_LOCATOR_H

#include "nodes/primnodes.h"

#include "sql/util/row.h"

typedef struct Locator Locator;

/* Returns the state for computing locators of the 0-based `columns` of rows of `tupdesc`. */
extern Locator *create_locator(TupleDesc tupdesc, const List *columns);

/* Returns the locator of the key columns of `row`, or 0 if the key has no columns. */
extern int64 compute_locator(Locator *locator, Row row);

/* Returns the bits of locator_value that come from the first key column. */
extern int64 get_locator_prefix(const Locator *locator, int64 locator_value);

/* Returns false if DDL, such as a new operator class, can change the locator of `arguments`. */
extern bool is_locator_immutable(const List *arguments);

/* Returns a call of freshet.locator on `arguments`, which evaluates as compute_locator does. */
extern Expr *make_locator_call(List *arguments);

#endif
