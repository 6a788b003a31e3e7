/* The Join operator. join_setup.c builds it and join.c executes it. */
#ifndef FRESHET_JOIN_H
#define FRESHET_JOIN_H

#include "sql/operators/threshold.h"

typedef struct JoinOp
{
	Op op;
	List *conditions;
	List *hash_conditions; /* implied by conditions; allow a hash join where no index is used */
	List *targets;
	List *probes;     /* Probe: every index access path into an input */
	List *thresholds; /* per input: its Comparison if it is a threshold, else NULL */

	/*
	 * Per input: the Probe list of its term. Valid as long as the cached statements built from it,
	 * that is, while join_orders_generation equals the plan's statement_generation.
	 */
	List **join_orders;
	double *selectivities; /* per input, from estimate_selectivity */
	uint64 join_orders_generation;
} JoinOp;

extern const Rule join_rule;

/* Returns the Probe for each step of the term that starts from first_input (1-based). */
extern List *get_join_order(JoinOp *join, int first_input);

#endif
