/* Relation descriptions: a cache of those received on a stream, and a constructor. */
#ifndef FRESHET_APPLIER_RELATIONS_H
#define FRESHET_APPLIER_RELATIONS_H

#include "proto/wire.h"

/* Relation descriptions, sorted by OID. A zeroed struct is an empty cache. */
typedef struct RelationCache
{
	WireRelation **entries;
	size_t count;
} RelationCache;

/* Returns the cached description of relation `oid`, or NULL. */
extern const WireRelation *find_relation(const RelationCache *cache, Oid oid);

/* Stores a copy of `relation`, replacing any entry with the same OID. */
extern void cache_relation(RelationCache *cache, const WireRelation *relation);

/* Frees all entries, leaving `cache` empty. */
extern void clear_relation_cache(RelationCache *cache);

/*
 * Returns a description with column_count text-encoded columns, whose names the caller sets. It is
 * a single allocation, to be released with free().
 */
extern WireRelation *create_text_relation(Oid oid, size_t column_count);

#endif
