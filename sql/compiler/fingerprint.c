/*
 * Computes fingerprints. Each add_ function adds the hash of one object to Hasher.sum, followed by
 * the objects that it depends on. Built-in objects are assumed constant. A false dependency costs a
 * rebuild but never gives a wrong result, so an ambiguous reference includes every candidate.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/dependency.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_am.h"
#include "catalog/pg_amproc.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_conversion.h"
#include "catalog/pg_language.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_opclass.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_ts_config.h"
#include "catalog/pg_ts_config_map.h"
#include "catalog/pg_ts_dict.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteSupport.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "sql/compiler/builtins.h"
#include "sql/compiler/fingerprint.h"
#include "sql/compiler/function_bodies.h"
#include "sql/util/catalog.h"
#include "sql/util/catalog_versions.h"
#include "sql/util/trees.h"
#include "sql/util/types.h"

typedef struct Hasher
{
	uint64 sum;
	ObjectAddresses *visited;
	void *tree; /* the query or expression that add_tree_dependencies is walking */
} Hasher;

static void add_function_dependency(Hasher *hasher, Oid function);
static void add_tree_dependencies(Hasher *hasher, void *tree);

/*
 * Adds the object's address to the sum and returns true, or returns false if it was already
 * visited. An `oid` of InvalidOid denotes the whole catalog.
 */
static bool
mark_object_visited(Hasher *hasher, Oid catalog, Oid oid)
{
	ObjectAddress object = {catalog, oid};

	check_stack_depth();
	if (object_address_present(&object, hasher->visited))
		return false;
	add_exact_object_address(&object, hasher->visited);
	hasher->sum += hash_bytes_uint32_extended(oid, catalog);
	return true;
}

/* Adds the version of the catalog tuple `row`, which may be NULL. */
static void
hash_catalog_row(Hasher *hasher, HeapTuple row)
{
	hasher->sum += row != NULL ? hash_row_version(row) : 0;
}

/*
 * Adds the catalog row of a user-defined object, found in syscache `cache`, and returns a copy.
 * Returns NULL if the object is built in, dropped or already visited.
 */
static HeapTuple
add_object_dependency(Hasher *hasher, Oid catalog, int cache, Oid oid)
{
	HeapTuple row;

	if (oid < FirstNormalObjectId || !mark_object_visited(hasher, catalog, oid))
		return NULL;
	row = SearchSysCacheCopy1(cache, ObjectIdGetDatum(oid));
	hash_catalog_row(hasher, row);
	return row;
}

/* Adds every row of `catalog`. */
static void
add_catalog_dependency(Hasher *hasher, Oid catalog)
{
	Relation relation;
	SysScanDesc scan;

	if (!mark_object_visited(hasher, catalog, InvalidOid))
		return;
	relation = table_open(catalog, AccessShareLock);
	scan = systable_beginscan(relation, InvalidOid, false, NULL, 0, NULL);
	for (HeapTuple row; (row = systable_getnext(scan)) != NULL;)
		hash_catalog_row(hasher, row);
	systable_endscan(scan);
	table_close(relation, AccessShareLock);
}

/*
 * Adds all text search configurations and dictionaries, since a column value or a setting can
 * select any of them.
 */
static void
add_text_search_dependencies(Hasher *hasher)
{
	add_catalog_dependency(hasher, TSConfigRelationId);
	add_catalog_dependency(hasher, TSConfigMapRelationId);
	add_catalog_dependency(hasher, TSDictionaryRelationId);
}

/* Adds a user-defined operator and its function. */
static void
add_operator_dependency(Hasher *hasher, Oid operator_oid)
{
	HeapTuple row = add_object_dependency(hasher, OperatorRelationId, OPEROID, operator_oid);

	if (row != NULL)
		add_function_dependency(hasher, ((Form_pg_operator) GETSTRUCT(row))->oprcode);
}

/*
 * Adds the default operator class of `type` and its support functions, if the class is
 * user-defined. Locators, sorting and grouping use it.
 */
static void
add_default_operator_class(Hasher *hasher, Oid type, Oid access_method)
{
	Oid class = GetDefaultOpClass(type, access_method);
	CatCList *members;

	if (class < FirstNormalObjectId || !mark_object_visited(hasher, OperatorClassRelationId, class))
		return;
	members = SearchSysCacheList1(AMPROCNUM, ObjectIdGetDatum(get_opclass_family(class)));
	for (int i = 0; i < members->n_members; i++)
		add_function_dependency(hasher,
		                        ((Form_pg_amproc) GETSTRUCT(&members->members[i]->tuple))->amproc);
	ReleaseSysCacheList(members);
}

