/* Wrappers for every API difference between the supported PostgreSQL versions. */
#ifndef FRESHET_COMPAT_H
#define FRESHET_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "Freshet needs PostgreSQL 15 to 18"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define parse_qualified_name(text) stringToQualifiedNameList(text, NULL)
#define flatten_join_aliases(query, node) flatten_join_alias_vars(NULL, query, node)
#define owns_relation(relid, role) object_ownercheck(RelationRelationId, relid, role)
/* The node that holds the privileges that a query requires on one relation. */
typedef struct RTEPermissionInfo PermissionInfo;
#define get_permission_infos(query) ((query)->rteperminfos)
#define clear_rte_relation(rte) ((rte)->relid = InvalidOid, (rte)->perminfoindex = 0)
#define clear_permission_infos(query) ((query)->rteperminfos = NIL)
#define check_permission_info(node)                                                                \
	ExecCheckPermissions(                                                                          \
		list_make1(&((RangeTblEntry){                                                              \
			.type = T_RangeTblEntry, .relid = (node)->relid, .perminfoindex = 1})),                \
		list_make1(node), true)
#define define_index(table, statement, skip_build)                                                 \
	DefineIndex(table, statement, 0, 0, 0, -1, false, false, false, skip_build, true)
#define insert_index_entries(target, slot, estate)                                                 \
	ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL, false)
#define IndexUpdates TU_UpdateIndexes
#define decode_date_time(...) DecodeDateTime(__VA_ARGS__, &(DateTimeErrorExtra){0})
#define get_json_constructor_arguments(node)                                                       \
	(IsA(node, JsonConstructorExpr) ? ((JsonConstructorExpr *) (node))->args : NIL)
#define update_index_entries(target, slot, estate, updates)                                        \
	ExecInsertIndexTuples(target, slot, estate, true, false, NULL, NIL, (updates) == TU_Summarizing)
#define copy_range_table(query, parser)                                                            \
	((query)->rtable = (parser)->p_rtable, (query)->rteperminfos = (parser)->p_rteperminfos)
#define set_executor_range_table(estate, query)                                                    \
	((estate)->es_range_table = (query)->rtable, (estate)->es_rteperminfos = (query)->rteperminfos)
#define PERMISSION_HOOK_PARAMETERS List *range_table, List *permission_infos, bool raises_error
#define PERMISSION_HOOK_ARGUMENTS range_table, permission_infos, raises_error
#define get_lock_list_head(partition) (&MyProc->myProcLocks[partition].head)
#else
#define parse_qualified_name(text) stringToQualifiedNameList(text)
#define flatten_join_aliases(query, node) flatten_join_alias_vars(query, node)
#define owns_relation(relid, role) pg_class_ownercheck(relid, role)
typedef struct RangeTblEntry PermissionInfo;
#define get_permission_infos(query) ((query)->rtable)
#define clear_rte_relation(rte) ((rte)->relid = InvalidOid, (rte)->requiredPerms = 0)
#define clear_permission_infos(query) ((void) 0)
#define check_permission_info(node) ExecCheckRTPerms(list_make1(node), true)
#define define_index(table, statement, skip_build)                                                 \
	DefineIndex(table, statement, 0, 0, 0, false, false, false, skip_build, true)
#define insert_index_entries(target, slot, estate)                                                 \
	ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL)
#define IndexUpdates bool
#define decode_date_time(...) DecodeDateTime(__VA_ARGS__)
#define get_json_constructor_arguments(node) NIL
#define update_index_entries(target, slot, estate, updates)                                        \
	ExecInsertIndexTuples(target, slot, estate, true, false, NULL, NIL)
#define copy_range_table(query, parser) ((query)->rtable = (parser)->p_rtable)
#define set_executor_range_table(estate, query) ((estate)->es_range_table = (query)->rtable)
#define PERMISSION_HOOK_PARAMETERS List *permission_infos, bool raises_error
#define PERMISSION_HOOK_ARGUMENTS permission_infos, raises_error
#define get_lock_list_head(partition) (&MyProc->myProcLocks[partition])
#endif

