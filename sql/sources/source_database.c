#include "postgres.h"

#include "access/xact.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "sql/sources/source_database.h"
#include "sql/storage/store.h"
#include "sql/util/catalog.h"
#include "sql/util/engine_state.h"

/* The columns that are selected from freshet.source_db. */
enum
{
	ID,
	STREAM_LSN,
	WATERMARK_LSN,
	AS_OF,
	BATCH_LSN
};

static List *source_dbs;
static XLogRecPtr batch_lsn;
static XLogRecPtr previous_batch_lsn;
static XLogRecPtr next_batch_lsn;

void
reset_source_databases(void)
{
	source_dbs = NIL;
}

/* Adds a row of freshet.source_db to source_dbs. */
static SourceDatabase *
cache_source_database(const Row *row)
{
	MemoryContext old_context = MemoryContextSwitchTo(get_engine_context());
	SourceDatabase *source_db = palloc(sizeof(SourceDatabase));

	*source_db = (SourceDatabase){
		.id = DatumGetObjectId(row->values[ID]),
		.stream_lsn = DatumGetLSN(row->values[STREAM_LSN]),
		.watermark = {DatumGetLSN(row->values[WATERMARK_LSN]),
	                  row->nulls[AS_OF] ? 0 : DatumGetTimestampTz(row->values[AS_OF])}};
	source_db->previous_watermark = source_db->watermark;
	source_dbs = lappend(source_dbs, source_db);
	if (source_db->id == LOCAL_SOURCE_DB)
		batch_lsn = previous_batch_lsn = DatumGetLSN(row->values[BATCH_LSN]);
	MemoryContextSwitchTo(old_context);
	return source_db;
}

void
read_source_databases(Snapshot snapshot)
{
	list_free_deep(source_dbs);
	source_dbs = NIL;
	foreach_ptr(Row, row,
	            query_catalog_as_of(snapshot,
	                                "SELECT id, stream_lsn, watermark_lsn, as_of, batch_lsn"
	                                " FROM freshet.source_db ORDER BY id"))
		cache_source_database(row);
}

const List *
get_source_databases(void)
{
	return source_dbs;
}

SourceDatabase *
find_source_database(Oid id)
{
	foreach_ptr(SourceDatabase, source_db, source_dbs)
		if (source_db->id == id)
			return source_db;
	return NULL;
}

SourceDatabase *
get_source_database(Oid id)
{
	SourceDatabase *source_db = find_source_database(id);
	List *rows;

	if (source_db != NULL)
		return source_db;
	rows = query_catalog("SELECT id, stream_lsn, watermark_lsn, as_of, batch_lsn"
	                     " FROM freshet.source_db WHERE id = $1",
	                     make_oid_arg(id));
	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
		        errmsg("source database with ID %u does not exist in freshet.source_db", id));
	return cache_source_database(linitial(rows));
}

/* The write has the skip origin, or it could be decoded as another batch, without end. */
void
save_source_database(const SourceDatabase *source_db)
{
	update_catalog_row("source_db", source_db->id,
	                   (ColumnValue[]){{"stream_lsn", make_lsn_arg(source_db->stream_lsn)},
	                                   {"watermark_lsn", make_lsn_arg(source_db->watermark.lsn)},
	                                   {"as_of", make_timestamp_arg(source_db->watermark.as_of)},
	                                   {"batch_lsn", make_lsn_arg(batch_lsn)},
	                                   {NULL}});
}

void
remove_source_database(SourceDatabase *source_db)
{
	query_catalog("DELETE FROM freshet.published_table WHERE source_db = $1",
	              make_oid_arg(source_db->id));
	if (source_db->is_in_use || source_db->id == LOCAL_SOURCE_DB)
		return;
	query_catalog("DELETE FROM freshet.remote_catalog WHERE source_db = $1",
	              make_oid_arg(source_db->id));
	query_catalog("DELETE FROM freshet.source_db WHERE id = $1", make_oid_arg(source_db->id));
	source_dbs = list_delete_ptr(source_dbs, source_db);
}

XLogRecPtr
get_batch_lsn(void)
{
	return batch_lsn;
}

void
begin_watermark_update(XLogRecPtr end_lsn)
{
	foreach_ptr(SourceDatabase, source_db, source_dbs)
		source_db->previous_watermark = source_db->watermark;
	previous_batch_lsn = batch_lsn;
	next_batch_lsn = end_lsn;
}

void
advance_batch_lsn(void)
{
	batch_lsn = Max(batch_lsn + 1, next_batch_lsn);
}

void
reset_previous_batch_lsn(void)
{
	previous_batch_lsn = batch_lsn;
}

void
advance_watermark_time(SourceDatabase *source_db, int64 age)
{
	if (age >= 0)
		source_db->watermark.as_of =
			Max(source_db->watermark.as_of, GetCurrentStatementStartTimestamp() - age);
}

/* Returns the minimum current or previous watermark of `ids`. An unknown ID counts as zero. */
static Watermark
compute_min_watermark(const List *ids, bool is_previous)
{
	Watermark minimum = {PG_UINT64_MAX, DT_NOEND};

	if (ids == NIL)
		return (Watermark){is_previous ? previous_batch_lsn : batch_lsn, GetCurrentTimestamp()};
	foreach_oid(id, ids)
	{
		const SourceDatabase *source_db = find_source_database(id);
		Watermark watermark = {0};

		if (source_db != NULL)
			watermark = is_previous ? source_db->previous_watermark : source_db->watermark;
		minimum.lsn = Min(minimum.lsn, watermark.lsn);
		minimum.as_of = Min(minimum.as_of, watermark.as_of);
	}
	return minimum;
}

Watermark
get_min_watermark(const List *ids)
{
	return compute_min_watermark(ids, false);
}

Watermark
get_previous_watermark(const List *ids)
{
	return compute_min_watermark(ids, true);
}

XLogRecPtr
get_global_watermark_lsn(void)
{
	XLogRecPtr lsn = batch_lsn;

	foreach_ptr(SourceDatabase, source_db, source_dbs)
		if (source_db->is_in_use)
			lsn = Min(lsn, source_db->watermark.lsn);
	return lsn;
}
