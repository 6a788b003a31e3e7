/* The stream tables of this database, as a cache of freshet.table_definition. */
#ifndef FRESHET_STREAM_TABLE_H
#define FRESHET_STREAM_TABLE_H

#include "sql/operators/plan.h"
#include "sql/refresh/table_state.h"
#include "sql/sources/input.h"
#include "sql/util/catalog.h"

/* Values of schedule_ms. */
#define CONTINUOUS 0
#define MANUAL (-1)

typedef enum RefreshMode
{
	MODE_AUTO,
	MODE_DIFFERENTIAL,
	MODE_FULL
} RefreshMode;

typedef enum SourceAccess
{
	ACCESS_AUTO,
	ACCESS_IN_PLACE,
	ACCESS_MIRROR
} SourceAccess;

/* What the user asked for. Only users' transactions change it. */
typedef struct TableDefinition
{
	int64 version; /* changes whenever the table must be rebuilt */
	RefreshMode mode;
	SourceAccess source_access;
	int64 schedule_ms;
	bool is_suspended;
	List *settings;        /* of DefElem */
	List *sources;         /* the relations that the query read when it was defined */
	TimestampTz filled_at; /* when create_stream_table filled it, if version is still 1 */
} TableDefinition;

typedef struct StreamTable
{
	Oid relid;
	MemoryContext context;
	TableDefinition definition;

	TableState state;
	MemoryContext state_context;

	StreamPlan *plan;         /* NULL until it is compiled */
	bool has_assigned_inputs; /* state.target_inputs belongs to this plan */

	Input output;                       /* the table as an input of others */
	struct SchedulingState *scheduling; /* owned by the scheduler */
} StreamTable;

/* Empties the cache, after reset_engine_state. */
extern void reset_stream_tables(void);
/* Reads the definitions again if they were invalidated. Returns true if it did. */
extern bool reload_definitions(void);
/* Makes reload_definitions read them. */
extern void invalidate_definitions(void);
/* Returns true if a definition may have changed since they were read. */
extern bool are_definitions_stale(void);
/* Returns true if the catalog still has the version in table->definition. */
extern bool is_cached_version_current(const StreamTable *table);

/* Returns all stream tables, in the order set by sort_stream_tables. */
extern const List *get_stream_tables(void);
extern void sort_stream_tables(list_sort_comparator compare);
/* Returns the stream table with this OID, or NULL. */
extern StreamTable *find_stream_table(Oid relid);
/* Returns the distinct stream tables among the OIDs in `inputs`. */
extern List *find_stream_tables(const List *inputs);
/* Returns the stream tables that `table` is to read directly. */
extern List *get_upstream_tables(const StreamTable *table);

/* Starts a security-restricted operation as the table's owner, with its stored settings. */
extern SavedUserContext switch_to_table_owner(const StreamTable *table);
/* Raises a transient error, because `relid` or something that it reads was redefined. */
extern void report_redefinition(Oid relid);

/* Returns true if the table's rows are a result of its current definition. */
static inline bool
is_version_built(const StreamTable *table)
{
	return table->state.built_version == table->definition.version;
}

/* Returns true if the table is suspended, or is refreshed only on request. */
static inline bool
is_table_inactive(const StreamTable *table)
{
	return table->definition.is_suspended || table->definition.schedule_ms == MANUAL;
}

static inline bool
is_continuous_table(const StreamTable *table)
{
	return table->definition.schedule_ms == CONTINUOUS;
}

#endif
