#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "funcapi.h"

#include "proto/wire.h"
#include "sql/util/catalog.h"
#include "sql/util/settings.h"

#define MAX_ARGUMENTS 16

typedef struct PreparedQuery
{
	const char *text;
	SPIPlanPtr plan;
} PreparedQuery;

Oid
get_freshet_schema(void)
{
	return get_namespace_oid(EXTENSION_NAME, false);
}

Oid
get_private_schema(void)
{
	return get_namespace_oid(PRIVATE_SCHEMA, false);
}

Oid
get_catalog_storage(const char *catalog_name)
{
	return get_relname_relid(psprintf("%s_storage", catalog_name), get_freshet_schema());
}

/* Returns the OID attribute `attnum` of the entry for `object` in syscache `cache_id`. */
static Oid
get_syscache_oid_attribute(int cache_id, Oid object, AttrNumber attnum)
{
	HeapTuple tuple = SearchSysCache1(cache_id, ObjectIdGetDatum(object));
	bool isnull;
	Oid value;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for object %u", object);
	value = DatumGetObjectId(SysCacheGetAttr(cache_id, tuple, attnum, &isnull));
	ReleaseSysCache(tuple);
	return value;
}

/* The extension's script creates PRIVATE_SCHEMA, so no other role can have owned it before. */
Oid
get_extension_owner(void)
{
	return get_syscache_oid_attribute(NAMESPACEOID, get_private_schema(),
	                                  Anum_pg_namespace_nspowner);
}

Oid
get_relation_owner(Oid table)
{
	return get_syscache_oid_attribute(RELOID, table, Anum_pg_class_relowner);
}

Oid
get_extension_function(const char *name)
{
	SavedUserContext saved_user = switch_to_user(get_extension_owner());
	Oid function = DatumGetObjectId(DirectFunctionCall1(
		regprocin, CStringGetDatum(quote_qualified_identifier(EXTENSION_NAME, name))));

	restore_user(saved_user);
	return function;
}

void
check_format(void)
{
	const Row *row = linitial(query_catalog("SELECT version FROM freshet.format"));
	int stored_format = DatumGetInt32(row->values[0]);

	if (stored_format != FRESHET_FORMAT)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("state of extension \"freshet\" has format %d, but its library reads format %d",
		           stored_format, FRESHET_FORMAT),
			stored_format < FRESHET_FORMAT
				? errhint("Run: ALTER EXTENSION freshet UPDATE")
				: errhint("Install the newer version of Freshet on this server."));
}

bool
is_stream_table(Oid table)
{
	return query_catalog("SELECT FROM freshet.table_definition WHERE stream_table = $1",
	                     make_oid_arg(table)) != NIL;
}

SavedUserContext
switch_to_user(Oid role)
{
	SavedUserContext saved_user;

	GetUserIdAndSecContext(&saved_user.role, &saved_user.security_context);
	SetUserIdAndSecContext(role, saved_user.security_context | SECURITY_LOCAL_USERID_CHANGE |
	                                 SECURITY_RESTRICTED_OPERATION);
	saved_user.guc_nest_level = NewGUCNestLevel();
	set_scoped_config("search_path", "pg_catalog, pg_temp");
	return saved_user;
}

void
restore_user(SavedUserContext saved_user)
{
	AtEOXact_GUC(false, saved_user.guc_nest_level);
	SetUserIdAndSecContext(saved_user.role, saved_user.security_context);
}

Argument
make_text_arg(const char *value)
{
	return (Argument){TEXTOID, value ? CStringGetTextDatum(value) : 0, value == NULL};
}

Argument
make_array_arg(const List *values, Oid element_type)
{
	Datum *elements = palloc(list_length(values) * sizeof(Datum));

	for (int i = 0; i < list_length(values); i++)
		elements[i] = IsA(values, OidList) ? ObjectIdGetDatum(list_nth_oid(values, i))
		                                   : Int32GetDatum(list_nth_int(values, i));
	return (Argument){element_type == OIDOID ? OIDARRAYOID : INT4ARRAYOID,
	                  PointerGetDatum(construct_array(elements, list_length(values), element_type,
	                                                  4, true, TYPALIGN_INT))};
}

