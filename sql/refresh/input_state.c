#include "postgres.h"

#include "utils/snapmgr.h"

#include "sql/refresh/input_state.h"
#include "sql/refresh/read_offsets.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/sources/snapshot/xmin_holder.h"
#include "sql/sources/source_database.h"
#include "sql/sources/sources.h"

/* Each attempt can lose a race with two batches, which replace the stream snapshots. */
#define MAX_SNAPSHOT_ATTEMPTS 5

BatchSnapshot
register_batch_snapshot(void)
{
	BatchSnapshot snapshot = {0};

	for (int attempt = 0; attempt < MAX_SNAPSHOT_ATTEMPTS && snapshot.sources == InvalidSnapshot;
	     attempt++)
	{
		const Row *row;

		UnregisterSnapshot(snapshot.tables);
		snapshot.tables = RegisterSnapshot(GetTransactionSnapshot());
		if (get_held_xmin_age_ms() < 0)
			break;
		row = linitial(query_catalog_as_of(snapshot.tables,
		                                   "SELECT batch_lsn FROM freshet.source_db WHERE id = 0"));
		snapshot.sources = register_stream_snapshot(DatumGetLSN(row->values[0]));
	}
	return snapshot;
}

void
unregister_batch_snapshot(BatchSnapshot snapshot)
{
	UnregisterSnapshot(snapshot.tables);
	UnregisterSnapshot(snapshot.sources);
}

void
read_input_state(const List *tables, Snapshot snapshot)
{
	List *inputs = NIL;

	free_wal_inputs();
	read_source_databases(snapshot);
	foreach_ptr(StreamTable, table, tables)
	{
		read_table_state(table, snapshot);
		inputs = list_concat_unique_oid(
			inputs, list_concat_copy(table->state.inputs, table->state.target_inputs));
	}
	foreach_oid(relid, inputs)
	{
		StreamTable *upstream = find_stream_table(relid);

		if (upstream != NULL && !list_member_ptr(tables, upstream))
			read_table_state(upstream, snapshot);
		foreach_ptr(WalInputMethods, kind, upstream == NULL ? list_wal_input_kinds() : NIL)
			kind->read_input(relid, snapshot);
	}
}

bool
are_inputs_readable(const StreamTable *table)
{
	List *inputs = list_concat_copy(table->state.target_inputs,
	                                has_valid_read_offsets(table) ? table->state.inputs : NIL);

	foreach_ptr(StreamTable, upstream, find_stream_tables(inputs))
		if (!is_version_built(upstream))
			return false;
	return are_inputs_consistent(inputs);
}
