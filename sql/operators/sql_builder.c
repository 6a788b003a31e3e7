/* Builds SQL text with expression parameters, and analyzes it into a Query. */
#include "postgres.h"

#include "parser/analyze.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "proto/compat.h"
#include "sql/operators/lookup.h"
#include "sql/operators/sql_builder.h"
#include "sql/util/catalog.h"
#include "sql/util/trees.h"

#define COLUMN_NAME "i%d_%d"
#define CHANGE_NAME "change_%d"

SqlBuilder *
create_sql_builder(void)
{
	SqlBuilder *sql = palloc0(sizeof(SqlBuilder));

	initStringInfo(&sql->text);
	return sql;
}

void
append_sql(SqlBuilder *sql, const char *format, ...)
{
	for (;;)
	{
		va_list arguments;
		int needed_size;

		va_start(arguments, format);
		needed_size = appendStringInfoVA(&sql->text, format, arguments);
		va_end(arguments);
		if (needed_size == 0)
			return;
		enlargeStringInfo(&sql->text, needed_size);
	}
}

void
append_sql_expression(SqlBuilder *sql, void *expression)
{
	sql->parameters = lappend(sql->parameters, expression);
	append_sql(sql, "$%d", list_length(sql->parameters));
}

void
append_sql_expressions(SqlBuilder *sql, const List *expressions)
{
	foreach_ptr(Node, expression, expressions)
	{
		append_sql_expression(sql, expression);
		append_sql(sql, ", ");
	}
}

void
append_sql_columns(SqlBuilder *sql, const List *vars)
{
	foreach_ptr(Var, var, vars)
		append_sql(sql, COLUMN_NAME ", ", var->varno, var->varattno);
}

void
append_sql_where(SqlBuilder *sql, List *conditions)
{
	if (conditions == NIL)
		return;
	append_sql(sql, " WHERE ");
	append_sql_expression(sql, make_ands_explicit(conditions));
}

/* Returns the name of the empty tuplestore that replaces the unbuilt table of op. */
static char *
format_tuplestore_name(const Op *op)
{
	return psprintf("node_%d_rows", op->number);
}

/*
 * Returns the qualified name of op's table. If op has no table yet, adds it to sql->unbuilt_ops and
 * returns the name of its tuplestore.
 */
static const char *
get_table_sql_name(SqlBuilder *sql, const Op *op)
{
	if (!OidIsValid(op->table))
	{
		sql->unbuilt_ops = list_append_unique_ptr(sql->unbuilt_ops, (Op *) op);
		return format_tuplestore_name(op);
	}
	if (get_rel_name(op->table) == NULL)
		elog(ERROR, "table with OID %u of %s operator does not exist", op->table, op->rule->name);
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(op->table)),
	                                  get_rel_name(op->table));
}

/* Appends a SELECT from the source of `scan`, which the caller has locked. */
static void
append_source_select(SqlBuilder *sql, const ScanOp *scan, int varno)
{
	append_sql(sql, "SELECT");
	foreach_int(attnum, scan->attnums)
		append_sql(sql, "%s %s AS " COLUMN_NAME, foreach_current_index(attnum) > 0 ? "," : "",
		           quote_identifier(get_attname(scan->source, (AttrNumber) attnum, false)), varno,
		           foreach_current_index(attnum) + 1);
	append_sql(sql, " FROM %s%s", scan->with_children ? "" : "ONLY ",
	           quote_qualified_identifier(get_namespace_name(get_rel_namespace(scan->source)),
	                                      get_rel_name(scan->source)));
}

/* A stream table has user-defined column names, so they are aliased by position: c1, c2, ... */
void
append_table_select(SqlBuilder *sql, const Op *op, int varno)
{
	int flat_column_count = count_table_flat_columns(op->table);
	int max_column = -1;

	if (is_lookup(op))
	{
		append_lookup_select(sql, op, varno, false);
		return;
	}
	if (is_read_in_place(op))
	{
		append_source_select(sql, (const ScanOp *) op, varno);
		return;
	}
	append_sql(sql, "SELECT");
	foreach_int(column, op->table_columns)
	{
		append_sql(sql, "%s %sc%d AS " COLUMN_NAME, foreach_current_index(column) > 0 ? "," : "",
		           column >= flat_column_count ? "(" OVERFLOW_COLUMN_NAME ")." : "", column + 1,
		           varno, foreach_current_index(column) + 1);
		max_column = Max(max_column, column);
	}
	append_sql(sql, " FROM %s", get_table_sql_name(sql, op));
	if (op->rule != &scan_rule || !((const ScanOp *) op)->reads_stream_table)
		return;
	for (int column = 0; column <= max_column; column++)
		append_sql(sql, "%sc%d%s", column == 0 ? " t(" : ", ", column + 1,
		           column == max_column ? ")" : "");
}

void
append_change_select(SqlBuilder *sql, int change_number, const List *vars, const char *weight_name)
{
	append_sql(sql, "SELECT * FROM " CHANGE_NAME " AS c(", change_number);
	append_sql_columns(sql, vars);
	append_sql(sql, "%s)", weight_name);
}

