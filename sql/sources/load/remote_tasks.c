#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "proto/remote_task.h"
#include "sql/sources/load/load.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/load/remote_tasks.h"
#include "sql/sources/load/staging.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/edits.h"
#include "sql/sources/mirror/replay.h"
#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

#define WRITER_POLL_MS 50
#define PUBLICATION_POLL_MS 500

/* Returns the statement for the current stage of `leaf`, or NULL if it has none to run now. */
static const char *
format_task_statement(const Leaf *leaf)
{
	List *rows;

	if (leaf->stage == LEAF_PUBLISHED)
		return "SELECT pg_current_xact_id()";
	if (leaf->stage == LEAF_NEW)
		rows = query_catalog("SELECT freshet.format_publish_statement(l)"
		                     " FROM freshet.leaf l" WHERE_LEAF,
		                     LEAF_ARGS(leaf));
	else if (leaf->stage == LEAF_AWAITING_WRITERS)
		rows = query_catalog("SELECT freshet.format_writer_query($1, $2)",
		                     make_oid_arg(leaf->remote_relid), make_int8_arg(leaf->xid_horizon));
	else
		rows = query_catalog("SELECT freshet.format_load_query(l, $5, $6)"
		                     " FROM freshet.leaf l" WHERE_LEAF,
		                     LEAF_ARGS(leaf),
		                     make_bytea_arg(leaf->stage == LEAF_LOADING ? leaf->resume_key : NULL),
		                     make_bool_arg(leaf->stage == LEAF_DRAINING));
	return get_text_column(linitial(rows), 0);
}

static RemoteTaskKind
get_task_kind(const Leaf *leaf, bool has_key)
{
	if (leaf->stage < LEAF_AWAITING_FENCE)
		return TASK_STATEMENT;
	if (leaf->stage == LEAF_DRAINING)
		return TASK_ALL_ROWS;
	return has_key ? TASK_CHUNK : TASK_SNAPSHOT;
}

/* Gives `leaf` a new task_id, and returns the task that runs `statement`. */
static Row
make_task(Leaf *leaf, const char *statement)
{
	static int64 last_task_id;
	const Row *target =
		linitial(query_catalog("SELECT (SELECT mapping FROM freshet.foreign_root r"
	                           " WHERE (r.storage, r.leaf, r.source_db) = ($1, $2, $3)),"
	                           " remote_name, cardinality(key_names) FROM freshet.leaf" WHERE_LEAF,
	                           LEAF_ARGS(leaf)));
	Row task = {palloc(TASK_COLUMN_COUNT * sizeof(Datum)),
	            palloc0(TASK_COLUMN_COUNT * sizeof(bool))};

	leaf->task_id = ++last_task_id;
	task.values[TASK_COLUMN_ID] = Int64GetDatum(leaf->task_id);
	task.values[TASK_COLUMN_STATEMENT] = CStringGetTextDatum(statement);
	task.values[TASK_COLUMN_KIND] =
		Int32GetDatum(get_task_kind(leaf, DatumGetInt32(target->values[2]) > 0));
	task.values[TASK_COLUMN_MAPPING] = target->values[0];
	task.nulls[TASK_COLUMN_MAPPING] = target->nulls[0];
	task.values[TASK_COLUMN_TABLE_NAME] = target->values[1];
	task.nulls[TASK_COLUMN_TABLE_NAME] = target->nulls[1];
	task.values[TASK_COLUMN_TABLE_OID] = ObjectIdGetDatum(leaf->remote_relid);
	task.values[TASK_COLUMN_KEY_COUNT] = target->values[2];
	task.values[TASK_COLUMN_ROWS_PER_SECOND] = Int32GetDatum(settings.max_load_rate);
	return task;
}

/* Delays the next step of `leaf`, without counting a failure. */
static void
delay_next_step(Leaf *leaf, int64 delay_ms)
{
	leaf->failed_lsn = InvalidXLogRecPtr;
	leaf->backoff.retry_time = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay_ms);
}

