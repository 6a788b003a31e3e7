/*
 * Access to the extension's own objects and catalog, regardless of the current user's privileges.
 */
#ifndef FRESHET_CATALOG_H
#define FRESHET_CATALOG_H

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "utils/snapshot.h"
#include "utils/timestamp.h"

#include "proto/wire.h"
#include "sql/util/row.h"

#define PRIVATE_SCHEMA "freshet_state"

/* Returns the OID of schema freshet. */
extern Oid get_freshet_schema(void);
/* Returns the OID of PRIVATE_SCHEMA, which contains the private tables. */
extern Oid get_private_schema(void);
/* Returns the materialized view that stores the rows of a catalog view. See catalog_rows.c. */
extern Oid get_catalog_storage(const char *catalog_name);
/* Returns the role that owns the extension. */
extern Oid get_extension_owner(void);
/* Returns the OID of function `name` in schema freshet. The name must not be overloaded. */
extern Oid get_extension_function(const char *name);
/* Returns the owner of `table`. Raises an error if the relation does not exist. */
extern Oid get_relation_owner(Oid table);
/* Returns true if `table` has a row in freshet.table_definition. */
extern bool is_stream_table(Oid table);

/* Raises an error unless the stored freshet.format equals this library's FRESHET_FORMAT. */
extern void check_format(void);

/* The state that restore_user restores. After an error, the (sub)transaction abort restores it. */
typedef struct SavedUserContext
{
	Oid role;
	int security_context;
	int guc_nest_level;
} SavedUserContext;

/*
 * Switches to `role` in a security-restricted operation, with a search_path that no user can write
 * to. Returns the previous state.
 */
extern SavedUserContext switch_to_user(Oid role);

/* Undoes switch_to_user, and any setting that was changed since. */
extern void restore_user(SavedUserContext saved_user);

/* A parameter of query_catalog. A zero timestamp and a NULL pointer are passed as SQL NULL. */
typedef struct Argument
{
	Oid type;
	Datum value;
	bool isnull;
} Argument;

#define make_oid_arg(value) ((Argument){OIDOID, ObjectIdGetDatum(value)})
#define make_bool_arg(value) ((Argument){BOOLOID, BoolGetDatum(value)})
#define make_int8_arg(value) ((Argument){INT8OID, Int64GetDatum(value)})
#define make_lsn_arg(value) ((Argument){PG_LSNOID, LSNGetDatum(value)})
#define make_timestamp_arg(value)                                                                  \
	((Argument){TIMESTAMPTZOID, TimestampTzGetDatum(value), (value) == 0})
#define make_bytea_arg(value) ((Argument){BYTEAOID, PointerGetDatum(value), (value) == NULL})

/* Returns a text parameter for `value`, which may be NULL. */
extern Argument make_text_arg(const char *value);

/*
 * Returns an array parameter for a list of integers or OIDs. `element_type` is INT4OID or OIDOID.
 */
extern Argument make_array_arg(const List *values, Oid element_type);

/*
 * Runs a statement as the extension's owner, and returns a list of Row. The statement must be a
 * string literal, because its address is the key of the plan cache.
 */
#define query_catalog(...) query_catalog_as_of(InvalidSnapshot, __VA_ARGS__)
#define query_catalog_as_of(...) query_catalog_with_arguments(__VA_ARGS__, (Argument){0})
#define query_catalog_with_arguments(snapshot, text, ...)                                          \
	run_catalog_query(snapshot, "" text, (Argument[]){__VA_ARGS__})
/* Implements query_catalog. `arguments` ends with an entry whose type is InvalidOid. */
extern List *run_catalog_query(Snapshot snapshot, const char *text, const Argument *arguments);

/* Returns `row` as the composite result of a function that has OUT parameters. */
extern Datum make_record_datum(FunctionCallInfo fcinfo, Row row);

/* Returns a text column of `row` as a C string, or NULL for SQL NULL. */
extern char *get_text_column(const Row *row, int column);
/*
 * Returns an oid[], int4[] or text[] column as a list of OIDs, integers or C strings. NULL is NIL.
 */
extern List *get_list_column(const Row *row, int column);

#endif
