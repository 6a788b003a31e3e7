/* Records failures, computes the delay before a retry, and writes log lines. */
#include "postgres_fe.h"

#include "applier/util/clock.h"
#include "applier/util/encoding.h"
#include "applier/util/failure.h"

#define MIN_RETRY_DELAY (20 * MILLISECOND)
#define MAX_RETRY_DELAY (2 * SECOND)
/* A slot that is in use is reported only after this many consecutive failures. */
#define SLOT_IN_USE_REPORT_THRESHOLD 6

_Thread_local Failure last_failure;

/*
 * Formats a message into `line`, replacing control characters with spaces. It drops a truncated
 * multibyte character, since the text may be sent to a server, which would reject it.
 */
static pg_attribute_printf(3, 0) void format_line(char *line, size_t size, const char *format,
                                                  va_list arguments)
{
	char *end = line;

	vsnprintf(line, size, format, arguments);
	for (const char *next = line; *next != '\0';)
	{
		size_t width = PQmblen(next, pg_char_to_encoding(get_target_encoding()));

		if (strnlen(next, width) < width)
			break;
		if (!iscntrl((unsigned char) *next))
			end = (char *) memmove(end, next, width) + width;
		else if (end > line && end[-1] != ' ' && next[1] != '\0')
			*end++ = ' ';
		next += width;
	}
	*end = '\0';
}

bool
set_failure(const char *format, ...)
{
	Failure new = {0};
	va_list arguments;

	va_start(arguments, format);
	format_line(new.message, sizeof(new.message), format, arguments);
	va_end(arguments);
	last_failure = new;
	return false;
}

bool
set_libpq_failure(PGconn *connection, const PGresult *result)
{
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	if (sqlstate == NULL)
		return set_failure("%s", PQerrorMessage(connection));
	set_failure("%s%s%s", PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY), hint ? ". " : "",
	            hint ? hint : "");
	strlcpy(last_failure.sqlstate, sqlstate, sizeof(last_failure.sqlstate));
	return false;
}

bool
set_failure_kind(FailureKind kind)
{
	last_failure.kind = kind;
	return false;
}

bool
has_sqlstate(const Failure *error, const char *prefixes)
{
	for (size_t length; (length = strcspn(prefixes, " ")) > 0;
	     prefixes += length + (prefixes[length] == ' '))
		if (strncmp(error->sqlstate, prefixes, length) == 0)
			return true;
	return false;
}

/* "Slot in use" is normal at first: the previous walsender takes a moment to release it. */
bool
register_failure(RetryState *retry_state, const char *prefix)
{
	bool is_reportable;

	if (strcmp(last_failure.message, retry_state->failure.message) != 0)
		retry_state->repeat_count = 0;
	retry_state->was_logged &= retry_state->repeat_count++ > 0;
	retry_state->failure = last_failure;
	retry_state->delay = Min(Max(2 * retry_state->delay, MIN_RETRY_DELAY), MAX_RETRY_DELAY);
	is_reportable = last_failure.kind != FAILURE_STREAM ||
	                !has_sqlstate(&last_failure, SQLSTATE_OBJECT_IN_USE) ||
	                retry_state->repeat_count >= SLOT_IN_USE_REPORT_THRESHOLD;
	if (!retry_state->was_logged && is_reportable)
	{
		log_message(PG_LOG_ERROR, "%s%s", prefix, last_failure.message);
		retry_state->was_logged = true;
	}
	return is_reportable;
}

void
log_message(enum pg_log_level level, const char *format, ...)
{
	char line[2 * sizeof(last_failure.message)];
	va_list arguments;

	va_start(arguments, format);
	format_line(line, sizeof(line), format, arguments);
	va_end(arguments);
	flockfile(stderr);
	pg_log_generic(level, PG_LOG_PRIMARY, "%s%s", level == PG_LOG_INFO ? "info: " : "", line);
	funlockfile(stderr);
}
