/* Hashes catalog rows, and counts the cache invalidations that can change those hashes. */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_namespace.h"
#include "common/hashfn.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "sql/util/catalog.h"
#include "sql/util/catalog_versions.h"

#define WATCH_BUCKET_COUNT 16384

static uint64 catalog_version;
/*
 * Indexed by a relation's OID or a type's syscache hash, modulo WATCH_BUCKET_COUNT. A collision
 * only causes unchanged fingerprints to be computed again.
 */
static bool is_watched[WATCH_BUCKET_COUNT];
/* Set by hash_object_names, after which every type and relation counts as watched. */
static bool watches_all_names;

/*
 * Syscache callback. Increments catalog_version, unless the invalidation is for one unwatched type.
 * A `hash` of 0 means that the whole cache was reset.
 */
static void
count_invalidation(Datum unused, int cache, uint32 hash)
{
	catalog_version +=
		cache != TYPEOID || hash == 0 || watches_all_names || is_watched[hash % WATCH_BUCKET_COUNT];
}

/* Relcache callback. Increments catalog_version if `relid` is watched or InvalidOid. */
static void
count_relation_invalidation(Datum unused, Oid relid)
{
	count_invalidation(unused, TYPEOID, relid);
}

uint64
get_catalog_version(void)
{
	static const int caches[] = {AGGFNOID,    AMOPOPID, AMPROCNUM,   AUTHOID,     CASTSOURCETARGET,
	                             CLAOID,      COLLOID,  CONVOID,     ENUMOID,     NAMESPACEOID,
	                             OPEROID,     PROCOID,  TSCONFIGMAP, TSCONFIGOID, TSDICTOID,
	                             TSPARSEROID, TYPEOID};

	if (catalog_version == 0)
	{
		catalog_version = 1;
		CacheRegisterRelcacheCallback(count_relation_invalidation, 0);
		for (size_t i = 0; i < lengthof(caches); i++)
			CacheRegisterSyscacheCallback(caches[i], count_invalidation, 0);
	}
	return catalog_version;
}

void
register_watched_type(Oid type)
{
	is_watched[GetSysCacheHashValue1(TYPEOID, ObjectIdGetDatum(type)) % WATCH_BUCKET_COUNT] = true;
}

void
register_watched_relation(Oid relid)
{
	is_watched[relid % WATCH_BUCKET_COUNT] = true;
}

uint64
hash_row_version(HeapTuple row)
{
	/* Freezing does not change the raw xmin. */
	return hash_bytes_uint32_extended(HeapTupleHeaderGetRawXmin(row->t_data), row->t_tableOid);
}

List *
list_user_rows(Oid catalog)
{
	Relation relation = table_open(catalog, AccessShareLock);
	List *rows = NIL;
	ScanKeyData key;
	SysScanDesc scan;

	ScanKeyInit(&key, get_object_attnum_oid(catalog), BTGreaterEqualStrategyNumber, F_OIDGE,
	            ObjectIdGetDatum(FirstNormalObjectId));
	scan = systable_beginscan(relation, get_object_oid_index(catalog), true, NULL, 1, &key);
	for (HeapTuple row; (row = systable_getnext(scan)) != NULL;)
		rows = lappend(rows, heap_copytuple(row));
	systable_endscan(scan);
	table_close(relation, AccessShareLock);
	return rows;
}

uint64
hash_object_names(Oid catalog)
{
	Relation relation = table_open(catalog, AccessShareLock);
	TupleDesc tupdesc = RelationGetDescr(relation);
	AttrNumber schema_attnum = catalog == NamespaceRelationId
	                               ? Anum_pg_namespace_oid
	                               : get_object_attnum_namespace(catalog);
	Oid private_schema = get_private_schema();
	uint64 sum = 0;
	bool is_null;

	watches_all_names = true;
	foreach_ptr(HeapTupleData, row, list_user_rows(catalog))
	{
		Oid oid =
			DatumGetObjectId(heap_getattr(row, get_object_attnum_oid(catalog), tupdesc, &is_null));
		Name name =
			DatumGetName(heap_getattr(row, get_object_attnum_name(catalog), tupdesc, &is_null));
		Oid schema = schema_attnum != InvalidAttrNumber
		                 ? DatumGetObjectId(heap_getattr(row, schema_attnum, tupdesc, &is_null))
		                 : PG_CATALOG_NAMESPACE;

		if (schema != private_schema && !IsToastNamespace(schema) && !isAnyTempNamespace(schema))
			sum += hash_bytes_extended((unsigned char *) name, NAMEDATALEN,
			                           (uint64) schema << 32 | oid);
	}
	table_close(relation, AccessShareLock);
	return sum;
}
