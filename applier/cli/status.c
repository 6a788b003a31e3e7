/* freshet status: prints the status views, as tables or as JSON, once or every second. */
#include "postgres_fe.h"

#include <unistd.h>

#include "fe_utils/print.h"

#include "applier/cli/status.h"
#include "applier/util/connection.h"

#define CLEAR_SCREEN "\033[H\033[2J"

static const char *const json_query =
	"SELECT jsonb_build_object("
	"  'applier', (SELECT to_jsonb(a) FROM freshet.applier_status a),"
	"  'sources', ARRAY(SELECT s FROM freshet.source_status s ORDER BY source::text),"
	"  'stream_tables', ARRAY(SELECT t FROM freshet.stream_tables t ORDER BY name::text))";

static const char *const applier_query =
	"SELECT rows_decoded, CASE WHEN is_running THEN 'running' ELSE 'not running' END,"
	"       pg_size_pretty(lag_bytes) FROM freshet.applier_status";

static const char *const table_queries[] = {
	"SELECT source, status, pg_size_pretty(slot_lag_bytes) AS lag, rows_decoded AS changes,"
	"       CASE WHEN load_progress < 1"
	"            THEN format('[%-20s] %s%%', repeat('#', (20 * load_progress)::int),"
	"                        (100 * load_progress)::int) END AS load,"
	"       blocked_reason AS reason"
	"  FROM freshet.source_status ORDER BY source::text",

	"SELECT name AS \"stream table\", status, schedule, strategy,"
	"       round(extract(epoch FROM staleness), 1) AS \"staleness, s\","
	"       coalesce(last_error, lane_reason, fallback_reason) AS reason"
	"  FROM freshet.stream_tables ORDER BY name::text",
};

/* The columns of applier_query. */
enum
{
	APPLIER_ROWS_DECODED,
	APPLIER_STATE,
	APPLIER_LAG
};

/* The value of rows_decoded at one time. Throughput is computed from two consecutive samples. */
typedef struct ThroughputSample
{
	int64 time;
	int64 rows_decoded;
} ThroughputSample;

/* Prints the applier's state, its lag and the throughput since *previous, which it updates. */
static bool
print_applier(PGconn *connection, ThroughputSample *previous)
{
	PGresult *result = run_query(connection, applier_query, NO_QUERY_PARAMS);
	ThroughputSample sample = {get_monotonic_time()};

	if (result == NULL)
		return false;
	sample.rows_decoded = strtoi64(PQgetvalue(result, 0, APPLIER_ROWS_DECODED), NULL, 10);
	printf("The applier is %s. Lag: %s.", PQgetvalue(result, 0, APPLIER_STATE),
	       PQgetvalue(result, 0, APPLIER_LAG));
	if (previous->time != 0)
		printf(" Throughput: " INT64_FORMAT " changes per second.",
		       Max(sample.rows_decoded - previous->rows_decoded, 0) * SECOND /
		           (sample.time - previous->time));
	printf("\n\n");
	*previous = sample;
	return consume_result(result);
}

/* Prints the applier's summary line and the results of table_queries. Returns false on failure. */
static bool
print_tables(PGconn *connection, ThroughputSample *previous)
{
	printQueryOpt print_options = {.topt = {.format = PRINT_ALIGNED,
	                                        .border = 1,
	                                        .start_table = true,
	                                        .stop_table = true,
	                                        .encoding = PQclientEncoding(connection)}};
	bool ok = print_applier(connection, previous);

	for (size_t i = 0; ok && i < lengthof(table_queries); i++)
	{
		PGresult *result = run_query(connection, table_queries[i], NO_QUERY_PARAMS);

		if (result != NULL)
			printQuery(result, &print_options, stdout, false, NULL);
		ok = consume_result(result);
	}
	return ok;
}

/* Prints the status views as one line of JSON. Returns false on failure. */
static bool
print_json(PGconn *connection, ThroughputSample *unused)
{
	char *line = consume_value(run_query(connection, json_query, NO_QUERY_PARAMS));
	bool is_printed = line != NULL && puts(line) >= 0;

	free(line);
	return is_printed;
}

/*
 * Prints the status once, or logs the error and returns false. It connects on each call, so that
 * --watch survives a server restart and does not block a smart shutdown.
 */
static bool
print_status(const Arguments *arguments, ThroughputSample *previous)
{
	PGconn *connection = open_connection(arguments->conninfo, PURPOSE_COMMAND);
	bool ok = connection != NULL &&
	          (arguments->as_json ? print_json : print_tables)(connection, previous);

	if (!ok && has_sqlstate(&last_failure, "42P01"))
		set_failure(MISSING_EXTENSION_MESSAGE);
	if (!ok)
		pg_log_error("%s", last_failure.message);
	close_connection(&connection);
	return ok;
}

int
run_status(const Arguments *arguments)
{
	ThroughputSample previous = {0};

	if (!arguments->is_watch_mode)
		return print_status(arguments, &previous) ? EXIT_SUCCESS : EXIT_FAILURE;
	for (;;)
	{
		if (!arguments->as_json && isatty(STDOUT_FILENO))
			fputs(CLEAR_SCREEN, stdout);
		print_status(arguments, &previous);
		if (fflush(stdout) != 0)
			return EXIT_FAILURE;
		pg_usleep(SECOND);
	}
}
