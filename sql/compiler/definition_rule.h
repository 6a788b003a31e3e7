/*
 * A stream table's definition is a disabled rule on the table:
 *
 *     CREATE RULE freshet_definition AS ON UPDATE TO t DO
 *         SELECT freshet.stream_table_options(schedule => ..., ...) FROM (the query) query
 *
 * So PostgreSQL tracks the query's dependencies, and pg_dump writes it with the schema, as an
 * object that the table's owner may create. freshet.table_definition indexes these rules.
 */
#ifndef FRESHET_DEFINITION_RULE_H
#define FRESHET_DEFINITION_RULE_H

#include "nodes/parsenodes.h"

#include "sql/util/row.h"

#define DEFINITION_RULE_NAME "freshet_definition"

/*
 * Returns a copy of the query in the definition rule of `table`, or NULL if it has no such rule.
 * Raises an error if the rule is malformed.
 */
extern Query *get_stored_query(Oid table);

/*
 * Creates or replaces the definition rule of `table`, with `query` and the options in its row of
 * freshet.table_definition. The caller must have locked that row.
 */
extern void write_definition_rule(Oid table, Query *query);

/*
 * Returns the arguments of the rule's call of freshet.stream_table_options. Raises an error if the
 * rule is malformed.
 */
extern Row read_definition_options(Oid table);

/* Returns whether `table` has a stored query that deparses to the same text as `query`. */
extern bool has_same_query(Oid table, Query *query);

#endif
