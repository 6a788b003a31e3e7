#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "proto/row_key.h"
#include "sql/compiler/compiler.h"
#include "sql/compiler/fingerprint.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/source_schema.h"
#include "sql/storage/private_table.h"
#include "sql/util/types.h"

/* Returns the row key of `leaf` as attnums of `source`, or NIL if `source` lacks a key column. */
static List *
map_key_to_source(Oid source, Relation leaf)
{
	List *key = NIL;

	foreach_int(attnum, get_row_key_columns(leaf))
		key =
			lappend_int(key, get_leaf_attnum(RelationGetRelid(leaf), (AttrNumber) attnum, source));
	return list_member_int(key, InvalidAttrNumber) ? NIL : key;
}

bool
read_source_schema(SourceSchema *source, Oid relid, bool with_children)
{
	bool has_leaf = false;

	*source = (SourceSchema){.inheritors = list_make1_oid(relid)};
	foreach_oid(inheritor, source->inheritors)
	{
		Relation table = ConditionalLockRelationOid(inheritor, AccessShareLock)
		                     ? try_table_open(inheritor, NoLock)
		                     : NULL;

		if (table == NULL)
			return false;
		/*
		 * This must follow the open, because listing the children of a dropped table is an error.
		 */
		if (with_children)
			source->inheritors = list_concat_unique_oid(
				source->inheritors, find_inheritance_children(inheritor, NoLock));
		if (inheritor == relid)
			source->tupdesc = CreateTupleDescCopy(RelationGetDescr(table));
		if (!has_leaf)
			source->shared_key = map_key_to_source(relid, table);
		else if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE &&
		         !equal(source->shared_key, map_key_to_source(relid, table)))
			source->shared_key = NIL;
		foreach_int(attnum, get_row_key_columns(table))
			source->key_types = list_append_unique_oid(
				source->key_types, TupleDescAttr(RelationGetDescr(table), attnum - 1)->atttypid);
		source->has_foreign_table |= table->rd_rel->relkind == RELKIND_FOREIGN_TABLE;
		has_leaf |= table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE;
		table_close(table, AccessShareLock);
	}
	return true;
}

/* Returns a mirror's tuple descriptor for `attnums`, which may include OPAQUE_KEY and tableoid. */
static TupleDesc
make_mirror_tupdesc(const SourceSchema *source, const List *attnums)
{
	List *vars = make_tupdesc_vars(source->tupdesc, 1);
	List *columns = NIL;

	foreach_int(attnum, attnums)
		columns =
			lappend(columns, attnum > 0 ? list_nth(vars, attnum - 1)
		                                : makeNullConst(attnum == OPAQUE_KEY ? BYTEAOID : OIDOID,
		                                                -1, InvalidOid));
	return make_tupdesc(columns);
}

/*
 * Returns true if `mirror` still matches `source` in column types, key and use of foreign tables.
 */
static bool
is_mirror_compatible(const Mirror *mirror, const SourceSchema *source)
{
	List *key = list_truncate(list_copy(mirror->attnums), list_length(mirror->input.key));

	foreach_int(attnum, mirror->attnums)
		if (attnum > 0 && TupleDescAttr(source->tupdesc, attnum - 1)->attisdropped)
			return false;
	return source->has_foreign_table == OidIsValid(mirror->role) &&
	       (linitial_int(key) == OPAQUE_KEY ? !is_in_place(mirror) || source->shared_key == NIL
	                                        : equal(key, source->shared_key)) &&
	       equal(make_tupdesc_vars(make_mirror_tupdesc(source, mirror->attnums), 1),
	             make_tupdesc_vars(mirror->tupdesc, 1));
}

/* Marks a leaf of `mirror` as referenced, adding it if necessary. Returns true if it was added. */
static bool
mark_leaf_referenced(Mirror *mirror, Oid relid, Oid source_db, Oid remote_relid)
{
	Leaf *leaf = find_leaf(mirror, relid, source_db, remote_relid);

	if (leaf == NULL)
		add_leaf(mirror, relid, source_db, remote_relid);
	else
		leaf->is_referenced = true;
	return leaf == NULL;
}

/*
 * Calls mark_leaf_referenced for `inheritor`, and returns true if a leaf was added. In a mirror
 * with foreign tables a partitioned table gets no leaf, so a server with only foreign partitions
 * needs no logical WAL.
 */
