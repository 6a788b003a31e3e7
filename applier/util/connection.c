/* Opens connections, waits for query results, and converts values to and from text. */
#include "postgres_fe.h"

#include "applier/util/connection.h"
#include "applier/util/encoding.h"
#include "proto/wire.h"

typedef struct SessionSettings
{
	const char *statement_timeout, *lock_timeout, *idle_in_transaction_timeout;
	const char *extra_options;
} SessionSettings;

/*
 * Refreshes commit asynchronously, since one that is lost in a crash is repeated. Their short
 * lock_timeout makes a user's lock fail one table rather than block all. A stream's lock_timeout
 * also limits the wait for open write transactions during slot creation. A poll's exceeds the
 * second after which a conflicting autovacuum is canceled.
 */
static const SessionSettings session_settings[] = {
	[PURPOSE_COMMAND] = {"1min", "10s", "1min", "-c jit=off"},
	[PURPOSE_REFRESH] = {"12h", "2s", "10min",
                         "-c synchronous_commit=off -c client_connection_check_interval=1s"},
	[PURPOSE_STREAM] = {"1min", "1min", "1min", "-c wal_sender_timeout=30s"},
	[PURPOSE_POLL] = {"10s", "2s", "10s", "-c jit=off -c plan_cache_mode=force_generic_plan"},
	[PURPOSE_LOAD] =
		{"1min", "1s", "1min",
         "-c default_transaction_read_only=on -c row_security=off -c enable_sort=off -c jit=off"},
};

/* The default WaitHook. */
static void
wait_for_socket(int socket, int64 deadline)
{
	wait_for_sockets(&(struct pollfd){socket, POLLIN}, 1, deadline);
}

_Thread_local WaitHook wait_hook = wait_for_socket;

/* A PQnoticeReceiver that logs a NOTICE as info, and any other severity as a warning. */
static void
log_notice(void *unused, const PGresult *notice)
{
	const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);

	log_message(severity != NULL && strcmp(severity, "NOTICE") == 0 ? PG_LOG_INFO : PG_LOG_WARNING,
	            "%s", PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));
}

/*
 * Returns false if `conninfo` is malformed. The message omits the part that libpq quotes, which may
 * be a password.
 */
static bool
check_conninfo(const char *conninfo)
{
	char *error = NULL;

	if (conninfo == NULL || (strchr(conninfo, '=') == NULL && strstr(conninfo, "://") == NULL))
		return true;
	PQconninfoFree(PQconninfoParse(conninfo, &error));
	if (error == NULL)
		return true;
	set_failure("invalid connection string: %.*s...", (int) strcspn(error, "\""), error);
	PQfreemem(error);
	return false;
}

/*
 * Appends the value of the connection parameter "options". The user's own options override only the
 * timeouts and backend_flush_after, since the other settings follow them. They may come from a
 * service file or the environment, so libpq resolves them, for a connection that an invalid sslmode
 * prevents from starting.
 */
static void
append_session_options(StringInfo options, const char *conninfo, const SessionSettings *settings)
{
	static const char *const wire_settings[][2] = WIRE_SETTINGS;
	PGconn *unstarted = PQconnectStartParams((const char *[]){"dbname", "sslmode", NULL},
	                                         (const char *[]){conninfo, "-", NULL}, true);

	appendStringInfo(
		options,
		"-c statement_timeout=%s -c lock_timeout=%s -c idle_in_transaction_session_timeout=%s"
		" -c backend_flush_after=" FLUSH_AFTER " %s"
		" -c idle_session_timeout=0 -c default_transaction_isolation=read\\ committed"
		" -c default_transaction_read_only=off -c synchronous_commit=local"
		" -c client_min_messages=notice %s",
		settings->statement_timeout, settings->lock_timeout, settings->idle_in_transaction_timeout,
		PQoptions(unstarted) != NULL ? PQoptions(unstarted) : "", settings->extra_options);
	for (size_t i = 0; i < lengthof(wire_settings); i++)
		appendStringInfo(options, " -c %s=%s", wire_settings[i][0], wire_settings[i][1]);
	PQfinish(unstarted);
}

/*
 * Returns the client_encoding for `purpose`. SQL_ASCII disables conversion, which would fail for a
 * character that the other encoding lacks.
 */
static const char *
get_client_encoding(ConnectionPurpose purpose)
{
	if (purpose == PURPOSE_REFRESH)
		return "SQL_ASCII";
	return purpose == PURPOSE_COMMAND ? "UTF8" : get_target_encoding();
}

