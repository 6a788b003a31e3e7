/* The compiler's entry point, which runs its passes in order and checks permissions. */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "miscadmin.h"

#include "proto/compat.h"
#include "sql/compiler/compiler.h"
#include "sql/compiler/fingerprint.h"
#include "sql/compiler/relative_time.h"
#include "sql/operators/leaf_state.h"
#include "sql/util/lock_budget.h"
#include "sql/util/types.h"

void
check_plan_permissions(const StreamPlan *plan)
{
	foreach_ptr(PermissionInfo, permission_info, plan->permission_infos)
	{
		check_permission_info(permission_info);
		if (check_enable_rls(permission_info->relid, permission_info->checkAsUser, true) ==
		    RLS_ENABLED)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot maintain a stream table that reads \"%s\" under row-level security",
			           get_rel_name(permission_info->relid)),
				errhint("Create the stream table as a role that bypasses the policies."));
	}
}

/* Callback for query_tree_mutator. Replaces the join alias Vars of `query` in `node`. */
static Node *
flatten_aliases(Node *node, void *query)
{
	return node != NULL ? flatten_join_aliases(query, node) : NULL;
}

/*
 * TreeWalker. Moves the permission checks of each Query to the StreamPlan `context`, removes its
 * references to views, and replaces its join alias Vars.
 */
static void
simplify_query_level(Node *node, int depth, void *context)
{
	StreamPlan *plan = context;
	Query *query = (Query *) node;

	if (!IsA(node, Query))
		return;
	foreach_ptr(PermissionInfo, permission_info, get_permission_infos(query))
		if (permission_info->requiredPerms != 0)
			plan->permission_infos = lappend(plan->permission_infos, copyObject(permission_info));
	clear_permission_infos(query);
	foreach_ptr(RangeTblEntry, entry, query->rtable)
		if (entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_VIEW)
			*entry = (RangeTblEntry){
				.type = T_RangeTblEntry, .rtekind = RTE_RESULT, .eref = make_numbered_alias(0)};
		else if (entry->rtekind == RTE_SUBQUERY)
			clear_rte_relation(entry);
	query_tree_mutator(query, flatten_aliases, query, QTW_DONT_COPY_QUERY | QTW_IGNORE_JOINALIASES);
}

Query *
expand_views(Query *query)
{
	query = copyObject(query);
	AcquireRewriteLocks(query, true, false);
	return linitial(QueryRewrite(query));
}

/* Returns the reason why the state tables under `root_op` cannot be created, or NULL. */
static const char *
find_storage_limit(Op *root_op)
{
	int table_count = 0;

	foreach_ptr(Op, op, list_operators(root_op))
	{
		if (op->table_tupdesc != NULL && !is_storable(make_tupdesc_vars(op->tupdesc, 1)))
			return "an anonymous record that would have to be stored";
		table_count += op->table_tupdesc != NULL;
	}
	if (table_count * LOCKS_PER_NEW_TABLE > 2 * get_lock_budget())
		return "more stored operators than max_locks_per_transaction allows";
	return NULL;
}

/*
 * Returns a hash that differs between plans that cannot share state tables. Keys and stored columns
 * depend on more than `query`, so it also covers the scans, the state tables' columns and the
 * fingerprint.
 */
static int64
compute_plan_signature(const Query *query, const StreamPlan *plan)
{
	List *parts = list_make1((Query *) query);
	char *text;

	foreach_ptr(ScanOp, scan, plan->scans)
		parts = lappend(parts, scan->attnums);
	if (OidIsValid(plan->remote_owner))
		foreach_ptr(ScanOp, scan, plan->scans)
			parts = lappend(parts, list_make1_oid(scan->role));
	foreach_ptr(Op, op, plan->stored)
		parts = lappend(parts, make_tupdesc_vars(op->table_tupdesc, 1));
	text = nodeToString(parts);
	return (int64) hash_bytes_extended((unsigned char *) text, (int) strlen(text),
	                                   plan->fingerprint.value);
}

/* Builds a plan with no inputs, which runs `query` on the source tables on a schedule. */
static void
build_source_plan(StreamPlan *plan, Query *query)
{
	Op *recompute_op = make_recompute(query, NIL, reads_clock(query));

	recompute_op->reads_clock = plan->reads_sources = true;
	assemble_plan(plan, recompute_op, recompute_op);
}

