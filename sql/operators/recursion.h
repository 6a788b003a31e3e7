/* The RecursiveUnion operator. recursion.c states its rule, and supports.c that for UNION. */
#ifndef FRESHET_RECURSION_H
#define FRESHET_RECURSION_H

#include "lib/pairingheap.h"

#include "sql/operators/keys.h"
#include "sql/storage/sorter.h"

/* A refresh that derives more rows fails. Only a LIMIT might have ended that recursion. */
#define MAX_RECURSION_ROWS 10000000

/*
 * Returns a WorkTable, through which a recursive term reads the recursion's rows. It has the types
 * of `columns`, and then the bigint iteration that produced the row.
 */
extern Op *make_work_table(List *columns);

/* Returns true if the change of `step` is linear in that of work_table, and needs no state for it.
 */
extern bool is_linear_step(Op *step, Op *work_table);

/*
 * Returns a RecursiveUnion. `base` and `step` have the columns of work_table, with iteration 0 and
 * the next one. `equalities` is NIL for UNION ALL.
 */
extern Op *make_recursive_union(Op *base, Op *step, Op *work_table, List *equalities);

/* The state of a UNION during a refresh. */
typedef struct Supports
{
	Op *op;
	const Keys *keys;
	pairingheap *checks; /* rows to examine again, by iteration */
} Supports;

extern Supports *create_supports(Op *op, const Keys *keys);

/* Returns the first iteration at which a row must be examined again, or PG_INT64_MAX. */
extern int64 get_next_check_iteration(const Supports *supports);

/*
 * Applies `derivations`, the change of the rows derived at `iteration`, to the table. Sends the
 * rows that enter or leave the result at that iteration to `sink`.
 */
extern void apply_derivations(Supports *supports, int64 iteration, Sorter *derivations, Sink *sink);

#endif
