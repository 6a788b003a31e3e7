/* Finds the parts of a query's result that have more than one valid value. */
#ifndef FRESHET_DETERMINISM_H
#define FRESHET_DETERMINISM_H

#include "nodes/parsenodes.h"

typedef struct Nondeterminism
{
	bool affects_rows;  /* the set of rows can vary, and therefore any column */
	Bitmapset *columns; /* 0-based indexes of the columns whose values can vary */
} Nondeterminism;

/*
 * Returns the nondeterministic parts of the result of `query`, whose views must be expanded. A part
 * that cannot be proven deterministic is included.
 */
extern Nondeterminism find_nondeterminism(Query *query);

#endif
