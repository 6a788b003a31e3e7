/*
 * Removes unused columns from a query, and replaces each source by a subquery over a Scan of the
 * remaining ones. Afterwards FROM contains only joins, subqueries and placeholders, except inside a
 * subquery that wraps one function, VALUES list or recursive CTE.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"

#include "proto/row_key.h"
#include "sql/compiler/compiler.h"
#include "sql/util/catalog.h"

typedef struct VarSearch
{
	int varno;
	List *vars; /* pointers into the query, so that varattno can be changed in place */
} VarSearch;

static void prune_query(Compiler *compiler, Query *query, const List *needed_attnums);

/* TreeWalker. Appends each Var of range table entry search->varno to search->vars. */
static void
collect_entry_var(Node *node, int depth, void *context)
{
	VarSearch *search = context;

	if (IsA(node, Var) && ((Var *) node)->varlevelsup == (Index) depth &&
	    ((Var *) node)->varno == search->varno)
		search->vars = lappend(search->vars, node);
}

/* Returns the distinct attribute numbers of `vars`, sorted. */
static List *
collect_attnums(const List *vars)
{
	List *attnums = NIL;

	foreach_ptr(Var, var, vars)
		attnums = list_append_unique_int(attnums, var->varattno);
	list_sort(attnums, list_int_cmp);
	return attnums;
}

static const Var *
find_whole_row_var(const List *vars)
{
	foreach_ptr(Var, var, vars)
		if (var->varattno == InvalidAttrNumber)
			return var;
	return NULL;
}

/* Returns the integers from 1 to the length of the target list of `query`. */
static List *
list_target_attnums(const Query *query)
{
	return list_delete_first(make_index_range(list_length(query->targetList) + 1));
}

/* Returns ROW(columns), to replace `whole_row`, a whole-row Var of `entry`. */
static Expr *
make_whole_row_expr(List *columns, const Var *whole_row, const RangeTblEntry *entry)
{
	RowExpr *row = makeNode(RowExpr);

	row->args = copyObject(columns);
	row->row_typeid = whole_row->vartype;
	row->row_format = COERCE_IMPLICIT_CAST;
	row->colnames = row->row_typeid == RECORDOID ? copyObject(entry->eref->colnames) : NIL;
	row->location = -1;
	return (Expr *) row;
}

/*
 * Appends `value` to `columns`, and points those of `vars` that have `attnum` to it. As a column of
 * the subquery, it can be set to NULL by an outer join.
 */
static List *
append_computed_column(List *columns, List *vars, AttrNumber attnum, Expr *value)
{
	foreach_ptr(Var, var, vars)
		if (var->varattno == attnum)
			var->varattno = (AttrNumber) (list_length(columns) + 1);
	return lappend(columns, value);
}

/*
 * Returns a Var for attribute `attnum` of `table` as the Scan's 0-based column `column_index`.
 * Raises an error for a virtual generated column.
 */
static Var *
make_scan_column(Relation table, AttrNumber attnum, int column_index)
{
	Form_pg_attribute attribute;

	if (attnum == TableOidAttributeNumber)
		return makeVar(1, (AttrNumber) (column_index + 1), OIDOID, -1, InvalidOid, 0);
	attribute = TupleDescAttr(RelationGetDescr(table), attnum - 1);
	if (attribute->attgenerated && attribute->attgenerated != ATTRIBUTE_GENERATED_STORED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("cannot maintain a stream table that uses virtual generated column "
		               "\"%s\" of table \"%s\"",
		               NameStr(attribute->attname), RelationGetRelationName(table)),
		        errhint("Use the column's generation expression in the query instead."));
	return makeVar(1, (AttrNumber) (column_index + 1), attribute->atttypid, attribute->atttypmod,
	               attribute->attcollation, 0);
}

/*
 * Returns a Scan of the columns of `table` that `vars` reference. Key columns come first, as in a
 * mirror, so that a probe on a key prefix uses the mirror's key index.
 */
