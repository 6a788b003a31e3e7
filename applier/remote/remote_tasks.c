/* Requests remote tasks from the engine, runs them, and reports their results. */
#include "postgres_fe.h"

#include "applier/remote/remote_load.h"
#include "applier/remote/remote_tasks.h"

#define INITIAL_FETCH_SIZE 1

/*
 * Reports `value` as the task's result, or last_failure if `value` is NULL, and ends the task.
 * Returns false if the engine call fails.
 */
static bool
report_task_result(Receiver *receiver, const char *value)
{
	RemoteTask *task = &receiver->remote->task;
	bool is_reported = consume_result(call_engine(
		"SELECT freshet.report_task_result($1, $2, $3, $4)",
		QUERY_PARAMS(receiver->source_db_text, get_task_field(task, TASK_COLUMN_ID),
	                 value != NULL ? "t" : "f", value != NULL ? value : last_failure.message)));

	end_remote_task(task);
	return is_reported;
}

/*
 * Runs a TASK_STATEMENT and reports its value or SQL error. Returns false if the connection or the
 * engine call fails.
 */
static bool
run_statement_task(Receiver *receiver)
{
	const RemoteTask *task = &receiver->remote->task;
	char *value =
		consume_value(run_query(get_streaming_mapping(receiver)->connection,
	                            get_task_field(task, TASK_COLUMN_STATEMENT), NO_QUERY_PARAMS));
	bool is_reported;

	if (value == NULL && last_failure.sqlstate[0] == '\0')
		return false;
	is_reported = report_task_result(receiver, value);
	free(value);
	return is_reported;
}

/*
 * Runs one FETCH and loads its rows, or reports its error. Returns false if an engine call fails.
 */
static bool
fetch_and_load_rows(Receiver *receiver)
{
	RemoteTask *task = &receiver->remote->task;
	char statement[32];
	PGresult *rows =
		run_query(task->connection,
	              format_short_text(statement, "FETCH " INT64_FORMAT " chunk", task->fetch_size),
	              NO_QUERY_PARAMS);
	bool ok = rows != NULL ? load_fetched_rows(receiver, rows) : report_task_result(receiver, NULL);

	PQclear(rows);
	return ok;
}

/*
 * Requests the next task, if any, and runs its statement or opens its cursor. Returns false on a
 * failure that is not reported as the task's result.
 */
static bool
start_remote_task(Receiver *receiver)
{
	RemoteTask *task = &receiver->remote->task;
	Oid table_oid;

	receiver->has_remote_task = false;
	task->assignment = call_engine("SELECT * FROM freshet.assign_remote_task($1)",
	                               QUERY_PARAMS(receiver->source_db_text));
	if (task->assignment == NULL)
		return false;
	if (PQgetisnull(task->assignment, 0, TASK_COLUMN_ID))
	{
		end_remote_task(task);
		wake_thread(receiver->main_wakeup_pipe);
		return true;
	}
	receiver->has_remote_task = true;
	if (is_task_kind(task, TASK_STATEMENT))
		return run_statement_task(receiver);
	table_oid = (Oid) strtoul(get_task_field(task, TASK_COLUMN_TABLE_OID), NULL, 10);
	task->fetch_size = table_oid == task->table_oid ? task->fetch_size : INITIAL_FETCH_SIZE;
	task->table_oid = table_oid;
	task->next_fetch_time = 0;
	return open_load_cursor(receiver) || report_task_result(receiver, NULL);
}

bool
run_remote_task(Receiver *receiver)
{
	RemoteTask *task = &receiver->remote->task;

	if (task->assignment == NULL && receiver->has_remote_task && !start_remote_task(receiver))
		return false;
	while (task->assignment != NULL)
	{
		bool yields_to_batches = is_task_kind(task, TASK_SNAPSHOT);

		if (get_monotonic_time() >= task->next_fetch_time && !fetch_and_load_rows(receiver))
			return false;
		if (yields_to_batches)
			break;
		if (task->assignment != NULL)
			wait_for_receiver_event(receiver, -1, task->next_fetch_time);
	}
	return true;
}
