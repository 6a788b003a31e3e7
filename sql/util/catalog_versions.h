/* Hashes of catalog row versions, and a counter that increases when those may have changed. */
#ifndef FRESHET_CATALOG_VERSIONS_H
#define FRESHET_CATALOG_VERSIONS_H

#include "access/htup.h"

/* A hash of catalog rows. See compiler/fingerprint.h. */
typedef struct Fingerprint
{
	int64 value;            /* 0 if it depends on no object that DDL can change */
	uint64 catalog_version; /* get_catalog_version() when value was last computed */
} Fingerprint;

/*
 * Returns a counter that increases with each cache invalidation that could change a fingerprint.
 * The first call registers the invalidation callbacks.
 */
extern uint64 get_catalog_version(void);

/*
 * Makes invalidations of `type` increase the catalog version. Unwatched types and relations are
 * ignored, since temporary tables invalidate them constantly.
 */
extern void register_watched_type(Oid type);

/* As register_watched_type, for the relation `relid`. */
extern void register_watched_relation(Oid relid);

/* Returns a hash of the xmin of `row`, which changes even if an update restores old contents. */
extern uint64 hash_row_version(HeapTuple row);

/* Returns copies of the tuples of `catalog` that initdb did not create. */
extern List *list_user_rows(Oid catalog);

/*
 * Returns a hash of the names and schemas of the permanent user-defined objects in `catalog`,
 * excluding TOAST tables and Freshet's private schema.
 */
extern uint64 hash_object_names(Oid catalog);

#endif
