/* Parses and validates the arguments of the extension's SQL functions. */
#ifndef FRESHET_ARGUMENTS_H
#define FRESHET_ARGUMENTS_H

#include "sql/operators/plan.h"
#include "sql/util/catalog.h"

typedef struct TableOptions
{
	const char *schedule;
	const char *mode;
	bool is_suspended;
	const char *source_access;
} TableOptions;

/* Raises an error if a leading argument is NULL. `names` lists them, and is NULL-terminated. */
extern void check_arguments_not_null(FunctionCallInfo fcinfo, const char *const *names);

/* Returns `text` in lower case, without leading and trailing whitespace. */
extern char *normalize_keyword(Datum text);

/*
 * Returns the index of the normalized `text` in the NULL-terminated array `choices`. Raises an
 * error that names `argument_name` if it is not there.
 */
extern int parse_choice(Datum text, const char *argument_name, const char *const *choices);

/* Returns `text` normalized. Raises an error if it is not a valid schedule. */
extern char *parse_schedule(Datum text);
/* Returns "auto", "differential" or "full". Raises an error if `text` is none of them. */
extern const char *parse_refresh_mode(Datum text);
/* Returns "auto", "in_place" or "mirror". Raises an error if `text` is none of them. */
extern const char *parse_source_access(Datum text);
/* Returns `query_text` parsed and analyzed. Raises an error unless it is one read-only SELECT. */
extern Query *analyze_query(const char *query_text);

/* Returns the plan of `query`. Raises an error if it cannot be maintained with `options`. */
extern StreamPlan *compile_and_check_query(Query *query, TableOptions options);

/* Returns the OID of stream table `name`, without locking it. Raises an error if there is none. */
extern Oid resolve_stream_table(Datum name);
/* Raises an error unless the current user owns `table`. */
extern void check_owner(Oid table);

#endif
