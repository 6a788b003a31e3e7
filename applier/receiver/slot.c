/*
 * Finds, creates and drops replication slots, and starts streaming at the engine's stored position.
 */
#include "postgres_fe.h"

#include "applier/receiver/slot.h"
#include "applier/remote/mapping_connection.h"
#include "applier/remote/publication.h"

#define PGOUTPUT "pgoutput"

/* The columns of IDENTIFY_SYSTEM. */
enum
{
	IDENTIFY_SYSTEM_ID,
	IDENTIFY_TIMELINE,
	IDENTIFY_END_OF_WAL,
	IDENTIFY_DATABASE
};

/* The properties of a replication slot and of its server. */
typedef struct SlotInfo
{
	char plugin[NAMEDATALEN]; /* empty if there is no slot */
	XLogRecPtr confirmed_lsn;
	bool is_new;                  /* created by this call of open_source_stream */
	char system[4 * NAMEDATALEN]; /* system identifier, timeline and database */
	XLogRecPtr end_of_wal;
} SlotInfo;

bool
drop_slot_if_exists(PGconn *connection, const char *name)
{
	return execute_command(
		connection,
		"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '%s'",
		name);
}

bool
drop_receiver_slot(Receiver *receiver)
{
	if (receiver->source_db == LOCAL_SOURCE_DB)
		return consume_result(call_engine("SELECT freshet.drop_slot()", NO_QUERY_PARAMS));
	return drop_slot_if_exists(get_streaming_mapping(receiver)->connection, receiver->slot_name);
}

bool
drop_remote_slot(const char *conninfo, const char *name)
{
	PGconn *connection = open_connection(conninfo, PURPOSE_POLL);
	bool is_dropped = connection != NULL &&
	                  (drop_slot_if_exists(connection, name) || set_failure_kind(FAILURE_STREAM));

	if (is_dropped &&
	    !execute_command(connection,
	                     "SET client_min_messages = warning; DROP PUBLICATION IF EXISTS %s", name))
		log_message(PG_LOG_WARNING, "could not drop remote publication \"%s\": %s", name,
		            last_failure.message);
	close_connection(&connection);
	return is_dropped;
}

/* Sets slot->system and slot->end_of_wal from IDENTIFY_SYSTEM. Returns false on failure. */
static bool
identify_system(PGconn *connection, SlotInfo *slot)
{
	PGresult *result = run_query(connection, "IDENTIFY_SYSTEM", NO_QUERY_PARAMS);

	if (result != NULL && PQntuples(result) == 1 && PQnfields(result) > IDENTIFY_DATABASE)
	{
		snprintf(slot->system, sizeof(slot->system), "%s %s %s",
		         PQgetvalue(result, 0, IDENTIFY_SYSTEM_ID),
		         PQgetvalue(result, 0, IDENTIFY_TIMELINE),
		         PQgetvalue(result, 0, IDENTIFY_DATABASE));
		slot->end_of_wal = parse_lsn(PQgetvalue(result, 0, IDENTIFY_END_OF_WAL));
	}
	return consume_result(result);
}

/*
 * Sets slot->plugin and slot->confirmed_lsn if the receiver's slot exists. Returns false on
 * failure. An invalidated slot is dropped and counts as a failure, so that the retry checks the
 * server's settings first.
 */
static bool
find_slot(Receiver *receiver, SlotInfo *slot)
{
	PGconn *connection = receiver->stream.connection;
	char *statement = psprintf("SELECT plugin, confirmed_flush_lsn, wal_status = 'lost'"
	                           " OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL"
	                           " OR to_jsonb(s) -> 'conflicting' = 'true'"
	                           " FROM pg_replication_slots s WHERE slot_name = '%s'",
	                           receiver->slot_name);
	PGresult *result = run_query(connection, statement, NO_QUERY_PARAMS);
	bool is_lost = PQntuples(result) == 1 && *PQgetvalue(result, 0, 2) == 't';

	free(statement);
	if (PQntuples(result) == 1)
	{
		strlcpy(slot->plugin, PQgetvalue(result, 0, 0), sizeof(slot->plugin));
		slot->confirmed_lsn = parse_lsn(PQgetvalue(result, 0, 1));
	}
	return consume_result(result) &&
	       (!is_lost ||
	        (drop_slot_if_exists(connection, receiver->slot_name) &&
	         set_failure("replication slot \"%s\" was invalidated and will be recreated",
	                     receiver->slot_name)));
}

