/* Parses the plugin's options, and resolves the names in them against the current catalog. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/regproc.h"
#include "utils/varlena.h"

#include "decoder/decoder.h"
#include "proto/compat.h"

static void
report_invalid_columns(const char *value)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	        errmsg("invalid value for option \"columns\": \"%s\"", value),
	        errhint("Write each table with its columns, as in \"orders(id, total), lines(qty)\"."));
}

/* Returns a copy of the text from `start` up to `end`, without leading and trailing whitespace. */
static char *
copy_trimmed_text(const char *start, const char *end)
{
	while (start < end && scanner_isspace(*start))
		start++;
	while (start < end && scanner_isspace(end[-1]))
		end--;
	return pnstrdup(start, end - start);
}

/*
 * Returns the trimmed text before the next `delimiter` outside double quotes, and advances *text
 * past the delimiter. Returns NULL if there is no such delimiter.
 */
static char *
consume_token(const char **text, char delimiter)
{
	const char *start = *text;
	bool is_quoted = false;

	for (const char *c = start; *c != '\0'; c++)
	{
		is_quoted ^= *c == '"';
		if (*c == delimiter && !is_quoted)
		{
			*text = c + 1;
			return copy_trimmed_text(start, c);
		}
	}
	return NULL;
}

static bool
is_digit_string(const char *text)
{
	return text[0] != '\0' && text[strspn(text, "0123456789")] == '\0';
}

/*
 * Returns the OID for `name`, a table name or OID given in `option`. An OID is not validated,
 * because the WAL to be decoded may be older or newer than the catalog.
 */
static Oid
resolve_table(const char *name, const char *option)
{
	Oid relid;

	if (is_digit_string(name))
		return DatumGetObjectId(DirectFunctionCall1(oidin, CStringGetDatum(name)));
	relid = RangeVarGetRelid(makeRangeVarFromNameList(parse_qualified_name(name)), NoLock, true);
	if (!OidIsValid(relid))
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("table \"%s\" in option \"%s\" does not exist", name, option),
			errhint(
				"Schema-qualify the table name. Some clients, such as pg_recvlogical, connect with an empty search_path."));
	return relid;
}

/* Returns the attribute number for `name`, a column name or number. A number is not looked up. */
static int
resolve_column(Oid relid, const char *name)
{
	AttrNumber attnum;

	if (is_digit_string(name))
		attnum = pg_strtoint16(name);
	else
		attnum = get_attnum(relid, name);
	if (attnum <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		        errmsg("column \"%s\" in option \"columns\" does not exist", name),
		        errhint("Specify a column of the table whose name precedes the column list."));
	return attnum;
}

/* Adds the filters in `value`, of the form "table(column, ...), ...", to options->filters. */
static void
parse_columns_option(DecoderOptions *options, const char *value)
{
	MemoryContext old_context = MemoryContextSwitchTo(options->filter_context);
	const char *cursor = value;

	do
	{
		char *table = consume_token(&cursor, '(');
		char *columns = consume_token(&cursor, ')');
		List *names = NIL;
		ListCell *cell;
		ColumnFilter *filter;
		bool found;
		Oid relid;

		if (table == NULL || table[0] == '\0' || columns == NULL ||
		    !SplitIdentifierString(columns, ',', &names))
			report_invalid_columns(value);
		relid = resolve_table(table, "columns");
		filter = hash_search(options->filters, &relid, HASH_ENTER, &found);
		if (!found)
			filter->attnums = NULL;
		foreach(cell, names)
			filter->attnums = bms_add_member(filter->attnums, resolve_column(relid, lfirst(cell)));
		while (*cursor == ',' || scanner_isspace(*cursor))
			cursor++;
	} while (*cursor != '\0');
	MemoryContextSwitchTo(old_context);
}

static void
reset_column_filters(DecoderOptions *options)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(ColumnFilter), .hcxt = options->filter_context};

	MemoryContextReset(options->filter_context);
	options->filters =
		hash_create("freshet column filters", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

/*
 * This avoids a restart with new options, which would reread WAL from the oldest open transaction.
 */
void
replace_column_filters(DecoderOptions *options, TupleDesc tupdesc, ReorderBufferChange *insert)
{
	HeapTuple row = get_change_tuple(insert->data.tp.newtuple);
	bool is_null;
	Datum value;

	if (row == NULL || tupdesc->natts == 0 || TupleDescAttr(tupdesc, 0)->atttypid != TEXTOID)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		        errmsg("table in option \"columns_table\" must start with a column of type text"));
	value = heap_getattr(row, 1, tupdesc, &is_null);
	reset_column_filters(options);
	if (!is_null)
		parse_columns_option(options, TextDatumGetCString(value));
}

/* Returns the single publication name in `value`. Warns if that publication does not exist. */
static char *
parse_publication_option(const DecoderOptions *options, const char *value)
{
	List *names;

	if (options->publication != NULL || !SplitIdentifierString(pstrdup(value), ',', &names) ||
	    list_length(names) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("option \"publication\" takes the name of one publication"));
	if (!OidIsValid(get_publication_oid(linitial(names), true)))
		ereport(
			WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("publication \"%s\" does not exist", (char *) linitial(names)),
			errdetail(
				"No rows are sent from WAL that was written while the publication did not exist."));
	return linitial(names);
}

/* Returns the Boolean value of `option`, or true if it has no value. */
static bool
parse_boolean_option(DefElem *option)
{
	bool value = true;

	if (option->arg != NULL && !parse_bool(defGetString(option), &value))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("option \"%s\" takes on or off", option->defname));
	return value;
}

/* Raises an error unless the `requested` format version is WIRE_FORMAT. */
static void
check_wire_format(const char *requested)
{
	if (strcmp(requested, CppAsString2(WIRE_FORMAT)) != 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("%s writes format %d, but the client requested format %s", DECODER_NAME,
		               WIRE_FORMAT, requested),
		        errhint("Install the same version of Freshet on the server and for the applier."));
}

void
parse_options(DecoderOptions *options, List *option_list)
{
	ListCell *cell;

	options->filter_context =
		AllocSetContextCreate(CurrentMemoryContext, "freshet filters", ALLOCSET_SMALL_SIZES);
	reset_column_filters(options);
	foreach(cell, option_list)
	{
		DefElem *option = lfirst(cell);

		if (pg_strcasecmp(option->defname, "publication") == 0)
			options->publication = parse_publication_option(options, defGetString(option));
		else if (pg_strcasecmp(option->defname, "columns") == 0)
			parse_columns_option(options, defGetString(option));
		else if (pg_strcasecmp(option->defname, "columns_table") == 0)
			options->columns_table = resolve_table(defGetString(option), "columns_table");
		else if (pg_strcasecmp(option->defname, "commit_time") == 0)
			options->commit_time = parse_boolean_option(option);
		else if (pg_strcasecmp(option->defname, "as_text") == 0)
			options->as_text = parse_boolean_option(option);
		else if (pg_strcasecmp(option->defname, "server_encoding") == 0)
			options->server_encoding = parse_boolean_option(option);
		else if (pg_strcasecmp(option->defname, "fragments") == 0)
			options->fragments = parse_boolean_option(option);
		else if (pg_strcasecmp(option->defname, "all_xids") == 0)
			options->all_xids = parse_boolean_option(option);
		else if (pg_strcasecmp(option->defname, "format") == 0)
			check_wire_format(defGetString(option));
		else
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s has no option \"%s\"", DECODER_NAME, option->defname),
				errhint(
					"The options are publication, columns, columns_table, commit_time, as_text, server_encoding, fragments, all_xids and format."));
	}
}
