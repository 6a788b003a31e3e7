/* Polls the catalog of a remote source database, which has no event triggers to report DDL. */
#ifndef FRESHET_APPLIER_REMOTE_CATALOG_H
#define FRESHET_APPLIER_REMOTE_CATALOG_H

#include "applier/remote/remote_state.h"

/* The columns of a poll result. POLL_CATALOG is NULL if the digest has not changed. */
enum
{
	POLL_DIGEST,
	POLL_CATALOG,
	POLL_SNAPSHOT,
	POLL_END_OF_WAL,
	POLL_SLOT_LAG,
	POLL_RETAINED_WAL,
	POLL_COLUMN_COUNT
};

/*
 * Polls through `mapping`, unless it is unusable or waiting to reconnect, and stores a changed
 * catalog in the engine. Sets *has_changes if it changed or the poll failed. Returns false if the
 * engine call fails, or if the poll fails for the streaming mapping or before any has succeeded.
 */
extern bool poll_mapping(Receiver *receiver, MappingConnection *mapping, bool *has_changes);

/*
 * Makes the engine act on the stored catalog, updates receiver->target_config_hash, and wakes the
 * main thread. Returns false on failure.
 */
extern bool apply_remote_catalog(Receiver *receiver);

/*
 * Polls through every mapping and applies any catalog change. Unless `xids` is NULL, it first
 * repeats the poll until those transactions are visible or the receiver is outdated. Returns false
 * on failure.
 */
extern bool poll_remote_catalog(Receiver *receiver, const StringInfoData *xids);

#endif
