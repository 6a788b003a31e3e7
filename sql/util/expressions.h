/* Constructors for the expression nodes that the compiler generates. */
#ifndef FRESHET_EXPRESSIONS_H
#define FRESHET_EXPRESSIONS_H

#include "sql/util/trees.h"

/* Returns CASE WHEN condition THEN value ELSE default_value END. `default_value` may be NULL. */
extern Expr *make_case_expr(void *condition, void *value, void *default_value);

/* Returns COALESCE(value, default_value). */
extern Expr *make_coalesce_expr(void *value, void *default_value);

/* Returns the expression `value` IS NULL. */
extern Expr *make_null_test(void *value);

/* Returns a NULL constant with the type, typmod and collation of the expression `value`. */
extern Expr *make_typed_null(void *value);

/* Returns a bigint Const. */
extern Expr *make_int8_const(int64 value);

/* Returns a boolean Const. */
extern Expr *make_bool_const(bool value);

/* Returns a FuncExpr that calls `function` with `arguments` and no collation. */
extern Expr *make_function_call(Oid function, List *arguments);

/* Returns a call of a window function that is no aggregate, with the type of its first argument. */
extern WindowFunc *make_window_call(Oid function, List *arguments, Index winref);

/* Returns the value of `expression` if it folds to a non-null integer, and else default_value. */
extern int64 evaluate_integer_constant(void *expression, int64 default_value);

/* Returns the operands of nested ANDs in `condition` as a flat list, or NIL if it is NULL. */
extern List *split_conjuncts(void *condition);

#endif
