/*
 * A threshold is a single-row input of a join that is used only in one inequality with a column of
 * another input. When its value changes, the comparison keeps its result for every row outside the
 * range between the old and new value. Those rows cancel in the join's term, so it skips them.
 */
#ifndef FRESHET_THRESHOLD_H
#define FRESHET_THRESHOLD_H

#include "sql/operators/probes.h"

/* Returns the comparison whose outer side is input (1-based), or NULL if it is not a threshold. */
extern Comparison *find_threshold(List *inputs, int input, List *conditions, List *targets);

typedef struct ThresholdRange
{
	Change *rows; /* the threshold's change, with the lower and upper bound appended to each row */
	List *vars;   /* the columns of rows */
	List *conditions; /* restrict the compared column to those bounds */
} ThresholdRange;

/*
 * Fills range from input->change. Returns false unless the change replaces one non-NULL value with
 * another, and their type has a btree comparison function.
 */
extern bool compute_threshold_range(ThresholdRange *range, const Comparison *threshold,
                                    const Op *input);

#endif
