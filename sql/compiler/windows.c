/*
 * Compiles window functions, in stages that each read the output of the previous one. Windows with
 * the same PARTITION BY and ORDER BY share a WindowAgg, so that they agree on the order of peers.
 * If one of their calls has no rule there, they share a Rescan of the partition instead.
 */
#include "postgres.h"

#include "sql/compiler/template.h"
#include "sql/compiler/window_calls.h"
#include "sql/compiler/windows.h"

typedef struct WindowStage
{
	List *windows; /* WindowClause */
	List *calls;   /* WindowFunc: the calls over those windows */
	List *results; /* an expression for each call */
} WindowStage;

/* Returns the window among `windows` of `node`, if that is a WindowFunc, or else NULL. */
static WindowClause *
find_call_window(const void *node, const List *windows)
{
	foreach_ptr(WindowClause, window, IsA(node, WindowFunc) ? windows : NIL)
		if (window->winref == ((const WindowFunc *) node)->winref)
			return window;
	return NULL;
}

/* TreeWalker. Adds each call over stage->windows to stage->calls. */
static void
collect_window_call(Node *node, int depth, void *context)
{
	WindowStage *stage = context;

	if (depth == 0 && find_call_window(node, stage->windows) != NULL)
		stage->calls = list_append_unique(stage->calls, node);
}

List *
collect_window_calls(List *targets, List *windows)
{
	WindowStage stage = {windows};

	walk_tree(targets, collect_window_call, &stage);
	return stage.calls;
}

/* TreeMutator. Replaces each of stage->calls by its item in stage->results. */
static Node *
replace_window_call(Node *node, int depth, void *context)
{
	const WindowStage *stage = context;
	int index = depth == 0 && IsA(node, WindowFunc) ? find_equal_index(stage->calls, node) : -1;

	return index >= 0 ? list_nth(stage->results, index) : NULL;
}

List *
replace_window_calls(List *targets, List *calls, List *results)
{
	return mutate_tree(targets, replace_window_call, &(WindowStage){NIL, calls, results});
}

/*
 * Returns a copy of `call` that reads the columns of `template`, with winref set to its window's
 * 1-based index in `windows`.
 */
static WindowFunc *
rewrite_call_for_template(RescanTemplate *template, const WindowFunc *call, const List *windows)
{
	WindowFunc *copy = copyObject((WindowFunc *) call);

	foreach_ptr(WindowClause, window, windows)
		if (window->winref == call->winref)
			copy->winref = foreach_current_index(window) + 1;
	copy->args = NIL;
	foreach_ptr(Expr, argument, call->args)
		copy->args = lappend(
			copy->args,
			add_template_value(template, call->aggfilter && !IsA(argument, Const)
		                                     ? make_case_expr(call->aggfilter, argument, NULL)
		                                     : argument));
	if (copy->aggfilter != NULL)
		copy->aggfilter = add_template_value(template, copy->aggfilter);
	return copy;
}

/*
 * Returns copies of `windows` that read the columns of `template`. `offsets` has the start and end
 * frame offset of each. PARTITION BY is removed, since a rescan reads one partition at a time.
 */
static List *
rewrite_windows_for_template(RescanTemplate *template, Query *query, List *targets, List *windows,
                             List *offsets)
{
	windows = copyObject(windows);
	foreach_ptr(WindowClause, window, windows)
	{
		window->startOffset =
			add_template_constant(template, list_nth(offsets, 2 * foreach_current_index(window)));
		window->endOffset = add_template_constant(
			template, list_nth(offsets, 2 * foreach_current_index(window) + 1));
	}
	foreach_ptr(WindowClause, window, windows)
	{
		window->winref = foreach_current_index(window) + 1;
		window->partitionClause = NIL;
		window->orderClause = add_template_sort_clauses(
			template, make_sort_keys(query, targets, window->orderClause));
	}
	return windows;
}

/* Returns a template over `block` whose keys are the PARTITION BY of `window`. */
static RescanTemplate *
create_partition_template(JoinBlock *block, Query *query, List *targets, const WindowClause *window,
                          List *offsets)
{
	RescanTemplate *template = create_template(block, list_make2(targets, offsets));

	foreach_ptr(SortKey, key, make_sort_keys(query, targets, window->partitionClause))
		add_template_key(template, key->value, key->clause->eqop);
	return template;
}

