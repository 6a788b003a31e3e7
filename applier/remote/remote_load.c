/*
 * Opens a load's cursor, converts fetched rows to the wire format, and passes them to the engine.
 */
#include "postgres_fe.h"

#include "applier/remote/mapping_connection.h"
#include "applier/remote/remote_load.h"
#include "applier/stream/relations.h"
#include "applier/util/encoding.h"
#include "proto/rows_writer.h"

/* Each chunk has its own connection and snapshot, and no batch is applied while it loads. */
#define MAX_CHUNK_DURATION (400 * MILLISECOND)
#define REPLICA_TIMEOUT (2 * SECOND)

/* Each fetch is loaded by one engine call, which blocks all other receivers. */
#define TARGET_FETCH_DURATION (80 * MILLISECOND)
#define MAX_FETCH_GROWTH 4

/*
 * Returns true if the query `condition` returns true. last_failure.message is empty afterwards
 * unless the query failed.
 */
static bool
is_condition_true(PGconn *connection, const char *condition, int param_count,
                  const char *const *values)
{
	char *value = consume_value(run_query(connection, condition, param_count, values));
	bool is_true = value != NULL && *value == 't';

	if (value != NULL)
		last_failure.message[0] = '\0';
	free(value);
	return is_true;
}

/*
 * Waits until `replica` has replayed receiver->applied_lsn, since a chunk must not be older than
 * the changes already applied. Returns false after REPLICA_TIMEOUT or on failure.
 */
static bool
wait_for_replica(const Receiver *receiver, PGconn *replica)
{
	for (int64 deadline = get_monotonic_time() + REPLICA_TIMEOUT; get_monotonic_time() < deadline;
	     pg_usleep(10 * MILLISECOND))
		if (is_condition_true(
				replica,
				"SELECT pg_last_wal_replay_lsn() >= $1 AND starts_with($2, system_identifier || ' ')"
				"  FROM pg_control_system()",
				QUERY_PARAMS(LSN_TEXT(receiver->applied_lsn), receiver->last_system)))
			return true;
		else if (last_failure.message[0] != '\0')
			return false;
	return set_failure(
		"replica has not caught up with the primary within %d s, or replicates a different server",
		(int) (REPLICA_TIMEOUT / SECOND));
}

/* Returns the mapping connection that the running task names, or NULL. */
static const MappingConnection *
find_task_mapping(const Receiver *receiver)
{
	for (int i = 0; i < receiver->remote->mapping_count; i++)
		if (strcmp(receiver->remote->mappings[i].name,
		           get_task_field(&receiver->remote->task, TASK_COLUMN_MAPPING)) == 0)
			return &receiver->remote->mappings[i];
	return NULL;
}

/*
 * The table is locked before the snapshot is taken, or a concurrent rewrite would make it appear
 * empty. Committing the logical message flushes the WAL of all that the snapshot sees, which a
 * crash could otherwise undo.
 */
bool
open_load_cursor(Receiver *receiver)
{
	RemoteTask *task = &receiver->remote->task;
	const MappingConnection *mapping = find_task_mapping(receiver);
	bool on_replica =
		mapping != NULL && mapping->replica_conninfo != NULL && !is_task_kind(task, TASK_SNAPSHOT);
	const char *conninfo =
		mapping == NULL ? NULL : (on_replica ? mapping->replica_conninfo : mapping->conninfo);

	if (conninfo == NULL || *conninfo == '\0')
		return set_failure("could not load remote table %s: "
		                   "the role has no user mapping for the server or its replica",
		                   get_task_field(task, TASK_COLUMN_TABLE_NAME));
	task->connection = open_mapping_connection(mapping, conninfo, PURPOSE_LOAD);
	if (task->connection == NULL || (on_replica && !wait_for_replica(receiver, task->connection)) ||
	    !execute_command(task->connection, "BEGIN; SELECT FROM ONLY %s LIMIT 0",
	                     get_task_field(task, TASK_COLUMN_TABLE_NAME)))
		return false;
	if (!is_condition_true(task->connection, "SELECT $1::regclass = $2::oid",
	                       QUERY_PARAMS(get_task_field(task, TASK_COLUMN_TABLE_NAME),
	                                    get_task_field(task, TASK_COLUMN_TABLE_OID))))
		return set_failure("remote table %s was renamed",
		                   get_task_field(task, TASK_COLUMN_TABLE_NAME));
	task->chunk_deadline = get_monotonic_time() + MAX_CHUNK_DURATION;
	return execute_command(task->connection, "DECLARE chunk NO SCROLL CURSOR FOR %s",
	                       get_task_field(task, TASK_COLUMN_STATEMENT)) &&
	       (on_replica ||
	        execute_command(get_streaming_mapping(receiver)->connection,
	                        "SELECT pg_logical_emit_message(true, 'freshet load', '')"));
}