void
bind_change(QueryEnvironment *environment, int change_number, Change *change)
{
	register_change(change, psprintf(CHANGE_NAME, change_number), environment);
}

QueryEnvironment *
create_empty_change_environment(TupleDesc tupdesc)
{
	QueryEnvironment *environment = create_queryEnv();

	bind_change(environment, 0, create_change(tupdesc));
	return environment;
}

/* Mutator: replaces Var (n, m) with the column i<n>_<m> that is in scope in pstate. */
static Node *
resolve_var(Node *node, int depth, void *pstate)
{
	const Var *var = (Var *) node;
	Node *column;

	if (!IsA(node, Var) || var->varlevelsup != (Index) depth)
		return NULL;
	column = colNameToVar(pstate, psprintf(COLUMN_NAME, var->varno, var->varattno), false, -1);
	if (column == NULL)
		elog(ERROR, "column " COLUMN_NAME " is out of scope", var->varno, var->varattno);
	return shift_var_levels(column, depth);
}

/*
 * ParamRef hook: resolves the Vars of the expression for $n, and returns a Param of its type. Given
 * the expression itself, the parser would assign its collations again.
 */
static Node *
resolve_parameter(ParseState *pstate, ParamRef *reference)
{
	SqlBuilder *sql = pstate->p_ref_hook_state;
	ListCell *cell = list_nth_cell(sql->parameters, reference->number - 1);
	Node *expression = mutate_tree(lfirst(cell), resolve_var, pstate);
	Param *param = makeNode(Param);

	lfirst(cell) = expression;
	pstate->p_hasSubLinks |= checkExprHasSubLink(expression);
	param->paramkind = PARAM_EXTERN;
	param->paramid = reference->number;
	param->paramtype = exprType(expression);
	param->paramtypmod = exprTypmod(expression);
	param->paramcollid = exprCollation(expression);
	return (Node *) param;
}

static void
set_parser_hooks(ParseState *pstate, void *sql)
{
	pstate->p_paramref_hook = resolve_parameter;
	pstate->p_ref_hook_state = sql;
}

/* Mutator: replaces a Param with its expression in parameters. */
static Node *
substitute_parameter(Node *node, int depth, void *parameters)
{
	return IsA(node, Param) ? list_nth(parameters, ((Param *) node)->paramid - 1) : NULL;
}

/* Walker: checks table privileges as the extension owner, as a view does with its owner. */
static void
set_permission_check_user(Node *node, int depth, void *unused)
{
	if (IsA(node, Query))
		foreach_ptr(PermissionInfo, permission_info, get_permission_infos((Query *) node))
			permission_info->checkAsUser = get_extension_owner();
}

Query *
analyze_sql(SqlBuilder *sql, QueryEnvironment *environment)
{
	SavedUserContext saved_user = switch_to_user(get_extension_owner());
	Query *query;

	if (sql->unbuilt_ops != NIL && environment == NULL)
		environment = create_queryEnv();
	foreach_ptr(Op, op, sql->unbuilt_ops)
		if (get_ENR(environment, format_tuplestore_name(op)) == NULL)
			register_change(create_change(op->tupdesc), format_tuplestore_name(op), environment);
	query = parse_analyze_withcb(linitial(pg_parse_query(sql->text.data)), sql->text.data,
	                             set_parser_hooks, sql, environment);
	restore_user(saved_user);
	walk_tree(query, set_permission_check_user, NULL);
	return mutate_tree(query, substitute_parameter, sql->parameters);
}

Query *
build_lateral_query(TupleDesc tupdesc, bool include_input_columns, const SqlBuilder *placeholder,
                    const Query *template, QueryEnvironment *environment)
{
	List *targets = make_tupdesc_vars(append_tupdesc_column(tupdesc, INT8OID), 1);
	Var *weight = llast(targets);
	Query *inner = copyObject((Query *) template);
	SqlBuilder *sql = create_sql_builder();
	Query *query;

	sql->parameters = placeholder != NULL ? list_copy(placeholder->parameters) : NIL;
	sql->unbuilt_ops = placeholder != NULL ? placeholder->unbuilt_ops : NIL;
	append_sql(sql, "SELECT FROM " CHANGE_NAME " AS c(", 0);
	append_sql_columns(sql, make_tupdesc_vars(tupdesc, 1));
	append_sql(sql, "weight), LATERAL (%s) template",
	           placeholder ? placeholder->text.data : "SELECT");
	query = analyze_sql(sql, environment);
	if (placeholder != NULL)
	{
		IncrementVarSublevelsUp((Node *) get_subquery(query, 2), 1, 1);
		convert_rte_to_subquery(linitial(inner->rtable), get_subquery(query, 2));
	}
	convert_rte_to_subquery(lsecond(query->rtable), inner);
	targets = list_concat(include_input_columns ? list_delete_last(targets) : NIL,
	                      make_tupdesc_vars(make_tupdesc(get_output_expressions(inner)), 2));
	query->targetList = make_target_list(lappend(targets, weight));
	return query;
}