/* Adds the pg_enum rows of `type` that were updated. Adding a label changes no result. */
static void
add_renamed_labels(Hasher *hasher, Oid type)
{
	CatCList *labels = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));

	for (int i = 0; i < labels->n_members; i++)
		if (labels->members[i]->tuple.t_data->t_infomask & HEAP_UPDATED)
			hash_catalog_row(hasher, &labels->members[i]->tuple);
	ReleaseSysCacheList(labels);
}

/*
 * Adds the name, type and collation of each attribute of `relid`. Row versions are not used, since
 * a GRANT or a new default also updates pg_attribute.
 */
static void
add_field_dependencies(Hasher *hasher, Oid relid)
{
	register_watched_relation(relid);
	foreach_ptr(FormData_pg_attribute, field, list_attributes(relid))
	{
		int64 properties[] = {relid, field->attnum, field->atttypid, field->atttypmod,
		                      field->attcollation};

		hasher->sum +=
			hash_bytes_extended((unsigned char *) properties, sizeof(properties),
		                        hash_bytes((unsigned char *) NameStr(field->attname), NAMEDATALEN));
		add_object_dependency(hasher, CollationRelationId, COLLOID, field->attcollation);
	}
}

static bool
has_builtin_hash_function(Oid type)
{
	Oid function = lookup_type_cache(type, TYPECACHE_HASH_PROC)->hash_proc;

	return OidIsValid(function) && function < FirstNormalObjectId;
}

/*
 * Adds `type` with its collation and its labels, fields, or I/O functions and operator classes, but
 * not its component types. A built-in scalar type is included if it has no built-in hash function,
 * since a user can create its first operator class.
 */
static void
add_type_dependency(Hasher *hasher, Oid type)
{
	HeapTuple row = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form = row != NULL ? (Form_pg_type) GETSTRUCT(row) : NULL;
	bool is_scalar = form != NULL && form->typtype == TYPTYPE_BASE && !type_is_array(type);

	if (form == NULL ||
	    (type < FirstNormalObjectId && (!is_scalar || has_builtin_hash_function(type))) ||
	    !mark_object_visited(hasher, TypeRelationId, type))
		return;
	register_watched_type(type);
	add_object_dependency(hasher, CollationRelationId, COLLOID, form->typcollation);
	if (form->typtype == TYPTYPE_ENUM)
		add_renamed_labels(hasher, type);
	else if (form->typtype == TYPTYPE_COMPOSITE)
		add_field_dependencies(hasher, form->typrelid);
	else if (is_scalar)
	{
		add_function_dependency(hasher, form->typinput);
		add_function_dependency(hasher, form->typoutput);
		add_default_operator_class(hasher, type, BTREE_AM_OID);
		add_default_operator_class(hasher, type, HASH_AM_OID);
	}
}

/* Adds each of `types` and its component types. */
static void
add_type_dependencies(Hasher *hasher, const List *types)
{
	foreach_oid(type, types)
		foreach_oid(component, list_component_types(type))
			add_type_dependency(hasher, component);
}

/* Adds the names of the user-defined objects in `catalog`. */
static void
add_object_names(Hasher *hasher, Oid catalog)
{
	if (mark_object_visited(hasher, RelationRelationId, catalog))
		hasher->sum += hash_object_names(catalog);
}

/*
 * Adds the object names that text input and output of `types` depend on, such as those of relations
 * for regclass. `types` must already include all component types.
 */
static void
add_text_io_dependencies(Hasher *hasher, const List *types)
{
	static const Oid named_catalogs[][2] = {
		{REGCLASSOID, RelationRelationId},      {REGTYPEOID, TypeRelationId},
		{REGPROCOID, ProcedureRelationId},      {REGPROCEDUREOID, ProcedureRelationId},
		{REGPROCEDUREOID, TypeRelationId},      {REGOPEROID, OperatorRelationId},
		{REGOPERATOROID, OperatorRelationId},   {REGOPERATOROID, TypeRelationId},
		{REGCONFIGOID, TSConfigRelationId},     {REGDICTIONARYOID, TSDictionaryRelationId},
		{REGCOLLATIONOID, CollationRelationId}, {REGNAMESPACEOID, NamespaceRelationId},
		{REGROLEOID, AuthIdRelationId},         {ACLITEMOID, AuthIdRelationId}};

	for (size_t i = 0; i < lengthof(named_catalogs); i++)
		if (list_member_oid(types, named_catalogs[i][0]))
		{
			add_object_names(hasher, named_catalogs[i][1]);
			add_object_names(hasher, NamespaceRelationId);
		}
	if (list_member_oid(types, REGCONFIGOID) || list_member_oid(types, REGDICTIONARYOID))
		add_text_search_dependencies(hasher);
}