/* Records in the engine which transaction blocks the creation of a remote slot. */
static void
report_slot_wait(void *context)
{
	Receiver *receiver = context;
	char *statement = consume_value(
		call_engine("SELECT freshet.format_blocker_query($1)",
	                QUERY_PARAMS(NUMBER_TEXT(PQbackendPID(receiver->stream.connection)))));
	char *blocker = statement != NULL
	                    ? consume_value(run_query(get_streaming_mapping(receiver)->connection,
	                                              statement, NO_QUERY_PARAMS))
	                    : NULL;

	if (blocker != NULL && *blocker != '\0')
	{
		receiver->has_reported_recovery = false;
		consume_result(
			call_engine("SELECT freshet.record_failure($1, format('the creation of replication slot"
		                " %s waits for %s', $2::text, $3::text), 'connection', NULL)",
		                QUERY_PARAMS(receiver->source_db_text, receiver->slot_name, blocker)));
	}
	free(statement);
	free(blocker);
}

/*
 * Creates the receiver's slot for `plugin` and fills in `slot`. Waits are reported only for a
 * remote slot, since the status views can inspect local ones. Returns false on failure.
 */
static bool
create_slot(Receiver *receiver, SlotInfo *slot, const char *plugin)
{
	bool is_local = receiver->source_db == LOCAL_SOURCE_DB;

	slot->is_new = create_replication_slot(&receiver->stream, receiver->slot_name, plugin, false,
	                                       is_local, is_local ? NULL : report_slot_wait, receiver);
	if (slot->is_new)
		log_message(PG_LOG_INFO, "%screated replication slot \"%s\" with output plugin \"%s\"",
		            receiver->log_prefix, receiver->slot_name, plugin);
	return slot->is_new && find_slot(receiver, slot);
}

/* Returns a hash of the catalog rows that decoding reads for the publication. NULL on error. */
static char *
hash_remote_catalog(const Receiver *receiver)
{
	return consume_value(run_query(
		get_streaming_mapping(receiver)->connection,
		"WITH publication AS (SELECT xmin, * FROM pg_publication WHERE pubname = $1),"
		" member AS (SELECT r.xmin, prrelid FROM pg_publication_rel r JOIN publication p ON p.oid = prpubid),"
		" relation AS (SELECT xmin, oid FROM pg_class WHERE relpersistence = 'p' AND oid >= 16384"
		"     AND (oid IN (SELECT prrelid FROM member) OR (SELECT puballtables FROM publication)"
		"          OR reltype IN (SELECT refobjid FROM pg_depend WHERE classid = 'pg_class'::regclass"
		"                         AND refclassid = 'pg_type'::regclass) OR relkind = 'c'))"
		" SELECT sum(hashtextextended(xmin::text, 0)) FROM ("
		"     SELECT xmin FROM publication UNION ALL SELECT xmin FROM member"
		"     UNION ALL SELECT xmin FROM relation UNION ALL SELECT xmin FROM pg_enum"
		"     UNION ALL SELECT a.xmin FROM pg_attribute a JOIN relation r ON r.oid = attrelid"
		"     UNION ALL SELECT i.xmin FROM pg_index i JOIN relation r ON r.oid = indrelid) version",
		QUERY_PARAMS(receiver->slot_name)));
}

/*
 * Like create_slot, but drops the slot and fails if the catalog changed meanwhile. A slot can miss
 * DDL that commits during its creation, and would decode rows with the old columns.
 */
