#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "tcop/tcopprot.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "proto/compat.h"
#include "sql/api/arguments.h"
#include "sql/compiler/compiler.h"
#include "sql/sources/in_place/eligibility.h"

void
check_arguments_not_null(FunctionCallInfo fcinfo, const char *const *names)
{
	for (int i = 0; names[i] != NULL; i++)
		if (PG_ARGISNULL(i))
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			        errmsg("argument \"%s\" must not be null", names[i]));
}

char *
normalize_keyword(Datum text)
{
	return get_text_column(
		linitial(query_catalog("SELECT lower(btrim($1, E' \\t\\r\\n') COLLATE \"C\")",
	                           ((Argument){TEXTOID, text}))),
		0);
}

int
parse_choice(Datum text, const char *argument_name, const char *const *choices)
{
	const char *keyword = normalize_keyword(text);
	StringInfoData choice_list;

	initStringInfo(&choice_list);
	for (int i = 0; choices[i] != NULL; i++)
	{
		if (strcmp(keyword, choices[i]) == 0)
			return i;
		appendStringInfo(&choice_list, "%s'%s'",
		                 i == 0 ? "" : (choices[i + 1] != NULL ? ", " : " or "), choices[i]);
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	        errmsg("invalid %s \"%s\"", argument_name, keyword),
	        errhint("Use %s.", choice_list.data));
	pg_unreachable();
}

char *
parse_schedule(Datum text)
{
	char *schedule = normalize_keyword(text);

	query_catalog("SELECT freshet.parse_schedule_ms($1)", make_text_arg(schedule));
	return schedule;
}

const char *
parse_refresh_mode(Datum text)
{
	static const char *const modes[] = {"auto", "differential", "full", NULL};

	return modes[parse_choice(text, "refresh_mode", modes)];
}

const char *
parse_source_access(Datum text)
{
	static const char *const choices[] = {"auto", "in_place", "mirror", NULL};

	return choices[parse_choice(text, "source_access", choices)];
}

/*
 * Error context callback. Reports an error's position in `query_text`, not in the outer statement.
 */
static void
transpose_error_position(void *query_text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(query_text);
	}
}

Query *
analyze_query(const char *query_text)
{
	ErrorContextCallback error_callback = {error_context_stack, transpose_error_position,
	                                       (void *) query_text};
	List *statements;
	Query *query = NULL;

	error_context_stack = &error_callback;
	statements = pg_parse_query(query_text);
	if (list_length(statements) == 1 && IsA(((RawStmt *) linitial(statements))->stmt, SelectStmt))
		query = parse_analyze_fixedparams(linitial(statements), query_text, NULL, 0, NULL);
	error_context_stack = error_callback.previous;
	if (query == NULL || query->commandType != CMD_SELECT || query->hasModifyingCTE)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg(
				"query of a stream table must be one SELECT statement that does not modify data"));
	return query;
}

/* Raises an error if a scan of `plan` cannot read its source in place. */
static void
check_sources_in_place(const StreamPlan *plan)
{
	foreach_ptr(ScanOp, scan, plan->scans)
	{
		MirrorReason reason =
			scan->reads_stream_table ? (MirrorReason){0} : find_mirror_reason(scan);

		if (reason.text != NULL && !reason.is_optional)
			report_forbidden_mirror(scan, reason);
	}
}

StreamPlan *
compile_and_check_query(Query *query, TableOptions options)
{
	StreamPlan *plan = compile_plan_tree(
		query, (CompileOptions){.always_recompute = strcmp(options.mode, "full") == 0,
	                            .always_mirror = strcmp(options.source_access, "mirror") == 0,
	                            .has_schedule = strcmp(options.schedule, "continuous") != 0});

	if (strcmp(options.mode, "differential") == 0 && plan->fallback_reason != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("cannot use refresh_mode 'differential': there is no delta rule for %s",
		               plan->fallback_reason),
		        errhint("Use refresh_mode 'auto' to recompute that part of the query."));
	if (strcmp(options.source_access, "in_place") == 0)
		check_sources_in_place(plan);
	return plan;
}

Oid
resolve_stream_table(Datum name)
{
	Oid table = RangeVarGetRelid(
		makeRangeVarFromNameList(parse_qualified_name(TextDatumGetCString(name))), NoLock, false);

	check_format();
	query_catalog("SELECT freshet.check_is_stream_table($1)", make_oid_arg(table));
	return table;
}

void
check_owner(Oid table)
{
	if (!owns_relation(table, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(table));
}
