#include "postgres.h"

#include "access/reloptions.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "sql/refresh/stream_table.h"
#include "sql/refresh/table_plan.h"
#include "sql/sources/stream_table_input.h"
#include "sql/util/engine_state.h"

/* The columns that reload_definitions selects. */
enum
{
	RELID,
	VERSION,
	MODE,
	SCHEDULE_MS,
	IS_SUSPENDED,
	SETTINGS,
	SOURCES,
	FILLED_AT,
	SOURCE_ACCESS
};

static List *stream_tables;
static Oid definition_relid; /* of freshet.table_definition, whose writers invalidate it */
/* Counters rather than a flag, so that a read which an error interrupts leaves the cache stale. */
static uint64 invalidation_count;
static uint64 read_invalidation_count;

void
invalidate_definitions(void)
{
	invalidation_count++;
}

bool
are_definitions_stale(void)
{
	return read_invalidation_count != invalidation_count;
}

bool
is_cached_version_current(const StreamTable *table)
{
	return query_catalog("SELECT FROM freshet.table_definition"
	                     " WHERE stream_table = $1 AND version = $2",
	                     make_oid_arg(table->relid),
	                     make_int8_arg(table->definition.version)) != NIL;
}

/* Invalidates what `plan` has cached about `relid`, or about every relation for InvalidOid. */
static void
invalidate_plan_caches(StreamPlan *plan, Oid relid)
{
	plan->statements_are_stale |= !OidIsValid(relid);
	foreach_ptr(ScanOp, scan, plan->scans)
	{
		bool is_source = !OidIsValid(relid) || list_member_oid(scan->source_tables, relid);

		scan->invalidation_count += is_source;
		plan->statements_are_stale |= scan->op.table == relid || (is_source && scan->is_probed);
	}
	foreach_ptr(Op, op, plan->stored)
		plan->statements_are_stale |= op->table == relid && op != llast(plan->stored);
}

/* Relcache callback. Invalidates the definitions, and the cached statements that read `relid`. */
static void
invalidate_stream_tables(Datum unused, Oid relid)
{
	if (!OidIsValid(relid) || relid == definition_relid)
		invalidate_definitions();
	foreach_ptr(StreamTable, table, is_engine_open() ? stream_tables : NIL)
		if (table->plan != NULL)
			invalidate_plan_caches(table->plan, relid);
}

void
reset_stream_tables(void)
{
	static bool is_registered;

	if (!is_registered)
		CacheRegisterRelcacheCallback(invalidate_stream_tables, 0);
	is_registered = true;
	stream_tables = NIL;
	invalidate_definitions();
}

/* Creates the cache entry for `relid`. The main backend also reads its state. */
static StreamTable *
create_table_entry(Oid relid)
{
	MemoryContext context =
		AllocSetContextCreate(get_engine_context(), "freshet stream table", ALLOCSET_SMALL_SIZES);
	StreamTable *table = MemoryContextAlloc(context, sizeof(StreamTable));

	*table = (StreamTable){
		.relid = relid,
		.context = context,
		.state_context = AllocSetContextCreate(context, "freshet state", ALLOCSET_SMALL_SIZES)};
	register_stream_table_input(&table->output, relid);
	if (is_main_backend())
		read_table_state(table, InvalidSnapshot);
	return table;
}

