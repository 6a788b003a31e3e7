/*
 * Compiles WITH RECURSIVE to a RecursiveUnion, if its recursive term only filters, projects and
 * joins the working table.
 *
 * SEARCH and CYCLE add columns of anonymous records, which no table can store. If nothing outside
 * the recursion reads them, the former is dropped, and the path of the latter holds each record's
 * text.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "utils/fmgroids.h"

#include "sql/compiler/block.h"
#include "sql/operators/recursion.h"
#include "sql/util/types.h"

typedef struct RecursiveCte
{
	Query *query;
	const SetOperationStmt *operation;
	int placeholder_index; /* of the working table */
	int search_column;     /* 0-based, or -1 */
	int path_column;       /* likewise. The cycle mark precedes it. */
} RecursiveCte;

static bool
has_own_ctes(const Node *node)
{
	return IsA(node, Query) && ((const Query *) node)->cteList != NIL;
}

/* TreeWalker. Converts the reference to the RecursiveCte `context` into a placeholder. */
static void
replace_self_reference(Node *node, int depth, void *context)
{
	const RecursiveCte *cte = context;
	RangeTblEntry *entry = (RangeTblEntry *) node;

	if (IsA(node, RangeTblEntry) && entry->rtekind == RTE_CTE)
		*entry = *make_placeholder(cte->placeholder_index, list_length(entry->eref->colnames));
}

/* Returns a NULL of the stored type of each column of `cte`. */
static List *
list_stored_columns(const RecursiveCte *cte)
{
	List *columns = NIL;

	foreach_oid(type, cte->operation->colTypes)
	{
		int i = foreach_current_index(type);

		if (i == cte->search_column || i == cte->path_column)
			columns = lappend(columns, makeNullConst(TEXTARRAYOID, -1, C_COLLATION_OID));
		else
			columns =
				lappend(columns, makeNullConst(type, list_nth_int(cte->operation->colTypmods, i),
			                                   list_nth_oid(cte->operation->colCollations, i)));
	}
	return columns;
}

/*
 * Returns ARRAY[record::text] for the record that the CYCLE expression `path` appends, or NULL if
 * equal records could print differently. rewriteSearchAndCycle has the forms of that expression.
 */
static Expr *
make_path_element(Node *path)
{
	const ArrayExpr *appended =
		IsA(path, FuncExpr) ? lsecond(((FuncExpr *) path)->args) : (void *) path;
	RowExpr *record = linitial_node(RowExpr, appended->elements);
	CoerceViaIO *printed = makeNode(CoerceViaIO);
	ArrayExpr *array = makeNode(ArrayExpr);

	foreach_ptr(Node, field, record->args)
		if (has_ambiguous_equality(field))
			return NULL;
	printed->arg = (Expr *) record;
	printed->resulttype = array->element_typeid = TEXTOID;
	printed->resultcollid = array->array_collid = C_COLLATION_OID;
	printed->coerceformat = COERCE_EXPLICIT_CAST;
	printed->location = array->location = -1;
	array->array_typeid = TEXTARRAYOID;
	array->elements = list_make1(printed);
	return (Expr *) array;
}

/*
 * Rewrites the SEARCH and CYCLE columns of `outputs` in place. work_vars is NIL for the base.
 * Returns false if that is not possible.
 */
static bool
rewrite_record_columns(const RecursiveCte *cte, List *outputs, List *work_vars)
{
	Expr *path =
		cte->path_column >= 0 ? make_path_element(list_nth(outputs, cte->path_column)) : NULL;

	if (cte->search_column >= 0)
		lfirst(list_nth_cell(outputs, cte->search_column)) =
			makeNullConst(TEXTARRAYOID, -1, C_COLLATION_OID);
	if (path == NULL)
		return cte->path_column < 0;
	if (work_vars != NIL)
	{
		List *arguments = list_make2(list_nth(work_vars, cte->path_column), path);
		const CaseExpr *mark = list_nth_node(CaseExpr, outputs, cte->path_column - 1);

		linitial_node(CaseWhen, mark->args)->expr = (Expr *) makeFuncExpr(
			F_ARRAYCONTAINS, BOOLOID, arguments, InvalidOid, C_COLLATION_OID, COERCE_EXPLICIT_CALL);
		path = (Expr *) makeFuncExpr(F_ARRAY_CAT, TEXTARRAYOID, arguments, C_COLLATION_OID,
		                             C_COLLATION_OID, COERCE_EXPLICIT_CALL);
	}
	lfirst(list_nth_cell(outputs, cte->path_column)) = path;
	return true;
}