/* Returns the plan of `text`, which is prepared on first use and cached by its address. */
static SPIPlanPtr
get_prepared_plan(const char *text, int argument_count, Oid *types)
{
	static List *statements;
	SPIPlanPtr plan;
	MemoryContext old_context;

	foreach_ptr(PreparedQuery, statement, statements)
		if (statement->text == text)
			return statement->plan;
	plan = SPI_prepare_cursor(text, argument_count, types, CURSOR_OPT_GENERIC_PLAN);
	SPI_keepplan(plan);
	old_context = MemoryContextSwitchTo(TopMemoryContext);
	statements = lappend(statements, palloc(sizeof(PreparedQuery)));
	*(PreparedQuery *) llast(statements) = (PreparedQuery){text, plan};
	MemoryContextSwitchTo(old_context);
	return plan;
}

/* Returns the rows of SPI_tuptable as a list of Row, allocated in `context`. */
static List *
copy_result(MemoryContext context)
{
	MemoryContext old_context = MemoryContextSwitchTo(context);
	List *rows = NIL;

	for (uint64 i = 0; SPI_tuptable != NULL && i < SPI_processed; i++)
	{
		Row *row = palloc(sizeof(Row));

		*row = make_null_row(SPI_tuptable->tupdesc->natts);
		heap_deform_tuple(heap_copytuple(SPI_tuptable->vals[i]), SPI_tuptable->tupdesc, row->values,
		                  row->nulls);
		rows = lappend(rows, row);
	}
	MemoryContextSwitchTo(old_context);
	return rows;
}

List *
run_catalog_query(Snapshot snapshot, const char *text, const Argument *arguments)
{
	MemoryContext context = CurrentMemoryContext;
	SavedUserContext saved_user = switch_to_user(get_extension_owner());
	Oid types[MAX_ARGUMENTS];
	Datum values[MAX_ARGUMENTS];
	char nulls[MAX_ARGUMENTS];
	int argument_count = 0;
	List *rows;

	for (; OidIsValid(arguments[argument_count].type); argument_count++)
	{
		types[argument_count] = arguments[argument_count].type;
		values[argument_count] = arguments[argument_count].value;
		nulls[argument_count] = arguments[argument_count].isnull ? 'n' : ' ';
	}
	/* For catalog queries planning costs more than execution, and cost estimates are unreliable. */
	set_scoped_config("plan_cache_mode", "force_generic_plan");
	set_scoped_config("jit", "off");
	/* The catalog is written by INSTEAD OF triggers, which cannot be enabled ALWAYS. */
	if (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
		set_scoped_config("session_replication_role", "origin");
	SPI_connect();
	if (SPI_execute_snapshot(get_prepared_plan(text, argument_count, types), values, nulls,
	                         snapshot, InvalidSnapshot, false, true, 0) < 0)
		elog(ERROR, "could not execute catalog query: %s", text);
	rows = copy_result(context);
	SPI_finish();
	restore_user(saved_user);
	return rows;
}

Datum
make_record_datum(FunctionCallInfo fcinfo, Row row)
{
	TupleDesc tupdesc;

	get_call_result_type(fcinfo, NULL, &tupdesc);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(tupdesc), row.values, row.nulls));
}

char *
get_text_column(const Row *row, int column)
{
	return row->nulls[column] ? NULL : TextDatumGetCString(row->values[column]);
}

List *
get_list_column(const Row *row, int column)
{
	ArrayType *array = row->nulls[column] ? NULL : DatumGetArrayTypeP(row->values[column]);
	List *list = NIL;
	Datum *texts;
	bool *nulls;
	int element_count;

	if (array != NULL && ARR_ELEMTYPE(array) == TEXTOID)
	{
		deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &texts, &nulls, &element_count);
		for (int i = 0; i < element_count; i++)
			list = lappend(list, nulls[i] ? NULL : TextDatumGetCString(texts[i]));
		return list;
	}
	for (int i = 0; array != NULL && i < ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)); i++)
		list = ARR_ELEMTYPE(array) == INT4OID
		           ? lappend_int(list, ((int32 *) ARR_DATA_PTR(array))[i])
		           : lappend_oid(list, ((Oid *) ARR_DATA_PTR(array))[i]);
	return list;
}
