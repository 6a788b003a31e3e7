/* Keeps a mirror consistent with its source's definition: its columns, its key and its leaves. */
#ifndef FRESHET_SOURCE_SCHEMA_H
#define FRESHET_SOURCE_SCHEMA_H

#include "sql/sources/mirror/mirror.h"

/* A source's current definition in the system catalogs. */
typedef struct SourceSchema
{
	List *inheritors; /* the OIDs of the source and its inheritors */
	List *shared_key; /* the source's attribute numbers, if all its leaves have that key */
	List *key_types;
	TupleDesc tupdesc;
	bool has_foreign_table;
} SourceSchema;

/*
 * Fills *source for `relid` and, if `with_children` is set, its inheritors. Returns false, without
 * waiting, if one of the tables is locked or has been dropped.
 */
extern bool read_source_schema(SourceSchema *source, Oid relid, bool with_children);

/* Creates an empty mirror for `scan`, with the source's key and `requested_attnums`. */
extern Mirror *create_mirror(const ScanOp *scan, const List *requested_attnums);
/* If needs_schema_check is set, updates the mirror's leaves, or marks it obsolete. */
extern void check_mirror_schema(Mirror *mirror);

#endif
