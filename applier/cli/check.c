/* freshet check: prints the findings of freshet.health_check, and fails if one is an error. */
#include "postgres_fe.h"

#include "applier/cli/check.h"
#include "applier/util/connection.h"

/* The columns of freshet.health_check. */
enum
{
	FINDING_CHECK_NAME,
	FINDING_SEVERITY,
	FINDING_DETAIL,
	FINDING_FIX
};

/* Returns findings, in the same columns, only if the extension is not installed. */
static const char *const missing_extension_query =
	"SELECT 'extension', 'error', 'extension \"freshet\" is not installed in this database',"
	"       'Run \"freshet setup\".'"
	" WHERE NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'freshet')"
	" UNION ALL "
	"SELECT 'slot_unused', 'error', format('replication slot \"%s\" is inactive and retains WAL', slot_name),"
	"       format('If no stream table elsewhere needs it, run: SELECT pg_drop_replication_slot(%L)', slot_name)"
	"  FROM pg_replication_slots"
	" WHERE slot_name ~ '^freshet_' AND NOT active AND database = current_database()"
	"   AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'freshet')";

int
run_check(const Arguments *arguments)
{
	PGconn *connection = open_connection(arguments->conninfo, PURPOSE_COMMAND);
	PGresult *findings =
		connection != NULL ? run_query(connection, missing_extension_query, NO_QUERY_PARAMS) : NULL;
	bool has_error = false;

	if (findings != NULL && PQntuples(findings) == 0)
	{
		PQclear(findings);
		findings = run_query(connection, "SELECT * FROM freshet.health_check()", NO_QUERY_PARAMS);
	}
	if (findings == NULL)
		pg_log_error("%s", last_failure.message);
	else if (PQntuples(findings) == 0)
		printf("No problems found.\n");
	for (int i = 0; i < PQntuples(findings); i++)
	{
		printf("%s: %s: %s\n    %s\n", PQgetvalue(findings, i, FINDING_SEVERITY),
		       PQgetvalue(findings, i, FINDING_CHECK_NAME), PQgetvalue(findings, i, FINDING_DETAIL),
		       PQgetvalue(findings, i, FINDING_FIX));
		has_error |= strcmp(PQgetvalue(findings, i, FINDING_SEVERITY), "error") == 0;
	}
	close_connection(&connection);
	return consume_result(findings) && !has_error ? EXIT_SUCCESS : EXIT_FAILURE;
}