static ScanOp *
make_source_scan(Relation table, bool with_children, const List *vars)
{
	List *key = get_row_key_columns(table);
	List *used_attnums = list_delete_int(collect_attnums(vars), InvalidAttrNumber);
	bool reads_stream_table = is_stream_table(RelationGetRelid(table));
	List *columns = NIL;
	List *attnums;
	ScanOp *scan;

	if (reads_stream_table)
		used_attnums = list_delete_int(used_attnums, TableOidAttributeNumber);
	for (int i = 0; find_whole_row_var(vars) != NULL && i < RelationGetNumberOfAttributes(table);
	     i++)
		if (!TupleDescAttr(RelationGetDescr(table), i)->attisdropped)
			used_attnums = list_append_unique_int(used_attnums, i + 1);
	attnums = list_concat_unique_int(list_intersection_int(key, used_attnums), used_attnums);
	foreach_int(attnum, attnums)
		columns = lappend(
			columns, make_scan_column(table, (AttrNumber) attnum, foreach_current_index(attnum)));
	scan = make_scan(RelationGetRelid(table), with_children, attnums, columns);
	scan->reads_stream_table = reads_stream_table;
	scan->op.has_key = key != NIL && list_difference_int(key, used_attnums) == NIL;
	scan->op.key = scan->op.has_key ? make_index_range(list_length(key)) : NIL;
	return scan;
}

/*
 * Returns the index of `scan` in compiler->operators, appending it unless an equal scan is there.
 * Equal scans share an index so that an expression with a subquery still equals its copy in GROUP
 * BY.
 */
static int
register_scan(Compiler *compiler, ScanOp *scan)
{
	foreach_ptr(ScanOp, registered, compiler->operators)
		if (registered->source == scan->source &&
		    registered->with_children == scan->with_children &&
		    equal(registered->attnums, scan->attnums))
			return foreach_current_index(registered);
	compiler->operators = lappend(compiler->operators, scan);
	return list_length(compiler->operators) - 1;
}

/*
 * Converts the relation `entry` to a subquery over a Scan's placeholder. `vars` are the Vars that
 * reference `entry`. Columns keep their attribute numbers, and unused ones become NULL.
 */
static void
replace_source(Compiler *compiler, RangeTblEntry *entry, List *vars)
{
	Relation table = table_open(entry->relid, NoLock);
	ScanOp *scan = make_source_scan(table, entry->inh, vars);
	List *scan_vars = make_tupdesc_vars(scan->op.tupdesc, 1);
	int tableoid_index = find_int_index(scan->attnums, TableOidAttributeNumber);
	List *columns = NIL;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(table); attnum++)
	{
		int column_index = find_int_index(scan->attnums, attnum);

		columns = lappend(columns, column_index >= 0 ? list_nth(scan_vars, column_index)
		                                             : makeNullConst(INT4OID, -1, InvalidOid));
	}
	table_close(table, NoLock);
	if (find_whole_row_var(vars) != NULL)
		columns =
			append_computed_column(columns, vars, InvalidAttrNumber,
		                           make_whole_row_expr(columns, find_whole_row_var(vars), entry));
	if (list_member_int(collect_attnums(vars), TableOidAttributeNumber))
		columns = append_computed_column(
			columns, vars, TableOidAttributeNumber,
			tableoid_index >= 0 ? list_nth(scan_vars, tableoid_index)
								: makeConst(OIDOID, -1, InvalidOid, sizeof(Oid),
		                                    ObjectIdGetDatum(entry->relid), false, true));
	convert_rte_to_subquery(entry, make_select_query(make_placeholder(register_scan(compiler, scan),
	                                                                  list_length(scan_vars)),
	                                                 columns));
}

/* Moves `entry` into a new subquery, where a whole-row reference in `vars` gets a column. */
static void
wrap_entry_in_subquery(RangeTblEntry *entry, List *vars)
{
	RangeTblEntry *inner = copyObject(entry);
	const Var *whole_row = find_whole_row_var(vars);
	List *columns;

	IncrementVarSublevelsUp_rtable(list_make1(inner), 1, 0);
	expand_rte(inner, &columns);
	if (whole_row != NULL)
		columns = append_computed_column(
			columns, vars, InvalidAttrNumber,
			inner->rtekind == RTE_SUBQUERY
				? make_whole_row_expr(columns, whole_row, inner)
				: (Expr *) makeVar(1, InvalidAttrNumber, whole_row->vartype, whole_row->vartypmod,
		                           whole_row->varcollid, 0));
	inner->lateral = false;
	convert_rte_to_subquery(entry, make_select_query(inner, columns));
}

