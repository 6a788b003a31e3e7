/*
 * freshet.alter_stream_table. If the new query has the same columns, a worker later writes the
 * difference. Otherwise the old rows do not fit the new columns, so the calling transaction
 * computes the new result, and only then takes AccessExclusiveLock to replace the columns and rows.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "sql/api/arguments.h"
#include "sql/api/create.h"
#include "sql/compiler/compiler.h"
#include "sql/compiler/definition_rule.h"
#include "sql/operators/statement.h"
#include "sql/storage/store.h"
#include "sql/util/settings.h"

/* Argument indexes of freshet.alter_stream_table. */
enum
{
	ARG_NAME,
	ARG_QUERY,
	ARG_SCHEDULE,
	ARG_REFRESH_MODE,
	ARG_STATUS,
	ARG_SOURCE_ACCESS
};

/* True while alter_columns runs, so that the event trigger allows its ADD COLUMN. */
static bool is_altering_columns;

/*
 * Locks `table` and its row of freshet.table_definition, and returns its options. An UPDATE locks
 * the row, because FOR UPDATE does not work on a materialized view.
 */
static TableOptions
lock_and_read_options(Oid table)
{
	const char *name = get_rel_name(table);
	List *rows;
	const Row *row;

	LockRelationOid(table, AccessShareLock);
	rows = query_catalog(
		"UPDATE freshet.table_definition SET version = version WHERE stream_table = $1"
		" RETURNING schedule, refresh_mode, is_suspended, source_access",
		make_oid_arg(table));

	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		        errmsg("could not alter stream table \"%s\"", name),
		        errdetail("It was concurrently altered or dropped."),
		        errhint("Retry the transaction."));
	row = linitial(rows);
	AcceptInvalidationMessages();
	return (TableOptions){get_text_column(row, 0), get_text_column(row, 1),
	                      DatumGetBool(row->values[2]), get_text_column(row, 3)};
}

/*
 * Switches to the owner of `table` but keeps the session's search_path, so that the query's
 * functions resolve names as they will in a refresh.
 */
static SavedUserContext
switch_to_owner_keeping_path(Oid table)
{
	char *search_path = pstrdup(namespace_search_path);
	SavedUserContext saved_user = switch_to_user(get_relation_owner(table));

	set_scoped_config("search_path", search_path);
	return saved_user;
}

/* Runs compile_and_check_query as the owner of `table`, and returns the plan. */
static StreamPlan *
compile_query_as_owner(Oid table, Query *query, TableOptions options)
{
	SavedUserContext saved_user = switch_to_owner_keeping_path(table);
	StreamPlan *plan = compile_and_check_query(query, options);

	restore_user(saved_user);
	return plan;
}

/* Runs `query` as the owner of `table`, and returns its rows. */
static Change *
compute_query_result(Oid table, Query *query, const StreamPlan *plan)
{
	Change *new_rows = create_change(plan->original_query_op->tupdesc);
	SavedUserContext saved_user = switch_to_owner_keeping_path(table);

	run_uncached_query(plan->original_query_op, expand_views(query), &new_rows->sink);
	restore_user(saved_user);
	return new_rows;
}

static void
delete_all_rows(Oid table)
{
	Store *store = open_store(table, NULL);
	Row row;

	seek_all_rows(store);
	while (fetch_next_row(store, &row))
		delete_current_row(store);
	close_store(store);
}

/* Applies `column_changes`, a text[] from freshet.list_column_changes, to `table`. */
static void
alter_columns(Oid table, Datum column_changes)
{
	is_altering_columns = true;
	PG_TRY();
	{
		SPI_connect();
		SPI_execute_with_args("SELECT freshet.alter_columns($1, $2)", 2,
		                      (Oid[]){REGCLASSOID, TEXTARRAYOID},
		                      (Datum[]){ObjectIdGetDatum(table), column_changes}, NULL, false, 0);
		SPI_finish();
	}
	PG_FINALLY();
	{
		is_altering_columns = false;
	}
	PG_END_TRY();
}

/*
 * Under AccessExclusiveLock, empties `table`, applies `column_changes`, inserts `new_rows` unless
 * it is NULL, and creates the index that `plan` needs.
 */
