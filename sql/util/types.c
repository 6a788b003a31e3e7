/* Lists the types that query trees use, and their component types. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/nbtree.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "proto/compat.h"
#include "sql/util/trees.h"
#include "sql/util/types.h"

List *
list_attributes(Oid relid)
{
	CatCList *rows = SearchSysCacheList1(ATTNUM, ObjectIdGetDatum(relid));
	List *attributes = NIL;

	for (int i = 0; i < rows->n_members; i++)
		if (((Form_pg_attribute) GETSTRUCT(&rows->members[i]->tuple))->attnum > 0)
			attributes = lappend(attributes, GETSTRUCT(heap_copytuple(&rows->members[i]->tuple)));
	ReleaseSysCacheList(rows);
	return attributes;
}

/* Returns the immediate component types of `type`. The list may contain InvalidOid. */
static List *
list_direct_components(Oid type)
{
	HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form = tuple != NULL ? (Form_pg_type) GETSTRUCT(tuple) : NULL;
	List *components = NIL;

	if (form == NULL)
		return NIL;
	if (form->typtype == TYPTYPE_RANGE)
		return list_make1_oid(get_range_subtype(type));
	if (form->typtype == TYPTYPE_MULTIRANGE)
		return list_make1_oid(get_multirange_range(type));
	if (form->typtype != TYPTYPE_COMPOSITE)
		return list_make2_oid(form->typbasetype, get_element_type(type));
	foreach_ptr(FormData_pg_attribute, attribute, list_attributes(form->typrelid))
		components = lappend_oid(components, attribute->atttypid);
	return components;
}

List *
list_component_types(Oid type)
{
	List *types = list_make1_oid(type);

	for (int i = 0; i < list_length(types); i++)
		types = list_concat_unique_oid(types, list_direct_components(list_nth_oid(types, i)));
	return list_delete_oid(types, InvalidOid);
}

List *
list_composite_relations(Oid type)
{
	List *relations = NIL;

	foreach_oid(component, list_component_types(type))
		if (OidIsValid(get_typ_typrelid(component)))
			relations = lappend_oid(relations, get_typ_typrelid(component));
	return relations;
}

List *
list_node_types(const Node *node)
{
	if (IsA(node, RangeTblFunction))
		return ((const RangeTblFunction *) node)->funccoltypes;
	if (IsA(node, TableFunc))
		return ((const TableFunc *) node)->coltypes;
	if (IsA(node, Var) || IsA(node, Const) || IsA(node, FuncExpr) || IsA(node, OpExpr) ||
	    IsA(node, Aggref) || IsA(node, WindowFunc) || IsA(node, RowExpr) || IsA(node, ArrayExpr) ||
	    IsA(node, RelabelType) || IsA(node, CoerceViaIO) || IsA(node, CoerceToDomain) ||
	    IsA(node, ArrayCoerceExpr) || IsA(node, ConvertRowtypeExpr) || IsA(node, SubscriptingRef) ||
	    IsA(node, FieldSelect) || IsA(node, SQLValueFunction) || get_json_query_input(node) != NULL)
		return list_make1_oid(exprType(node));
	return NIL;
}

/* TreeWalker. Adds the types of each node to the OID list that `types` points to. */
static void
collect_types(Node *node, int depth, void *types)
{
	*(List **) types = list_concat_unique_oid(*(List **) types, list_node_types(node));
}

List *
list_tree_types(void *tree)
{
	List *types = NIL;

	walk_tree(tree, collect_types, &types);
	return types;
}

List *
list_possible_types(const List *types, void *tree)
{
	List *components = NIL;

	if (list_member_oid(types, RECORDOID) || list_member_oid(types, RECORDARRAYOID))
		types = list_tree_types(tree);
	foreach_oid(type, types)
		components = list_concat_unique_oid(components, list_component_types(type));
	return components;
}

bool
has_ambiguous_equality(const Node *expression)
{
	int32 typmod = exprTypmod(expression);
	Oid type = getBaseTypeAndTypmod(exprType(expression), &typmod);
	const TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);
	Oid function = get_opfamily_proc(entry->btree_opf, entry->btree_opintype, entry->btree_opintype,
	                                 BTEQUALIMAGE_PROC);

	if (type == NUMERICOID || type == BPCHAROID)
		return typmod < 0;
	return !OidIsValid(function) ||
	       !DatumGetBool(OidFunctionCall1Coll(
			   function,
			   OidIsValid(exprCollation(expression)) ? exprCollation(expression) : C_COLLATION_OID,
			   ObjectIdGetDatum(entry->btree_opintype)));
}
