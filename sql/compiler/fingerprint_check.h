/* Detects the DDL that changes what a plan computes, or what stored values mean. */
#ifndef FRESHET_FINGERPRINT_CHECK_H
#define FRESHET_FINGERPRINT_CHECK_H

#include "nodes/parsenodes.h"

#include "sql/util/catalog_versions.h"

/*
 * These recompute `fingerprint` if the catalog has changed, and return true if its value differs.
 */
extern bool has_query_changed(Fingerprint *fingerprint, Query *query, const List *views);
extern bool have_types_changed(Fingerprint *fingerprint, const List *types);

#endif