/* Completes the stages of `leaf` that need no task. Returns the next statement, or NULL. */
static const char *
prepare_next_statement(Leaf *leaf)
{
	const char *statement;

	if (is_leaf_staging(leaf))
	{
		if (leaf->stage == LEAF_LOADING)
			invalidate_leaf(leaf, "its load was interrupted, and it has no key to resume from");
		return NULL;
	}
	if (leaf->stage == LEAF_NEW && leaf->is_published)
		complete_load_stage(leaf);
	statement = format_task_statement(leaf);
	if (statement == NULL && leaf->stage == LEAF_DRAINING)
		complete_load_stage(leaf);
	else if (statement == NULL)
		delay_next_step(leaf, PUBLICATION_POLL_MS);
	return statement;
}

/* Orders early stages first, so that all leaves wait for their writers and fences together. */
static int
compare_leaf_stages(const ListCell *a, const ListCell *b)
{
	return (int) Min(((Leaf *) lfirst(a))->stage, LEAF_AWAITING_FENCE) -
	       (int) Min(((Leaf *) lfirst(b))->stage, LEAF_AWAITING_FENCE);
}

Row
assign_remote_task(Oid source_db)
{
	List *leaves = list_database_leaves(source_db);

	list_sort(leaves, compare_leaf_stages);
	foreach_ptr(Leaf, leaf, leaves)
	{
		const char *statement = is_load_step_due(leaf) ? prepare_next_statement(leaf) : NULL;

		if (statement != NULL)
			return make_task(leaf, statement);
	}
	return make_null_row(TASK_COLUMN_COUNT);
}

Leaf *
find_task_leaf(Oid source_db, int64 task_id)
{
	foreach_ptr(Leaf, leaf, list_database_leaves(source_db))
		if (leaf->task_id == task_id && leaf->stage != LEAF_INVALID)
			return leaf;
	return NULL;
}

void
complete_remote_task(Leaf *leaf, const char *result)
{
	if (leaf->stage >= LEAF_AWAITING_FENCE)
		elog(ERROR, "task " INT64_FORMAT " of relation %u must return rows", leaf->task_id,
		     leaf->relid);
	if (leaf->stage == LEAF_PUBLISHED)
		leaf->xid_horizon = strtoi64(result, NULL, 10);
	/* The result of this stage describes a writer that is still open. */
	if (leaf->stage == LEAF_AWAITING_WRITERS)
		query_catalog("UPDATE freshet.leaf SET wait_reason = nullif($5, '')" WHERE_LEAF
		              " AND wait_reason IS DISTINCT FROM nullif($5, '')",
		              LEAF_ARGS(leaf), make_text_arg(result));
	if (leaf->stage == LEAF_AWAITING_WRITERS && *result != '\0')
		delay_next_step(leaf, WRITER_POLL_MS);
	else
		complete_load_stage(leaf);
}

void
fail_remote_task(Leaf *leaf, const char *error)
{
	const char *publish_statement = leaf->stage == LEAF_NEW ? format_task_statement(leaf) : NULL;

	if (is_leaf_staging(leaf))
	{
		invalidate_leaf(leaf, error);
		return;
	}
	leaf->task_id = 0;
	leaf->has_failed_task = true;
	leaf->start_time = GetCurrentTimestamp();
	record_load_failure(leaf, publish_statement != NULL
	                              ? psprintf("%s. Run on its server: %s", error, publish_statement)
	                              : error);
}

/* Unblocks a load that progresses between its failures, as under recovery conflicts. */
static void
clear_task_failures(Leaf *leaf)
{
	leaf->has_failed_task = false;
	leaf->backoff = (Backoff){0};
	query_catalog("UPDATE freshet.leaf SET last_error = NULL" WHERE_LEAF, LEAF_ARGS(leaf));
}