/* Returns the Vars of the block that `targets` read outside of `calls`. */
static List *
list_passed_vars(const RescanTemplate *template, List *targets, List *calls)
{
	List *nulls = NIL;

	foreach_ptr(Node, call, calls)
		nulls = lappend(nulls, make_typed_null(call));
	return list_difference(collect_vars(replace_window_calls(targets, calls, nulls)),
	                       template->outer_vars);
}

/*
 * Replaces the contents of `block` by a Rescan that computes the calls over `windows`, up to
 * `limit` unless that is NULL. Returns `targets` rewritten over its output.
 */
static List *
add_rescan_stage(JoinBlock *block, Query *query, List *targets, List *windows,
                 const RankLimit *limit)
{
	const WindowClause *first = linitial(windows);
	List *calls = collect_window_calls(targets, windows), *offsets = NIL, *outputs = NIL;
	List *template_windows, *passed_vars, *vars;
	RescanTemplate *template;
	Query *rescan;

	foreach_ptr(WindowClause, window, windows)
		offsets = lappend(lappend(offsets, window->startOffset), window->endOffset);
	offsets = lower_sublinks(block, substitute_vars(offsets, NIL));
	template = create_partition_template(block, query, targets, first, offsets);
	template_windows = rewrite_windows_for_template(template, query, targets, windows, offsets);
	foreach_ptr(WindowFunc, call, calls)
		outputs = lappend(outputs, rewrite_call_for_template(template, call, windows));
	set_template_order(
		template,
		list_concat(make_sort_keys(query, targets, limit != NULL ? first->orderClause : NIL),
	                block->order));
	passed_vars = list_passed_vars(template, targets, calls);
	rescan = make_template_query(template,
	                             list_concat(outputs, add_template_vars(template, passed_vars)));
	rescan->hasWindowFuncs = true;
	rescan->windowClause = template_windows;
	if (limit != NULL)
		template->filter = make_rank_filter(
			limit, list_nth(make_tupdesc_vars(make_tupdesc(get_output_expressions(rescan)), 1),
		                    list_length(template->equalities) +
		                        find_equal_index(calls, list_nth(targets, limit->target_index))));
	vars = replace_block_with_rescan(template, rescan);
	return rename_vars(replace_window_calls(targets, calls, vars), passed_vars,
	                   list_copy_tail(vars, list_length(calls)));
}

/* Returns true if an index can have the columns of `template` in `order`, and two more. */
static bool
is_indexable_order(const RescanTemplate *template, const List *order)
{
	TupleDesc tupdesc = make_tupdesc(template->columns);

	foreach_ptr(SortGroupClause, clause, order)
		if (!add_ordered_column(&(IndexKey){0}, tupdesc, (int) clause->tleSortGroupRef - 1, clause))
			return false;
	return list_length(order) + 2 <= MAX_KEY_COLUMNS;
}

/*
 * Replaces the contents of `block` by a WindowAgg that computes `calls` over `windows`. Returns
 * `targets` rewritten over its output, or NIL if a call has no rule.
 */
static List *
add_window_stage(JoinBlock *block, Query *query, List *targets, List *windows, List *calls)
{
	const WindowClause *first = linitial(windows);
	RescanTemplate *template = create_partition_template(block, query, targets, first, NIL);
	WindowSpec spec = {
		template->equalities,
		add_template_sort_clauses(template, make_sort_keys(query, targets, first->orderClause))};
	List *passed_vars = list_passed_vars(template, targets, calls), *results = NIL;
	List *passed_columns = add_template_vars(template, passed_vars), *vars;

	foreach_ptr(WindowFunc, call, calls)
		results = lappend(results,
		                  add_window_call(&spec, rewrite_call_for_template(template, call, windows),
		                                  find_call_window(call, windows)));
	if (list_member_ptr(results, NULL) || !is_indexable_order(template, spec.order))
		return NIL;
	vars = reset_block_to_op(block, make_window(compile_block(block, template->columns), spec),
	                         template->outer_vars);
	vars = list_concat_copy(template->outer_vars, vars);
	vars =
		list_make4(vars, list_copy_tail(vars, list_length(template->columns)), NIL,
	               list_copy_tail(vars, list_length(template->columns) + list_length(spec.states)));
	return rename_vars(replace_window_calls(targets, calls, substitute_vars(results, vars)),
	                   passed_vars, substitute_vars(passed_columns, vars));
}

