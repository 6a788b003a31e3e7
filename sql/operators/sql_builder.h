/*
 * Builds the SELECT statements of delta rules. A user's name appears in the text only as a quoted
 * identifier, and no value or expression does: an expression stays a node tree, and the text has a
 * parameter $n in its position. Column m of input n is always named i<n>_<m>, which is how the Vars
 * in a parameter are resolved.
 */
#ifndef FRESHET_SQL_BUILDER_H
#define FRESHET_SQL_BUILDER_H

#include "sql/operators/operator.h"

typedef struct SqlBuilder
{
	StringInfoData text;
	List *parameters;  /* the expression for each $n */
	List *unbuilt_ops; /* referenced operators that have no table yet; only during explain */
} SqlBuilder;

/* Returns an empty builder, allocated in the current memory context. */
extern SqlBuilder *create_sql_builder(void);

/* Appends printf-formatted text. */
extern void append_sql(SqlBuilder *sql, const char *format, ...) pg_attribute_printf(2, 3);

/* Appends a parameter that analyze_sql replaces with expression. */
extern void append_sql_expression(SqlBuilder *sql, void *expression);

/* Appends a parameter and a comma per expression. The caller appends the final weight column. */
extern void append_sql_expressions(SqlBuilder *sql, const List *expressions);

/* Appends a column name and a comma per Var. The caller appends the final weight column. */
extern void append_sql_columns(SqlBuilder *sql, const List *vars);

/* Appends a WHERE clause with the conjunction of conditions, unless they are NIL. */
extern void append_sql_where(SqlBuilder *sql, List *conditions);

/* Appends a SELECT from the table of the stored op, with the column names of input varno. */
extern void append_table_select(SqlBuilder *sql, const Op *op, int varno);

/* Appends a SELECT from change_<change_number>, with columns named for vars, then weight_name. */
extern void append_change_select(SqlBuilder *sql, int change_number, const List *vars,
                                 const char *weight_name);

/* Registers change in environment as the named tuplestore change_<change_number>. */
extern void bind_change(QueryEnvironment *environment, int change_number, Change *change);

/* Returns an environment with an empty change 0, for a statement that is only displayed. */
extern QueryEnvironment *create_empty_change_environment(TupleDesc tupdesc);

/*
 * Parses and analyzes sql, and returns the Query with its parameters substituted. The tables in the
 * text are accessed with the extension owner's privileges. environment may be NULL.
 */
extern Query *analyze_sql(SqlBuilder *sql, QueryEnvironment *environment);

/*
 * Returns a query that runs template laterally for each row of change 0, whose columns are tupdesc.
 * If placeholder is not NULL, its SQL replaces the template's first range table entry, and sees the
 * current row as input 1. The query outputs the row's columns if include_input_columns, then the
 * template's columns, then the weight.
 */
extern Query *build_lateral_query(TupleDesc tupdesc, bool include_input_columns,
                                  const SqlBuilder *placeholder, const Query *template,
                                  QueryEnvironment *environment);

#endif
