/* Estimates the size of a table without scanning it. */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_statistic.h"
#include "optimizer/plancat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "proto/compat.h"
#include "sql/storage/relation_size.h"

/* Returns the planner's row estimate for `table`, which the caller has locked. */
static double
estimate_locked_rows(Oid table)
{
	Relation relation = table_open(table, NoLock);
	BlockNumber page_count;
	double row_count, all_visible_fraction;

	estimate_rel_size(relation, NULL, &page_count, &row_count, &all_visible_fraction);
	table_close(relation, NoLock);
	return row_count;
}

double
estimate_row_count(Oid table)
{
	LockRelationOid(table, AccessShareLock);
	return estimate_locked_rows(table);
}

double
estimate_source_rows(const List *tables)
{
	double row_count = 0;

	foreach_oid(table, tables)
	{
		bool is_locked = ConditionalLockRelationOid(table, AccessShareLock);
		HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table));
		Form_pg_class form = tuple != NULL ? (Form_pg_class) GETSTRUCT(tuple) : NULL;

		if (form != NULL && RELKIND_HAS_STORAGE(form->relkind))
			row_count += is_locked ? estimate_locked_rows(table) : Max(form->reltuples, 0);
		if (is_locked)
			UnlockRelationOid(table, AccessShareLock);
	}
	return row_count;
}

int64
count_pages_with_toast(Oid table)
{
	Relation relation = table_open(table, AccessShareLock);
	Oid toast_relid = relation->rd_rel->reltoastrelid;
	int64 page_count = RelationGetNumberOfBlocks(relation);

	page_count += OidIsValid(toast_relid) ? count_pages_with_toast(toast_relid) : 0;
	table_close(relation, AccessShareLock);
	return page_count;
}

double
estimate_distinct_count(Oid table, int attnum, double row_count)
{
	HeapTuple tuple =
		SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(table), Int16GetDatum((int16) attnum),
	                    BoolGetDatum(get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE));
	double distinct_count = 0;

	if (HeapTupleIsValid(tuple))
	{
		distinct_count = ((Form_pg_statistic) GETSTRUCT(tuple))->stadistinct;
		ReleaseSysCache(tuple);
	}
	if (distinct_count == 0)
		distinct_count = sqrt(row_count);
	return Max(distinct_count > 0 ? distinct_count : -distinct_count * row_count, 1);
}
