/* Runs the DDL that freshet.get_publication_ddl returns, and reports the outcome to the engine. */
#include "postgres_fe.h"

#include "applier/remote/publication.h"
#include "applier/remote/remote_catalog.h"

#define DDL_RETRY_DELAY (10 * SECOND)
#define MAX_DDL_STATEMENTS 4

/*
 * Runs the statement in `ddl`, a row of freshet.get_publication_ddl. Returns NULL if it succeeded
 * or none is needed, and otherwise a malloc'd error message that includes the remedy.
 */
static char *
run_publication_ddl(Receiver *receiver, const PGresult *ddl)
{
	if (PQgetisnull(ddl, 0, 0))
		return PQgetisnull(ddl, 0, 1) ? NULL
		                              : psprintf("publication \"%s\" was dropped. %s",
		                                         receiver->slot_name, PQgetvalue(ddl, 0, 1));
	if (execute_command(get_streaming_mapping(receiver)->connection, "%s", PQgetvalue(ddl, 0, 0)))
		return NULL;
	return psprintf("could not create or alter publication \"%s\": %s. %s", receiver->slot_name,
	                last_failure.message, PQgetvalue(ddl, 0, 1));
}

bool
maintain_publication(Receiver *receiver, bool needs_publication)
{
	bool ok = true, has_more = true, is_missing = false;
	char *error = NULL;

	for (int i = 0; ok && has_more && i < MAX_DDL_STATEMENTS; i++)
	{
		PGresult *ddl = call_engine("SELECT * FROM freshet.get_publication_ddl($1)",
		                            QUERY_PARAMS(receiver->source_db_text));

		if (ddl == NULL)
			return false;
		error = run_publication_ddl(receiver, ddl);
		has_more = error == NULL && !PQgetisnull(ddl, 0, 0);
		is_missing = error != NULL && *PQgetvalue(ddl, 0, 2) == 't';
		PQclear(ddl);
		ok = !has_more || poll_remote_catalog(receiver, NULL);
	}
	receiver->remote->next_publication_check_time =
		error != NULL ? get_monotonic_time() + DDL_RETRY_DELAY : NO_TIMEOUT;
	ok = ok &&
	     consume_result(call_engine("SELECT freshet.record_publication_error($1, $2)",
	                                QUERY_PARAMS(receiver->source_db_text, error))) &&
	     apply_remote_catalog(receiver) &&
	     (!(is_missing && needs_publication) || set_failure("%s", error) ||
	      set_failure_kind(FAILURE_CONFIG));
	free(error);
	return ok;
}
