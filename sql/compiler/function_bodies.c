/* Resolves the identifiers and operators in a function's source text against the catalogs. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "parser/scansup.h"
#include "utils/catcache.h"
#include "utils/syscache.h"

#include "sql/compiler/function_bodies.h"
#include "sql/util/catalog.h"
#include "sql/util/catalog_versions.h"

/* The first columns of pg_proc, pg_type, pg_operator and pg_ts_dict. */
typedef struct NamedObject
{
	Oid oid;
	NameData name;
	Oid schema;
} NamedObject;

/* Appends the OID of the catalog tuple `row` to `oids`, unless it is in a temporary schema. */
static List *
append_permanent_object(List *oids, HeapTuple row)
{
	const NamedObject *object = (NamedObject *) GETSTRUCT(row);

	return isAnyTempNamespace(object->schema) ? oids : list_append_unique_oid(oids, object->oid);
}

/* Appends the OIDs of the permanent objects called `name`, in any schema, in syscache `cache`. */
static List *
append_objects_by_name(List *oids, int cache, const char *name)
{
	CatCList *rows = SearchSysCacheList1(cache, CStringGetDatum(name));

	for (int i = 0; i < rows->n_members; i++)
		oids = append_permanent_object(oids, &rows->members[i]->tuple);
	ReleaseSysCacheList(rows);
	return oids;
}

/* Returns whether `word` is EXECUTE or an SPI call, which can run a function by a computed name. */
static bool
is_dynamic_sql(const char *word)
{
	return strcmp(word, "execute") == 0 || strncmp(word, "spi_", strlen("spi_")) == 0;
}

/*
 * Adds the functions, types and text search dictionaries named `word` to `references`. If `word`
 * indicates dynamic SQL, adds every user-defined function outside the extension's schema.
 */
static void
resolve_word(BodyReferences *references, const char *word)
{
	references->functions = append_objects_by_name(references->functions, PROCNAMEARGSNSP, word);
	references->types = append_objects_by_name(references->types, TYPENAMENSP, word);
	references->names_text_search_object |= append_objects_by_name(NIL, TSDICTNAMENSP, word) != NIL;
	foreach_ptr(HeapTupleData, row,
	            is_dynamic_sql(word) ? list_user_rows(ProcedureRelationId) : NIL)
		if (((Form_pg_proc) GETSTRUCT(row))->pronamespace != get_freshet_schema())
			references->functions = append_permanent_object(references->functions, row);
}

static bool
is_identifier_byte(char byte)
{
	return isalnum((unsigned char) byte) || byte == '_' || IS_HIGHBIT_SET(byte);
}

/* Appends the identifier at `start` to `words`, truncated, and downcased unless `is_quoted`. */
static List *
append_word(List *words, const char *start, int length, bool is_quoted)
{
	char *word =
		is_quoted ? pnstrdup(start, length) : downcase_identifier(start, length, false, false);

	truncate_identifier(word, length, false);
	return list_append_unique(words, makeString(word));
}

/*
 * Returns the distinct possible identifiers in `body`, as String nodes. String literals and
 * comments are scanned too, and any double quote is taken to start a quoted identifier.
 */
static List *
list_words(const char *body)
{
	List *words = NIL;

	for (const char *start = body, *end; *start != '\0'; start = Max(end, start + 1))
	{
		const char *closing_quote = *start == '"' ? strchr(start + 1, '"') : NULL;

		if (closing_quote != NULL)
			words = append_word(words, start + 1, (int) (closing_quote - start - 1), true);
		for (end = start; is_identifier_byte(*end) ||
		                  (end > start && end[0] == '$' && is_identifier_byte(end[1]));)
			end++;
		if (end > start)
			words = append_word(words, start, (int) (end - start), false);
	}
	return words;
}

BodyReferences
find_body_references(const char *body)
{
	BodyReferences references = {0};

	foreach_ptr(String, word, list_words(body))
		resolve_word(&references, strVal(word));
	foreach_ptr(HeapTupleData, row, list_user_rows(OperatorRelationId))
		if (strstr(body, NameStr(((Form_pg_operator) GETSTRUCT(row))->oprname)) != NULL)
			references.operators = append_permanent_object(references.operators, row);
	return references;
}