static bool
mark_inheritor_referenced(Mirror *mirror, Oid inheritor)
{
	const Row *source_db;

	if (get_rel_relkind(inheritor) != RELKIND_FOREIGN_TABLE)
		return !(OidIsValid(mirror->role) &&
		         get_rel_relkind(inheritor) == RELKIND_PARTITIONED_TABLE) &&
		       mark_leaf_referenced(mirror, inheritor, LOCAL_SOURCE_DB, InvalidOid);
	source_db = linitial(query_catalog("SELECT freshet.ensure_source_database($1, $2)",
	                                   make_oid_arg(inheritor), make_oid_arg(mirror->role)));
	return mark_leaf_referenced(mirror, inheritor, DatumGetObjectId(source_db->values[0]),
	                            InvalidOid);
}

/* The columns of freshet.check_remote_catalog and freshet.update_fingerprints. */
enum
{
	COLUMN_RELID,
	COLUMN_SOURCE_DB,
	COLUMN_REMOTE_RELID,
	COLUMN_IS_SOUND,
	COLUMN_HAS_CHANGED = COLUMN_IS_SOUND,
	COLUMN_IS_PUBLISHED
};

/* Returns the leaf of `mirror` that the first three columns of `row` identify, or NULL. */
static Leaf *
find_leaf_for_row(const Mirror *mirror, const Row *row)
{
	return find_leaf(mirror, DatumGetObjectId(row->values[COLUMN_RELID]),
	                 DatumGetObjectId(row->values[COLUMN_SOURCE_DB]),
	                 DatumGetObjectId(row->values[COLUMN_REMOTE_RELID]));
}

/*
 * References the leaves that the remote catalog cache lists, and removes unreferenced foreign
 * roots. A foreign root is LEAF_LOADED while freshet.check_remote_catalog finds no error for it.
 * Returns true if a leaf was added or a root's stage changed.
 */
static bool
mark_remote_leaves_referenced(Mirror *mirror)
{
	bool has_changes = false;

	foreach_ptr(Leaf, leaf, list_copy(mirror->leaves))
		if (is_foreign_root(leaf) && !leaf->is_referenced)
			remove_leaf(leaf);
	mirror->has_remote_error = false;
	foreach_ptr(Row, row,
	            query_catalog("SELECT * FROM freshet.check_remote_catalog($1)",
	                          make_oid_arg(mirror->input.relid)))
	{
		Leaf *leaf;

		has_changes |= mark_leaf_referenced(mirror, DatumGetObjectId(row->values[COLUMN_RELID]),
		                                    DatumGetObjectId(row->values[COLUMN_SOURCE_DB]),
		                                    DatumGetObjectId(row->values[COLUMN_REMOTE_RELID]));
		leaf = find_leaf_for_row(mirror, row);
		mirror->has_remote_error |=
			!row->nulls[COLUMN_IS_SOUND] && !DatumGetBool(row->values[COLUMN_IS_SOUND]);
		if (!is_foreign_root(leaf) ||
		    (leaf->stage == LEAF_LOADED) == DatumGetBool(row->values[COLUMN_IS_SOUND]))
			continue;
		set_foreign_root_stage(leaf, leaf->stage != LEAF_LOADED);
		has_changes = true;
	}
	return has_changes;
}

/*
 * Updates each remote leaf's schema fingerprint and is_published, and invalidates those that
 * changed.
 */
static void
update_fingerprints(Mirror *mirror)
{
	foreach_ptr(Row, row,
	            query_catalog("SELECT * FROM freshet.update_fingerprints($1)",
	                          make_oid_arg(mirror->input.relid)))
	{
		Leaf *leaf = find_leaf_for_row(mirror, row);

		leaf->is_published = DatumGetBool(row->values[COLUMN_IS_PUBLISHED]);
		if (!DatumGetBool(row->values[COLUMN_HAS_CHANGED]))
			continue;
		leaf->backoff = (Backoff){0};
		invalidate_leaf(leaf, "its remote table was altered");
	}
}

/*
 * Makes the leaves of `mirror` match `inheritors`, and marks it inconsistent if any changed. An
 * unreferenced leaf is only invalidated here: its rows are removed later in steps, like a load.
 */
