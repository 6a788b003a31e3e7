/* Reads and writes the rule that stores a stream table's query and options. */
#include "postgres.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "rewrite/prs2lock.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "proto/compat.h"
#include "sql/compiler/definition_rule.h"
#include "sql/util/catalog.h"
#include "sql/util/expressions.h"
#include "sql/util/rewrite_rules.h"
#include "sql/util/settings.h"
#include "sql/util/trees.h"

/* A rule's action has range table entries for OLD and NEW first. */
#define QUERY_VARNO (PRS2_NEW_VARNO + 1)

/* The parameters of freshet.stream_table_options. */
static const struct
{
	const char *name;
	Oid type;
} option_parameters[] = {{"schedule", TEXTOID},      {"refresh_mode", TEXTOID},
                         {"is_suspended", BOOLOID},  {"settings", TEXTARRAYOID},
                         {"replicas", TEXTARRAYOID}, {"source_access", TEXTOID}};

static void
report_malformed_rule(Oid table)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
	        errmsg("rule \"%s\" on \"%s\" is not a stream table definition", DEFINITION_RULE_NAME,
	               get_rel_name(table)),
	        errhint("Use another rule name, or call freshet.create_stream_table."));
}

Query *
get_stored_query(Oid table)
{
	const Query *action = read_rule(table, DEFINITION_RULE_NAME);

	if (action == NULL)
		return NULL;
	if (action->commandType != CMD_SELECT || list_length(action->rtable) != QUERY_VARNO ||
	    action->cteList != NIL || get_subquery(action, QUERY_VARNO) == NULL ||
	    collect_vars(list_make1(get_subquery(action, QUERY_VARNO))) != NIL)
		report_malformed_rule(table);
	return get_subquery(action, QUERY_VARNO);
}

/* Returns a call of freshet.stream_table_options with the current options of `table`. */
static Expr *
make_options_call(Oid table)
{
	const Row *options = linitial(query_catalog(
		"SELECT schedule, refresh_mode, is_suspended, settings,"
		"       ARRAY(SELECT ARRAY[server, replica]::text[] FROM freshet.server_replica ORDER BY 1),"
		"       source_access"
		"  FROM freshet.table_definition WHERE stream_table = $1",
		make_oid_arg(table)));
	List *arguments = NIL;

	for (int i = 0; i < (int) lengthof(option_parameters); i++)
	{
		Oid type = option_parameters[i].type;
		NamedArgExpr *argument = makeNode(NamedArgExpr);

		argument->arg = (Expr *) makeConst(type, -1, get_typcollation(type), get_typlen(type),
		                                   options->values[i], false, get_typbyval(type));
		argument->name = pstrdup(option_parameters[i].name);
		argument->argnumber = i;
		argument->location = -1;
		arguments = lappend(arguments, argument);
	}
	return make_function_call(get_extension_function("stream_table_options"), arguments);
}

void
write_definition_rule(Oid table, Query *query)
{
	Relation relation = table_open(table, AccessShareLock);
	ParseState *parser = make_parsestate(NULL);
	Query *action = make_select_query(NULL, list_make1(make_options_call(table)));
	RangeTblRef *reference = makeNode(RangeTblRef);

	addRangeTableEntryForRelation(parser, relation, AccessShareLock, makeAlias("old", NIL), false,
	                              false);
	addRangeTableEntryForRelation(parser, relation, AccessShareLock, makeAlias("new", NIL), false,
	                              false);
	addRangeTableEntryForSubquery(parser, copyObject(query), makeAlias("query", NIL), false, true);
	table_close(relation, NoLock);
	copy_range_table(action, parser);
	reference->rtindex = QUERY_VARNO;
	action->jointree->fromlist = list_make1(reference);
	linitial_node(TargetEntry, action->targetList)->resname = "stream_table_options";
	write_rule(table, DEFINITION_RULE_NAME, action);
}

bool
has_same_query(Oid table, Query *query)
{
	Query *stored = get_stored_query(table);
	SavedUserContext saved_user = switch_to_user(get_extension_owner());
	bool is_same;

	/* These settings give distinct constants distinct text in the deparsed queries. */
	set_scoped_config("extra_float_digits", "3");
	set_scoped_config("DateStyle", "ISO");
	is_same = stored != NULL && strcmp(pg_get_querydef(stored, false),
	                                   pg_get_querydef(copyObject(query), false)) == 0;
	restore_user(saved_user);
	return is_same;
}

Row
read_definition_options(Oid table)
{
	List *outputs = get_output_expressions(read_rule(table, DEFINITION_RULE_NAME));
	const FuncExpr *function = list_length(outputs) == 1 ? linitial(outputs) : NULL;
	Row options = make_null_row(lengthof(option_parameters));

	/* A user may have created the rule, so validate its structure. */
	if (function == NULL || !IsA(function, FuncExpr) ||
	    function->funcid != get_extension_function("stream_table_options"))
		report_malformed_rule(table);
	else
		foreach_ptr(NamedArgExpr, argument, function->args)
		{
			const Const *value = IsA(argument, NamedArgExpr) ? (Const *) argument->arg : NULL;

			if (value == NULL || !IsA(value, Const) || value->constisnull)
				report_malformed_rule(table);
			else
			{
				options.values[argument->argnumber] = value->constvalue;
				options.nulls[argument->argnumber] = false;
			}
		}
	return options;
}
