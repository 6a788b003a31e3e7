/*
 * freshet teardown: removes slots, publications and private state, locally and on remote servers.
 */
#include "postgres_fe.h"

#include <limits.h>
#include <unistd.h>

#include "common/string.h"

#include "applier/cli/teardown.h"
#include "applier/receiver/slot.h"

/*
 * How long to retry, since the backends of an applier that was just stopped take a moment to exit.
 */
#define IN_USE_TIMEOUT (3 * SECOND)

/* Returns true if --yes was given or the user confirms at the terminal. */
static bool
confirm_teardown(const Arguments *arguments, PGconn *connection)
{
	char *answer;
	bool is_yes;

	if (arguments->is_confirmed)
		return true;
	printf("This removes Freshet's slots, publications and private state for database \"%s\".\n"
	       "Stream tables keep their rows, and are no longer refreshed.\n",
	       PQdb(connection));
	if (!isatty(STDIN_FILENO))
		return set_failure("nothing was removed. Pass --yes to confirm");
	answer = simple_prompt("Continue? [y/N] ", true);
	is_yes = pg_tolower((unsigned char) *answer) == 'y';
	free(answer);
	return is_yes || set_failure("nothing was removed");
}

/* Sleeps briefly. Returns true if last_failure is "object in use" and `deadline` has not passed. */
static bool
wait_if_object_in_use(int64 deadline)
{
	pg_usleep(50 * MILLISECOND);
	return has_sqlstate(&last_failure, SQLSTATE_OBJECT_IN_USE) && get_monotonic_time() < deadline;
}

/*
 * Calls freshet.remove_derived_state until no private table remains. Each transaction drops as many
 * as its lock budget allows. Returns false on failure.
 */
static bool
remove_local_state(PGconn *connection)
{
	int64 deadline = get_monotonic_time() + IN_USE_TIMEOUT;
	long previous_count = LONG_MAX;

	while (previous_count > 0)
	{
		char *value = consume_value(
			run_query(connection, "SELECT freshet.remove_derived_state()", NO_QUERY_PARAMS));
		long table_count = value != NULL ? strtol(value, NULL, 10) : previous_count;
		bool has_failed = value == NULL;

		free(value);
		if (has_failed && !wait_if_object_in_use(deadline))
			return false;
		if (!has_failed && table_count == previous_count)
			return set_failure(
				"could not drop private tables that are in use (%ld remaining). Run teardown again",
				table_count);
		previous_count = table_count;
	}
	return true;
}

/*
 * Drops the slot and publication slot_name on `server`, unless `conninfo` is empty, and deletes its
 * row in freshet.source_db. Returns false on failure.
 */
static bool
remove_remote_source(PGconn *connection, const char *slot_name, const char *conninfo,
                     const char *server)
{
	int64 deadline = get_monotonic_time() + IN_USE_TIMEOUT;

	while (*conninfo != '\0' && !drop_remote_slot(conninfo, slot_name))
		if (!wait_if_object_in_use(deadline))
		{
			pg_log_error("could not drop replication slot \"%s\" on server \"%s\": %s", slot_name,
			             server, last_failure.message);
			return false;
		}
	return execute_command(connection, "SET session_replication_role = origin") &&
	       consume_result(run_query(connection, "DELETE FROM freshet.source_db WHERE name = $1",
	                                QUERY_PARAMS(slot_name)));
}

/*
 * Removes every remote source database, continuing after a failure. Returns false if any remains.
 */
static bool
remove_remote_sources(PGconn *connection)
{
	PGresult *source_dbs = run_query(
		connection,
		"SELECT name, freshet.get_conninfo(address), server_name FROM freshet.source_db WHERE id <> 0",
		NO_QUERY_PARAMS);
	bool ok = true;

	for (int i = 0; i < PQntuples(source_dbs); i++)
		ok &= remove_remote_source(connection, PQgetvalue(source_dbs, i, 0),
		                           PQgetvalue(source_dbs, i, 1), PQgetvalue(source_dbs, i, 2));
	return consume_result(source_dbs) &&
	       (ok || set_failure("could not remove all remote sources. "
	                          "Run teardown again when their servers are reachable"));
}

/*
 * Removes local and remote state. If the extension is not installed, only the local slot can
 * remain. Returns false on failure.
 */
static bool
remove_all_state(PGconn *connection)
{
	char *slot = consume_value(
		run_query(connection,
	              "SELECT 'freshet_' || oid FROM pg_database WHERE datname = current_database()"
	              " AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'freshet')",
	              NO_QUERY_PARAMS));
	bool ok = slot != NULL &&
	          (*slot != '\0' ? drop_slot_if_exists(connection, slot)
	                         : remove_local_state(connection) && remove_remote_sources(connection));

	free(slot);
	return ok;
}

int
run_teardown(const Arguments *arguments)
{
	PGconn *connection = open_connection(arguments->conninfo, PURPOSE_COMMAND);
	bool ok = connection != NULL && confirm_teardown(arguments, connection) &&
	          remove_all_state(connection);

	if (ok)
		printf("Removed. To convert the stream tables to ordinary tables, run: "
		       "DROP EXTENSION freshet CASCADE\n");
	else
		pg_log_error("%s", last_failure.message);
	close_connection(&connection);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