/*
 * Compiles the calls over `windows`, which have one PARTITION BY and ORDER BY, except those that
 * add_partition_aggregates can. Returns the rewritten `targets`, or NIL if they need a Rescan.
 */
static List *
add_incremental_stage(JoinBlock *block, Query *query, List *targets, List *windows)
{
	List *keys =
		make_sort_keys(query, targets, ((WindowClause *) linitial(windows))->partitionClause);
	List *calls = NIL;

	foreach_ptr(WindowFunc, call, collect_window_calls(targets, windows))
		if (!is_partition_aggregate(call, find_call_window(call, windows), keys))
			calls = lappend(calls, call);
		else if (!call->winagg)
		{
			WindowFunc *filtered = copyObject(call);

			filtered->aggfilter = make_position_filter(call);
			targets = replace_window_calls(targets, list_make1(call), list_make1(filtered));
			calls = list_concat_unique(
				calls, collect_window_calls(list_make1(filtered->aggfilter), windows));
		}
	return calls != NIL ? add_window_stage(block, query, targets, windows, calls) : targets;
}

/*
 * Compiles the set-returning functions in the windows' PARTITION BY and ORDER BY, which are
 * evaluated before the window functions. Returns `targets` with those keys replaced.
 */
static List *
lower_window_key_srfs(JoinBlock *block, Query *query, List *targets)
{
	List *keys = NIL, *result = NIL;
	List *lowered_keys;

	foreach_ptr(WindowClause, window, query->windowClause)
		keys = list_concat(
			keys,
			get_sort_key_values(make_sort_keys(
				query, targets, list_concat_copy(window->partitionClause, window->orderClause))));
	lowered_keys = lower_set_returning_calls(block, keys);
	foreach_ptr(Expr, target, targets)
		result = lappend(result, list_member(keys, target)
		                             ? list_nth(lowered_keys, find_equal_index(keys, target))
		                             : target);
	return result;
}

/*
 * Returns the windows that have a call in `targets`, as a list of lists. Those in one list have the
 * same PARTITION BY and, with by_order, the same ORDER BY.
 */
static List *
group_windows(List *windows, List *targets, bool by_order)
{
	List *groups = NIL, *keys = NIL;

	foreach_ptr(WindowClause, window, windows)
	{
		List *key = list_make2(window->partitionClause, by_order ? window->orderClause : NIL);
		ListCell *group;

		if (collect_window_calls(targets, list_make1(window)) == NIL)
			continue;
		keys = list_append_unique(keys, key);
		if (list_length(keys) > list_length(groups))
			groups = lappend(groups, NIL);
		group = list_nth_cell(groups, find_equal_index(keys, key));
		lfirst(group) = lappend(lfirst(group), window);
	}
	return groups;
}

/* A subquery's ORDER BY, in block->order, decides the order of peers, which only a Rescan keeps. */
List *
add_windows(JoinBlock *block, Query *query, List *targets)
{
	const RankLimit *limit = find_rank_limit(block->compiler, query);
	List *rescanned_windows = NIL, *groups;

	targets = lower_window_key_srfs(block, query, targets);
	groups = group_windows(query->windowClause, targets, true);
	if (limit != NULL && list_length(groups) == 1)
		return add_rescan_stage(block, query, targets, linitial(groups), limit);
	foreach_ptr(List, windows, groups)
	{
		List *new_targets =
			block->order == NIL ? add_incremental_stage(block, query, targets, windows) : NIL;

		if (new_targets == NIL)
			rescanned_windows = list_concat(rescanned_windows, windows);
		else
			targets = new_targets;
	}
	foreach_ptr(List, windows, group_windows(rescanned_windows, targets, false))
		targets = add_rescan_stage(block, query, targets, windows, NULL);
	foreach_ptr(List, windows, group_windows(query->windowClause, targets, false))
		targets = add_partition_aggregates(block, query, targets, windows);
	return targets;
}