static void
replace_columns_and_rows(Oid table, Datum column_changes, Change *new_rows, const StreamPlan *plan)
{
	SavedUserContext saved_user = switch_to_owner_keeping_path(table);

	LockRelationOid(table, AccessExclusiveLock);
	delete_all_rows(table);
	set_scoped_config("search_path", "pg_catalog, pg_temp");
	alter_columns(table, column_changes);
	restore_user(saved_user);
	saved_user = switch_to_owner_keeping_path(table);
	if (new_rows != NULL)
	{
		InsertSink insert_sink = open_insert_sink(table);

		replay_change_rows(new_rows, &insert_sink.sink);
		close_store(insert_sink.store);
	}
	ensure_index(table, linitial(plan->original_query_op->indexes));
	restore_user(saved_user);
}

/*
 * Stores `query_text` as the query of `table`. If the columns differ, also alters them and, if the
 * table is populated, replaces its rows.
 */
static void
replace_query(Oid table, const char *query_text, TableOptions options)
{
	Query *query = analyze_query(query_text);
	StreamPlan *plan = compile_query_as_owner(table, query, options);
	const Row *table_info;
	Change *new_rows;

	record_definition(table, query, plan, options);
	table_info = linitial(
		query_catalog("SELECT nullif(freshet.list_column_changes(oid), '{}'), relispopulated"
	                  " FROM pg_class WHERE oid = $1",
	                  make_oid_arg(table)));
	if (table_info->nulls[0])
		return;
	new_rows =
		DatumGetBool(table_info->values[1]) ? compute_query_result(table, query, plan) : NULL;
	replace_columns_and_rows(table, table_info->values[0], new_rows, plan);
	query_catalog("SELECT freshet.invalidate_definition($1)", make_oid_arg(table));
	free_change(new_rows);
}

PG_FUNCTION_INFO_V1(freshet_alter_stream_table);

/* Changes a stream table's query or options. NULL keeps the current value. */
Datum
freshet_alter_stream_table(PG_FUNCTION_ARGS)
{
	Oid table;
	TableOptions options;

	check_arguments_not_null(fcinfo, (const char *const[]){"name", NULL});
	PreventCommandIfReadOnly("freshet.alter_stream_table()");
	table = resolve_stream_table(PG_GETARG_DATUM(ARG_NAME));
	check_owner(table);
	options = lock_and_read_options(table);
	if (!PG_ARGISNULL(ARG_SCHEDULE))
		options.schedule = parse_schedule(PG_GETARG_DATUM(ARG_SCHEDULE));
	if (!PG_ARGISNULL(ARG_REFRESH_MODE))
		options.mode = parse_refresh_mode(PG_GETARG_DATUM(ARG_REFRESH_MODE));
	if (!PG_ARGISNULL(ARG_STATUS))
		options.is_suspended =
			parse_choice(PG_GETARG_DATUM(ARG_STATUS), "status",
		                 (const char *const[]){"active", "suspended", NULL}) == 1;
	if (!PG_ARGISNULL(ARG_SOURCE_ACCESS))
		options.source_access = parse_source_access(PG_GETARG_DATUM(ARG_SOURCE_ACCESS));

	if (!PG_ARGISNULL(ARG_QUERY))
		replace_query(table, text_to_cstring(PG_GETARG_TEXT_PP(ARG_QUERY)), options);
	else if (!PG_ARGISNULL(ARG_SCHEDULE) || !PG_ARGISNULL(ARG_REFRESH_MODE) ||
	         !PG_ARGISNULL(ARG_SOURCE_ACCESS))
		compile_query_as_owner(table, get_stored_query(table), options);
	query_catalog("SELECT freshet.set_table_options($1, $2, $3, $4, $5)", make_oid_arg(table),
	              make_text_arg(options.schedule), make_text_arg(options.mode),
	              make_bool_arg(options.is_suspended), make_text_arg(options.source_access));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(freshet_is_reshaping);

/* Returns true while freshet.alter_stream_table alters a table's columns in this backend. */
Datum
freshet_is_reshaping(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(is_altering_columns);
}
