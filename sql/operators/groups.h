/*
 * The state of one group of an Aggregate operator, and its representation as a row: the key
 * columns, the aggregate results, and one bytea with the accumulators and row counts.
 */
#ifndef FRESHET_GROUPS_H
#define FRESHET_GROUPS_H

#include "sql/operators/accumulator.h"
#include "sql/operators/keys.h"

typedef struct AggregateOp
{
	Op op;
	Keys keys;
	List *results;        /* AggregateColumn */
	bool is_partial;      /* it outputs the state instead of the results */
	bool combines_states; /* its first input is a partial Aggregate */
} AggregateOp;

/*
 * One binary image of a group's key. Equal keys can have different images, such as 1.0 and 1.00. A
 * group outputs the oldest image that one of its rows in the first input still has.
 */
typedef struct KeyImage
{
	Row key;
	int64 row_count; /* rows of the first input with this image */
} KeyImage;

typedef struct AggregateGroup
{
	List *key_images;                                /* KeyImage, oldest first */
	int64 other_row_count;                           /* rows of all inputs but the first */
	Accumulator accumulators[FLEXIBLE_ARRAY_MEMBER]; /* one per AggregateOp.results entry */
} AggregateGroup;

/* Returns an empty group with a copy of key, allocated in the current memory context. */
extern AggregateGroup *create_group(const AggregateOp *aggregate, Row key);

/*
 * Adds the state in `row`, whose last column of column_count it is, to group weight times.
 * Allocates in the current memory context.
 */
extern void add_group_state(const AggregateOp *aggregate, AggregateGroup *group, Row row,
                            int column_count, int64 weight);

/*
 * Accumulates a row of the given input (0-based) into group. The row's key must have the image that
 * group was created with.
 */
extern void add_group_row(const AggregateOp *aggregate, AggregateGroup *group, int input, Row row,
                          int64 weight);

/* Returns the group's row count over all inputs, or -1 if a key image has a negative count. */
extern int64 count_group_rows(const AggregateGroup *group);

/* Returns group as a row with NULL results, for use as a partial state. Counts may be negative. */
extern Row make_group_state_row(const AggregateOp *aggregate, const AggregateGroup *group);

/* Returns group as a row with its results. Those of min and max are left NULL for the caller. */
extern Row make_group_result_row(const AggregateOp *aggregate, const AggregateGroup *group);

#endif
