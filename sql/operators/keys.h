/* Grouping keys. As in GROUP BY, NULL equals NULL. */
#ifndef FRESHET_KEYS_H
#define FRESHET_KEYS_H

#include "sql/operators/operator.h"

typedef struct Keys
{
	TupleDesc tupdesc;
	List *equalities; /* per column: an equality operator, or InvalidOid to compare images */
} Keys;

/* Returns the Keys for the leading columns of input, one per entry of equalities. */
extern Keys make_keys(const Op *input, List *equalities);

/* Returns InvalidOid for each of `keys`, which means comparison by binary image. */
extern List *list_image_equalities(const List *keys);

/* Returns true if the leading columns of a and b are equal under keys->equalities. */
extern bool is_same_key(const Keys *keys, Row a, Row b);

/*
 * Returns is_same_key as SQL conditions on the expression lists a and b. The first condition is a
 * locator equality, which an index scan or a hash join can use.
 */
extern List *make_key_conditions(const Keys *keys, List *a, List *b);

/* Returns a condition that is true if expressions a and b have the same binary image. */
extern Expr *make_image_equality(void *a, void *b);

/* Returns true if condition has the form that make_image_equality builds. */
extern bool is_image_equality(const Node *condition);

/* Returns locator(a) = locator(b), which equality of the expression lists a and b implies. */
extern Expr *make_locator_equality(List *a, List *b);

#endif
