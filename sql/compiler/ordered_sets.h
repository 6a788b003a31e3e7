/* Compiles percentile_disc, percentile_cont and mode, over each group's counts by value. */
#ifndef FRESHET_ORDERED_SETS_H
#define FRESHET_ORDERED_SETS_H

#include "sql/compiler/block.h"

/* Returns true if make_ordered_set_result can compile `aggregate`. */
extern bool is_incremental_ordered_set(const Aggref *aggregate);

/*
 * Returns an operator for the distinct non-null values in the last column of `input` and their
 * counts, in each group of its other columns.
 */
extern Op *make_value_counts(Op *input, List *equalities, const Aggref *aggregate);

/* Returns an operator with one row for each group of value_counts: its keys, and `aggregate`. */
extern Op *make_ordered_set_result(Op *value_counts, List *equalities, const Aggref *aggregate);

/* Returns a percentile of a constant array of fractions as an array of percentiles, or else NULL.
 */
extern Expr *expand_percentile_array(const Aggref *aggregate);

#endif