/* Sets table->definition from `row`. A new version also frees the plan. */
static void
update_definition(StreamTable *table, const Row *row)
{
	TableDefinition *definition = &table->definition;
	SourceAccess source_access = (SourceAccess) DatumGetInt32(row->values[SOURCE_ACCESS]);
	MemoryContext old_context;

	if ((source_access == ACCESS_MIRROR) != (definition->source_access == ACCESS_MIRROR))
		free_table_plan(table);
	definition->mode = (RefreshMode) DatumGetInt32(row->values[MODE]);
	definition->source_access = source_access;
	definition->schedule_ms = DatumGetInt64(row->values[SCHEDULE_MS]);
	definition->is_suspended = DatumGetBool(row->values[IS_SUSPENDED]);
	if (definition->version == DatumGetInt64(row->values[VERSION]))
		return;
	definition->version = DatumGetInt64(row->values[VERSION]);
	definition->filled_at = row->nulls[FILLED_AT] ? 0 : DatumGetTimestampTz(row->values[FILLED_AT]);
	free_table_plan(table);
	old_context = MemoryContextSwitchTo(table->context);
	definition->settings = untransformRelOptions(row->values[SETTINGS]);
	definition->sources = get_list_column(row, SOURCES);
	MemoryContextSwitchTo(old_context);
}

bool
reload_definitions(void)
{
	List *old_tables = stream_tables, *new_tables = NIL;
	uint64 start_count;
	MemoryContext old_context;

	AcceptInvalidationMessages();
	if (!are_definitions_stale())
		return false;
	definition_relid = get_relname_relid("table_definition", get_freshet_schema());
	start_count = invalidation_count;
	foreach_ptr(Row, row,
	            query_catalog("SELECT stream_table, version,"
	                          " array_position('{auto,differential,full}', refresh_mode) - 1,"
	                          " schedule_ms, is_suspended, settings, sources::oid[],"
	                          " CASE WHEN version = 1 THEN filled_at END,"
	                          " array_position('{auto,in_place,mirror}', source_access) - 1"
	                          " FROM freshet.live_definition ORDER BY stream_table"))
	{
		StreamTable *table = find_stream_table(DatumGetObjectId(row->values[RELID]));

		if (table == NULL)
			table = create_table_entry(DatumGetObjectId(row->values[RELID]));
		update_definition(table, row);
		new_tables = lappend(new_tables, table);
	}

	old_context = MemoryContextSwitchTo(get_engine_context());
	stream_tables = list_copy(new_tables);
	MemoryContextSwitchTo(old_context);
	foreach_ptr(StreamTable, dropped, list_difference_ptr(old_tables, new_tables))
	{
		unregister_input(&dropped->output);
		MemoryContextDelete(dropped->context);
	}
	list_free(old_tables);
	read_invalidation_count = start_count;
	return true;
}

const List *
get_stream_tables(void)
{
	return stream_tables;
}

void
sort_stream_tables(list_sort_comparator compare)
{
	list_sort(stream_tables, compare);
}

StreamTable *
find_stream_table(Oid relid)
{
	Input *input = find_input(relid);

	if (input == NULL || input->methods != &stream_table_methods)
		return NULL;
	return (StreamTable *) ((char *) input - offsetof(StreamTable, output));
}

List *
find_stream_tables(const List *inputs)
{
	List *tables = NIL;

	foreach_oid(relid, inputs)
		if (find_stream_table(relid) != NULL)
			tables = list_append_unique_ptr(tables, find_stream_table(relid));
	return tables;
}

List *
get_upstream_tables(const StreamTable *table)
{
	return find_stream_tables(table->state.target_inputs);
}

SavedUserContext
switch_to_table_owner(const StreamTable *table)
{
	SavedUserContext saved_user = switch_to_user(get_relation_owner(table->relid));

	/* Setting a parameter can read a file, even if its value does not change. */
	foreach_ptr(DefElem, setting, table->definition.settings)
		if (strcmp(GetConfigOption(setting->defname, false, false), strVal(setting->arg)) != 0)
			set_config_option(setting->defname, strVal(setting->arg), PGC_USERSET, PGC_S_SESSION,
			                  GUC_ACTION_SAVE, true, 0, false);
	return saved_user;
}

void
report_redefinition(Oid relid)
{
	const char *name = get_rel_name(relid);

	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
	        name != NULL ? errmsg("stream table \"%s\" was concurrently redefined", name)
	                     : errmsg("stream table with OID %u was concurrently dropped", relid));
}
