/* Detects date and time input that depends on the current time. See relative_time.h. */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"

#include "proto/compat.h"
#include "sql/compiler/builtins.h"
#include "sql/compiler/relative_time.h"
#include "sql/util/catalog.h"
#include "sql/util/expressions.h"
#include "sql/util/trees.h"
#include "sql/util/types.h"

/* The characters that separate values in the text of an array, a range, a row, JSON or XML. */
#define VALUE_DELIMITERS "\"'[](){},<>\\"

/* Set by freshet_check_relative_time, and cleared by consume_relative_time_report. */
static bool has_relative_time_report;

/* Returns whether `text` contains "now", "today", "tomorrow" or "yesterday", in any case. */
static bool
has_relative_word(const char *text)
{
	static const char *const words[] = {NOW, TODAY, TOMORROW, YESTERDAY};

	for (; *text != '\0'; text++)
		for (size_t i = 0; i < lengthof(words); i++)
			if (pg_ascii_tolower(*text) == (unsigned char) words[i][0] &&
			    pg_strncasecmp(text, words[i], strlen(words[i])) == 0)
				return true;
	return false;
}

static bool
is_valid_timestamp(const char *text)
{
	char buffer[MAXDATELEN + MAXDATEFIELDS];
	char *fields[MAXDATEFIELDS];
	int field_types[MAXDATEFIELDS];
	int field_count, type, zone;
	struct pg_tm time;
	fsec_t fraction;

	return ParseDateTime(text, buffer, sizeof(buffer), fields, field_types, MAXDATEFIELDS,
	                     &field_count) == 0 &&
	       decode_date_time(fields, field_types, field_count, &type, &time, &fraction, &zone) == 0;
}

/*
 * Returns whether parsing `text`, which is overwritten, can depend on the current time. Set
 * `needs_offset` for timetz, where input with no numeric UTC offset gets that of the current date.
 */
static bool
is_relative_time(char *text, bool needs_offset)
{
	if (needs_offset && strpbrk(text, "+-Zz") == NULL)
		return true;
	for (char *value; (value = strsep(&text, VALUE_DELIMITERS)) != NULL;)
		if (has_relative_word(value) && is_valid_timestamp(value))
			return true;
	return false;
}

/* Returns `value` as text, by the output function of `type`. */
static char *
format_value(Datum value, Oid type)
{
	Oid output_function;
	bool is_varlena;

	getTypeOutputInfo(type, &output_function, &is_varlena);
	return OidOutputFunctionCall(output_function, value);
}

static bool
has_datetime_type(const List *types)
{
	return list_member_oid(types, DATEOID) || list_member_oid(types, TIMEOID) ||
	       list_member_oid(types, TIMETZOID) || list_member_oid(types, TIMESTAMPOID) ||
	       list_member_oid(types, TIMESTAMPTZOID);
}

/* Returns the argument of `node` if it is an I/O cast of a Const, and otherwise NULL. */
static const Const *
get_parsed_constant(const Node *node)
{
	const Node *input = IsA(node, CoerceViaIO) ? (Node *) ((const CoerceViaIO *) node)->arg : NULL;

	return input != NULL && IsA(input, Const) ? (const Const *) input : NULL;
}

bool
is_relative_time_constant(const Node *node)
{
	const Const *input = get_parsed_constant(node);

	return input != NULL && !input->constisnull &&
	       has_datetime_type(list_component_types(exprType(node))) &&
	       is_relative_time(format_value(input->constvalue, input->consttype),
	                        exprType(node) == TIMETZOID);
}

typedef struct CheckInsertion
{
	Query *query;
	bool has_added_check;
} CheckInsertion;

/*
 * TreeWalker. If `node` parses a non-constant input into a type that contains a date or time, wraps
 * that input in a call of freshet.check_relative_time.
 */
static void
add_relative_time_check(Node *node, int depth, void *context)
{
	CheckInsertion *insertion = context;
	Node **input = get_parsed_input(node);
	List *types = input != NULL ? list_node_types(node) : NIL;
	FuncExpr *check;

	if (input == NULL || get_parsed_constant(node) != NULL ||
	    !has_datetime_type(list_possible_types(types, insertion->query)))
		return;
	check = makeFuncExpr(get_extension_function("check_relative_time"), exprType(*input),
	                     list_make2(*input, make_bool_const(linitial_oid(types) == TIMETZOID)),
	                     exprCollation(*input), exprCollation(*input), COERCE_EXPLICIT_CALL);
	*input = (Node *) check;
	insertion->has_added_check = true;
}

bool
add_relative_time_checks(Query *query)
{
	CheckInsertion insertion = {query};

	walk_tree(query, add_relative_time_check, &insertion);
	return insertion.has_added_check;
}

bool
consume_relative_time_report(void)
{
	bool was_reported = has_relative_time_report;

	has_relative_time_report = false;
	return was_reported;
}

PG_FUNCTION_INFO_V1(freshet_check_relative_time);

/*
 * Returns its first argument, and sets has_relative_time_report if that contains a relative time.
 * The second argument is `needs_offset` of is_relative_time.
 */
Datum
freshet_check_relative_time(PG_FUNCTION_ARGS)
{
	has_relative_time_report =
		has_relative_time_report ||
		is_relative_time(format_value(PG_GETARG_DATUM(0), get_fn_expr_argtype(fcinfo->flinfo, 0)),
	                     PG_GETARG_BOOL(1));
	PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}
