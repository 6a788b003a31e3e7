/* Connections to a remote source database under a user mapping. */
#ifndef FRESHET_APPLIER_MAPPING_CONNECTION_H
#define FRESHET_APPLIER_MAPPING_CONNECTION_H

#include "applier/remote/remote_state.h"

/*
 * Returns a connection to `conninfo`, or NULL on failure. If mapping->needs_password, the server
 * must have requested the password, as for postgres_fdw. Otherwise a user could be authenticated by
 * the applier's own address, certificate or files.
 */
extern PGconn *open_mapping_connection(const MappingConnection *mapping, const char *conninfo,
                                       ConnectionPurpose purpose);

/*
 * Connects receiver->stream under the first connected mapping that may open a replication
 * connection, and makes that the streaming mapping. Returns false if there is none.
 */
extern bool connect_remote_stream(Receiver *receiver);

#endif