static bool
create_remote_slot(Receiver *receiver, SlotInfo *slot, const char *plugin)
{
	char *hash_before = hash_remote_catalog(receiver);
	char *hash_after = hash_before != NULL && create_slot(receiver, slot, plugin)
	                       ? hash_remote_catalog(receiver)
	                       : NULL;
	bool is_valid = hash_after != NULL && strcmp(hash_before, hash_after) == 0;

	if (hash_after != NULL && !is_valid &&
	    drop_slot_if_exists(receiver->stream.connection, receiver->slot_name))
		set_failure("replication slot \"%s\" will be recreated because a published table was "
		            "altered during its creation",
		            receiver->slot_name);
	free(hash_before);
	free(hash_after);
	return is_valid;
}

/*
 * Drops a slot that is ahead of receiver->stored_lsn. No stream has started from it, so the applier
 * may have stopped before create_remote_slot verified it. Returns false on failure.
 */
static bool
drop_unverified_slot(Receiver *receiver, SlotInfo *slot)
{
	if (slot->plugin[0] == '\0' || slot->confirmed_lsn <= receiver->stored_lsn)
		return true;
	slot->plugin[0] = '\0';
	return drop_slot_if_exists(receiver->stream.connection, receiver->slot_name);
}

/*
 * Records the server's identity, the streaming mapping and `plugin` (which may be NULL) in the
 * engine, before a remote slot is created. Returns false on failure.
 */
static bool
prepare_source_database(Receiver *receiver, const SlotInfo *slot, const char *plugin)
{
	const char *conninfo = get_streaming_mapping(receiver)->conninfo;

	/* The foreign server now points to another system, so nothing else would drop the old slot. */
	if (receiver->last_conninfo != NULL && strcmp(receiver->last_conninfo, conninfo) != 0 &&
	    receiver->last_system != NULL && strcmp(receiver->last_system, slot->system) != 0 &&
	    !drop_remote_slot(receiver->last_conninfo, receiver->slot_name))
		log_message(PG_LOG_WARNING,
		            "%scould not drop replication slot \"%s\" at the server's previous address: %s",
		            receiver->log_prefix, receiver->slot_name, last_failure.message);
	free(receiver->last_conninfo);
	receiver->last_conninfo = pg_strdup(conninfo);
	free(receiver->last_system);
	receiver->last_system = pg_strdup(slot->system);
	return consume_result(call_engine("SELECT freshet.prepare_source_database($1, $2, $3, $4)",
	                                  QUERY_PARAMS(receiver->source_db_text, slot->system,
	                                               get_streaming_mapping(receiver)->name, plugin)));
}

/*
 * Finds or creates the remote slot, falling back to pgoutput, and maintains the publication.
 * pgoutput fails on WAL older than its publication, so its slot is created last. Returns false on
 * failure.
 */
static bool
ensure_remote_slot(Receiver *receiver, SlotInfo *slot)
{
	if (!prepare_source_database(receiver, slot, NULL) || !find_slot(receiver, slot) ||
	    !drop_unverified_slot(receiver, slot))
		return false;
	/* Fall back if the plugin is missing, not allowed, or built for another version. */
	if (slot->plugin[0] == '\0' && !create_remote_slot(receiver, slot, DECODER_NAME) &&
	    !has_sqlstate(&last_failure, "58P01 42 0A 22 XX"))
		return false;
	if (!prepare_source_database(receiver, slot,
	                             slot->plugin[0] != '\0' ? slot->plugin : PGOUTPUT) ||
	    !maintain_publication(receiver, strcmp(slot->plugin, DECODER_NAME) != 0))
		return false;
	return slot->plugin[0] != '\0' || create_remote_slot(receiver, slot, PGOUTPUT);
}

