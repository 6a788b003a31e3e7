#include "postgres.h"

#include "access/amapi.h"
#include "access/sysattr.h"
#include "catalog/pg_am.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "proto/row_key.h"
#include "sql/sources/in_place/source_indexes.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/storage/relation_size.h"

#define MAX_PAGES_TO_SCAN 8
/* An index on only some columns of a probe serves it, if it finds at most this many rows. */
#define MAX_ROWS_PER_PREFIX 100

/* Returns the oidvector `attnum` of the pg_index row `tuple`. */
static const Oid *
get_index_oids(HeapTuple tuple, AttrNumber attnum)
{
	bool isnull;

	return ((oidvector *) DatumGetPointer(SysCacheGetAttr(INDEXRELID, tuple, attnum, &isnull)))
	    ->values;
}

/*
 * Returns the leading key columns of the pg_index row `tuple` that are in `attnums`, and support
 * their type's default equality or, with is_range, its order.
 */
static List *
match_index_prefix(HeapTuple tuple, Relation table, const List *attnums, bool is_range)
{
	Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);
	const Oid *collations = get_index_oids(tuple, Anum_pg_index_indcollation);
	const Oid *classes = get_index_oids(tuple, Anum_pg_index_indclass);
	List *prefix = NIL;

	for (int i = 0; i < index->indnkeyatts && index->indkey.values[i] > 0 &&
	                list_member_int(attnums, index->indkey.values[i]);
	     i++)
	{
		Form_pg_attribute column =
			TupleDescAttr(RelationGetDescr(table), index->indkey.values[i] - 1);
		const TypeCacheEntry *type =
			lookup_type_cache(getBaseType(column->atttypid), TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);

		if (collations[i] != column->attcollation ||
		    !op_in_opfamily(is_range ? type->lt_opr : type->eq_opr, get_opclass_family(classes[i])))
			break;
		prefix = list_append_unique_int(prefix, index->indkey.values[i]);
	}
	return prefix;
}

bool
has_default_key_index(Relation table)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(get_row_key_index(table)));
	List *key = get_row_key_columns(table);

	return tuple != NULL && equal(match_index_prefix(tuple, table, key, true), key);
}

static Oid
get_index_access_method(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(index));

	return tuple != NULL ? ((Form_pg_class) GETSTRUCT(tuple))->relam : InvalidOid;
}

/* Returns true if the access method of `index` can return single rows, which BRIN and GIN cannot.
 */
static bool
supports_index_scans(Oid index)
{
	Oid access_method = get_index_access_method(index);

	return OidIsValid(access_method) &&
	       GetIndexAmRoutineByAmId(access_method, false)->amgettuple != NULL;
}

/* Returns true if `index` has column `attnum`, and is for searches other than by equality or order.
 */
static bool
is_search_index(Form_pg_index index, int attnum)
{
	Oid access_method = get_index_access_method(index->indexrelid);

	for (int i = 0; i < index->indnkeyatts; i++)
		if (index->indkey.values[i] == attnum)
			return access_method != BTREE_AM_OID && access_method != HASH_AM_OID &&
			       access_method != BRIN_AM_OID;
	return false;
}

/* Returns the estimated number of rows of `table` with one value of the columns `attnums`. */
static double
estimate_rows_per_value(Relation table, const List *attnums)
{
	double row_count = Max(estimate_source_rows(list_make1_oid(RelationGetRelid(table))), 1);
	double match_count = row_count;

	foreach_int(attnum, attnums)
		match_count /= estimate_distinct_count(RelationGetRelid(table), attnum, row_count);
	return match_count;
}

/* Returns true if an index of `table` can serve `key`, whose columns are `attnums` there. */
static bool
has_probe_index(Relation table, const List *attnums, const IndexKey *key)
{
	foreach_oid(oid, RelationGetIndexList(table))
	{
		HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(oid));
		Form_pg_index index = tuple != NULL ? (Form_pg_index) GETSTRUCT(tuple) : NULL;
		List *prefix;

		if (index == NULL || !index->indisvalid ||
		    !heap_attisnull(tuple, Anum_pg_index_indpred, NULL))
			continue;
		if (OidIsValid(key->access_method) && is_search_index(index, linitial_int(attnums)))
			return true;
		prefix = OidIsValid(key->access_method)
		             ? NIL
		             : match_index_prefix(tuple, table, attnums, key->is_range);
		if (prefix != NIL && supports_index_scans(oid) &&
		    (list_length(prefix) == list_length(attnums) ||
		     (index->indisunique && list_length(prefix) == index->indnkeyatts) ||
		     estimate_rows_per_value(table, prefix) <= MAX_ROWS_PER_PREFIX))
			return true;
	}
	return false;
}

List *
list_probed_attnums(const ScanOp *scan, const IndexKey *key)
{
	/* tableoid is constant within a table. */
	return list_delete_int(select_list_ints(scan->attnums, list_concat_copy(key->locator_columns,
	                                                                        key->ordered_columns)),
	                       TableOidAttributeNumber);
}

const IndexKey *
find_unindexed_probe(const ScanOp *scan, Relation table)
{
	foreach_ptr(IndexKey, key, table->rd_rel->relkind == RELKIND_RELATION ? scan->op.indexes : NIL)
	{
		List *attnums = NIL;

		foreach_int(attnum, list_probed_attnums(scan, key))
			attnums = lappend_int(attnums, get_leaf_attnum(scan->source, (AttrNumber) attnum,
			                                               RelationGetRelid(table)));
		if (attnums != NIL && !has_probe_index(table, attnums, key) &&
		    RelationGetNumberOfBlocks(table) > MAX_PAGES_TO_SCAN)
			return key;
	}
	return NULL;
}