/* Calls PQconnectdbParams. The caller must check the status of the returned connection. */
static PGconn *
open_connection_with_options(const char *conninfo, const char *options, ConnectionPurpose purpose)
{
	/* `conninfo` overrides the keys before dbname, and is overridden by those after it. */
	const char *const keys[] = {
		"connect_timeout",  "keepalives_idle", "keepalives_interval", "keepalives_count", "dbname",
		"application_name", "client_encoding", "replication",         "options",          NULL};
	const char *const values[] = {"10",
	                              "10",
	                              "3",
	                              "3",
	                              conninfo,
	                              "freshet",
	                              get_client_encoding(purpose),
	                              purpose == PURPOSE_STREAM ? "database" : "off",
	                              options,
	                              NULL};

	return PQconnectdbParams(keys, values, true);
}

PGconn *
open_connection(const char *conninfo, ConnectionPurpose purpose)
{
	StringInfoData options;
	PGconn *connection;

	if (!check_conninfo(conninfo))
		return NULL;
	initStringInfo(&options);
	append_session_options(&options, conninfo, &session_settings[purpose]);
	connection = open_connection_with_options(conninfo, options.data, purpose);
	free(options.data);
	PQsetNoticeReceiver(connection, log_notice, NULL);

	/* transaction_timeout exists only from PostgreSQL 17, so it cannot be in `options`. */
	if (PQstatus(connection) != CONNECTION_OK
	        ? !set_libpq_failure(connection, NULL)
	        : PQserverVersion(connection) >= 170000 &&
	              !execute_command(connection, "SET transaction_timeout = 0"))
		close_connection(&connection);
	return connection;
}

void
close_connection(PGconn **connection)
{
	PQfinish(*connection);
	*connection = NULL;
}

void
wait_for_sockets(struct pollfd *sockets, int socket_count, int64 deadline)
{
	int64 timeout = Min(Max(deadline - get_monotonic_time(), 0), 60 * SECOND);

	if (poll(sockets, socket_count, (int) ((timeout + MILLISECOND - 1) / MILLISECOND)) < 0 &&
	    errno != EINTR)
		pg_fatal("could not poll sockets: %m");
}

PGresult *
check_result(PGconn *connection, PGresult *result)
{
	if (PQresultStatus(result) != PGRES_FATAL_ERROR && PQresultStatus(result) != PGRES_BAD_RESPONSE)
		return result;
	set_libpq_failure(connection, result);
	PQclear(result);
	return NULL;
}

PGresult *
wait_for_result(PGconn *connection, bool was_sent, int64 timeout)
{
	int64 deadline = get_monotonic_time() + timeout;
	PGresult *result = NULL, *next = NULL;

	while (was_sent && PQresultStatus(next) != PGRES_COPY_BOTH)
	{
		while (PQisBusy(connection) && get_monotonic_time() < deadline)
		{
			wait_hook(PQsocket(connection), deadline);
			PQconsumeInput(connection);
		}
		if (PQisBusy(connection))
		{
			PQclear(result);
			set_failure("server did not answer within %d s", (int) (timeout / SECOND));
			return NULL;
		}
		next = PQgetResult(connection);
		if (next == NULL)
			break;

		/* Keep the first error, which is the most specific. */
		if (result != NULL && PQresultStatus(result) == PGRES_FATAL_ERROR)
		{
			PQclear(next);
			next = NULL;
			continue;
		}
		PQclear(result);
		result = next;
	}
	return check_result(connection, result);
}

/* Without parameters it uses the simple protocol, which a replication connection requires. */
PGresult *
run_query(PGconn *connection, const char *statement, int param_count, const char *const *values)
{
	return wait_for_result(connection,
	                       param_count == 0 ? PQsendQuery(connection, statement)
	                                        : PQsendQueryParams(connection, statement, param_count,
	                                                            NULL, values, NULL, NULL, 0),
	                       QUERY_TIMEOUT);
}

bool
consume_result(PGresult *result)
{
	bool is_present = result != NULL;

	PQclear(result);
	return is_present;
}

char *
consume_value(PGresult *result)
{
	char *value =
		result == NULL ? NULL : pg_strdup(PQntuples(result) > 0 ? PQgetvalue(result, 0, 0) : "");

	PQclear(result);
	return value;
}

bool
execute_command(PGconn *connection, const char *format, ...)
{
	StringInfoData statement;
	bool ok;

	initStringInfo(&statement);
	for (int needed_bytes = 1; needed_bytes > 0;)
	{
		va_list arguments;

		enlargeStringInfo(&statement, needed_bytes);
		va_start(arguments, format);
		needed_bytes = appendStringInfoVA(&statement, format, arguments);
		va_end(arguments);
	}
	ok = consume_result(run_query(connection, statement.data, NO_QUERY_PARAMS));
	free(statement.data);
	return ok;
}

XLogRecPtr
parse_lsn(const char *text)
{
	char *slash;
	uint64 high = strtou64(text, &slash, 16);

	return *slash == '/' ? high << 32 | strtou64(slash + 1, NULL, 16) : InvalidXLogRecPtr;
}

const char *
format_short_text(char text[32], const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, 32, format, arguments);
	va_end(arguments);
	return text;
}

const char *
get_value_or_null(const PGresult *result, int row, int column)
{
	return PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
}
