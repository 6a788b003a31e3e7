/* The client side of the streaming replication protocol. */
#ifndef FRESHET_APPLIER_REPLICATION_H
#define FRESHET_APPLIER_REPLICATION_H

#include "applier/util/connection.h"

typedef struct ReplicationStream
{
	PGconn *connection;       /* NULL while the stream is closed */
	XLogRecPtr sent_lsn;      /* all transactions that commit before this have been received */
	XLogRecPtr confirmed_lsn; /* the slot may advance to this */
	int64 next_status_time;
	int64 last_receive_time; /* 0 until replication has started */
} ReplicationStream;

/* Processes one output plugin message. To stop reading, it sets last_failure and returns false. */
typedef bool (*MessageCallback)(const char *message, int length, void *context);

/* Initializes `stream` with a replication connection to `conninfo`. Returns false on failure. */
extern bool connect_stream(ReplicationStream *stream, const char *conninfo);

/*
 * Creates the logical slot `slot` for `plugin`. enables_failover is ignored before PostgreSQL 17.
 * report_wait, unless NULL, is called with `context` periodically until the server responds.
 * Returns false on failure.
 */
extern bool create_replication_slot(ReplicationStream *stream, const char *slot, const char *plugin,
                                    bool is_temporary, bool enables_failover,
                                    void (*report_wait)(void *), void *context);

/* Starts streaming from `slot` at `lsn`, with the plugin's `options`. Returns false on failure. */
extern bool start_replication(ReplicationStream *stream, const char *slot, XLogRecPtr lsn,
                              const char *options);

/*
 * Passes each message that has arrived to `callback`, without blocking. Returns false on failure,
 * or if the server ended the stream.
 */
extern bool read_stream(ReplicationStream *stream, MessageCallback callback, void *context);

/*
 * Sends confirmed_lsn to the server if an update is due. Call it regularly even while not reading.
 * Returns false on failure, or if nothing was received for RECEIVE_TIMEOUT.
 */
extern bool send_status_update(ReplicationStream *stream);

/* Advances stream->confirmed_lsn to `lsn`, if that is later, and then makes a status update due. */
extern void confirm_stream_lsn(ReplicationStream *stream, XLogRecPtr lsn);

#endif
