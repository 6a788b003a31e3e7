/* Connects with a user mapping's credentials, and selects the mapping that streams. */
#include "postgres_fe.h"

#include "applier/remote/mapping_connection.h"

PGconn *
open_mapping_connection(const MappingConnection *mapping, const char *conninfo,
                        ConnectionPurpose purpose)
{
	PGconn *connection = open_connection(conninfo, purpose);

	if (connection != NULL && mapping->needs_password && !PQconnectionUsedPassword(connection))
	{
		set_failure("server did not request a password for user \"%s\", but non-superusers must "
		            "authenticate with one. Change the server's pg_hba.conf",
		            PQuser(connection));
		close_connection(&connection);
	}
	return connection;
}

bool
connect_remote_stream(Receiver *receiver)
{
	RemoteState *remote = receiver->remote;

	for (int i = 0; i < remote->mapping_count; i++)
		if (remote->mappings[i].connection != NULL &&
		    (receiver->stream = (ReplicationStream){open_mapping_connection(
				 &remote->mappings[i], remote->mappings[i].conninfo, PURPOSE_STREAM)})
		            .connection != NULL)
		{
			remote->streaming_index = i;
			return true;
		}
	return set_failure("could not open a replication connection with any user mapping: %s. "
	                   "Grant REPLICATION to the remote role of one of them",
	                   last_failure.message);
}