/* Adds the cast in the pg_cast tuple `row`, which may be NULL, and its function. */
static void
add_cast_dependency(Hasher *hasher, HeapTuple row)
{
	if (row == NULL ||
	    !mark_object_visited(hasher, CastRelationId, ((Form_pg_cast) GETSTRUCT(row))->oid))
		return;
	add_function_dependency(hasher, ((Form_pg_cast) GETSTRUCT(row))->castfunc);
}

/*
 * Adds the dependencies of converting `types` to text or JSON. JSON functions use a user-defined
 * type's cast to json, if one exists at execution time.
 */
static void
add_printed_types(Hasher *hasher, const List *types)
{
	add_text_io_dependencies(hasher, types);
	foreach_oid(type, types)
		if (type >= FirstNormalObjectId)
			add_cast_dependency(hasher,
			                    SearchSysCacheCopy2(CASTSOURCETARGET, ObjectIdGetDatum(type),
			                                        ObjectIdGetDatum(JSONOID)));
}

/* Returns column `attnum` of the pg_proc tuple `row` as a string, or NULL if it is null. */
static char *
get_function_text(HeapTuple row, AttrNumber attnum)
{
	bool is_null;
	Datum value = SysCacheGetAttr(PROCOID, row, attnum, &is_null);

	return is_null ? NULL : TextDatumGetCString(value);
}

/*
 * Adds every object that the source text `body` may reference, and all user-defined casts.
 * PostgreSQL records no dependencies for a function body that is a string.
 */
static void
add_function_body(Hasher *hasher, const char *body)
{
	BodyReferences references = find_body_references(body);

	foreach_oid(function, references.functions)
		add_function_dependency(hasher, function);
	foreach_oid(operator_oid, references.operators)
		add_operator_dependency(hasher, operator_oid);
	add_type_dependencies(hasher, references.types);
	add_text_io_dependencies(hasher, references.types);
	if (references.names_text_search_object)
		add_text_search_dependencies(hasher);
	foreach_ptr(HeapTupleData, cast, list_user_rows(CastRelationId))
		add_cast_dependency(hasher, cast);
}

/* Adds the pg_aggregate tuple `row`, its sort operator and its support functions. */
static void
add_aggregate_functions(Hasher *hasher, HeapTuple row)
{
	Form_pg_aggregate form = (Form_pg_aggregate) GETSTRUCT(row);
	Oid functions[] = {form->aggtransfn,     form->aggfinalfn,    form->aggcombinefn,
	                   form->aggserialfn,    form->aggdeserialfn, form->aggmtransfn,
	                   form->aggminvtransfn, form->aggmfinalfn};

	hash_catalog_row(hasher, row);
	add_operator_dependency(hasher, form->aggsortop);
	for (size_t i = 0; i < lengthof(functions); i++)
		add_function_dependency(hasher, functions[i]);
}

/* Adds the dependencies of the pg_proc tuple `row`: its types, parameter defaults and body. */
static void
add_user_function(Hasher *hasher, HeapTuple row)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(row);
	HeapTuple aggregate = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(form->oid));
	char *parsed_body = get_function_text(row, Anum_pg_proc_prosqlbody);
	char *defaults = get_function_text(row, Anum_pg_proc_proargdefaults);
	Oid *types;
	char **names, *modes;
	int type_count = get_func_arg_info(row, &types, &names, &modes);

	add_type_dependencies(hasher, list_make1_oid(form->prorettype));
	for (int i = 0; i < type_count; i++)
	{
		add_type_dependencies(hasher, list_make1_oid(types[i]));
		add_text_io_dependencies(hasher, list_component_types(types[i]));
	}
	if (defaults != NULL)
		add_tree_dependencies(hasher, stringToNode(defaults));
	if (aggregate != NULL)
		add_aggregate_functions(hasher, aggregate);
	else if (parsed_body != NULL)
		add_tree_dependencies(hasher, stringToNode(parsed_body));
	else if (form->prolang != ClanguageId && form->prolang != INTERNALlanguageId)
		add_function_body(hasher, get_function_text(row, Anum_pg_proc_prosrc));
}

/* Adds a user-defined function and its dependencies, or the catalogs that a built-in one reads. */
static void
add_function_dependency(Hasher *hasher, Oid function)
{
	HeapTuple row = add_object_dependency(hasher, ProcedureRelationId, PROCOID, function);
	BuiltinClass class = classify_builtin(function);

	if (row != NULL)
		add_user_function(hasher, row);
	else if (class == BUILTIN_TEXT_SEARCH)
		add_text_search_dependencies(hasher);
	else if (class == BUILTIN_CONVERSION)
		add_catalog_dependency(hasher, ConversionRelationId);
}

