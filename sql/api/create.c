/*
 * freshet.create_stream_table. It creates all but the private objects with the caller's privileges.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/createas.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/rls.h"

#include "proto/compat.h"
#include "sql/api/arguments.h"
#include "sql/api/create.h"
#include "sql/compiler/compiler.h"
#include "sql/compiler/definition_rule.h"
#include "sql/operators/statement.h"
#include "sql/storage/private_table.h"
#include "sql/storage/write_guard.h"
#include "sql/util/settings.h"

/* Creates the empty table `name` with the columns of `query`, and returns its OID. */
static Oid
create_table(const char *name, Query *query, const char *query_text)
{
	CreateTableAsStmt *statement = makeNode(CreateTableAsStmt);
	ParseState *parse_state = make_parsestate(NULL);
	RangeVar *target = makeRangeVarFromNameList(parse_qualified_name(name));
	Oid schema = RangeVarGetCreationNamespace(target);
	ObjectAddress table;

	if (isAnyTempNamespace(schema))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("stream table \"%s\" cannot be temporary", target->relname),
		        errdetail("The applier must write to it from another session."));
	statement->query = (Node *) copyObject(query);
	statement->objtype = OBJECT_TABLE;
	statement->into = makeNode(IntoClause);
	statement->into->rel = target;
	statement->into->skipData = true;
	parse_state->p_sourcetext = query_text;
	table = ExecCreateTableAs(parse_state, statement, NULL, NULL, NULL);
	CommandCounterIncrement();
	return table.objectId;
}

/* Sink callback of InsertSink. Inserts `row` once, and ignores `weight`. */
static void
insert_row(Sink *sink, Row row, int64 weight)
{
	insert_store_row(((InsertSink *) sink)->store, row);
}

InsertSink
open_insert_sink(Oid table)
{
	return (InsertSink){{insert_row}, open_store(table, NULL)};
}

/*
 * Inserts the result of `query` into `table`. CREATE TABLE AS could not write the rows under the
 * replication origin that the plugin filters out. The sources are already locked, so the query's
 * snapshot cannot predate a rewrite of one.
 */
static void
populate_table(Oid table, Query *query, const StreamPlan *plan)
{
	InsertSink insert_sink = open_insert_sink(table);
	int guc_nest_level = NewGUCNestLevel();

	set_scoped_config("backend_flush_after", FLUSH_AFTER);
	run_uncached_query(plan->original_query_op, expand_views(query), &insert_sink.sink);
	close_store(insert_sink.store);
	AtEOXact_GUC(true, guc_nest_level);
}

/*
 * Returns false if `plan` reads an unpopulated table, which cannot be queried, or a foreign table,
 * for which a long read would hold a snapshot on the remote server.
 */
static bool
can_populate_table(const StreamPlan *plan)
{
	foreach_ptr(ScanOp, scan, plan->scans)
		if (query_catalog("SELECT FROM pg_class WHERE oid = $1 AND relispopulated",
		                  make_oid_arg(scan->source)) == NIL)
			return false;
	return !OidIsValid(plan->remote_owner);
}

/* Returns a relation with row-level security that the plan reads, or InvalidOid. */
static Oid
find_row_security_source(const StreamPlan *plan)
{
	foreach_ptr(PermissionInfo, permission_info, plan->permission_infos)
		if (check_enable_rls(permission_info->relid, permission_info->checkAsUser, true) !=
		    RLS_NONE)
			return permission_info->relid;
	return InvalidOid;
}

/*
 * Enables row-level security on `table` if `plan` reads a relation that has it. The owner bypasses
 * that relation's policies, and default privileges could expose the rows to other roles.
 */
static void
inherit_row_security(Oid table, const StreamPlan *plan)
{
	Oid source = find_row_security_source(plan);
	const char *name = get_rel_name(table);

	if (!OidIsValid(source) || check_enable_rls(table, InvalidOid, true) != RLS_NONE)
		return;
	enable_row_security(table);
	ereport(
		NOTICE,
		errmsg("enabling row-level security on stream table \"%s\", because it reads \"%s\"", name,
	           get_rel_name(source)),
		errdetail("Roles other than its owner see no rows until it has a policy."),
		errhint("Run: CREATE POLICY readers ON %s FOR SELECT USING (condition)",
	            quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)), name)));
}

