/* Reads and releases the remote task that a receiver is running. */
#include "postgres_fe.h"

#include "applier/remote/remote_state.h"

const char *
get_task_field(const RemoteTask *task, int column)
{
	return PQgetvalue(task->assignment, 0, column);
}

bool
is_task_kind(const RemoteTask *task, RemoteTaskKind kind)
{
	return strtol(get_task_field(task, TASK_COLUMN_KIND), NULL, 10) == kind;
}

void
end_remote_task(RemoteTask *task)
{
	PQclear(task->assignment);
	task->assignment = NULL;
	close_connection(&task->connection);
}
