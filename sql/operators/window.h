/* The WindowAgg operator. window.c states its rule, and window_slices.c finds the slices. */
#ifndef FRESHET_WINDOW_H
#define FRESHET_WINDOW_H

#include "sql/operators/key_cursor.h"

/* The varnos in the expressions of a WindowSpec. */
enum
{
	WINDOW_INPUT_VARNO = 1,
	WINDOW_STATE_VARNO,    /* in a step, the previous row's states; in a call, the row's own */
	WINDOW_NEW_PEER_VARNO, /* in a step, a boolean: the row is the first of its peers */
	WINDOW_CALL_VARNO
};

/* A value that each row computes from the previous row's, such as a rank or a running sum. */
typedef struct RunningState
{
	Const *initial_value;
	Expr *step;
} RunningState;

/* A window function whose result depends only on rows within a fixed distance. */
typedef struct BoundedCall
{
	WindowFunc *function;
	WindowClause *frame; /* its partitionClause and orderClause are ignored */
} BoundedCall;

typedef struct WindowSpec
{
	List *equalities; /* of the partition key */
	List *order;      /* SortGroupClause, whose tleSortGroupRef is a 1-based input column */
	List *states;     /* RunningState */
	List *calls;      /* BoundedCall */
} WindowSpec;

/* A RANGE offset, with what it takes to call the in_range support function. */
typedef struct RangeOffset
{
	const Const *offset;
	Oid function;
	Oid collation;
	bool is_ascending;
} RangeOffset;

/* How far on one side of a row its calls read: the farthest of three kinds of distance. */
typedef struct Reach
{
	int64 row_count;
	int64 group_count; /* 0 includes its peers; -1 for none */
	List *offsets;     /* RangeOffset */
} Reach;

typedef struct WindowReach
{
	Reach preceding;
	Reach following;
} WindowReach;

#define EMPTY_WINDOW_REACH ((WindowReach){{.group_count = -1}, {.group_count = -1}})

/* Extends `reach` to the rows that `call` reads. Returns false if they have no constant bound. */
extern bool extend_window_reach(WindowReach *reach, const BoundedCall *call);

/*
 * Its table has the input's columns, the states, the calls' results, and two columns that order
 * peers: a hash of the row's key, and a number among the rows with that hash.
 */
typedef struct WindowOp
{
	Op op;
	Keys keys;
	WindowSpec spec; /* with its Vars renumbered to the table's columns */
	WindowReach reach;
	int first_state_column;
	int first_call_column;
	int hash_column;
} WindowOp;

/* Returns a WindowAgg, which outputs the columns of `input`, spec.states and spec.calls. */
extern Op *make_window(Op *input, WindowSpec spec);

/* The rows from begin to before end, counted over all slices, whose results may have changed. */
typedef struct AffectedRange
{
	int64 begin;
	int64 end;
} AffectedRange;

/*
 * Merges `changes` with the rows of `store`, which is NULL for none, around each changed position.
 * Sends those stored rows to old_rows with weight -1. Sends the merged rows to new_rows in order,
 * with new states and old results, and with their slice's 0-based number in place of a weight.
 * Returns an AffectedRange for each slice, as an array.
 */
extern StringInfo find_window_slices(const WindowOp *window, KeyCursor *changes, Store *store,
                                     Sink *old_rows, Sink *new_rows);

#endif