/*
 * Serializes `rows` into `packed` as INSERTs. If has_snapshot, column 0 is omitted, and so is the
 * first row if it holds the snapshot in that column.
 */
static void
pack_rows(const PGresult *rows, bool has_snapshot, StringInfo packed)
{
	WireRelation *relation = create_text_relation(InvalidOid, PQnfields(rows) - has_snapshot);
	RowsWriter *writer = create_rows_writer(InvalidOid);
	WireMessage message = FRESHET__MESSAGE__INIT;
	WireRows *wire_rows;

	for (int column = has_snapshot; column < PQnfields(rows); column++)
		relation->columns[column - has_snapshot]->name = PQfname(rows, column);
	for (int row = has_snapshot && !PQgetisnull(rows, 0, 0); row < PQntuples(rows); row++)
	{
		write_action(writer, ACTION(I));
		for (int column = has_snapshot; column < PQnfields(rows); column++)
			if (PQgetisnull(rows, row, column))
				write_null(writer);
			else
				write_bytes(writer, PQgetvalue(rows, row, column), PQgetlength(rows, row, column));
	}
	relation->text_encoding = (char *) get_target_encoding();
	wire_rows = build_wire_rows(writer);
	message.relations = &relation;
	message.rows = &wire_rows;
	message.n_relations = message.n_rows = 1;
	pack_message(&message.base, packed);
	free(wire_rows);
	free(relation);
	free_rows_writer(writer);
}

/* Appends the key of the last of `rows` as SQL literals or, for TASK_SNAPSHOT, the snapshot. */
static void
append_resume_key(const RemoteTask *task, const PGresult *rows, StringInfo resume_key)
{
	int first_key_column =
		PQnfields(rows) - (int) strtol(get_task_field(task, TASK_COLUMN_KEY_COUNT), NULL, 10);

	if (PQntuples(rows) > 0 && is_task_kind(task, TASK_SNAPSHOT))
		appendStringInfoString(resume_key, PQgetvalue(rows, 0, 0));
	for (int column = first_key_column; PQntuples(rows) > 0 && column < PQnfields(rows); column++)
	{
		char *literal =
			PQescapeLiteral(task->connection, PQgetvalue(rows, PQntuples(rows) - 1, column),
		                    PQgetlength(rows, PQntuples(rows) - 1, column));

		appendStringInfo(resume_key, "%s%s", column > first_key_column ? ", " : "", literal);
		PQfreemem(literal);
	}
}

/*
 * Scales task->fetch_size towards TARGET_FETCH_DURATION and TARGET_CALL_BYTES, given the last
 * engine call's `duration` and byte_count, and within the task's rate limit.
 */
static void
adjust_fetch_size(RemoteTask *task, int64 duration, int byte_count)
{
	double growth = Min((double) TARGET_FETCH_DURATION / (double) (duration + 1),
	                    (double) TARGET_CALL_BYTES / (byte_count + 1));
	int64 max_fetch_size = strtol(get_task_field(task, TASK_COLUMN_ROWS_PER_SECOND), NULL, 10) *
	                       TARGET_FETCH_DURATION / SECOND;

	task->fetch_size = Max(
		Min((int64) ((double) task->fetch_size * Min(growth, MAX_FETCH_GROWTH)), max_fetch_size),
		1);
}

bool
load_fetched_rows(Receiver *receiver, const PGresult *rows)
{
	RemoteTask *task = &receiver->remote->task;
	bool is_last = PQntuples(rows) < task->fetch_size;
	StringInfoData packed, resume_key;
	int64 start_time;
	char *delay_ms;

	initStringInfo(&packed);
	initStringInfo(&resume_key);
	pack_rows(rows, is_task_kind(task, TASK_SNAPSHOT), &packed);
	append_resume_key(task, rows, &resume_key);
	lock_engine_connection();
	start_time = get_monotonic_time();
	delay_ms = consume_value(call_engine_binary(
		"SELECT freshet.load_remote_rows($1, $2, $3, $4, $5)",
		QUERY_PARAMS(receiver->source_db_text, get_task_field(task, TASK_COLUMN_ID), packed.data,
	                 resume_key.data, is_last ? "t" : "f"),
		(int[]){-1, -1, packed.len, resume_key.len, -1}));
	unlock_engine_connection();
	if (!is_last)
		adjust_fetch_size(task, get_monotonic_time() - start_time, packed.len);
	free(packed.data);
	free(resume_key.data);
	if (delay_ms == NULL)
		return false;

	task->next_fetch_time = get_monotonic_time() + strtol(delay_ms, NULL, 10) * MILLISECOND;
	if (is_last || *delay_ms == '-' ||
	    (is_task_kind(task, TASK_CHUNK) && task->next_fetch_time >= task->chunk_deadline))
		end_remote_task(task);
	free(delay_ms);
	return true;
}
