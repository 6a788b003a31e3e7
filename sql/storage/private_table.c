/* Creates, truncates and drops private tables, and updates pg_class flags of tables. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_extension.h"
#include "catalog/toasting.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "commands/matview.h"
#include "nodes/makefuncs.h"
#include "rewrite/rewriteSupport.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "proto/compat.h"
#include "sql/storage/columns.h"
#include "sql/storage/private_access.h"
#include "sql/storage/private_table.h"
#include "sql/util/catalog.h"
#include "sql/util/expressions.h"
#include "sql/util/lock_budget.h"
#include "sql/util/rewrite_rules.h"
#include "sql/util/trees.h"
#include "sql/util/types.h"

/*
 * Storage parameters of private tables. VACUUM's truncation takes a lock that would block a batch.
 * Free space on each page allows HOT updates, which write no index entry.
 */
static const char *const table_options[] = {
	"vacuum_truncate", "off", "fillfactor", "90", "autovacuum_vacuum_scale_factor", "0.05", NULL};

/* Converts a NULL-terminated array of alternating names and values, or NULL, to a DefElem list. */
static List *
make_option_list(const char *const *names_and_values)
{
	List *options = NIL;

	for (const char *const *next = names_and_values; next != NULL && *next != NULL; next += 2)
		options = lappend(options,
		                  makeDefElem(pstrdup(next[0]), (Node *) makeString(pstrdup(next[1])), -1));
	return options;
}

/*
 * Names that other sessions have not yet committed are invisible, so the OID prevents collisions.
 */
char *
choose_relation_name(Oid base_relid, const char *label, Oid schema)
{
	return ChooseRelationName(get_rel_name(base_relid), NULL, psprintf("%u_%s", base_relid, label),
	                          schema, false);
}

/* Creates a relation in the private schema, owned by the extension's owner, and returns its OID. */
static Oid
create_relation(const char *name, char relkind, TupleDesc tupdesc, const char *const *options)
{
	Oid relation = heap_create_with_catalog(
		name, get_private_schema(), InvalidOid, InvalidOid, InvalidOid, InvalidOid,
		get_extension_owner(),
		relkind == RELKIND_MATVIEW ? get_table_am_oid(PRIVATE_ACCESS_METHOD, false) : InvalidOid,
		tupdesc, NIL, relkind, RELPERSISTENCE_PERMANENT, false, false, ONCOMMIT_NOOP,
		transformRelOptions((Datum) 0, make_option_list(options), NULL, NULL, false, false), false,
		false, true, InvalidOid, NULL);

	CommandCounterIncrement();
	return relation;
}

