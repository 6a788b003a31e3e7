/*
 * Lookup: the inner side R of an outer, semi or anti join on equal keys. It stands for
 *
 *     R + a row of NULLs for every key that R lacks
 *
 * which is infinite, and so can only be an input of a Join that *binds* each key column, by an
 * equality with its other inputs. For a semi or anti join, R has one row for each of its keys. It
 * stores nothing: a key's row count now is a probe of R, and its count before is that less the
 * change.
 */
#ifndef FRESHET_LOOKUP_H
#define FRESHET_LOOKUP_H

#include "sql/operators/keys.h"
#include "sql/operators/probes.h"
#include "sql/operators/sql_builder.h"

/* Its first input is stored. op.table_columns has the column of that for each key and value. */
typedef struct LookupOp
{
	Op op;
	Keys keys;
	List *filters; /* on the first input */
	bool is_semi;
	List *key_conditions; /* equate the keys of input 1 and of input 2, which `probe` finds */
	Probe *probe;
} LookupOp;

extern const Rule lookup_rule;

/*
 * Returns a Lookup of the rows of the stored `input` that pass `filters`. It outputs `keys` and
 * `values`, which are Vars of `input`. With is_semi, the only value is true.
 */
extern Op *make_lookup(Op *input, List *filters, List *keys, List *values, bool is_semi);

/* Returns true if `condition` reads a key column of `input`, a Lookup with this varno. */
extern bool is_binding(Node *condition, const Op *input, int varno);

/* Like append_table_select, for the rows of the Lookup `op` that are not NULL-extended. */
extern void append_lookup_select(SqlBuilder *sql, const Op *op, int varno, bool is_distinct);

static inline bool
is_lookup(const Op *op)
{
	return op->rule == &lookup_rule;
}

static inline int
get_lookup_key_count(const Op *op)
{
	return is_lookup(op) ? ((const LookupOp *) op)->keys.tupdesc->natts : 0;
}

#endif
