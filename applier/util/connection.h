/* libpq connections with the applier's session settings, and queries with a client-side timeout. */
#ifndef FRESHET_APPLIER_CONNECTION_H
#define FRESHET_APPLIER_CONNECTION_H

#include <poll.h>

#include "access/xlogdefs.h"

#include "applier/util/clock.h"
#include "applier/util/failure.h"

/* Selects a connection's timeouts, client encoding and other session settings. */
typedef enum ConnectionPurpose
{
	PURPOSE_COMMAND,
	PURPOSE_REFRESH,
	PURPOSE_STREAM,
	PURPOSE_POLL,
	PURPOSE_LOAD,
} ConnectionPurpose;

/*
 * Client-side timeouts for a result. They exceed statement_timeout, so they expire only if the
 * server is unresponsive. NO_TIMEOUT also serves as a deadline that is never reached.
 */
#define POLL_TIMEOUT (15 * SECOND)
#define QUERY_TIMEOUT (70 * SECOND)
#define NO_TIMEOUT (PG_INT64_MAX / 2)

/* Returns a new connection to `conninfo`, configured for `purpose`, or NULL on failure. */
extern PGconn *open_connection(const char *conninfo, ConnectionPurpose purpose);

/* Closes *connection, if it is not NULL, and sets it to NULL. */
extern void close_connection(PGconn **connection);

/*
 * Blocks until `socket` (-1 for none) is readable or `deadline` passes, and may return early. The
 * default hook only polls. A receiver thread installs one that also services its stream.
 */
typedef void (*WaitHook)(int socket, int64 deadline);
extern _Thread_local WaitHook wait_hook;

/* Calls poll() on `sockets`, waiting until `deadline` but for at most a minute. */
extern void wait_for_sockets(struct pollfd *sockets, int socket_count, int64 deadline);

/*
 * Returns `result`, unless it is NULL or an error: then frees it, sets last_failure and returns
 * NULL.
 */
extern PGresult *check_result(PGconn *connection, PGresult *result);

/*
 * Waits up to `timeout` for the command sent on `connection`. was_sent is the return value of the
 * PQsend function. Returns the last result, or NULL on an error or a timeout.
 */
extern PGresult *wait_for_result(PGconn *connection, bool was_sent, int64 timeout);

/* Expand to the arguments param_count and values. Each value is a string or NULL. */
#define QUERY_PARAMS(...) lengthof(((const char *[]){__VA_ARGS__})), ((const char *[]){__VA_ARGS__})
#define NO_QUERY_PARAMS 0, NULL

/*
 * Runs `statement` with text parameters and QUERY_TIMEOUT. Returns its result, or NULL on failure.
 */
extern PGresult *run_query(PGconn *connection, const char *statement, int param_count,
                           const char *const *values);

/* Frees `result`. Returns true if it was not NULL, which means that the query succeeded. */
extern bool consume_result(PGresult *result);

/*
 * Frees `result` and returns a malloc'd copy of its first value, or of "" for SQL NULL or no rows.
 * Returns NULL if `result` is NULL.
 */
extern char *consume_value(PGresult *result);

/* Like PQgetvalue, but returns NULL for SQL NULL. */
extern const char *get_value_or_null(const PGresult *result, int row, int column);

/* Formats a command, runs it, and discards its result. Returns false on failure. */
extern bool execute_command(PGconn *connection, const char *format, ...) pg_attribute_printf(2, 3);

/* Returns the LSN that `text` denotes, or InvalidXLogRecPtr for an empty string. */
extern XLogRecPtr parse_lsn(const char *text);

/* Format an LSN or an integer. The string is valid until the end of the enclosing block. */
#define LSN_TEXT(lsn) format_short_text((char[32]){0}, "%X/%X", LSN_FORMAT_ARGS((XLogRecPtr) (lsn)))
#define NUMBER_TEXT(number) format_short_text((char[32]){0}, INT64_FORMAT, (int64) (number))

/* Formats at most 31 characters into `text`, and returns `text`. */
extern const char *format_short_text(char text[32], const char *format, ...)
	pg_attribute_printf(2, 3);

#endif
