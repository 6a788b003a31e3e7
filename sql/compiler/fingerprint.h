/*
 * A fingerprint is a hash of every catalog row that a query's result, or a stored value's meaning,
 * depends on: through views, types, casts, operators and function bodies. The scheduler stores it,
 * and computes it again after any DDL. So DDL commands do no work for Freshet, and cannot race with
 * it.
 */
#ifndef FRESHET_FINGERPRINT_H
#define FRESHET_FINGERPRINT_H

#include "nodes/parsenodes.h"

#include "sql/util/catalog_versions.h"

/* Returns the fingerprint of `query`. `views` has the OIDs of the views expanded into it. */
extern Fingerprint compute_query_fingerprint(Query *query, const List *views);

/* Returns the fingerprint for values of `types` that are decoded from text and stored. */
extern Fingerprint compute_types_fingerprint(const List *types);

/* Returns false if computing `fingerprint` again is certain to give the same value. */
extern bool can_fingerprint_differ(const Fingerprint *fingerprint);

#endif