/*
 * Prunes range table entry `varno` of `query` to the columns that `query` references, and converts
 * a relation, function or VALUES list to a subquery.
 */
static void
prune_entry(Compiler *compiler, Query *query, int varno)
{
	RangeTblEntry *entry = list_nth(query->rtable, varno - 1);
	VarSearch search = {.varno = varno};

	walk_tree(query, collect_entry_var, &search);
	if (entry->rtekind == RTE_RELATION)
		replace_source(compiler, entry, search.vars);
	else if (entry->rtekind == RTE_SUBQUERY && find_whole_row_var(search.vars) == NULL)
		prune_query(compiler, entry->subquery, collect_attnums(search.vars));
	else if (entry->rtekind == RTE_SUBQUERY)
	{
		prune_query(compiler, entry->subquery, list_target_attnums(entry->subquery));
		wrap_entry_in_subquery(entry, search.vars);
	}
	else if (entry->rtekind == RTE_FUNCTION || entry->rtekind == RTE_VALUES ||
	         entry->rtekind == RTE_TABLEFUNC)
		wrap_entry_in_subquery(entry, search.vars);
}

/* Returns whether every operation in the set operation tree `node` is UNION ALL. */
static bool
is_union_all(const Node *node)
{
	const SetOperationStmt *operation = (const SetOperationStmt *) node;

	return IsA(node, RangeTblRef) ||
	       (operation->op == SETOP_UNION && operation->all && is_union_all(operation->larg) &&
	        is_union_all(operation->rarg));
}

/* TreeWalker. Calls prune_query on each sublink and CTE of the root query level. */
static void
prune_nested_query(Node *node, int depth, void *compiler)
{
	Query *query = NULL;

	if (depth == 0 && IsA(node, SubLink))
		query = (Query *) ((SubLink *) node)->subselect;
	else if (depth == 0 && IsA(node, CommonTableExpr))
		query = (Query *) ((CommonTableExpr *) node)->ctequery;
	if (query != NULL)
		prune_query(compiler, query,
		            IsA(node, SubLink) && ((SubLink *) node)->subLinkType == EXISTS_SUBLINK
		                ? NIL
		                : list_target_attnums(query));
}

/* Returns whether ORDER BY, GROUP BY, DISTINCT or a window of `query` references `target`. */
static bool
is_sort_group_target(const Query *query, const TargetEntry *target)
{
	List *clauses =
		list_concat(list_concat_copy(query->sortClause, query->groupClause), query->distinctClause);

	foreach_ptr(WindowClause, window, query->windowClause)
		clauses = list_concat(list_concat(clauses, window->partitionClause), window->orderClause);
	return get_sortgroupref_clause_noerr(target->ressortgroupref, clauses) != NULL;
}

/*
 * Replaces by NULL each target of `query` that is not in `needed_attnums` and cannot affect its
 * rows. Then prunes its subqueries and replaces its sources, in place.
 */
static void
prune_query(Compiler *compiler, Query *query, const List *needed_attnums)
{
	check_stack_depth();
	if (is_shared_cte(query))
		needed_attnums = list_target_attnums(query);
	if (query->setOperations == NULL)
		foreach_ptr(TargetEntry, target, query->targetList)
		{
			Node *value = (Node *) target->expr;

			if ((target->resjunk || !list_member_int(needed_attnums, target->resno)) &&
			    !is_sort_group_target(query, target) && !expression_returns_set(value))
				target->expr = make_typed_null(value);
		}
	else if (query->sortClause != NIL || !is_union_all(query->setOperations))
		needed_attnums = list_target_attnums(query);
	walk_tree(query, prune_nested_query, compiler);

	/* In reverse order, since a LATERAL entry may reference the earlier ones. */
	for (int varno = list_length(query->rtable); varno > 0; varno--)
	{
		RangeTblEntry *entry = list_nth(query->rtable, varno - 1);

		if (query->setOperations != NULL && entry->rtekind == RTE_SUBQUERY)
			prune_query(compiler, entry->subquery, needed_attnums);
		else
			prune_entry(compiler, query, varno);
	}
}

void
replace_sources(Compiler *compiler, Query *query)
{
	prune_query(compiler, query, list_target_attnums(query));
}
