/*
 * A window function over its whole partition is an aggregate by the partition key, joined back to
 * the rows. last_value and nth_value aggregate the one row that lead or lag finds at that position.
 */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "utils/fmgroids.h"

#include "sql/compiler/aggregates.h"
#include "sql/compiler/windows.h"
#include "sql/operators/accumulator.h"
#include "sql/util/types.h"

#define WHOLE_PARTITION                                                                            \
	(FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_UNBOUNDED_FOLLOWING)

static bool
has_whole_partition_frame(const WindowClause *window)
{
	int options = window->frameOptions;

	return !(options & FRAMEOPTION_EXCLUSION) &&
	       ((options & WHOLE_PARTITION) == WHOLE_PARTITION ||
	        (window->orderClause == NIL && (options & FRAMEOPTION_RANGE)));
}

/* Returns the n of nth_value, or 0 if `call` is another function or n is not a constant. */
static int64
get_value_position(const WindowFunc *call)
{
	return call->winfnoid == F_NTH_VALUE ? evaluate_integer_constant(lsecond(call->args), 0) : 0;
}

/* Returns how to maintain `call` over a whole partition, or NULL. */
static AggregateSpec *
find_partition_spec(WindowFunc *call)
{
	Aggref *aggregate;

	if (!call->winagg)
		return (call->winfnoid == F_LAST_VALUE || get_value_position(call) > 0) &&
		               is_storable(call->args)
		           ? make_aggregate_spec(
						 &only_value_accumulator,
						 make_case_expr(call->aggfilter, linitial(call->args), NULL), (Expr *) call)
		           : NULL;
	aggregate = makeNode(Aggref);
	aggregate->aggfnoid = call->winfnoid;
	aggregate->aggtype = call->wintype;
	aggregate->aggcollid = call->wincollid;
	aggregate->aggkind = AGGKIND_NORMAL;
	aggregate->args = make_target_list(call->args);
	aggregate->aggfilter = call->aggfilter;
	aggregate->aggstar = call->winstar;
	return find_aggregate_spec(aggregate);
}

/* The join compares images. With ORDER BY, the rounding of a float aggregate is determined. */
bool
is_partition_aggregate(WindowFunc *call, const WindowClause *window, const List *partition_keys)
{
	foreach_ptr(SortKey, key, partition_keys)
		if (has_ambiguous_equality((Node *) key->value))
			return false;
	return has_whole_partition_frame(window) && find_partition_spec(call) != NULL &&
	       !(call->winagg && window->orderClause != NIL &&
	         (call->wintype == FLOAT4OID || call->wintype == FLOAT8OID));
}

/* Returns a condition for there being no row at `distance` before the row, or after it if negative.
 */
static Expr *
make_no_row_test(int64 distance, Index winref)
{
	Const *offset = makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
	                          Int32GetDatum((int32) distance), false, true);

	return make_null_test(
		make_window_call(F_LAG_ANYELEMENT_INT4, list_make2(make_bool_const(true), offset), winref));
}

Expr *
make_position_filter(const WindowFunc *call)
{
	int64 position = get_value_position(call);

	if (position == 0)
		return make_no_row_test(-1, call->winref);
	return make_andclause(list_make2(make_no_row_test(position, call->winref),
	                                 make_notclause(make_no_row_test(position - 1, call->winref))));
}

/* Stores the rows of `block` with `keys` as columns. Returns `targets` over them. */
static List *
materialize_keys(JoinBlock *block, List *targets, List *keys)
{
	JoinBlock *input_block = copy_block(block, block->outer);
	List *vars = list_difference(collect_vars(targets), collect_outer_vars(block, targets));
	List *new_vars, *result = NIL;

	*block = *create_block(block->outer);
	new_vars = add_materialized_block(block, input_block, list_concat_copy(keys, vars));
	foreach_ptr(Expr, target, targets)
		result = lappend(
			result, list_member(keys, target)
						? list_nth(new_vars, find_equal_index(keys, target))
						: rename_vars(target, vars, list_copy_tail(new_vars, list_length(keys))));
	return result;
}

List *
add_partition_aggregates(JoinBlock *block, Query *query, List *targets, List *windows)
{
	List *clauses = ((WindowClause *) linitial(windows))->partitionClause;
	List *keys = get_sort_key_values(make_sort_keys(query, targets, clauses));
	List *calls, *specs = NIL, *vars;

	if (list_difference(
			keys, list_difference(collect_vars(keys), collect_outer_vars(block, keys))) != NIL)
		targets = materialize_keys(block, targets, keys);
	keys = get_sort_key_values(make_sort_keys(query, targets, clauses));
	calls = collect_window_calls(targets, windows);
	foreach_ptr(WindowFunc, call, calls)
		specs = lappend(specs, find_partition_spec(call));
	vars = add_incremental_aggregates(block, copy_block(block, block), keys,
	                                  list_image_equalities(keys), specs);
	foreach_ptr(Expr, key, keys)
		block->conditions =
			lappend(block->conditions,
		            make_image_equality(key, list_nth(vars, foreach_current_index(key))));
	return replace_window_calls(targets, calls, list_copy_tail(vars, list_length(keys)));
}