void
record_definition(Oid table, Query *query, const StreamPlan *plan, TableOptions options)
{
	bool is_same_query = has_same_query(table, query);
	List *sources = NIL;

	foreach_ptr(ScanOp, scan, plan->scans)
		sources = list_append_unique_oid(sources, scan->source);
	query_catalog(
		"SELECT freshet.store_definition($1, $2, $3, $4, $5, $6, $7, $8, $9)", make_oid_arg(table),
		make_bool_arg(is_same_query), make_text_arg(options.schedule), make_text_arg(options.mode),
		make_array_arg(sources, OIDOID), make_text_arg(get_plan_strategy(plan)),
		make_text_arg(plan->fallback_reason), make_text_arg(pstrdup(namespace_search_path)),
		make_text_arg(options.source_access));
	write_definition_rule(table, query);
	foreach_ptr(PermissionInfo, permission_info, plan->permission_infos)
		if (permission_info->relid == table)
			query_catalog("SELECT freshet.report_cycle($1)", make_oid_arg(table));
	query_catalog("SELECT freshet.check_query_dependencies($1)", make_oid_arg(table));
	if (!is_same_query)
		inherit_row_security(table, plan);
}

/* Emits a NOTICE for each publication that includes `table` by FOR ALL TABLES or by its schema. */
static void
report_publications(Oid table)
{
	foreach_ptr(
		Row, publication,
		query_catalog("SELECT pubname::text FROM pg_publication p WHERE pubinsert AND (puballtables"
	                  " OR EXISTS (SELECT FROM pg_publication_namespace"
	                  "             WHERE (pnpubid, pnnspid) = (p.oid, $1))) ORDER BY 1",
	                  make_oid_arg(get_rel_namespace(table))))
		ereport(
			NOTICE,
			errmsg("publication \"%s\" includes stream table \"%s\"",
		           get_text_column(publication, 0), get_rel_name(table)),
			errdetail("Replication stops at the first change to a table that does not exist on the "
		              "subscriber."),
			errhint("Create an ordinary table with the same columns on each subscriber, and run "
		            "ALTER SUBSCRIPTION ... REFRESH PUBLICATION there."));
}

PG_FUNCTION_INFO_V1(freshet_create_stream_table);

/*
 * Creates a stream table, populates it if `initialize` is set and that is possible now, and returns
 * its OID.
 */
Datum
freshet_create_stream_table(PG_FUNCTION_ARGS)
{
	const char *query_text;
	TableOptions options = {0};
	Query *query;
	StreamPlan *plan;
	bool should_populate;
	Oid table;

	/* This comes first, because an older extension passes fewer arguments. */
	check_format();
	check_arguments_not_null(fcinfo,
	                         (const char *const[]){"name", "query", "schedule", "refresh_mode",
	                                               "initialize", "source_access", NULL});
	PreventCommandIfReadOnly("freshet.create_stream_table()");
	query_text = text_to_cstring(PG_GETARG_TEXT_PP(1));
	options.schedule = parse_schedule(PG_GETARG_DATUM(2));
	options.mode = parse_refresh_mode(PG_GETARG_DATUM(3));
	options.source_access = parse_source_access(PG_GETARG_DATUM(5));
	query = analyze_query(query_text);
	plan = compile_and_check_query(query, options);
	should_populate = PG_GETARG_BOOL(4) && can_populate_table(plan);

	table = create_table(text_to_cstring(PG_GETARG_TEXT_PP(0)), query, query_text);
	if (should_populate)
		populate_table(table, query, plan);
	set_replica_identity_full(table);
	create_write_guard(table);
	ensure_index(table, linitial(plan->original_query_op->indexes));
	set_relation_populated(table, should_populate);
	record_definition(table, query, plan, options);
	report_publications(table);
	PG_RETURN_OID(table);
}