#if PG_VERSION_NUM >= 170000
#include "storage/dsm_registry.h"
#define get_change_tuple(buffer) (buffer)
#define get_json_query_input(node)                                                                 \
	(IsA(node, JsonExpr) ? &((JsonExpr *) (node))->formatted_expr : NULL)
#define emit_logical_message(prefix) LogLogicalMessage(prefix, "", 0, true, false)
#define get_interval_infinity_sign(span)                                                           \
	(INTERVAL_IS_NOEND(span) ? 1 : INTERVAL_IS_NOBEGIN(span) ? -1 : 0)
#else
/* The outer loop runs once, to declare `item`. foreach_current_index reads item##__state. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a declarator. */
#define foreach_ptr(Type, item, list)                                                              \
	for (Type *item = NULL, **item##__once = &item; item##__once; item##__once = NULL)             \
	foreach_value(item, list, lfirst)
#define foreach_int(item, list)                                                                    \
	for (int item = 0, item##__once = 1; item##__once; item##__once = 0)                           \
	foreach_value(item, list, lfirst_int)
#define foreach_oid(item, list)                                                                    \
	for (Oid item = 0, item##__once = 1; item##__once; item##__once = 0)                           \
	foreach_value(item, list, lfirst_oid)
/* NOLINTEND(bugprone-macro-parentheses) */
#define foreach_value(item, list, get_value)                                                       \
	for (ForEachState item##__state = {(list), 0};                                                 \
	     item##__state.i < list_length(item##__state.l) &&                                         \
	     ((item) = get_value(list_nth_cell(item##__state.l, item##__state.i)), true);              \
	     item##__state.i++)
#define get_json_query_input(node) ((Node **) NULL)
#define NEEDS_DSM_REGISTRY

/* Attaches to the DSM segment `name`, or creates and initializes it. Returns its address. */
extern void *GetNamedDSMSegment(const char *name, size_t size, void (*initialize)(void *),
                                bool *found);
#define get_change_tuple(buffer) ((buffer) ? &(buffer)->tuple : NULL)
#define emit_logical_message(prefix) LogLogicalMessage(prefix, "", 0, true)
#define get_interval_infinity_sign(span) 0
#endif

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#define get_immediate_primary_key(table) RelationGetPrimaryKeyIndex(table, false)
#define mark_descending(clause) ((clause)->reverse_sort = true)
/* Whether the planner makes each column of the operands of a set operation a sort key. */
#define sorts_operands(operation) ((operation)->op != SETOP_UNION || !(operation)->all)
#define get_btree_interpretations(operator) get_op_index_interpretation(operator)
#define refresh_materialized_view(statement, text) ExecRefreshMatView(statement, text, NULL)
#define begin_index_scan(table, index, snapshot, key_count)                                        \
	index_beginscan(table, index, snapshot, NULL, key_count, 0)
#define run_executor(query_desc) ExecutorRun(query_desc, ForwardScanDirection, 0)
#define expand_rte(entry, vars) expandRTE(entry, 1, 0, VAR_RETURNING_DEFAULT, -1, true, NULL, vars)
#define flatten_group_columns(query, node)                                                         \
	((query)->hasGroupRTE ? flatten_group_exprs(NULL, query, node) : (node))
#else
#define get_immediate_primary_key(table) RelationGetPrimaryKeyIndex(table)
#define mark_descending(clause) ((void) 0)
#define sorts_operands(operation)                                                                  \
	(PG_VERSION_NUM >= 170000 && (operation)->op == SETOP_UNION && !(operation)->all)
#define begin_index_scan(table, index, snapshot, key_count)                                        \
	index_beginscan(table, index, snapshot, key_count, 0)
#define run_executor(query_desc) ExecutorRun(query_desc, ForwardScanDirection, 0, true)
#define expand_rte(entry, vars) expandRTE(entry, 1, 0, -1, true, NULL, vars)
#define get_btree_interpretations(operator) get_op_btree_interpretation(operator)
#define refresh_materialized_view(statement, text) ExecRefreshMatView(statement, text, NULL, NULL)
#define flatten_group_columns(query, node) (node)
#endif

#endif
