/*
 * freshet tail: prints every change in the database, one deleted (D) or inserted (I) row per line.
 */
#include "postgres_fe.h"

#include "applier/cli/tail.h"
#include "applier/stream/relations.h"
#include "applier/stream/replication.h"
#include "proto/rows_reader.h"

/*
 * Prints `text`, escaping quotes, backslashes and control characters, which could break the line or
 * be interpreted by the terminal.
 */
static void
print_text(const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (iscntrl((unsigned char) text[i]))
			printf("\\x%02x", (unsigned char) text[i]);
		else if (text[i] == '\\' || text[i] == '\'')
			printf("\\%c", text[i]);
		else
			putchar(text[i]);
}

/* Prints `prefix`, then `name` escaped. */
static void
print_name(const char *prefix, const char *name)
{
	fputs(prefix, stdout);
	print_text(name, strlen(name));
}

/* Prints `action`, then the qualified name of `relation`. */
static void
print_table(const char *action, const WireRelation *relation)
{
	print_name(action, relation->schema);
	print_name(".", relation->name);
}

/* Prints one line with `action`, the values in `row` and, for an UPDATE, the changed columns. */
static void
print_row(const char *action, const RowsReader *reader, const WireValue *row)
{
	const WireRelation *relation = reader->relation;
	const char *separator = " changed_cols: ";

	print_table(action, relation);
	for (size_t i = 0; i < relation->n_columns; i++)
	{
		if (!row[i].is_present)
			continue;
		print_name(" ", relation->columns[i]->name);
		fputs(row[i].isnull ? "=NULL" : "='", stdout);
		print_text(row[i].data, row[i].isnull ? 0 : row[i].length);
		fputs(row[i].isnull ? "" : "'", stdout);
	}
	for (size_t i = 0; reader->changed_cols != NULL && i < relation->n_columns; i++)
		if (is_mask_bit_set(reader->changed_cols, i))
		{
			print_name(separator, relation->columns[i]->name);
			separator = ", ";
		}
	putchar('\n');
}

/* Prints each change in `rows`. Returns false if it is malformed or its relation is unknown. */
static bool
print_rows(const RelationCache *relations, const WireRows *rows)
{
	const WireRelation *relation = find_relation(relations, rows->relation);
	RowsReader reader;

	if (relation == NULL)
		return false;
	begin_rows_reader(&reader, relation, rows);
	while (read_next_change(&reader))
	{
		if (reader.action != ACTION(I))
			print_row("D ", &reader, reader.d_row);
		if (reader.action != ACTION(D))
			print_row("I ", &reader, reader.i_row);
	}
	end_rows_reader(&reader);
	return !reader.is_malformed;
}

/* Prints a line with `action` for each of `oids` that is in `relations`. */
static void
print_tables(const RelationCache *relations, const char *action, const uint32 *oids, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (find_relation(relations, oids[i]) != NULL)
		{
			print_table(action, find_relation(relations, oids[i]));
			putchar('\n');
		}
}

/* A MessageCallback that prints one plugin message. `context` is a RelationCache. */
static bool
print_message(const char *bytes, int length, void *context)
{
	RelationCache *relations = context;
	WireMessage *message = freshet__message__unpack(&wire_allocator, length, (const uint8 *) bytes);
	bool is_valid = message != NULL;

	if (message != NULL)
	{
		for (size_t i = 0; i < message->n_relations; i++)
			cache_relation(relations, message->relations[i]);
		print_tables(relations, "TRUNCATE ", message->truncated, message->n_truncated);
		print_tables(relations, "REWRITE ", message->rewritten, message->n_rewritten);
		for (size_t i = 0; is_valid && i < message->n_rows; i++)
			is_valid = print_rows(relations, message->rows[i]);
		if (!message->continues &&
		    message->n_rows + message->n_truncated + message->n_rewritten > 0)
			printf("COMMIT %X/%X xid %u\n", LSN_FORMAT_ARGS(message->commit_lsn), message->xid);
		freshet__message__free_unpacked(message, &wire_allocator);
	}
	if (fflush(stdout) != 0)
		return set_failure("could not write to standard output: %m");
	return is_valid ||
	       set_failure("received a malformed message from output plugin \"%s\"", DECODER_NAME);
}

/*
 * Fails if synchronous_standby_names matches this connection, since commits would then wait for it.
 * freshet.check_server_config checks the same, but this command needs no extension.
 */
static bool
check_not_synchronous_standby(PGconn *connection)
{
	char *matches = consume_value(run_query(connection,
	                                        "SELECT current_setting('synchronous_standby_names')"
	                                        " ~* $$(^|[\\s,(\"])(\\*|freshet)($|[\\s,)\"])$$",
	                                        NO_QUERY_PARAMS));
	bool is_safe =
		matches != NULL &&
		(*matches == 'f' ||
	     set_failure("synchronous_standby_names would make this command a synchronous standby"));

	free(matches);
	return is_safe;
}

int
run_tail(const Arguments *arguments)
{
	static RelationCache relations;
	PGconn *settings_connection = open_connection(arguments->conninfo, PURPOSE_COMMAND);
	ReplicationStream stream = {0};
	char slot[NAMEDATALEN];
	bool ok = settings_connection != NULL && check_not_synchronous_standby(settings_connection) &&
	          connect_stream(&stream, arguments->conninfo);

	snprintf(slot, sizeof(slot), "freshet_tail_%d", PQbackendPID(stream.connection));
	ok = ok && create_replication_slot(&stream, slot, DECODER_NAME, true, false, NULL, NULL) &&
	     start_replication(&stream, slot, InvalidXLogRecPtr, "as_text");
	if (ok)
		pg_log_info("waiting for changes in database \"%s\"", PQdb(stream.connection));
	while (ok && read_stream(&stream, print_message, &relations))
	{
		confirm_stream_lsn(&stream, stream.sent_lsn);
		if (get_monotonic_time() >= stream.next_status_time)
			ok = check_not_synchronous_standby(settings_connection) && send_status_update(&stream);
		wait_hook(PQsocket(stream.connection), get_monotonic_time() + SECOND);
	}
	pg_log_error("%s", last_failure.message);
	close_connection(&stream.connection);
	close_connection(&settings_connection);
	return EXIT_FAILURE;
}