static void
update_leaves(Mirror *mirror, const List *inheritors)
{
	MemoryContext old_context = MemoryContextSwitchTo(mirror->context);
	bool has_changes = false;

	list_free(mirror->members);
	mirror->members = list_copy(inheritors);
	MemoryContextSwitchTo(old_context);

	foreach_ptr(Leaf, leaf, mirror->leaves)
		leaf->is_referenced = false;
	foreach_oid(inheritor, inheritors)
		has_changes |= mark_inheritor_referenced(mirror, inheritor);
	if (OidIsValid(mirror->role))
	{
		has_changes |= mark_remote_leaves_referenced(mirror);
		update_fingerprints(mirror);
	}
	foreach_ptr(Leaf, leaf, mirror->leaves)
		if (!leaf->is_referenced && leaf->stage != LEAF_INVALID)
		{
			cancel_load(leaf);
			has_changes = true;
		}
	if (has_changes)
	{
		mark_mirror_inconsistent(mirror);
		request_input_assignment();
	}
}

void
check_mirror_schema(Mirror *mirror)
{
	SourceSchema source;

	if (!mirror->needs_schema_check || mirror->is_obsolete)
		return;
	if (!read_source_schema(&source, mirror->input.source, mirror->with_children))
	{
		if (OidIsValid(mirror->role) && mirror->is_consistent)
			mark_mirror_inconsistent(mirror);
		request_input_assignment();
		return;
	}
	mirror->needs_schema_check = false;
	if (is_mirror_compatible(mirror, &source))
		update_leaves(mirror, source.inheritors);
	else
		mark_mirror_obsolete(mirror);
}

/* Returns the name of `relid` for a message, or its OID if it has been dropped. */
static char *
format_relation_name(Oid relid)
{
	return DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(relid)));
}

/*
 * The caller is in a subtransaction, so an error rolls back before the engine registers the mirror.
 */
Mirror *
create_mirror(const ScanOp *scan, const List *requested_attnums)
{
	SourceSchema source;
	List *attnums, *types;
	TupleDesc tupdesc;
	Oid table;
	int leaf_column;

	if (!read_source_schema(&source, scan->source, scan->with_children))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
		        errmsg("could not lock source table %s", format_relation_name(scan->source)),
		        errdetail("The table or one of its inheritors is locked or has been dropped."));
	if (source.has_foreign_table && !(OidIsValid(scan->role) && scan->needs_mirror))
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not create mirror of source table %s",
		           format_relation_name(scan->source)),
			errdetail(
				"A foreign table was added to its inheritance tree after the query was compiled."));
	attnums = source.shared_key ? list_copy(source.shared_key) : list_make1_int(OPAQUE_KEY);
	leaf_column = list_length(attnums);
	attnums =
		list_concat_unique_int(lappend_int(attnums, TableOidAttributeNumber), requested_attnums);
	tupdesc = make_mirror_tupdesc(&source, attnums);

	table = create_private_table(scan->source, scan->needs_mirror ? "mirror" : "in_place", tupdesc,
	                             false);
	if (scan->needs_mirror)
		ensure_index(table, choose_index_key(tupdesc, make_index_range(leaf_column)));
	/* Index the leaf column, so that removing a leaf costs in proportion to its own rows. */
	if (scan->needs_mirror && (list_length(source.inheritors) > 1 ||
	                           get_rel_relkind(scan->source) == RELKIND_PARTITIONED_TABLE))
		ensure_index(table, make_column_index_key(list_make1_int(leaf_column)));
	types =
		list_concat_unique_oid(source.key_types, list_tree_types(make_tupdesc_vars(tupdesc, 1)));
	query_catalog(
		"INSERT INTO freshet.mirror (storage, source, with_children, attnums, role, created_lsn,"
		" types, fingerprint, is_in_place) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
		make_oid_arg(table), make_oid_arg(scan->source), make_bool_arg(scan->with_children),
		make_array_arg(attnums, INT4OID),
		make_oid_arg(source.has_foreign_table ? scan->role : InvalidOid),
		make_lsn_arg(GetXLogInsertRecPtr()), make_array_arg(types, OIDOID),
		make_int8_arg(compute_types_fingerprint(types).value), make_bool_arg(!scan->needs_mirror));
	return read_mirror_as_of(table, InvalidSnapshot);
}
