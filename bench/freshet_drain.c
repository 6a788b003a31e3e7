/*
 * Usage: freshet_drain CONNINFO START_REPLICATION_COMMAND END_POSITION
 *
 * Reads a replication slot until the server has passed END_POSITION, an LSN in decimal, and prints
 * the number of messages and their total size. It confirms no LSN, so the slot can be read again.
 * pg_recvlogical would add two writes per message, and so favour plugins that send few messages.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <libpq-fe.h>

/* Size of the XLogData header: a message type byte, two LSNs and a timestamp. */
#define DATA_HEADER_BYTES 25

/* Returns the server's end-of-WAL LSN from a primary keepalive message. */
static uint64_t
parse_keepalive_lsn(const char *message)
{
	uint64_t lsn = 0;

	for (int i = 1; i <= 8; i++)
		lsn = lsn << 8 | (unsigned char) message[i];
	return lsn;
}

/*
 * Reads until a keepalive reports end_lsn or later, and prints the totals. Returns an exit status.
 */
static int
drain_slot(PGconn *connection, uint64_t end_lsn)
{
	uint64_t message_count = 0;
	uint64_t byte_count = 0;
	uint64_t lsn = 0;

	while (lsn < end_lsn)
	{
		char *message;
		int length = PQgetCopyData(connection, &message, 0);

		if (length <= 0)
		{
			PQclear(PQgetResult(connection));
			return EXIT_FAILURE;
		}
		if (message[0] == 'k')
			lsn = parse_keepalive_lsn(message);
		else
		{
			message_count++;
			byte_count += length - DATA_HEADER_BYTES;
		}
		PQfreemem(message);
	}
	printf("%" PRIu64 " %" PRIu64 "\n", message_count, byte_count);
	return EXIT_SUCCESS;
}

int
main(int argc, char **argv)
{
	PGconn *connection;
	PGresult *result;
	int status = EXIT_FAILURE;

	if (argc != 4)
	{
		fprintf(stderr, "usage: %s CONNINFO START_REPLICATION_COMMAND END_POSITION\n", argv[0]);
		return EXIT_FAILURE;
	}
	connection = PQconnectdb(argv[1]);
	result = PQexec(connection, argv[2]);
	if (PQresultStatus(result) == PGRES_COPY_BOTH)
		status = drain_slot(connection, strtoull(argv[3], NULL, 10));
	if (status != EXIT_SUCCESS)
		fprintf(stderr, "%s: %s", argv[0], PQerrorMessage(connection));
	PQclear(result);
	PQfinish(connection);
	return status;
}