/* Returns the malloc'd option list for START_REPLICATION. */
static char *
format_plugin_options(const Receiver *receiver)
{
	bool is_local = receiver->source_db == LOCAL_SOURCE_DB;
	/*
	 * Convert text in the engine, where an error stops one table, not in the plugin, where it would
	 * stop all.
	 */
	bool is_utf8 =
		strcmp(PQparameterStatus(receiver->stream.connection, "server_encoding"), "UTF8") == 0;

	if (receiver->translator != NULL)
		return psprintf("proto_version '1', publication_names '%s', messages 'true'",
		                receiver->slot_name);
	return psprintf("format '%d', fragments, %spublication '%s', %s%s%s%s", WIRE_FORMAT,
	                is_utf8 ? "" : "server_encoding, ", is_local ? "freshet" : receiver->slot_name,
	                is_local
	                    ? "commit_time, all_xids, columns_table 'freshet.column_filter_storage'"
	                    : "as_text",
	                *receiver->column_filter ? ", columns '" : "", receiver->column_filter,
	                *receiver->column_filter ? "'" : "");
}

/*
 * Fails if the slot is ahead of applied_lsn. Another session can advance it until the stream
 * acquires it, and the server would then skip changes silently.
 */
static bool
check_slot_not_advanced(Receiver *receiver)
{
	const char *statement =
		"SELECT confirmed_flush_lsn <= $2 FROM pg_replication_slots WHERE slot_name = $1";
	char *is_contiguous = consume_value(
		receiver->source_db == LOCAL_SOURCE_DB
			? call_engine(statement,
	                      QUERY_PARAMS(receiver->slot_name, LSN_TEXT(receiver->applied_lsn)))
			: run_query(get_streaming_mapping(receiver)->connection, statement,
	                    QUERY_PARAMS(receiver->slot_name, LSN_TEXT(receiver->applied_lsn))));
	bool ok =
		is_contiguous != NULL &&
		(*is_contiguous == 't' ||
	     set_failure(
			 "replication slot \"%s\" was advanced by another session before streaming started",
			 receiver->slot_name));

	free(is_contiguous);
	return ok;
}

/* Starts replication at the LSN that freshet.resume_stream returns. Returns false on failure. */
static bool
start_stream(Receiver *receiver, const SlotInfo *slot)
{
	char *text = consume_value(
		call_engine("SELECT freshet.resume_stream($1, $2, $3, $4, $5)",
	                QUERY_PARAMS(receiver->source_db_text, slot->system, slot->is_new ? "t" : "f",
	                             LSN_TEXT(slot->confirmed_lsn), LSN_TEXT(slot->end_of_wal))));
	bool is_started;

	if (text == NULL)
		return false;
	receiver->applied_lsn = parse_lsn(text);
	free(text);
	wake_thread(receiver->main_wakeup_pipe);
	reset_receive_buffer(&receiver->buffer, receiver->applied_lsn);
	if (strcmp(slot->plugin, PGOUTPUT) == 0)
		receiver->translator = create_translator(&receiver->buffer);
	text = format_plugin_options(receiver);
	is_started =
		start_replication(&receiver->stream, receiver->slot_name, receiver->applied_lsn, text);
	free(text);

	/* libpq may have buffered messages along with the reply, and poll() would not report those. */
	return is_started && receive_messages(receiver) && check_slot_not_advanced(receiver);
}

bool
open_source_stream(Receiver *receiver)
{
	SlotInfo slot = {0};

	if (!(receiver->source_db == LOCAL_SOURCE_DB
	          ? connect_stream(&receiver->stream, receiver->target_conninfo)
	          : connect_remote_stream(receiver)) ||
	    !identify_system(receiver->stream.connection, &slot))
		return false;
	if (receiver->source_db != LOCAL_SOURCE_DB)
		return ensure_remote_slot(receiver, &slot) && start_stream(receiver, &slot);
	return find_slot(receiver, &slot) &&
	       (slot.plugin[0] != '\0' || create_slot(receiver, &slot, DECODER_NAME)) &&
	       start_stream(receiver, &slot);
}
