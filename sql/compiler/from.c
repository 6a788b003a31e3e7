/*
 * Compiles FROM and WHERE. An outer join that is no Lookup becomes an inner join whose right side
 * always has a row:
 *
 *     L LEFT JOIN R ON p = L JOIN (M + a row of NULLs for each domain value with no row in M)
 *
 * where M is R joined on p with the domain of the columns of L that p or R references. An Aggregate
 * operator counts the rows of M for each value. A FULL JOIN is a left join plus the unmatched rows
 * of R.
 */
#include "postgres.h"

#include "sql/compiler/aggregates.h"
#include "sql/compiler/windows.h"

typedef struct FromContext
{
	Query *query;
	JoinBlock *top_block;
	List *columns;           /* for each range table entry, the expressions for its columns */
	Bitmapset *added_varnos; /* the entries that have been compiled */

	/*
	 * WHERE conjuncts that are not yet in top_block. Each is added as early as possible, to make
	 * the domains smaller.
	 */
	List *pending_conditions;
} FromContext;

static Bitmapset *add_from_item(FromContext *from, JoinBlock *block, Node *item);

/*
 * Adds `query` to `block` and returns its output expressions. With `is_barrier` it is materialized,
 * so that outer conditions see only its result.
 */
static List *
add_subquery(JoinBlock *block, Query *query, bool is_barrier)
{
	JoinBlock *inner;
	List *outputs;

	if (!is_barrier)
		return add_query(block, query);
	inner = create_block(block);
	outputs = add_query(inner, query);
	return add_materialized_block(block, inner, outputs);
}

/* Adds entry `varno`, a placeholder or a subquery, to `block`, and sets its from->columns. */
static void
add_range_table_entry(FromContext *from, JoinBlock *block, int varno)
{
	RangeTblEntry *entry = list_nth(from->query->rtable, varno - 1);
	int placeholder_index = get_placeholder_index((Node *) entry);
	List *columns;

	if (placeholder_index >= 0)
		columns = add_input(block, list_nth(block->compiler->operators, placeholder_index), NIL);
	else
	{
		Query *subquery = linitial(substitute_vars(list_make1(entry->subquery), from->columns));

		record_rank_limit(block->compiler, from->query, varno, subquery);
		columns = add_subquery(block, subquery, entry->security_barrier);
	}
	lfirst(list_nth_cell(from->columns, varno - 1)) = columns;
	from->added_varnos = bms_add_member(from->added_varnos, varno);
}

static bool
is_null_constant(const Node *node)
{
	return IsA(node, Const) && ((const Const *) node)->constisnull;
}

/*
 * Returns the expressions that an outer join must output, and may set to NULL, for the columns of
 * entries `varnos`. An anonymous record cannot be stored, so it is represented by its Vars and a
 * constant true that marks a match, from which map_joined_column rebuilds it.
 */
static List *
collect_nullable_values(const FromContext *from, const Bitmapset *varnos)
{
	List *values = NIL;

	for (int varno = -1; (varno = bms_next_member(varnos, varno)) >= 0;)
		foreach_ptr(Node, column, list_nth(from->columns, varno - 1))
			if (!is_null_constant(column))
				values = list_concat_unique(
					values, is_storable(list_make1(column))
								? list_make1(column)
								: lappend(collect_vars(column), make_bool_const(true)));
	return values;
}

/*
 * Returns the expression for `column` above an outer join that outputs `old_values` as
 * `new_values`. An anonymous record is rebuilt, and is NULL where there was no match.
 */
static void *
map_joined_column(Node *column, List *old_values, List *new_values)
{
	if (is_null_constant(column))
		return column;
	if (list_member(old_values, column))
		return list_nth(new_values, find_equal_index(old_values, column));
	return make_case_expr(list_nth(new_values, find_equal_index(old_values, make_bool_const(true))),
	                      rename_vars(column, old_values, new_values), NULL);
}

/* Applies map_joined_column to each column of entries `varnos` in from->columns. */
static void
replace_column_values(FromContext *from, const Bitmapset *varnos, List *old_values,
                      List *new_values)
{
	for (int varno = -1; (varno = bms_next_member(varnos, varno)) >= 0;)
	{
		ListCell *columns = list_nth_cell(from->columns, varno - 1);
		List *replaced = NIL;

		foreach_ptr(Node, column, lfirst(columns))
			replaced = lappend(replaced, map_joined_column(column, old_values, new_values));
		lfirst(columns) = replaced;
	}
}

/* Returns a NULL constant of the type of each of `values`. */
static List *
make_typed_nulls(const List *values)
{
	List *nulls = NIL;

	foreach_ptr(Node, value, values)
		nulls = lappend(nulls, make_typed_null(value));
	return nulls;
}

/* Restricts `block` to the rows for which its inner block `inner` has no row. */
static void
add_anti_join(JoinBlock *block, JoinBlock *inner)
{
	block->conditions =
		lappend(block->conditions, make_notclause(add_exists_subquery(block, inner)));
}

/*
 * Left-joins `block` with its inner block `right`, which already has the join condition. Returns
 * the expressions in `block` for `values`, which are NULL where there is no match.
 */
