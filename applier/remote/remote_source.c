/* Creates and frees receiver->remote, and collects the remote server's health statistics. */
#include "postgres_fe.h"

#include "applier/remote/lsn_map.h"
#include "applier/remote/remote_catalog.h"
#include "applier/remote/remote_source.h"

#define HEALTH_STATS_INTERVAL (30 * SECOND)

/* The columns of freshet.list_mapping_connections. */
enum
{
	MAPPING_NAME,
	MAPPING_CONNINFO,
	MAPPING_NEEDS_PASSWORD,
	MAPPING_ERROR,
	MAPPING_REPLICA_CONNINFO,
	MAPPING_POLL_STATEMENT
};

/*
 * The first mapping that connects acts as the streaming mapping until connect_remote_stream runs.
 */
bool
open_remote_source(Receiver *receiver)
{
	RemoteState *remote = receiver->remote = palloc0(sizeof(RemoteState));
	bool has_changes = false;

	remote->mapping_list = call_engine("SELECT * FROM freshet.list_mapping_connections($1)",
	                                   QUERY_PARAMS(receiver->source_db_text));
	if (remote->mapping_list == NULL)
		return false;
	remote->mapping_count = PQntuples(remote->mapping_list);
	remote->mappings = palloc0(remote->mapping_count * sizeof(MappingConnection));
	for (int i = 0; i < remote->mapping_count; i++)
		remote->mappings[i] = (MappingConnection){
			get_value_or_null(remote->mapping_list, i, MAPPING_NAME),
			get_value_or_null(remote->mapping_list, i, MAPPING_CONNINFO),
			get_value_or_null(remote->mapping_list, i, MAPPING_REPLICA_CONNINFO),
			get_value_or_null(remote->mapping_list, i, MAPPING_POLL_STATEMENT),
			*PQgetvalue(remote->mapping_list, i, MAPPING_NEEDS_PASSWORD) == 't'};

	/* Preset the failure for the case that no mapping is usable. */
	set_failure("%s", remote->mapping_count > 0 ? PQgetvalue(remote->mapping_list, 0, MAPPING_ERROR)
	                                            : "no stream table reads from this server");
	set_failure_kind(FAILURE_CONFIG);
	for (; remote->streaming_index < remote->mapping_count; remote->streaming_index++)
		if (poll_mapping(receiver, get_streaming_mapping(receiver), &has_changes) &&
		    remote->poll_result != NULL)
		{
			for (int i = 0; i < remote->streaming_index; i++)
				remote->mappings[i].reconnect_time = 0;
			return poll_remote_catalog(receiver, NULL) && apply_remote_catalog(receiver);
		}
	return false;
}

bool
run_remote_heartbeat(Receiver *receiver, XLogRecPtr *end_of_wal)
{
	RemoteState *remote = receiver->remote;
	int64 time = get_monotonic_time();
	char *health_stats = NULL;
	bool ok;

	if (!poll_remote_catalog(receiver, NULL))
		return false;
	*end_of_wal = parse_lsn(PQgetvalue(remote->poll_result, 0, POLL_END_OF_WAL));
	if (remote->lsn_map_length < LSN_MAP_CAPACITY / 2)
		append_lsn_mapping(remote, (LsnMapping){*end_of_wal, .time = time});
	if (get_monotonic_time() >= remote->next_health_stats_time)
	{
		char *statement =
			consume_value(call_engine("SELECT freshet.format_health_query()", NO_QUERY_PARAMS));

		health_stats = statement != NULL
		                   ? consume_value(run_query(get_streaming_mapping(receiver)->connection,
		                                             statement, NO_QUERY_PARAMS))
		                   : NULL;
		remote->next_health_stats_time = get_monotonic_time() + HEALTH_STATS_INTERVAL;
		free(statement);
		if (health_stats == NULL)
			return false;
	}
	ok = consume_result(call_engine(
		"SELECT freshet.record_health_stats($1, $2, $3, $4)",
		QUERY_PARAMS(receiver->source_db_text,
	                 get_value_or_null(remote->poll_result, 0, POLL_SLOT_LAG),
	                 get_value_or_null(remote->poll_result, 0, POLL_RETAINED_WAL), health_stats)));
	free(health_stats);
	return ok;
}

void
close_remote_source(Receiver *receiver)
{
	RemoteState *remote = receiver->remote;

	if (remote == NULL)
		return;
	end_remote_task(&remote->task);
	for (int i = 0; i < remote->mapping_count; i++)
		close_connection(&remote->mappings[i].connection);
	PQclear(remote->mapping_list);
	PQclear(remote->poll_result);
	free(remote->mappings);
	free(remote);
	receiver->remote = NULL;
}
