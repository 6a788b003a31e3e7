/*
 * Runs each user mapping's catalog poll and passes changes to the engine. The query is built in
 * sql/sources/remote/catalog_poll.sql.
 */
#include "postgres_fe.h"

#include "applier/remote/mapping_connection.h"
#include "applier/remote/remote_catalog.h"

/* A smart shutdown waits for every connection, so connections are replaced at this age. */
#define MAX_CONNECTION_AGE (30 * SECOND)
#define RECONNECT_DELAY (2 * SECOND)
#define MIN_VISIBILITY_DELAY (2 * MILLISECOND)

/* Runs mapping->poll_statement, reconnecting first if necessary. Returns its one row, or NULL. */
static PGresult *
run_poll_query(MappingConnection *mapping)
{
	const char *digest = mapping->digest;
	PGresult *result;

	if (mapping->connection == NULL || get_monotonic_time() >= mapping->reconnect_time)
	{
		close_connection(&mapping->connection);
		mapping->connection = open_mapping_connection(mapping, mapping->conninfo, PURPOSE_POLL);
		mapping->reconnect_time = get_monotonic_time() + MAX_CONNECTION_AGE;
		if (mapping->connection == NULL ||
		    !consume_result(wait_for_result(mapping->connection,
		                                    PQsendPrepare(mapping->connection, "catalog_poll",
		                                                  mapping->poll_statement, 0, NULL),
		                                    POLL_TIMEOUT)))
			return NULL;
	}
	result = wait_for_result(
		mapping->connection,
		PQsendQueryPrepared(mapping->connection, "catalog_poll", 1, &digest, NULL, NULL, 0),
		POLL_TIMEOUT);
	if (result == NULL || (PQntuples(result) == 1 && PQnfields(result) == POLL_COLUMN_COUNT))
		return result;
	PQclear(result);
	set_failure("catalog poll returned an unexpected result: expected 1 row with %d columns",
	            POLL_COLUMN_COUNT);
	return NULL;
}

/* Stores in the engine either catalog_json or, if `mapping` could not be polled, `error`. */
static bool
store_remote_catalog(const Receiver *receiver, const MappingConnection *mapping,
                     const char *catalog_json, const char *error)
{
	return consume_result(
		call_engine("SELECT freshet.store_remote_catalog($1, $2, $3, $4)",
	                QUERY_PARAMS(receiver->source_db_text, mapping->name, catalog_json, error)));
}

/*
 * A failed poll is stored too, so that the engine stops relying on the privileges that the mapping
 * had when it last connected.
 */
bool
poll_mapping(Receiver *receiver, MappingConnection *mapping, bool *has_changes)
{
	RemoteState *remote = receiver->remote;
	PGresult *result;
	bool is_stored;

	if (mapping->conninfo == NULL ||
	    (mapping->connection == NULL && get_monotonic_time() < mapping->reconnect_time))
		return true;
	result = run_poll_query(mapping);
	if (result == NULL)
	{
		char *error = psprintf("could not connect with the user mapping: %s", last_failure.message);

		close_connection(&mapping->connection);
		mapping->reconnect_time = get_monotonic_time() + RECONNECT_DELAY;
		mapping->digest[0] = '\0';
		*has_changes = true;
		is_stored = remote->poll_result != NULL && mapping != get_streaming_mapping(receiver) &&
		            store_remote_catalog(receiver, mapping, NULL, error);
		free(error);
		return is_stored;
	}

	*has_changes |= !PQgetisnull(result, 0, POLL_CATALOG);
	is_stored = PQgetisnull(result, 0, POLL_CATALOG) ||
	            store_remote_catalog(receiver, mapping, PQgetvalue(result, 0, POLL_CATALOG), NULL);
	strlcpy(mapping->digest, PQgetvalue(result, 0, POLL_DIGEST), sizeof(mapping->digest));
	if (mapping != get_streaming_mapping(receiver))
		return consume_result(result) && is_stored;
	PQclear(remote->poll_result);
	remote->poll_result = result;
	return is_stored;
}

bool
apply_remote_catalog(Receiver *receiver)
{
	char *config_hash;

	lock_engine_connection();
	config_hash = consume_value(call_engine("SELECT freshet.apply_remote_catalog($1)",
	                                        QUERY_PARAMS(receiver->source_db_text)));
	if (config_hash != NULL)
		receiver->target_config_hash = strtou64(config_hash, NULL, 10);
	unlock_engine_connection();
	wake_thread(receiver->main_wakeup_pipe);
	free(config_hash);
	return config_hash != NULL;
}

/* Returns true if all `xids` are visible in `snapshot`, whose format is xmin:xmax:xip,xip,... */
static bool
are_xids_visible(const char *snapshot, const StringInfoData *xids)
{
	const uint32 *first = (const uint32 *) xids->data;
	char *next = strchr(snapshot, ':');

	for (bool is_xmax = true; next != NULL && *next != '\0' && next[1] != '\0'; is_xmax = false)
	{
		uint32 snapshot_xid = (uint32) strtou64(next + 1, &next, 10);

		for (const uint32 *xid = first; xid < first + xids->len / sizeof(uint32); xid++)
			if (is_xmax ? (int32) (*xid - snapshot_xid) >= 0 : *xid == snapshot_xid)
				return false;
	}
	return true;
}

/* A commit can be decoded before it is visible, as when it waits for a synchronous standby. */
bool
poll_remote_catalog(Receiver *receiver, const StringInfoData *xids)
{
	RemoteState *remote = receiver->remote;
	bool has_changes = false;
	int64 start_time;

	for (int64 delay = MIN_VISIBILITY_DELAY;; delay = Min(2 * delay, SECOND))
	{
		start_time = get_monotonic_time();
		if (!poll_mapping(receiver, get_streaming_mapping(receiver), &has_changes))
			return false;
		if (xids == NULL || is_receiver_outdated(receiver) ||
		    are_xids_visible(PQgetvalue(remote->poll_result, 0, POLL_SNAPSHOT), xids))
			break;
		wait_for_receiver_event(receiver, -1, 0);
		pg_usleep(delay);
	}
	for (int i = 0; i < remote->mapping_count; i++)
		if (i != remote->streaming_index &&
		    !poll_mapping(receiver, &remote->mappings[i], &has_changes))
			return false;
	remote->poll_duration = get_monotonic_time() - start_time;
	if (has_changes)
		remote->next_publication_check_time = 0;
	return !has_changes || apply_remote_catalog(receiver);
}
