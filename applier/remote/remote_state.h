/* The additional state of a receiver whose source database is remote. */
#ifndef FRESHET_APPLIER_REMOTE_STATE_H
#define FRESHET_APPLIER_REMOTE_STATE_H

#include "applier/stream/receiver_state.h"
#include "proto/remote_task.h"

#define LSN_MAP_CAPACITY 16

/* A connection under one user mapping. It polls the catalog for the tables read through it. */
typedef struct MappingConnection
{
	const char *name;
	const char *conninfo; /* NULL if the user mapping is missing or unusable */
	const char *replica_conninfo;
	const char *poll_statement;
	bool needs_password;

	PGconn *connection;
	int64 reconnect_time; /* when to replace `connection`, or to retry if it is NULL */
	char digest[65];      /* hash of the last catalog; an unchanged one is not sent again */
} MappingConnection;

/*
 * Once the stream reaches the remote `lsn`, it has delivered every transaction that had committed
 * at the monotonic `time`, and when the local `fence` was committed.
 */
typedef struct LsnMapping
{
	XLogRecPtr lsn;
	XLogRecPtr fence;
	int64 time;
} LsnMapping;

/* A task that the engine assigned: one statement, or a load that fetches rows from a cursor. */
typedef struct RemoteTask
{
	PGresult *assignment; /* from freshet.assign_remote_task; NULL if no task is running */
	PGconn *connection;
	int64 chunk_deadline, next_fetch_time;
	Oid table_oid;
	int64 fetch_size; /* rows per FETCH; kept between chunks of table_oid */
} RemoteTask;

typedef struct RemoteState
{
	PGresult *mapping_list; /* owns the strings in `mappings` */
	MappingConnection *mappings;
	int mapping_count;
	int streaming_index; /* of the mapping that streams and maintains the publication */

	/*
	 * The streaming mapping's last poll result, and the duration of the last poll of all mappings.
	 */
	PGresult *poll_result;
	int64 poll_duration;

	LsnMapping lsn_map[LSN_MAP_CAPACITY];
	int lsn_map_length;
	XLogRecPtr last_fence; /* the last local fence for which a remote one was emitted */
	int64 next_publication_check_time, next_health_stats_time;
	RemoteTask task;
} RemoteState;

/* Returns the mapping connection under whose user mapping `receiver` streams. */
static inline MappingConnection *
get_streaming_mapping(const Receiver *receiver)
{
	return &receiver->remote->mappings[receiver->remote->streaming_index];
}

/* Returns the text of `column`, a TASK_COLUMN value, in task->assignment. */
extern const char *get_task_field(const RemoteTask *task, int column);

/* Returns true if the running `task` is of `kind`. */
extern bool is_task_kind(const RemoteTask *task, RemoteTaskKind kind);

/* Frees task->assignment and closes task->connection, without reporting to the engine. */
extern void end_remote_task(RemoteTask *task);

#endif