/* Converts the text of a pg_snapshot, xmin:xmax:xip,xip,..., to the form of pack_snapshot. */
static StringInfo
parse_snapshot(const char *text)
{
	TransactionId *xids = palloc0(sizeof(TransactionId) * (strlen(text) + 2));
	uint32 xid_count = 0;

	for (char *end; *text != '\0'; text = *end != '\0' ? end + 1 : end)
		xids[xid_count++] = (TransactionId) strtou64(text, &end, 10);
	return pack_snapshot(xids[1], xids + 2, Max(xid_count, 2) - 2);
}

/* Begins the load with the key from the last catalog poll. With none, it records `snapshot`. */
static void
begin_remote_load(Leaf *leaf, const char *snapshot)
{
	const Row *key_count = linitial(query_catalog(
		"SELECT cardinality(key_names) FROM freshet.leaf" WHERE_LEAF, LEAF_ARGS(leaf)));

	begin_load(leaf, make_index_range(DatumGetInt32(key_count->values[0])));
	if (leaf->key == NIL)
		set_resume_key(leaf, parse_snapshot(snapshot));
}

typedef struct RemoteChunk
{
	Leaf *leaf;
	StringInfoData packed_rows;
	MemoryContext context;
	int64 row_count;
} RemoteChunk;

/*
 * Decodes a RemoteChunk into queued edits. It writes nothing, so a bad value fails only its leaf.
 */
static void
decode_chunk(void *argument)
{
	RemoteChunk *chunk = argument;
	SavedUserContext saved_user = switch_to_user(get_extension_owner());
	const WireMessage *message;

	MemoryContextSwitchTo(chunk->context);
	apply_wire_settings(GUC_ACTION_SAVE);
	if (chunk->leaf->key == NIL)
		check_snapshot_age(chunk->leaf);
	message = freshet__message__unpack(&wire_allocator, chunk->packed_rows.len,
	                                   (uint8 *) chunk->packed_rows.data);
	if (message == NULL || message->n_relations != 1 || message->n_rows != 1)
		elog(ERROR, "malformed chunk of rows for relation %u", chunk->leaf->relid);
	replay_leaf_rows(chunk->leaf, message->relations[0], message->rows[0]);
	chunk->row_count = (int64) message->rows[0]->n_actions;
	restore_user(saved_user);
}

/* Writes a chunk, which is no older than the stream and so may overwrite. Returns any error. */
static const char *
write_chunk(Leaf *leaf, StringInfoData packed_rows)
{
	RemoteChunk chunk = {leaf, packed_rows, CurrentMemoryContext};
	TimestampTz start_time = GetCurrentTimestamp();
	ErrorData *error;

	free_attr_map(leaf);
	error = run_in_subtransaction(decode_chunk, &chunk);
	if (error != NULL)
		leaf->mirror->edits = NIL;
	apply_edits(leaf->mirror);
	free_attr_map(leaf);
	publish_mirror_change(leaf->mirror);
	leaf->rows_loaded += chunk.row_count;
	apply_load_rate_limit(leaf, chunk.row_count, start_time);
	return error != NULL ? describe_error(error) : NULL;
}

int
load_remote_rows(Leaf *leaf, StringInfoData packed_rows, StringInfoData resume_key, bool is_last)
{
	const char *error;

	if (leaf->stage == LEAF_AWAITING_FENCE)
		begin_remote_load(leaf, pnstrdup(resume_key.data, resume_key.len));
	error = write_chunk(leaf, packed_rows);
	if (error != NULL)
		fail_remote_task(leaf, error);
	if (leaf->stage < LEAF_LOADING)
		return -1;
	if (error != NULL)
	{
		save_leaf(leaf);
		return -1;
	}
	if (leaf->has_failed_task)
		clear_task_failures(leaf);
	if (leaf->stage == LEAF_LOADING && leaf->key != NIL && resume_key.len > 0)
		set_resume_key(leaf, &resume_key);
	if (is_last && leaf->stage == LEAF_DRAINING)
		delete_staged_keys(leaf);
	else if (is_last && leaf->stage == LEAF_LOADING)
		complete_load_stage(leaf);
	save_leaf(leaf);
	return (int) TimestampDifferenceMilliseconds(
		GetCurrentTimestamp(), get_source_database(leaf->source_db)->next_load_time);
}
