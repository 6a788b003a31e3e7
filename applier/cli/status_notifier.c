/*
 * Periodically calls freshet.notify_status_changes, which notifies listeners of each stream table
 * or source whose status has changed.
 */
#include "postgres_fe.h"

#include <pthread.h>

#include "applier/cli/status_notifier.h"
#include "applier/util/engine_connection.h"

/*
 * The delay between calls, as a multiple of a call's duration. It limits the load when there are
 * many tables.
 */
#define DELAY_FACTOR 200
#define MIN_DELAY (500 * MILLISECOND)
#define MAX_DELAY (30 * SECOND)

/*
 * The thread's main function. It disconnects whenever the engine connection is closed, so that it
 * does not block a smart shutdown.
 */
static void *
run_status_notifier(void *conninfo)
{
	char *previous_statuses = pg_strdup("[]");
	PGconn *connection = NULL;
	int64 last_duration = 0;

	for (int64 next_poll_time = 0;; pg_usleep(MIN_DELAY / 2))
	{
		int64 start_time = get_monotonic_time();
		int64 duration;
		char *statuses;

		if (get_engine_generation() == 0)
			close_connection(&connection);
		if (get_engine_generation() == 0 || start_time < next_poll_time)
			continue;
		if (connection == NULL)
			connection = open_connection(conninfo, PURPOSE_POLL);
		statuses =
			connection != NULL
				? consume_value(run_query(connection, "SELECT freshet.notify_status_changes($1)",
		                                  QUERY_PARAMS(previous_statuses)))
				: NULL;

		/*
		 * Use the shorter of two durations, so that one slow call, such as a session's first, does
		 * not delay the next.
		 */
		duration = get_monotonic_time() - start_time;
		next_poll_time =
			get_monotonic_time() +
			Min(Max(DELAY_FACTOR * Min(duration, last_duration), MIN_DELAY), MAX_DELAY);
		last_duration = duration;
		if (statuses == NULL)
			close_connection(&connection);
		else
		{
			free(previous_statuses);
			previous_statuses = statuses;
		}
	}
	return NULL;
}

void
start_status_notifier(const char *conninfo)
{
	pthread_t thread;

	errno = pthread_create(&thread, NULL, run_status_notifier, (void *) conninfo);
	if (errno != 0)
		pg_fatal("could not start status notifier thread: %m");
}
