/*
 * The state of a receiver: the thread that streams from one source database and passes batches to
 * the engine. Each has its own thread, so a slow or unreachable server delays no other.
 */
#ifndef FRESHET_APPLIER_RECEIVER_STATE_H
#define FRESHET_APPLIER_RECEIVER_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "applier/stream/pgoutput.h"
#include "applier/stream/replication.h"
#include "applier/util/engine_connection.h"
#include "applier/util/wakeup_pipe.h"
#include "proto/wire.h"

#define LOCAL_SOURCE_DB InvalidOid

typedef struct Receiver
{
	Oid source_db;
	char source_db_text[32]; /* source_db as a query parameter */
	const char *target_conninfo;
	const WakeupPipe *main_wakeup_pipe; /* makes the main thread run the scheduler */
	pthread_t thread;
	/* Used only by the main thread. */
	struct Receiver *next;
	bool is_listed; /* the scheduler's last result included source_db */

	/*
	 * The main thread sets these, then writes to wakeup_pipe. target_config_hash changes only under
	 * the engine connection lock.
	 */
	WakeupPipe wakeup_pipe;
	_Atomic uint64 target_config_hash;
	_Atomic XLogRecPtr requested_fence;
	atomic_bool has_remote_task;
	atomic_bool must_exit; /* SIGTERM or SIGINT was received */
	atomic_bool is_orphan; /* source_db no longer exists in the engine */

	/* The receiver sets these, and the main thread reads them. */
	atomic_bool is_streaming;
	atomic_bool has_ended;

	/* The stream configuration, as last read from the engine. */
	uint64 config_hash;
	char *column_filter; /* NULL if the slot must be dropped */
	char *slot_name;
	char *log_prefix;      /* names the foreign server; empty for the local database */
	char *last_system;     /* system identifier, timeline and database last streamed from */
	char *last_conninfo;   /* not reloaded, since the engine stores it without secrets */
	XLogRecPtr stored_lsn; /* the stream position that the engine has stored */

	ReplicationStream stream;
	ReceiveBuffer buffer;
	Translator *translator;     /* NULL unless the slot uses pgoutput */
	struct RemoteState *remote; /* NULL for the local database */
	XLogRecPtr applied_lsn;
	RetryState retry_state;
	bool has_reported_recovery; /* the error stored in the engine has been cleared */

	/* Any wait may read the stream, so a failure is saved here until apply_stream reports it. */
	bool has_stream_failure;
	Failure stream_failure;
} Receiver;

/* Reads available messages into receiver->buffer, without blocking. Returns false on failure. */
extern bool receive_messages(Receiver *receiver);

/*
 * Waits until `socket` (-1 for none) is readable, the thread is woken, the stream needs service, or
 * `deadline` passes. It reads the stream unless the buffer is full, and sends status updates. A
 * stream error sets has_stream_failure.
 */
extern void wait_for_receiver_event(Receiver *receiver, int socket, int64 deadline);

/*
 * Returns true if the receiver must restart or exit although it has not failed: its configuration
 * changed, its source database was removed, or the engine connection was replaced.
 */
extern bool is_receiver_outdated(const Receiver *receiver);

/*
 * Returns true if freshet.get_config_error reports no error for the source database. A reported
 * error becomes a failure of kind FAILURE_CONFIG.
 */
extern bool check_source_config(Receiver *receiver);

#endif
