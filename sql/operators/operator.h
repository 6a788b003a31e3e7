/*
 * A plan is a directed acyclic graph of operators. Each represents a multiset of rows, and has a
 * delta rule that computes the change of those rows from its inputs' current rows and changes.
 *
 * A stored operator keeps its rows in a table, which is updated once per refresh, before the
 * operators that read it. Any other operator is evaluated on demand.
 *
 * In an operator's expressions, Var (n, m) is column m of input n, both 1-based.
 */
#ifndef FRESHET_OPERATOR_H
#define FRESHET_OPERATOR_H

#include "nodes/parsenodes.h"
#include "utils/queryenvironment.h"

#include "sql/storage/change.h"
#include "sql/storage/indexes.h"

typedef struct Op Op;
typedef struct StreamPlan StreamPlan;
struct ScanOp;

/* The methods of one kind of operator. */
typedef struct Rule
{
	const char *name;
	const char *summary; /* shown by explain_stream_table */
	bool is_stored;

	/*
	 * These send the operator's change, or all its rows, to sink. A stored operator writes its
	 * table instead, and sends the net change of that table to sink, which may be NULL.
	 */
	void (*compute_change)(Op *op, Sink *sink);
	void (*compute_rows)(Op *op, Sink *sink);

	/* Returns the Query trees that compute_change runs, for explain. NULL if it needs no SQL. */
	List *(*list_statements)(Op *op);

	/*
	 * For leaf_state.h; either may be NULL. The first appends `column`, a Var of an input, to the
	 * output. The second makes the operator keep its state by `column` of its first input.
	 */
	void (*pass_column)(Op *op, Var *column);
	void (*store_by_leaf)(Op *op, const struct ScanOp *scan, Var *column);
} Rule;

struct Op
{
	const Rule *rule;
	StreamPlan *plan;
	List *inputs;
	TupleDesc tupdesc;

	/* Columns expected to be unique. Performance depends on that, but correctness does not. */
	bool has_key;
	List *key;

	int number;       /* node number in explain output */
	int reader_count; /* references to this operator in its plan */
	Op *stored_op;    /* cached result of ensure_materialized_op */
	bool reads_clock;

	/* Set during a refresh, if the operator is stored or has several readers. */
	Change *change;
	bool has_changed_scan; /* a Scan below it has a change; set by get_max_join_width */

	/* The remaining fields are for stored operators. */
	TupleDesc table_tupdesc; /* NULL for a Scan or WorkTable, which reads another's table */
	List *table_columns;     /* for each output column, its index in the table */
	List *table_key;         /* the columns by which writes are sorted */
	List *indexes;           /* IndexKey; the first is used to find the rows to modify */
	Oid table;

	/* See leaf_state.h. leaf_column has the leaf of leaf_scan that a row derives from. */
	const struct ScanOp *leaf_scan;
	int leaf_column;
	IndexKey *leaf_index; /* on that column of the table, if the operator is stored */
};

/* Reads a source. A refresh sets op.table to the relid of its input, and sets op.change. */
typedef struct ScanOp
{
	Op op;
	Oid source;
	bool with_children;
	List *attnums; /* one per column; TableOidAttributeNumber denotes the leaf's OID */
	bool reads_stream_table;
	Oid role;       /* the role whose user mapping reads any present or future foreign leaves */
	bool is_probed; /* a delta may read its rows, and not only its change */

	/* See leaf_state.h. A refresh sets the last two. */
	bool has_leaf_state;
	bool has_removed_leaves;
	List *retained_leaves; /* the OIDs of all others */

	/* While it is bound to read in place: the source and its inheritors. op.table has no rows. */
	List *source_tables;
	uint64 invalidation_count;         /* of those tables */
	uint64 checked_invalidation_count; /* when their definitions were last checked */

	/* Set by the scheduler. */
	bool needs_mirror;
	const char *mirror_advice; /* how to make the mirror unnecessary, or NULL */
} ScanOp;

/* One result of an Aggregate: an accumulator over a column of an input, or its min or max. */
typedef struct AggregateColumn
{
	const struct AccumulatorType *accumulator_type; /* NULL for min and max */
	bool is_max;
	int input;    /* 0-based */
	int column;   /* 0-based, or -1 to count rows */
	Expr *result; /* gives the result type */
	TupleDesc result_tupdesc;
} AggregateColumn;

extern const Rule scan_rule;
extern const Rule rescan_rule;
extern const Rule window_rule;
extern const Rule recursive_union_rule;

/* How much of its input a Rescan reads for one changed row. */
typedef enum RescanScope
{
	READS_TO_LIMIT,
	READS_GROUP,
	READS_ALL
} RescanScope;

/* Returns the scope of op, which must be a Rescan. */
extern RescanScope get_rescan_scope(const Op *op);

/* Returns true if op is a Scan that reads its source in place. */
static inline bool
is_read_in_place(const Op *op)
{
	return op->rule == &scan_rule && ((const ScanOp *) op)->source_tables != NIL;
}