static List *
build_left_join(JoinBlock *block, JoinBlock *right, List *values)
{
	JoinBlock *unmatched = create_block(block);
	List *outer_vars = collect_outer_vars(right, values);

	if (is_one_row(right))
	{
		merge_block(block, right);
		return values;
	}
	if (add_lookup(block, right, false, &values))
		return values;
	values = reset_block_to_op(right, compile_block(right, list_concat_copy(outer_vars, values)),
	                           outer_vars);
	add_anti_join(unmatched, right);
	return add_union(block, list_make2(right, unmatched),
	                 list_make2(values, make_typed_nulls(values)));
}

/* Returns a copy of `side` as an inner block of `outer`, restricted by `condition`. */
static JoinBlock *
make_matching_block(const JoinBlock *side, JoinBlock *outer, Node *condition)
{
	JoinBlock *matches = copy_block(side, outer);

	add_conditions(matches, split_conjuncts(condition));
	return matches;
}

/* Adds `preserved` LEFT JOIN `nullable` ON `condition` to `block`. Returns their varnos. */
static Bitmapset *
add_left_join(FromContext *from, JoinBlock *block, Node *preserved, Node *nullable, Node *condition)
{
	Bitmapset *left_varnos = add_from_item(from, block, preserved);
	JoinBlock *right = create_block(block);
	Bitmapset *right_varnos = add_from_item(from, right, nullable);
	List *values = collect_nullable_values(from, right_varnos);

	add_conditions(right, split_conjuncts(substitute_vars(condition, from->columns)));
	replace_column_values(from, right_varnos, values, build_left_join(block, right, values));
	return bms_union(left_varnos, right_varnos);
}

/* Adds the FULL JOIN `join` to `block`. Returns the varnos of both sides. */
static Bitmapset *
add_full_join(FromContext *from, JoinBlock *block, const JoinExpr *join)
{
	JoinBlock *left = create_block(block), *right = create_block(block);
	Bitmapset *left_varnos = add_from_item(from, left, join->larg);
	Bitmapset *right_varnos = add_from_item(from, right, join->rarg);
	List *left_values = collect_nullable_values(from, left_varnos),
		 *right_values = collect_nullable_values(from, right_varnos);
	Node *condition = substitute_vars(join->quals, from->columns);
	JoinBlock *left_joined = copy_block(left, block), *right_unmatched = copy_block(right, block);
	List *joined_values = build_left_join(
		left_joined, make_matching_block(right, left_joined, condition), right_values);
	List *values;

	add_anti_join(right_unmatched, make_matching_block(left, right_unmatched, condition));
	values = add_union(block, list_make2(left_joined, right_unmatched),
	                   list_make2(list_concat_copy(left_values, joined_values),
	                              list_concat(make_typed_nulls(left_values), right_values)));
	replace_column_values(from, left_varnos, left_values, values);
	replace_column_values(from, right_varnos, right_values,
	                      list_copy_tail(values, list_length(left_values)));
	return bms_union(left_varnos, right_varnos);
}

/* Adds `join`, of any join type, to `block`. Returns the varnos of both sides. */
static Bitmapset *
add_join(FromContext *from, JoinBlock *block, const JoinExpr *join)
{
	Bitmapset *varnos;

	if (join->jointype == JOIN_FULL)
		return add_full_join(from, block, join);
	if (join->jointype == JOIN_LEFT)
		return add_left_join(from, block, join->larg, join->rarg, join->quals);
	if (join->jointype == JOIN_RIGHT)
		return add_left_join(from, block, join->rarg, join->larg, join->quals);
	varnos = add_from_item(from, block, join->larg);
	varnos = bms_union(varnos, add_from_item(from, block, join->rarg));
	add_conditions(block, split_conjuncts(substitute_vars(join->quals, from->columns)));
	return varnos;
}

/*
 * Adds `item`, a JoinExpr or RangeTblRef, to `block`, and returns its varnos. In the top block,
 * also adds the pending conditions that have become evaluable and read no table.
 */
static Bitmapset *
add_from_item(FromContext *from, JoinBlock *block, Node *item)
{
	Bitmapset *varnos;

	if (IsA(item, JoinExpr))
		varnos = add_join(from, block, (JoinExpr *) item);
	else
	{
		varnos = bms_make_singleton(((RangeTblRef *) item)->rtindex);
		add_range_table_entry(from, block, ((RangeTblRef *) item)->rtindex);
	}
	foreach_ptr(Node, condition,
	            block == from->top_block ? list_copy(from->pending_conditions) : NIL)
		if (bms_is_subset(collect_varnos(condition), from->added_varnos) &&
		    !reads_tables(condition))
		{
			from->pending_conditions = list_delete_ptr(from->pending_conditions, condition);
			add_conditions(block, list_make1(substitute_vars(condition, from->columns)));
		}
	return varnos;
}

List *
add_from_and_where_clauses(JoinBlock *block, Query *query)
{
	FromContext from = {.query = query,
	                    .top_block = block,
	                    .pending_conditions = split_conjuncts(query->jointree->quals)};

	for (int i = 0; i < list_length(query->rtable); i++)
		from.columns = lappend(from.columns, NIL);
	foreach_ptr(Node, item, query->jointree->fromlist)
		add_from_item(&from, block, item);
	add_conditions(block, substitute_vars(from.pending_conditions, from.columns));
	return from.columns;
}
