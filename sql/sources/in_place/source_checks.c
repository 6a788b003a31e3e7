#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "sql/sources/in_place/source_checks.h"
#include "sql/sources/in_place/source_indexes.h"
#include "sql/sources/snapshot/stream_snapshot.h"

/* A system catalog whose first column is a unique OID. */
typedef struct Catalog
{
	Oid relid;
	Oid index;
	int cache_id;
	/* Returns true if an older row is as good as the current one. */
	bool (*is_equivalent)(HeapTuple older, HeapTuple current);
} Catalog;

/* Raises the error for table `relid`, and requests a snapshot that includes the DDL. */
static void
report_unreadable_source(Oid relid, const char *cause)
{
	const char *name = get_rel_name(relid);

	request_sample();
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
	        errmsg("could not read table \"%s\" in place, because %s",
	               name != NULL ? name : psprintf("%u", relid), cause));
}

/*
 * Returns true if `snapshot` sees the current catalog row of `oid`, or only equivalent ones. It can
 * see several, because the stream does not report every transaction that writes the catalog.
 */
static bool
is_catalog_row_visible(const Catalog *catalog, Oid oid, Snapshot snapshot)
{
	HeapTuple current = SearchSysCacheCopy1(catalog->cache_id, ObjectIdGetDatum(oid)), older;
	int visible_count = 0, equivalent_count = 0;
	Relation relation;
	ScanKeyData key;
	SysScanDesc scan;

	if (current == NULL ||
	    TransactionIdPrecedes(HeapTupleHeaderGetXmin(current->t_data), snapshot->xmin))
		return current != NULL;
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(oid));
	relation = table_open(catalog->relid, AccessShareLock);
	scan = systable_beginscan(relation, catalog->index, true, snapshot, 1, &key);
	for (; (older = systable_getnext(scan)) != NULL; visible_count++)
		equivalent_count += catalog->is_equivalent(older, current);
	systable_endscan(scan);
	table_close(relation, AccessShareLock);
	return visible_count > 0 && equivalent_count == visible_count;
}

static bool
has_same_storage(HeapTuple older, HeapTuple current)
{
	return ((Form_pg_class) GETSTRUCT(older))->relfilenode ==
	       ((Form_pg_class) GETSTRUCT(current))->relfilenode;
}

static bool
was_index_valid(HeapTuple older, HeapTuple current)
{
	return ((Form_pg_index) GETSTRUCT(older))->indisvalid;
}

/* TRUNCATE, a rewrite and COPY FREEZE all give the table new storage. */
Relation
open_source_table(Oid relid, Snapshot snapshot)
{
	static const Catalog pg_class = {RelationRelationId, ClassOidIndexId, RELOID, has_same_storage};
	Relation table;

	if (snapshot == InvalidSnapshot)
		report_unreadable_source(relid, "its old row versions are no longer held");
	table = try_table_open(relid, AccessShareLock);
	if (table == NULL || !is_catalog_row_visible(&pg_class, relid, snapshot))
		report_unreadable_source(relid, "it was truncated, rewritten or dropped");
	return table;
}

/* A build omits some versions that were dead by then, so the snapshot must see it as finished. */
void
check_index_complete(Relation table, Oid index, Snapshot snapshot)
{
	static const Catalog pg_index = {IndexRelationId, IndexRelidIndexId, INDEXRELID,
	                                 was_index_valid};

	if (!is_catalog_row_visible(&pg_index, index, snapshot))
		report_unreadable_source(RelationGetRelid(table), "one of its indexes is new");
}

/* Checks that `snapshot` sees the current rows of `catalog` whose column `attnum` is `relid`. */
static void
check_catalog_rows_visible(Oid catalog, Oid index, AttrNumber attnum, Oid relid, Snapshot snapshot)
{
	Relation relation = table_open(catalog, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, attnum, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(relation, index, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
		if (XidInMVCCSnapshot(HeapTupleHeaderGetXmin(tuple->t_data), snapshot))
			report_unreadable_source(relid, "a column, a constraint or its partition bound is new");
	systable_endscan(scan);
	table_close(relation, AccessShareLock);
}

/* The planner trusts NOT NULL, CHECK and partition bounds. Older rows need not meet them. */
static void
check_constraints_visible(Oid relid, Snapshot snapshot)
{
	check_catalog_rows_visible(AttributeRelationId, AttributeRelidNumIndexId,
	                           Anum_pg_attribute_attrelid, relid, snapshot);
	check_catalog_rows_visible(ConstraintRelationId, ConstraintRelidTypidNameIndexId,
	                           Anum_pg_constraint_conrelid, relid, snapshot);
	check_catalog_rows_visible(InheritsRelationId, InheritsRelidSeqnoIndexId,
	                           Anum_pg_inherits_inhrelid, relid, snapshot);
}

/* Checks that the source's inheritors are those whose changes the stream has delivered. */
static void
check_inheritors(const ScanOp *scan)
{
	List *tables = scan->with_children ? find_all_inheritors(scan->source, AccessShareLock, NULL)
	                                   : list_make1_oid(scan->source);
	List *expected = list_copy(scan->source_tables);

	list_sort(tables, list_oid_cmp);
	list_sort(expected, list_oid_cmp);
	if (!equal(tables, expected))
		report_unreadable_source(scan->source, "its partitions or children have changed");
}

/* Returns false for an index that is invalid, or has been dropped concurrently. */
static bool
is_index_valid(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));

	return tuple != NULL && ((Form_pg_index) GETSTRUCT(tuple))->indisvalid;
}

/* Checks the valid indexes of `table`, or with only_used those that this transaction has opened. */
static void
check_indexes_complete(Relation table, Snapshot snapshot, bool only_used)
{
	foreach_oid(index, RelationGetIndexList(table))
		if ((!only_used || CheckRelationOidLockedByMe(index, AccessShareLock, false)) &&
		    is_index_valid(index))
			check_index_complete(table, index, snapshot);
}

/* What holds for one snapshot holds for all later ones, until the next invalidation. */
void
lock_scan_sources(ScanOp *scan, Snapshot snapshot)
{
	uint64 invalidation_count;

	table_close(open_source_table(scan->source, snapshot), NoLock);
	check_inheritors(scan);
	invalidation_count = scan->invalidation_count;
	foreach_oid(relid, scan->source_tables)
	{
		Relation table = open_source_table(relid, snapshot);

		if (scan->checked_invalidation_count != scan->invalidation_count)
		{
			check_indexes_complete(table, snapshot, false);
			check_constraints_visible(relid, snapshot);
		}
		if (find_unindexed_probe(scan, table) != NULL)
			report_unreadable_source(relid, "it lacks an index for a join");
		table_close(table, NoLock);
	}
	scan->checked_invalidation_count = invalidation_count;
}

/* The planner locks every index that it considers. */
void
recheck_scan_sources(const ScanOp *scan, Snapshot snapshot)
{
	AcceptInvalidationMessages();
	check_inheritors(scan);
	if (scan->checked_invalidation_count == scan->invalidation_count)
		return;
	foreach_oid(relid, scan->source_tables)
	{
		Relation table = table_open(relid, NoLock);

		check_indexes_complete(table, snapshot, true);
		check_constraints_visible(relid, snapshot);
		table_close(table, NoLock);
	}
}
