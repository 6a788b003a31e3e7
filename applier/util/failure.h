/*
 * Per-thread error state, retry backoff and logging. Throughout the applier, a function that fails
 * sets last_failure and returns false or NULL.
 */
#ifndef FRESHET_APPLIER_FAILURE_H
#define FRESHET_APPLIER_FAILURE_H

#include "common/logging.h"
#include "libpq-fe.h"

typedef enum FailureKind
{
	FAILURE_CONNECTION,
	FAILURE_ENGINE,
	FAILURE_STREAM,
	FAILURE_CONFIG, /* an administrator must change a server's configuration */
} FailureKind;

/* The description of an error. */
typedef struct Failure
{
	char message[2048];
	char sqlstate[6]; /* empty unless a server reported the error */
	FailureKind kind;
} Failure;

/* The cause of the calling thread's most recent failure. */
extern _Thread_local Failure last_failure;

#define SQLSTATE_OBJECT_IN_USE "55006"

/*
 * Sets last_failure to the formatted message, with kind FAILURE_CONNECTION and no SQLSTATE. The
 * arguments may refer to last_failure. Returns false, for the caller to return.
 */
extern bool set_failure(const char *format, ...) pg_attribute_printf(1, 2);

/*
 * Sets last_failure from `result`, or from `connection` if `result` is NULL or has no SQLSTATE.
 * Returns false.
 */
extern bool set_libpq_failure(PGconn *connection, const PGresult *result);

/* Sets last_failure.kind. Returns false. */
extern bool set_failure_kind(FailureKind kind);

/*
 * Returns true if error->sqlstate starts with one of `prefixes`, a space-separated list of SQLSTATE
 * classes or complete codes.
 */
extern bool has_sqlstate(const Failure *error, const char *prefixes);

/* The state of an operation that has failed consecutively. Zero it after a success. */
typedef struct RetryState
{
	Failure failure;  /* the most recent one */
	int repeat_count; /* consecutive failures with that message */
	bool was_logged;
	int64 delay; /* before the next attempt */
} RetryState;

/*
 * Records last_failure in retry_state, doubles retry_state->delay up to a limit, and logs the
 * message after `prefix`, once however often it repeats. Returns false if the failure is not worth
 * reporting yet.
 */
extern bool register_failure(RetryState *retry_state, const char *prefix);

/* Writes the formatted message to stderr as one line. Any thread may call it. */
extern void log_message(enum pg_log_level level, const char *format, ...) pg_attribute_printf(2, 3);

#endif
