/* Determines the columns that the wire format marks as a table's key. */
#ifndef FRESHET_ROW_KEY_H
#define FRESHET_ROW_KEY_H

#include "access/htup_details.h"
#include "catalog/pg_index.h"
#include "nodes/pg_list.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "proto/compat.h"

/*
 * Returns the replica identity index of `table`, or else its immediate primary key, or InvalidOid.
 */
static inline Oid
get_row_key_index(Relation table)
{
	Oid index = RelationGetReplicaIndex(table);

	return OidIsValid(index) ? index : get_immediate_primary_key(table);
}

/*
 * Returns the attribute numbers of that index's key columns, in index order, or NIL. It takes no
 * lock on the index, so it is safe during logical decoding.
 */
static inline List *
get_row_key_columns(Relation table)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(get_row_key_index(table)));
	List *columns = NIL;
	Form_pg_index index;

	if (!HeapTupleIsValid(tuple))
		return NIL;
	index = (Form_pg_index) GETSTRUCT(tuple);
	for (int i = 0; i < index->indnkeyatts; i++)
		columns = list_append_unique_int(columns, index->indkey.values[i]);
	ReleaseSysCache(tuple);
	return columns;
}

#endif
