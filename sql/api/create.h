/* The steps of freshet.create_stream_table that freshet.alter_stream_table also uses. */
#ifndef FRESHET_CREATE_H
#define FRESHET_CREATE_H

#include "sql/api/arguments.h"
#include "sql/operators/plan.h"
#include "sql/storage/store.h"

/* A sink that inserts each row into `store`. */
typedef struct InsertSink
{
	Sink sink;
	Store *store;
} InsertSink;

/* Returns a sink that inserts into `table`. The caller must close its store. */
extern InsertSink open_insert_sink(Oid table);

/*
 * Stores `query`, `options` and this session's settings as the definition of `table`,
 * replacing any previous one. Raises an error if the table would read itself.
 */
extern void record_definition(Oid table, Query *query, const StreamPlan *plan,
                              TableOptions options);

#endif