/* Updates the pg_class row of `table` by calling assign(row, value). */
static void
update_pg_class_row(Oid table, void (*assign)(Form_pg_class, bool), bool value)
{
	Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheLockedCopy1(RELOID, ObjectIdGetDatum(table));
	ItemPointerData old_tid;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", table);
	old_tid = tuple->t_self;
	assign((Form_pg_class) GETSTRUCT(tuple), value);
	CatalogTupleUpdate(catalog, &old_tid, tuple);
	UnlockTuple(catalog, &old_tid, InplaceUpdateTupleLock);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

static void
assign_relispopulated(Form_pg_class form, bool is_populated)
{
	form->relispopulated = is_populated;
}

static void
assign_full_replident(Form_pg_class form, bool unused)
{
	form->relreplident = REPLICA_IDENTITY_FULL;
}

void
set_relation_populated(Oid table, bool is_populated)
{
	update_pg_class_row(table, assign_relispopulated, is_populated);
}

static void
assign_relrowsecurity(Form_pg_class form, bool is_enabled)
{
	form->relrowsecurity = is_enabled;
}

void
enable_row_security(Oid table)
{
	LockRelationOid(table, AccessExclusiveLock);
	update_pg_class_row(table, assign_relrowsecurity, true);
}

void
set_replica_identity_full(Oid table)
{
	update_pg_class_row(table, assign_full_replident, true);
}

/*
 * Replaces the normal dependencies of the columns of `table` on types and collations with automatic
 * ones, so that a user's DROP TYPE drops the column instead of failing.
 *
 * Any dependency on a composite type blocks ALTER TABLE on the table that defines it, so with
 * is_operator_state none is recorded, and ANALYZE skips the column. The dependency fingerprint
 * prevents its values from being read after such a change.
 */
static void
record_auto_dependencies(Oid table, TupleDesc tupdesc, bool is_operator_state)
{
	deleteDependencyRecordsForClass(RelationRelationId, table, TypeRelationId, DEPENDENCY_NORMAL);
	deleteDependencyRecordsForClass(RelationRelationId, table, CollationRelationId,
	                                DEPENDENCY_NORMAL);
	foreach_ptr(Var, var, make_tupdesc_vars(tupdesc, 1))
	{
		ObjectAddress column = {RelationRelationId, table, var->varattno};

		if (!is_operator_state || list_composite_relations(var->vartype) == NIL)
			recordDependencyOn(&column, &(ObjectAddress){TypeRelationId, var->vartype},
			                   DEPENDENCY_AUTO);
		else
			query_catalog("UPDATE pg_attribute SET attstattarget = 0"
			              " WHERE attrelid = $1 AND attnum = $2",
			              make_oid_arg(table), make_int8_arg(var->varattno));
		if (OidIsValid(var->varcollid))
			recordDependencyOn(&column, &(ObjectAddress){CollationRelationId, var->varcollid},
			                   DEPENDENCY_AUTO);
	}
}

/*
 * Makes ANALYZE skip columns of user-defined range and multirange types. It would call their
 * subtype_diff, which is user-defined code, as the owner of `table`.
 */
static void
disable_range_statistics(Oid table)
{
	query_catalog("UPDATE pg_attribute SET attstattarget = 0 FROM pg_type t"
	              " WHERE attrelid = $1 AND t.oid = atttypid AND t.oid >= $2"
	              "   AND typanalyze IN ('range_typanalyze'::regproc,"
	              "                      'multirange_typanalyze'::regproc)",
	              make_oid_arg(table), make_oid_arg(FirstNormalObjectId));
}

static void
add_extension_member(Oid catalog, Oid object)
{
	recordDependencyOn(
		&(ObjectAddress){catalog, object},
		&(ObjectAddress){ExtensionRelationId, get_extension_oid(EXTENSION_NAME, false)},
		DEPENDENCY_EXTENSION);
}

static TupleDesc
copy_tupdesc_slice(TupleDesc tupdesc, int first_index, int column_count)
{
	TupleDesc slice = CreateTemplateTupleDesc(column_count);

	for (int i = 1; i <= column_count; i++)
		TupleDescCopyEntry(slice, (AttrNumber) i, tupdesc, (AttrNumber) (first_index + i));
	return slice;
}

/*
 * Returns the attributes of a table that stores rows of `tupdesc`. If not all columns can be flat,
 * it creates a composite type for the remainder and appends an overflow column of that type.
 */
static TupleDesc
add_overflow_column(Oid base_relid, TupleDesc tupdesc, bool is_operator_state)
{
	int flat_count = count_flat_columns(tupdesc);
	TupleDesc overflow = copy_tupdesc_slice(tupdesc, flat_count, tupdesc->natts - flat_count);
	Oid composite;

	if (overflow->natts == 0)
		return CreateTupleDescCopy(tupdesc);
	composite = create_relation(
		choose_relation_name(base_relid, OVERFLOW_COLUMN_NAME, get_private_schema()),
		RELKIND_COMPOSITE_TYPE, overflow, NULL);
	record_auto_dependencies(composite, overflow, is_operator_state);
	add_extension_member(TypeRelationId, get_rel_type_id(composite));
	tupdesc = append_tupdesc_column(copy_tupdesc_slice(tupdesc, 0, flat_count),
	                                get_rel_type_id(composite));
	namestrcpy(&TupleDescAttr(tupdesc, flat_count)->attname, OVERFLOW_COLUMN_NAME);
	return tupdesc;
}

/*
 * Gives the materialized view `table` a query with the columns of `tupdesc` and no rows. pg_upgrade
 * recreates a materialized view from its query.
 */
static void
store_empty_query(Oid table, TupleDesc tupdesc)
{
	Query *query = make_select_query(NULL, NIL);

	foreach_ptr(Var, column, make_tupdesc_vars(tupdesc, 1))
	{
		char *name = NameStr(TupleDescAttr(tupdesc, column->varattno - 1)->attname);

		query->targetList =
			lappend(query->targetList, makeTargetEntry(make_typed_null(column), column->varattno,
		                                               pstrdup(name), false));
	}
	query->jointree->quals = (Node *) make_bool_const(false);
	write_rule(table, ViewSelectRuleName, query);
}

/* A materialized view is WAL-logged and can be indexed, and no publication includes it. */
Oid
create_private_table(Oid base_relid, const char *label, TupleDesc tupdesc, bool is_operator_state)
{
	char *name = choose_relation_name(base_relid, label, get_private_schema());
	Oid table;

	tupdesc = add_overflow_column(base_relid, tupdesc, is_operator_state);
	table = create_relation(name, RELKIND_MATVIEW, tupdesc, table_options);
	NewRelationCreateToastTable(table, (Datum) 0);
	store_empty_query(table, tupdesc);
	set_relation_populated(table, true);
	set_replica_identity_full(table);
	disable_range_statistics(table);
	record_auto_dependencies(table, tupdesc, is_operator_state);
	add_extension_member(RelationRelationId, table);
	CommandCounterIncrement();
	return table;
}

static void
remove_extension_member(Oid catalog, Oid object)
{
	deleteDependencyRecordsForClass(catalog, object, ExtensionRelationId, DEPENDENCY_EXTENSION);
	CommandCounterIncrement();
}

/*
 * Drops a relation or type after removing it from the extension, since dropping a member would drop
 * the extension. From PostgreSQL 17, pg_upgrade also makes its row and array types members.
 */
static void
drop_extension_member(Oid catalog, Oid object)
{
	Oid type = catalog == TypeRelationId ? object : get_rel_type_id(object);

	remove_extension_member(RelationRelationId, get_typ_typrelid(type));
	remove_extension_member(TypeRelationId, type);
	remove_extension_member(TypeRelationId, get_array_type(type));
	performDeletion(&(ObjectAddress){catalog, object}, DROP_CASCADE,
	                PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
}

bool
try_lock_private_table(Oid table)
{
	return ConditionalLockRelationOid(table, AccessExclusiveLock) &&
	       get_rel_namespace(table) == get_private_schema() &&
	       get_rel_relkind(table) == RELKIND_MATVIEW;
}

void
drop_private_table(Oid table)
{
	Oid overflow_type = get_atttype(table, get_attnum(table, OVERFLOW_COLUMN_NAME));

	drop_extension_member(RelationRelationId, table);
	if (OidIsValid(overflow_type))
		drop_extension_member(TypeRelationId, overflow_type);
}

/* TRUNCATE rejects a materialized view. REFRESH of its empty query is equally transactional. */
void
truncate_private_table(Oid table)
{
	RefreshMatViewStmt *statement = makeNode(RefreshMatViewStmt);
	SavedUserContext saved_user = switch_to_user(get_extension_owner());

	statement->relation = makeRangeVar(PRIVATE_SCHEMA, get_rel_name(table), -1);
	PushActiveSnapshot(GetTransactionSnapshot());
	refresh_materialized_view(statement, "truncation of a private table");
	PopActiveSnapshot();
	restore_user(saved_user);
	CommandCounterIncrement();
}

bool
try_drop_private_tables(const List *tables)
{
	bool are_all_dropped = true;

	foreach_oid(table, tables)
		if (has_lock_budget(0) && try_lock_private_table(table))
			drop_private_table(table);
		else
			are_all_dropped = false;
	return are_all_dropped;
}
