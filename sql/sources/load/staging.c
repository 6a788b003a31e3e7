#include "postgres.h"

#include "access/transam.h"
#include "access/xlog.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "sql/sources/load/load_state.h"
#include "sql/sources/load/staging.h"
#include "sql/sources/mirror/edits.h"
#include "sql/util/settings.h"

/* How many entries are applied between two checks of the deadline. A worker's are large. */
#define LOADED_ENTRIES_PER_STEP 1
#define CHANGE_ENTRIES_PER_STEP 50

void
insert_staged_entry(const Leaf *leaf, int64 number, TransactionId xid, const StringInfoData *bytes)
{
	set_skip_origin();
	query_catalog("INSERT INTO freshet.staged_change VALUES ($1, $2, $3, $4)",
	              make_int8_arg(leaf->load_id), make_int8_arg(number), make_oid_arg(xid),
	              ((Argument){BYTEAOID, make_bytea_datum(bytes)}));
	clear_skip_origin();
}

void
stage_edit(Leaf *leaf, WireAction action, Row row)
{
	pq_sendbyte(leaf->staging_buffer, action);
	pack_row(leaf->staging_buffer, leaf->mirror->tupdesc, row);
}

void
flush_staging_buffer(Leaf *leaf, TransactionId xid)
{
	if (leaf->staging_buffer != NULL && is_leaf_staging(leaf))
		insert_staged_entry(leaf, (int64) GetXLogInsertRecPtr(), xid, leaf->staging_buffer);
	leaf->staging_buffer = NULL;
}

void
stage_key(Leaf *leaf, Row key)
{
	StringInfoData literals;

	initStringInfo(&literals);
	for (int i = 0; i < list_length(leaf->key); i++)
	{
		StringInfoData value = get_bytea_contents(key.values[i]);

		appendStringInfo(&literals, "%s%s", i > 0 ? ", " : "",
		                 quote_literal_cstr(pnstrdup(value.data, value.len)));
	}
	insert_staged_entry(leaf, (int64) GetXLogInsertRecPtr(), InvalidTransactionId, &literals);
	reopen_draining_stage(leaf);
}

void
delete_staged_keys(const Leaf *leaf)
{
	query_catalog("DELETE FROM freshet.staged_change WHERE load_id = $1",
	              make_int8_arg(leaf->load_id));
}

/*
 * Applies and deletes the next entries after *last_number, and advances that. Returns their count.
 */
static int
apply_next_entries(Leaf *leaf, int64 *last_number)
{
	List *entries;

	set_skip_origin();
	entries = query_catalog(
		"WITH deleted AS (DELETE FROM freshet.staged_change WHERE load_id = $1 AND number = ANY ("
		" ARRAY(SELECT number FROM freshet.staged_change WHERE load_id = $1 AND number > $2"
		" ORDER BY number LIMIT $3)) RETURNING number, xid, rows || '')"
		"SELECT * FROM deleted ORDER BY number",
		make_int8_arg(leaf->load_id), make_int8_arg(*last_number),
		make_int8_arg(*last_number < 0 ? LOADED_ENTRIES_PER_STEP : CHANGE_ENTRIES_PER_STEP));
	clear_skip_origin();
	foreach_ptr(Row, entry, entries)
	{
		StringInfoData bytes = get_bytea_contents(entry->values[2]);
		TransactionId xid = DatumGetObjectId(entry->values[1]);

		*last_number = DatumGetInt64(entry->values[0]);
		while (bytes.cursor < bytes.len &&
		       !(TransactionIdIsValid(xid) && is_xid_visible_to_load(leaf, xid)))
		{
			WireAction action = (WireAction) pq_getmsgbyte(&bytes);

			queue_edit(leaf, action, unpack_row(&bytes, leaf->mirror->tupdesc->natts), NULL);
			leaf->rows_loaded += !TransactionIdIsValid(xid);
		}
	}
	apply_edits(leaf->mirror);
	return list_length(entries);
}

bool
apply_staged_changes(Leaf *leaf, TimestampTz deadline)
{
	MemoryContext scratch = create_scratch_context();
	MemoryContext old_context = MemoryContextSwitchTo(scratch);
	int64 last_number = SNAPSHOT_ENTRY_NUMBER;
	int entry_count;

	do
	{
		entry_count = apply_next_entries(leaf, &last_number);
		MemoryContextReset(scratch);
	} while (entry_count > 0 && leaf->stage == LEAF_DRAINING && GetCurrentTimestamp() < deadline);
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
	return entry_count == 0;
}

StringInfo
pack_snapshot(TransactionId xmax, const TransactionId *running_xids, uint32 xid_count)
{
	StringInfo xids = makeStringInfo();

	pq_sendint32(xids, xmax);
	for (uint32 i = 0; i < xid_count; i++)
		pq_sendint32(xids, running_xids[i]);
	return xids;
}

bool
is_xid_visible_to_load(const Leaf *leaf, TransactionId xid)
{
	StringInfoData xids;

	if (leaf->key != NIL || leaf->resume_key == NULL || leaf->mirror->is_consistent)
		return false;
	xids = get_bytea_contents(PointerGetDatum(leaf->resume_key));
	if (!TransactionIdPrecedes(xid, pq_getmsgint(&xids, 4)))
		return false;
	while (xids.cursor < xids.len)
		if (pq_getmsgint(&xids, 4) == xid)
			return false;
	return true;
}

void
check_snapshot_age(const Leaf *leaf)
{
	if (get_elapsed_ms(leaf->start_time) > settings.max_snapshot_age)
		ereport(
			ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg(
				"could not load table \"%s\", which has no key, within freshet.max_snapshot_age (%s)",
				get_rel_name(leaf->relid),
				GetConfigOptionByName("freshet.max_snapshot_age", NULL, false)),
			errhint("Give it a primary key, or raise the setting."));
}