/* Callback for check_functions_in_node. Adds `function`, and returns false to continue. */
static bool
add_called_function(Oid function, void *hasher)
{
	add_function_dependency(hasher, function);
	return false;
}

/*
 * Adds the CHECK expressions of `domain`. A new constraint can make the query fail on rows that the
 * stream table already contains.
 */
static void
add_domain_constraints(Hasher *hasher, Oid domain)
{
	foreach_ptr(
		Row, row,
		query_catalog("SELECT conbin FROM pg_constraint WHERE conrelid = 0 AND contypid = $1"
	                  " AND conbin IS NOT NULL",
	                  make_oid_arg(domain)))
	{
		const char *check = get_text_column(row, 0);

		hasher->sum +=
			hash_bytes_extended((const unsigned char *) check, (int) strlen(check), domain);
	}
}

/* TreeWalker. Adds the types, collations, functions and operators that `node` itself uses. */
static void
add_node_dependencies(Node *node, int depth, void *context)
{
	Hasher *hasher = context;
	List *types = list_node_types(node);

	add_type_dependencies(hasher, types);
	if (types != NIL && !IsA(node, RangeTblFunction) && !IsA(node, TableFunc))
		add_object_dependency(hasher, CollationRelationId, COLLOID, exprCollation(node));
	check_functions_in_node(node, add_called_function, hasher);
	add_printed_types(hasher, list_possible_types(list_printed_types(node), hasher->tree));
	if (get_parsed_input(node) != NULL)
		add_text_io_dependencies(hasher, list_possible_types(types, hasher->tree));
	if (IsA(node, CollateExpr))
		add_object_dependency(hasher, CollationRelationId, COLLOID,
		                      ((CollateExpr *) node)->collOid);
	else if (IsA(node, CoerceToDomain))
		add_domain_constraints(hasher, exprType(node));
	else if (IsA(node, Query))
		foreach_ptr(SortGroupClause, clause, ((Query *) node)->sortClause)
			add_operator_dependency(hasher, clause->sortop);
}

/* Adds the dependencies of every node in `tree`, a query or an expression. */
static void
add_tree_dependencies(Hasher *hasher, void *tree)
{
	void *outer_tree = hasher->tree;

	hasher->tree = tree;
	walk_tree(tree, add_node_dependencies, hasher);
	hasher->tree = outer_tree;
}

/* Adds the rule of `view`, and its owner and options, which determine whose privileges apply. */
static void
add_view_dependency(Hasher *hasher, Oid view)
{
	HeapTuple row;
	bool is_null;
	Datum options;

	register_watched_relation(view);
	row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(view));
	if (row == NULL || !mark_object_visited(hasher, RelationRelationId, view))
		return;
	options = SysCacheGetAttr(RELOID, row, Anum_pg_class_reloptions, &is_null);
	hasher->sum += hash_bytes_uint32_extended(((Form_pg_class) GETSTRUCT(row))->relowner, view) +
	               (is_null ? 0 : hash_datum_image(options, false, -1));
	hash_catalog_row(hasher, SearchSysCacheCopy2(RULERELNAME, ObjectIdGetDatum(view),
	                                             CStringGetDatum(ViewSelectRuleName)));
}

/*
 * Returns the fingerprint for hasher->sum. A nonzero value includes the system identifier, so that
 * it changes after pg_upgrade, which gives private tables dependencies that they must not have.
 */
static Fingerprint
finish_fingerprint(const Hasher *hasher, uint64 catalog_version)
{
	return (Fingerprint){hasher->sum != 0 ? (int64) (hasher->sum + GetSystemIdentifier()) : 0,
	                     catalog_version};
}

Fingerprint
compute_query_fingerprint(Query *query, const List *views)
{
	uint64 catalog_version = get_catalog_version();
	Hasher hasher = {.visited = new_object_addresses()};

	foreach_oid(view, views)
		add_view_dependency(&hasher, view);
	add_tree_dependencies(&hasher, query);
	return finish_fingerprint(&hasher, catalog_version);
}

Fingerprint
compute_types_fingerprint(const List *types)
{
	uint64 catalog_version = get_catalog_version();
	Hasher hasher = {.visited = new_object_addresses()};

	add_type_dependencies(&hasher, types);
	/* The decoder sends regclass and similar types as OIDs, unless nested in another value. */
	foreach_oid(type, types)
		if (get_typlen(type) == -1 || list_member_oid(list_component_types(type), ACLITEMOID))
			add_text_io_dependencies(&hasher, list_component_types(type));
	return finish_fingerprint(&hasher, catalog_version);
}

bool
can_fingerprint_differ(const Fingerprint *fingerprint)
{
	return fingerprint->value != 0 && fingerprint->catalog_version != get_catalog_version();
}