/* Projects a change of the scan's table to the scan's columns, and returns a new Change. */
extern Change *project_scan_change(ScanOp *scan, Change *change);

/*
 * Operator constructors. A columns argument is a list of expressions that gives the output types.
 *
 * equalities has an equality operator for each key column, or InvalidOid to compare images. Key
 * columns come first in both an operator's inputs and its output.
 *
 * A template is a query in which Var (1, m), one level up, is column m of the current input row
 * or key.
 */

/* Returns a Scan of the columns attnums of source, and of its inheritors if with_children. */
extern ScanOp *make_scan(Oid source, bool with_children, List *attnums, List *columns);

/* Returns an operator for SELECT targets FROM inputs WHERE conditions. */
extern Op *make_join(List *inputs, List *conditions, List *targets);

/* Returns a Project of targets, which are Vars and Consts, or input if that changes nothing. */
extern Op *make_project(Op *input, List *targets);

/* Returns a Project that drops the last column, a positive bigint n, and emits the row n times. */
extern Op *make_repeat_op(Op *input);

/* Returns a ProjectSet, which joins each row of input with the rows of template for that row. */
extern Op *make_project_set(Op *input, Query *template);

/* Returns an Append, the UNION ALL of inputs. */
extern Op *make_append(List *inputs, List *columns);

/* Returns an Aggregate that outputs the keys and then results, a list of AggregateColumn. */
extern Op *make_aggregate(List *inputs, List *equalities, List *results);

/*
 * Returns an Aggregate of the distinct values of the column after the keys, indexed by key and then
 * by value. The last of `equalities` is that of the value.
 */
extern Op *make_ordered_values(Op *input, List *equalities, List *results);

typedef struct PercentileSpec
{
	float8 fraction;
	bool is_continuous;
	bool is_descending;
} PercentileSpec;

/*
 * Returns a Percentile that outputs the keys and the result. value_counts is from
 * make_ordered_values, has no NULL value, and has a count as its only result.
 */
extern Op *make_percentile(Op *value_counts, List *equalities, PercentileSpec spec);

/*
 * Returns a Rescan, which runs template for each key. template reads that key's rows from one
 * placeholder, sorted by order unless it has its own sort clause. order is a list of
 * SortGroupClause whose tleSortGroupRef is a 1-based input column. filter is NULL, or an upper
 * bound on a rank in template's output, at which PostgreSQL stops reading as it does at a LIMIT.
 */
extern Op *make_rescan(Op *input, List *equalities, Query *template, List *order, Expr *filter);

/* Returns a Recompute of query, whose placeholders are indexes into operators. */
extern Op *make_recompute(Query *query, List *operators, bool reads_clock);

/* Returns a new Materialize, which stores the rows of input in a table. */
extern Op *make_materialize(Op *input);

/* Returns op if it is stored, or else a Materialize over it that all callers share. */
extern Op *ensure_materialized_op(Op *op);

/* Returns op if it has a delta rule, or else ensure_materialized_op(op). */
extern Op *ensure_incremental_op(Op *op);

/* Returns false if an expression has a pseudo-type, such as record, which no table can store. */
extern bool is_storable(const List *expressions);

/* Returns a zeroed operator struct of size bytes, with the output types of columns. */
extern void *create_operator(size_t size, const Rule *rule, List *inputs, List *columns);

/*
 * Defines the table of a stored operator. table_tupdesc must start with the operator's output
 * columns. The index on key becomes the table's first.
 */
extern void set_state_table(Op *op, TupleDesc table_tupdesc, List *key);

/* Adds key to the indexes that the table of op must have. */
extern void require_index(Op *op, IndexKey *key);

/* Returns op->indexes in terms of the columns of op's table. A source gets no index. */
extern List *get_table_index_keys(const Op *op);

/* Returns a copy of op->indexes with each column c replaced by column_map[c]. */
extern List *map_index_keys(const Op *op, const List *column_map);

/* Returns the index in op's table of each of the given output columns. */
extern List *map_table_columns(const Op *op, const List *columns);

/*
 * Gives op the key of input, if targets contains all its columns. op must output one row per input
 * row.
 */
extern void inherit_key(Op *op, const Op *input, const List *targets);

/* Returns `root` and its inputs at any depth, each once, inputs first. */
extern List *list_operators(Op *root);

/* Returns true if the change of op can be computed without recomputing its rows. */
extern bool has_delta_rule(const Op *op);

/* Returns true if op has an empty key, and so is expected to have at most one row. */
extern bool is_single_row(const Op *op);

/* Returns the estimated row count of the stored op, which must be bound. */
extern double estimate_stored_rows(const Op *op);

/* Returns true if op may have a nonempty change in the current refresh. */
extern bool has_changed(const Op *op);

/* Sends the change of op to sink, replaying op->change if it is already computed. */
extern void emit_change(Op *op, Sink *sink);

/* Sends all rows of op to sink. A stored operator reads them from its table. */
extern void emit_all_rows(Op *op, Sink *sink);

#endif