/*
 * Returns the operator for the base of `cte` or, given its work_table, for its recursive term. Its
 * last column is the iteration. Returns NULL if the term has no rule.
 */
static Op *
compile_recursive_term(JoinBlock *outer, const RecursiveCte *cte, const Op *work_table)
{
	JoinBlock *block = create_block(outer);
	List *outputs =
		add_coerced_operand(block, cte->query, cte->operation,
	                        work_table != NULL ? cte->operation->rarg : cte->operation->larg);
	List *work_vars = NIL;

	foreach_ptr(BlockInput, input, block->inputs)
		if (input->op == work_table)
			work_vars = input->vars;
	if ((work_table != NULL && work_vars == NIL) ||
	    !rewrite_record_columns(cte, outputs, work_vars))
		return NULL;
	return compile_block(
		block, lappend(outputs, work_vars != NIL
	                                ? make_function_call(F_INT8INC, list_make1(llast(work_vars)))
	                                : make_int8_const(0)));
}

/* Returns a RecursiveUnion for `cte`, or NULL. */
static Op *
compile_recursive_cte(JoinBlock *block, RecursiveCte *cte)
{
	Compiler *compiler = block->compiler;
	Op *work_table = make_work_table(list_stored_columns(cte));
	List *equalities = NIL;
	Op *base, *step;

	if (!is_storable(list_stored_columns(cte)))
		return NULL;
	cte->placeholder_index = list_length(compiler->operators);
	compiler->operators = lappend(compiler->operators, work_table);
	walk_tree(cte->query, replace_self_reference, cte);
	step = compile_recursive_term(block, cte, work_table);
	base = step != NULL && is_linear_step(step, work_table)
	           ? compile_recursive_term(block, cte, NULL)
	           : NULL;
	foreach_ptr(SortGroupClause, clause, cte->operation->groupClauses)
		equalities = lappend_oid(equalities, clause->eqop);
	return base != NULL ? make_recursive_union(base, step, work_table, equalities) : NULL;
}

/* Returns true if the column at the 0-based `index`, if any, is pruned from the output of `query`.
 */
static bool
is_column_unread(const Query *query, int index)
{
	return index < 0 || IsA(list_nth(get_output_expressions(query), index), Const);
}

List *
add_recursive_cte(JoinBlock *block, Query *query)
{
	const CommonTableExpr *definition = linitial(query->cteList);
	int column_count = list_length(get_output_expressions(query));
	RecursiveCte cte = {.query = copyObject((Query *) definition->ctequery),
	                    .search_column =
	                        definition->search_clause != NULL
	                            ? column_count - (definition->cycle_clause != NULL ? 3 : 1)
	                            : -1,
	                    .path_column = definition->cycle_clause != NULL ? column_count - 1 : -1};
	List *operators = list_copy(block->compiler->operators), *index_counts = NIL;
	Op *op;

	cte.operation = (SetOperationStmt *) cte.query->setOperations;
	if (column_count == 0 || has_matching_node(cte.query, has_own_ctes) ||
	    !is_column_unread(query, cte.search_column) || !is_column_unread(query, cte.path_column) ||
	    (cte.search_column >= 0 && !cte.operation->all))
		return NIL;
	foreach_ptr(Op, input, operators)
		index_counts = lappend_int(index_counts, list_length(input->indexes));
	op = compile_recursive_cte(block, &cte);
	if (op != NULL)
		return substitute_vars(get_output_expressions(query),
		                       list_make1(add_input(block, op, NIL)));
	/* The discarded operators must not leave their indexes on the scans. */
	foreach_ptr(Op, input, operators)
		input->indexes =
			list_truncate(input->indexes, list_nth_int(index_counts, foreach_current_index(input)));
	return NIL;
}
