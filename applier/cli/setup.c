/* freshet setup: determines the statements that configure a server, prints them, and runs them. */
#include "postgres_fe.h"

#include "common/logging.h"

#include "applier/cli/setup.h"
#include "applier/util/connection.h"

/* The columns of setup_steps_query. */
enum
{
	STEP_STATEMENT,
	STEP_REASON,
	STEP_NEEDS_RESTART
};

/*
 * $1 is the role or NULL, $2 whether the server has sources, and $3 whether it has stream tables.
 * ALTER SYSTEM replaces a list setting entirely, and needs each element as a separate literal.
 */
static const char *const setup_steps_query =
	"SELECT statement, reason, needs_restart FROM ("
	"  SELECT 1, 'ALTER SYSTEM SET wal_level = logical', 'Freshet reads changes from WAL', true"
	"   WHERE $2 AND current_setting('wal_level') <> 'logical'"
	"  UNION ALL"
	"  SELECT 2, format('ALTER SYSTEM SET %s = 10', name), 'the applier needs at least one', true"
	"    FROM pg_settings"
	"   WHERE $2 AND name IN ('max_replication_slots', 'max_wal_senders') AND setting = '0'"
	"  UNION ALL"
	"  SELECT 3, 'ALTER SYSTEM SET output_plugin_libraries = ' ||"
	"            string_agg(quote_literal(library), ', '), 'allow the output plugin', false"
	"    FROM pg_settings, regexp_split_to_table(setting || ',freshet_decoder', ',') listed,"
	"         btrim(listed, ' \"') library"
	"   WHERE $2 AND name = 'output_plugin_libraries' AND library <> ''"
	"  HAVING count(*) FILTER (WHERE library = 'freshet_decoder') = 1"
	"  UNION ALL"
	"  SELECT 4, 'ALTER SYSTEM SET max_slot_wal_keep_size = ''10GB''',"
	"         'it is unlimited, so a stopped applier could fill the disk', false"
	"   WHERE $2 AND current_setting('max_slot_wal_keep_size') = '-1'"
	"  UNION ALL"
	"  SELECT 5, 'CREATE EXTENSION freshet', 'in database ' || current_database(), false"
	"   WHERE $3 AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'freshet')"
	"  UNION ALL"
	"  SELECT 5, 'ALTER EXTENSION freshet UPDATE', 'to version ' || default_version, false"
	"    FROM pg_available_extensions"
	"   WHERE $3 AND name = 'freshet' AND installed_version <> default_version"
	"  UNION ALL"
	"  SELECT 6, format('ALTER ROLE %I REPLICATION', rolname), 'the applier streams WAL', false"
	"    FROM pg_roles WHERE $2 AND rolname = $1 AND NOT rolreplication"
	"  UNION ALL"
	"  SELECT 7, format('SELECT freshet.grant_applier_privileges(%L)', quote_ident($1)),"
	"         'the applier calls the engine', false"
	"   WHERE $3 AND $1 IS NOT NULL"
	"  UNION ALL"
	"  SELECT 7, format('GRANT CREATE ON DATABASE %I TO %I', current_database(), $1),"
	"         'the applier maintains a publication', false"
	"   WHERE NOT $3 AND NOT has_database_privilege($1, current_database(), 'CREATE')"
	") steps (step, statement, reason, needs_restart) ORDER BY step";

static const char *const preconditions_query =
	"SELECT CASE WHEN NOT current_setting('is_superuser')::boolean"
	"            THEN 'permission denied to change the server''s settings. Run setup as a superuser'"
	"            WHEN $2 AND NOT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'freshet')"
	"            THEN 'Freshet is not installed on the server. Run \"make install\" there, "
	"or pass --source if the stream tables are on another server'"
	"            WHEN $1::name NOT IN (SELECT rolname FROM pg_roles)"
	"            THEN format('role \"%s\" does not exist. Create it first', $1) END";

static const char *const foreign_servers_query =
	"SELECT coalesce(string_agg(format(E'-- If foreign server %I has sources, run \"freshet setup --source\" there.\\n', srvname), ''), '')"
	"  FROM pg_foreign_server JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw"
	" WHERE fdwhandler::regproc::text ~ 'postgres_fdw_handler'";

/* Fails unless the user is a superuser, and the extension and the role exist if they are needed. */
static bool
check_preconditions(PGconn *connection, const Arguments *arguments)
{
	char *error =
		consume_value(run_query(connection, preconditions_query,
	                            QUERY_PARAMS(arguments->role, arguments->is_source ? "f" : "t")));
	bool ok = error != NULL && (*error == '\0' || set_failure("%s", error));

	free(error);
	return ok;
}

/* Prints a reminder to run setup on each postgres_fdw server. Returns false on failure. */
static bool
print_foreign_server_hints(PGconn *connection)
{
	char *lines = consume_value(run_query(connection, foreign_servers_query, NO_QUERY_PARAMS));
	bool is_printed = lines != NULL && fputs(lines, stdout) >= 0;

	free(lines);
	return is_printed;
}

/*
 * Prints each statement in `steps` and, unless dry_run, runs them and reloads the configuration.
 * Returns false on failure.
 */
static bool
run_setup_steps(PGconn *connection, const PGresult *steps, bool dry_run)
{
	bool needs_restart = false;

	for (int i = 0; i < PQntuples(steps); i++)
	{
		printf("%s;  -- %s\n", PQgetvalue(steps, i, STEP_STATEMENT),
		       PQgetvalue(steps, i, STEP_REASON));
		fflush(stdout);
		if (!dry_run && !execute_command(connection, "%s", PQgetvalue(steps, i, STEP_STATEMENT)))
			return false;
		needs_restart |= *PQgetvalue(steps, i, STEP_NEEDS_RESTART) == 't';
	}
	if (dry_run)
		printf("-- Nothing was changed.%s\n", needs_restart ? " These would need a restart." : "");
	else if (!execute_command(connection, "SELECT pg_reload_conf()"))
		return false;
	else if (needs_restart)
		printf("-- Now restart the server, and then start \"freshet run\".\n");
	else
		printf("-- The server is ready for \"freshet run\".\n");
	return true;
}

int
run_setup(const Arguments *arguments)
{
	PGconn *connection = open_connection(arguments->conninfo, PURPOSE_COMMAND);
	PGresult *steps = NULL;
	bool ok;

	if (connection != NULL && check_preconditions(connection, arguments))
		steps = run_query(connection, setup_steps_query,
		                  QUERY_PARAMS(arguments->role, arguments->is_target ? "f" : "t",
		                               arguments->is_source ? "f" : "t"));
	ok = steps != NULL && run_setup_steps(connection, steps, arguments->dry_run) &&
	     (arguments->is_source || print_foreign_server_hints(connection));
	if (!ok)
		pg_log_error("%s", last_failure.message);
	PQclear(steps);
	close_connection(&connection);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