/* Calls add_leaf_state for each Scan of a local partitioned table, and returns the new root. */
static Op *
add_partition_state(Op *root_op)
{
	foreach_ptr(ScanOp, scan, list_operators(root_op))
		if (scan->op.rule == &scan_rule && scan->with_children &&
		    get_rel_relkind(scan->source) == RELKIND_PARTITIONED_TABLE &&
		    !has_foreign_table(scan->source, true))
			root_op = add_leaf_state(root_op, scan);
	return root_op;
}

/*
 * Builds a plan that reads inputs, and modifies `query`. The plan uses delta rules, unless
 * options.always_recompute is set or the compiler finds a reason to recompute the whole query.
 */
static void
build_input_plan(StreamPlan *plan, Query *query, CompileOptions options)
{
	Compiler compiler = {.plan = plan};
	Op *recompute_op, *root_op;

	/* A stream table is unordered, so ORDER BY matters only to LIMIT, OFFSET and DISTINCT ON. */
	if (query->limitCount == NULL && query->limitOffset == NULL && !query->hasDistinctOn)
		query->sortClause = NIL;
	plan->checks_relative_time = add_relative_time_checks(query);
	inline_ctes(query);
	replace_sources(&compiler, query);

	root_op = recompute_op =
		make_recompute(copyObject(query), compiler.operators, reads_clock(query));
	if (options.always_recompute)
		compiler.fallback_reason = "refresh_mode is full";
	else
		root_op = compile_query(&compiler, query);
	if (compiler.fallback_reason == NULL && !options.always_mirror)
		root_op = add_partition_state(root_op);
	if (compiler.fallback_reason == NULL)
		compiler.fallback_reason = find_storage_limit(root_op);
	if (compiler.fallback_reason != NULL)
	{
		plan->fallback_reason = compiler.fallback_reason;
		root_op = recompute_op;
	}
	assemble_plan(plan, root_op, recompute_op);
}

/*
 * Sets scan->role to the role that reads the source: as in postgres_fdw, the owner of the view that
 * references it, or else the current user. If there are several, sets InvalidOid, or raises an
 * error if the source includes a foreign table.
 */
static void
assign_scan_role(StreamPlan *plan, ScanOp *scan)
{
	List *roles = NIL;

	foreach_ptr(PermissionInfo, permission_info, plan->permission_infos)
		if (permission_info->relid == scan->source)
			roles = list_append_unique_oid(roles, OidIsValid(permission_info->checkAsUser)
			                                          ? permission_info->checkAsUser
			                                          : GetUserId());
	scan->role = list_length(roles) == 1 ? linitial_oid(roles) : InvalidOid;
	if (!has_foreign_table(scan->source, scan->with_children))
		return;
	plan->remote_owner = GetUserId();
	if (!OidIsValid(scan->role))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot read foreign table \"%s\" as more than one role in a stream table",
		           get_rel_name(scan->source)),
			errdetail("A view in the query reads the table with the view owner's privileges."),
			errhint("Move the part of the query that uses that view to a separate stream table."));
}

/* Sets plan->views, plan->fingerprint and plan->fingerprinted_query. */
static void
record_fingerprint(StreamPlan *plan, Query *query)
{
	foreach_ptr(PermissionInfo, permission_info, plan->permission_infos)
		if (get_rel_relkind(permission_info->relid) == RELKIND_VIEW)
			plan->views = lappend_oid(plan->views, permission_info->relid);
	plan->fingerprint = compute_query_fingerprint(query, plan->views);
	plan->fingerprinted_query = plan->fingerprint.value != 0 ? copyObject(query) : NULL;
}

/* Sets plan->composite_relations from the column types of the plan's state tables. */
static void
record_composite_relations(StreamPlan *plan)
{
	foreach_ptr(Op, op, plan->stored)
		foreach_ptr(Var, column, make_tupdesc_vars(op->table_tupdesc, 1))
			plan->composite_relations = list_concat_unique_oid(
				plan->composite_relations, list_composite_relations(column->vartype));
}

StreamPlan *
compile_plan_tree(Query *query, CompileOptions options)
{
	StreamPlan *plan = palloc0(sizeof(StreamPlan));
	Query *expanded = expand_views(query);

	query = copyObject(expanded);
	walk_tree(query, simplify_query_level, plan);
	check_plan_permissions(plan);
	record_fingerprint(plan, query);
	plan->fallback_reason =
		find_unmaintainable_construct(query, options.has_schedule, options.always_recompute);
	if (plan->fallback_reason != NULL)
		build_source_plan(plan, expanded);
	else
		build_input_plan(plan, query, options);
	foreach_ptr(ScanOp, scan, plan->scans)
		assign_scan_role(plan, scan);
	record_composite_relations(plan);
	plan->signature = compute_plan_signature(expanded, plan);
	return plan;
}
