#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "proto/codec.h"
#include "sql/sources/batch.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/sources/sources.h"
#include "sql/util/catalog.h"
#include "sql/util/lock_budget.h"
#include "sql/util/shmem.h"

typedef struct DescriptionEntry
{
	RelationKey key;
	WireRelation *description;
} DescriptionEntry;

static Batch batch;
static StringInfo fragments; /* of a message whose last fragment has not arrived */

/* These survive an abort: a stream describes a table once, and a failed table must be reloaded. */
static HTAB *descriptions;
static RelationKey failed_relation;

void
reset_batch(void)
{
	batch = (Batch){0};
	fragments = NULL;
}

const Batch *
get_batch(void)
{
	return &batch;
}

RelationKey
consume_failed_relation(void)
{
	RelationKey key = failed_relation;

	failed_relation.relid = InvalidOid;
	return key;
}

void
report_malformed_message(void)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
	        errmsg("received a malformed message from output plugin \"%s\"", DECODER_NAME),
	        errhint("Install the same version of the plugin and the extension."));
}

/* Returns the cache entry for a table. Its description is NULL until the stream has sent one. */
static DescriptionEntry *
get_description_entry(RelationKey key)
{
	DescriptionEntry *entry;
	bool is_found;

	if (descriptions == NULL)
		descriptions = hash_create(
			"freshet descriptions", 64,
			&(HASHCTL){.keysize = sizeof(RelationKey), .entrysize = sizeof(DescriptionEntry)},
			HASH_ELEM | HASH_BLOBS);
	entry = hash_search(descriptions, &key, HASH_ENTER, &is_found);
	if (!is_found)
		entry->description = NULL;
	return entry;
}

static void
cache_description(Oid source_db, const WireRelation *description)
{
	DescriptionEntry *entry = get_description_entry((RelationKey){source_db, description->oid});
	MemoryContext old_context = MemoryContextSwitchTo(TopMemoryContext);

	if (entry->description != NULL)
		freshet__relation__free_unpacked(entry->description, &wire_allocator);
	entry->description = copy_wire_relation(description);
	MemoryContextSwitchTo(old_context);
}

/*
 * The applier ends a batch before it has too many relations, but cannot split a transaction. Each
 * input takes one lock, and its change buffer another.
 */
bool
reserve_batch_locks(Input *input)
{
	if (input->counted_batch == batch.start_time)
		return true;
	if (2 * batch.input_count >= get_lock_budget())
		return false;
	input->counted_batch = batch.start_time;
	batch.input_count++;
	return true;
}

/* Passes one table's rows to `kinds`. An error leaves that table in failed_relation. */
static void
dispatch_rows(const List *kinds, Oid source_db, TransactionId xid, const WireRows *rows)
{
	RelationKey key = {source_db, rows->relation};
	const WireRelation *description = get_description_entry(key)->description;

	if (description == NULL)
		report_malformed_message();
	batch.row_count += (int64) rows->n_actions;
	failed_relation = key;
	foreach_ptr(WalInputMethods, kind, kinds)
		kind->apply_rows(source_db, xid, description, rows);
	failed_relation.relid = InvalidOid;
}

/*
 * Passes the descriptions, truncations, rewrites and rows of `message` to `kinds`, in that order.
 */
static void
dispatch_message(const List *kinds, Oid source_db, const WireMessage *message)
{
	/* A commit is decoded before it is visible, for example while it waits for a standby. */
	if (source_db == LOCAL_SOURCE_DB && message->commit_lsn != batch.commit_lsn &&
	    TransactionIdIsInProgress(message->xid))
		XactLockTableWait(message->xid, NULL, NULL, XLTW_None);
	if (source_db == LOCAL_SOURCE_DB && !message->continues)
		record_consumed_transaction(message);
	batch.commit_lsn = message->commit_lsn;
	batch.commit_time = message->commit_time;
	for (size_t i = 0; i < message->n_relations; i++)
	{
		cache_description(source_db, message->relations[i]);
		foreach_ptr(WalInputMethods, kind, kinds)
			kind->apply_description(source_db, message->relations[i]);
	}
	foreach_ptr(WalInputMethods, kind, message->n_truncated > 0 ? kinds : NIL)
		kind->apply_truncation(source_db, message);
	for (size_t i = 0; i < message->n_rewritten; i++)
		invalidate_source_relation(source_db, message->rewritten[i], "ALTER TABLE rewrote it");
	for (size_t i = 0; i < message->n_rows; i++)
		dispatch_rows(kinds, source_db, message->xid, message->rows[i]);
}

/* Appends a fragment to `fragments`. Returns the whole message after the last one, or else NULL. */
static const WireMessage *
append_fragment(const WireMessage *message)
{
	MemoryContext old_context = MemoryContextSwitchTo(TopTransactionContext);
	StringInfo packed = fragments != NULL ? fragments : makeStringInfo();
	const WireMessage *whole_message;

	MemoryContextSwitchTo(old_context);
	appendBinaryStringInfoNT(packed, (const char *) message->fragment.data,
	                         (int) message->fragment.len);
	fragments = message->last_fragment ? NULL : packed;
	if (!message->last_fragment)
		return NULL;
	whole_message =
		freshet__message__unpack(&wire_allocator, packed->len, (const uint8 *) packed->data);
	pfree(packed->data);
	if (whole_message == NULL)
		report_malformed_message();
	return whole_message;
}

void
apply_messages(const SourceDatabase *source_db, StringInfo messages)
{
	const List *kinds = list_wal_input_kinds();
	SavedUserContext saved_user = switch_to_user(get_extension_owner());

	if (batch.start_time == 0)
		batch = (Batch){.start_time = GetCurrentTimestamp()};
	apply_wire_settings(GUC_ACTION_SAVE);
	while (messages->cursor < messages->len)
	{
		const WireMessage *message = read_batch_message(messages);

		CHECK_FOR_INTERRUPTS();
		if (message == NULL)
			report_malformed_message();
		else if (message->commit_lsn <= source_db->stream_lsn)
			elog(ERROR, "transaction with commit LSN %X/%X has already been applied",
			     LSN_FORMAT_ARGS(message->commit_lsn));
		else if (message->fragment.len > 0)
			message = append_fragment(message);
		if (message != NULL)
			dispatch_message(kinds, source_db->id, message);
	}
	foreach_ptr(WalInputMethods, kind, kinds)
		kind->flush_rows();
	restore_user(saved_user);
}

void
finish_batch(void)
{
	int64 duration = GetCurrentTimestamp() - batch.start_time;
	ApplierCounters *counters = &lock_shared_state()->counters;

	counters->batches++;
	counters->rows_decoded += batch.row_count;
	counters->poll_microseconds = duration;
	unlock_shared_state();
	batch.start_time = 0;
}
