/* Reads and writes rules directly in pg_rewrite. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_rewrite.h"
#include "rewrite/rewriteDefine.h"
#include "rewrite/rewriteSupport.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "sql/util/rewrite_rules.h"

/* Returns a copy of the rule's pg_rewrite tuple, or NULL if it does not exist. */
static HeapTuple
copy_rule_tuple(Oid relid, const char *rule_name)
{
	return SearchSysCacheCopy2(RULERELNAME, ObjectIdGetDatum(relid), CStringGetDatum(rule_name));
}

Query *
read_rule(Oid relid, const char *rule_name)
{
	HeapTuple tuple = copy_rule_tuple(relid, rule_name);
	bool is_null;
	Datum actions;

	if (tuple == NULL)
		return NULL;
	actions = SysCacheGetAttr(RULERELNAME, tuple, Anum_pg_rewrite_ev_action, &is_null);
	return linitial(stringToNode(TextDatumGetCString(actions)));
}

/*
 * Returns a pg_rewrite tuple with OID `rule`: ON SELECT DO INSTEAD if `rule_name` is _RETURN, and
 * otherwise a disabled ON UPDATE rule.
 */
static HeapTuple
form_rule_tuple(Relation catalog, Oid rule, Oid relid, const char *rule_name, Query *action)
{
	bool is_view_rule = strcmp(rule_name, ViewSelectRuleName) == 0;
	Datum values[] = {
		[Anum_pg_rewrite_oid - 1] = ObjectIdGetDatum(rule),
		[Anum_pg_rewrite_rulename - 1] = DirectFunctionCall1(namein, CStringGetDatum(rule_name)),
		[Anum_pg_rewrite_ev_class - 1] = ObjectIdGetDatum(relid),
		[Anum_pg_rewrite_ev_type - 1] =
			CharGetDatum('0' + (is_view_rule ? CMD_SELECT : CMD_UPDATE)),
		[Anum_pg_rewrite_ev_enabled - 1] =
			CharGetDatum(is_view_rule ? RULE_FIRES_ON_ORIGIN : RULE_DISABLED),
		[Anum_pg_rewrite_is_instead - 1] = BoolGetDatum(is_view_rule),
		[Anum_pg_rewrite_ev_qual - 1] = CStringGetTextDatum(nodeToString(NULL)),
		[Anum_pg_rewrite_ev_action - 1] = CStringGetTextDatum(nodeToString(list_make1(action))),
	};

	return heap_form_tuple(RelationGetDescr(catalog), values, (bool[Natts_pg_rewrite]){false});
}

void
write_rule(Oid relid, const char *rule_name, Query *action)
{
	Relation catalog = table_open(RewriteRelationId, RowExclusiveLock);
	HeapTuple old_tuple = copy_rule_tuple(relid, rule_name);
	ObjectAddress table = {RelationRelationId, relid};
	ObjectAddress rule = {RewriteRelationId, old_tuple != NULL
	                                             ? ((Form_pg_rewrite) GETSTRUCT(old_tuple))->oid
	                                             : GetNewOidWithIndex(catalog, RewriteOidIndexId,
	                                                                  Anum_pg_rewrite_oid)};
	HeapTuple new_tuple = form_rule_tuple(catalog, rule.objectId, relid, rule_name, action);

	if (old_tuple == NULL)
		CatalogTupleInsert(catalog, new_tuple);
	else
	{
		CatalogTupleUpdate(catalog, &old_tuple->t_self, new_tuple);
		deleteDependencyRecordsFor(RewriteRelationId, rule.objectId, false);
	}
	table_close(catalog, RowExclusiveLock);

	if (strcmp(rule_name, ViewSelectRuleName) == 0)
		recordDependencyOn(&rule, &table, DEPENDENCY_INTERNAL);
	else
	{
		recordDependencyOn(&rule, &table, DEPENDENCY_AUTO);
		recordDependencyOnExpr(&rule, (Node *) action, NIL, DEPENDENCY_NORMAL);
	}
	SetRelationRuleStatus(relid, true);
	CommandCounterIncrement();
}
