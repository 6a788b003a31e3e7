#include "postgres.h"

#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "sql/refresh/progress.h"
#include "sql/refresh/table_state.h"
#include "sql/storage/store.h"

typedef enum FieldType
{
	FIELD_BOOL,
	FIELD_OID,
	FIELD_WORD,      /* int8, float8 or pg_lsn, which a Datum holds by value */
	FIELD_TIMESTAMP, /* the same, with NULL for 0 */
	FIELD_TEXT,
	FIELD_OID_LIST,
	FIELD_READ_OFFSETS,
	FIELD_VIOLATIONS
} FieldType;

/* Maps a column of freshet.table_state, by name, to a member of StreamTable. */
typedef struct Field
{
	const char *name;
	FieldType type;
	size_t offset;
} Field;

#define STATE_FIELD(member, type)                                                                  \
	{                                                                                              \
#member, type, offsetof(StreamTable, state.member)                                         \
	}

static const Field fields[] = {
	{"stream_table", FIELD_OID, offsetof(StreamTable, relid)},
	{"serial", FIELD_WORD, offsetof(StreamTable, output.serial)},
	STATE_FIELD(applied_lsn, FIELD_WORD),
	STATE_FIELD(as_of, FIELD_TIMESTAMP),
	STATE_FIELD(blocked_by, FIELD_OID),
	STATE_FIELD(built_version, FIELD_WORD),
	STATE_FIELD(checked_lsn, FIELD_WORD),
	STATE_FIELD(failed_lsn, FIELD_WORD),
	STATE_FIELD(fallback_reason, FIELD_TEXT),
	STATE_FIELD(fingerprint, FIELD_WORD),
	STATE_FIELD(frontier, FIELD_WORD),
	STATE_FIELD(full_refreshes, FIELD_WORD),
	STATE_FIELD(in_main_lane, FIELD_BOOL),
	STATE_FIELD(incremental_refreshes, FIELD_WORD),
	STATE_FIELD(inputs, FIELD_OID_LIST),
	STATE_FIELD(is_built, FIELD_BOOL),
	STATE_FIELD(is_current, FIELD_BOOL),
	STATE_FIELD(job_count, FIELD_WORD),
	STATE_FIELD(lane_reason, FIELD_TEXT),
	STATE_FIELD(last_error, FIELD_TEXT),
	STATE_FIELD(last_refresh_ms, FIELD_WORD),
	STATE_FIELD(read_offsets, FIELD_READ_OFFSETS),
	STATE_FIELD(rebuild_ms_per_row, FIELD_WORD),
	STATE_FIELD(recomputed_lsn, FIELD_WORD),
	STATE_FIELD(refresh_count, FIELD_WORD),
	STATE_FIELD(signature, FIELD_WORD),
	STATE_FIELD(source_dbs, FIELD_OID_LIST),
	STATE_FIELD(state_tables, FIELD_OID_LIST),
	STATE_FIELD(strategy, FIELD_TEXT),
	STATE_FIELD(target_inputs, FIELD_OID_LIST),
	STATE_FIELD(version, FIELD_WORD),
	STATE_FIELD(violations, FIELD_VIOLATIONS),
};

StaticAssertDecl(sizeof(Datum) == sizeof(int64), "Freshet needs a 64-bit server");

/* Returns the Field of each column of freshet.table_state, in the order of the columns. */
static const Field *const *
get_column_fields(void)
{
	static const Field *column_fields[lengthof(fields)];
	static bool is_resolved;

	for (size_t i = 0; !is_resolved && i < lengthof(fields); i++)
	{
		AttrNumber attnum = get_attnum(get_catalog_storage("table_state"), fields[i].name);

		if (attnum < 1 || attnum > (int) lengthof(fields))
			elog(ERROR, "unexpected number %d of column \"%s\" in freshet.table_state", attnum,
			     fields[i].name);
		column_fields[attnum - 1] = &fields[i];
	}
	is_resolved = true;
	return column_fields;
}

/* Copies a column of `row` that is not NULL into `member`. */
static void
read_field(void *member, FieldType type, const Row *row, int column)
{
	Datum value = row->values[column];

	if (type == FIELD_BOOL)
		*(bool *) member = DatumGetBool(value);
	else if (type == FIELD_OID)
		*(Oid *) member = DatumGetObjectId(value);
	else if (type == FIELD_WORD || type == FIELD_TIMESTAMP)
		memcpy(member, &value, sizeof(value));
	else if (type == FIELD_TEXT)
		*(char **) member = get_text_column(row, column);
	else if (type == FIELD_OID_LIST)
		*(List **) member = get_list_column(row, column);
	else if (type == FIELD_READ_OFFSETS)
		*(int64 **) member = (int64 *) ARR_DATA_PTR(DatumGetArrayTypePCopy(value));
	else
		memcpy(member, ARR_DATA_PTR(DatumGetArrayTypeP(value)), THRESHOLD_COUNT * sizeof(double));
}

/* Replaces table->state by `row` of freshet.table_state, or by zeros if that is NULL. */
static void
set_state_from_row(StreamTable *table, const Row *row)
{
	const Field *const *column_fields = get_column_fields();
	MemoryContext old_context;

	MemoryContextReset(table->state_context);
	table->state = (TableState){0};
	old_context = MemoryContextSwitchTo(table->state_context);
	for (int i = 0; row != NULL && i < (int) lengthof(fields); i++)
		if (!row->nulls[i])
			read_field((char *) table + column_fields[i]->offset, column_fields[i]->type, row, i);
	MemoryContextSwitchTo(old_context);
}

void
read_table_state(StreamTable *table, Snapshot snapshot)
{
	List *rows =
		query_catalog_as_of(snapshot, "SELECT * FROM freshet.table_state WHERE stream_table = $1",
	                        make_oid_arg(table->relid));

	read_buffer_state(&table->output.buffer, snapshot);
	set_state_from_row(table, rows != NIL ? linitial(rows) : NULL);
}

void
read_all_table_states(Snapshot snapshot)
{
	foreach_ptr(StreamTable, table, get_stream_tables())
		set_state_from_row(table, NULL);
	/* The primary key is the first column. */
	foreach_ptr(Row, row, query_catalog_as_of(snapshot, "TABLE freshet.table_state"))
	{
		StreamTable *table = find_stream_table(DatumGetObjectId(row->values[0]));

		if (table != NULL)
			set_state_from_row(table, row);
	}
}

/* Returns an array of `count` values of an 8-byte `type` that is passed by value. */
static Datum
make_8byte_array(const void *values, int count, Oid type)
{
	return PointerGetDatum(
		construct_array((Datum *) values, count, type, sizeof(int64), true, TYPALIGN_DOUBLE));
}

static Datum
get_field_value(const StreamTable *table, const Field *field)
{
	const void *member = (const char *) table + field->offset;
	Datum value;

	if (field->type == FIELD_BOOL)
		return BoolGetDatum(*(const bool *) member);
	if (field->type == FIELD_OID)
		return ObjectIdGetDatum(*(const Oid *) member);
	if (field->type == FIELD_TEXT)
		return make_text_arg(*(char *const *) member).value;
	if (field->type == FIELD_OID_LIST)
		return make_array_arg(*(List *const *) member, OIDOID).value;
	if (field->type == FIELD_READ_OFFSETS)
		return make_8byte_array(table->state.read_offsets, list_length(table->state.inputs),
		                        INT8OID);
	if (field->type == FIELD_VIOLATIONS)
		return make_8byte_array(member, THRESHOLD_COUNT, FLOAT8OID);
	memcpy(&value, member, sizeof(value));
	return value;
}

void
save_table_state(const StreamTable *table)
{
	const Field *const *column_fields = get_column_fields();
	Row row = make_null_row(lengthof(fields));

	for (size_t i = 0; i < lengthof(fields); i++)
	{
		FieldType type = column_fields[i]->type;

		row.values[i] = get_field_value(table, column_fields[i]);
		row.nulls[i] = row.values[i] == 0 && (type == FIELD_TIMESTAMP || type == FIELD_TEXT);
	}
	upsert_catalog_row("table_state", 1, row);
}

void
set_state_text(StreamTable *table, char **field, const char *text)
{
	char *old_text = *field;

	*field = text != NULL ? MemoryContextStrdup(table->state_context, text) : NULL;
	if (old_text != NULL)
		pfree(old_text);
}

void
set_state_list(StreamTable *table, List **field, const List *list)
{
	MemoryContext old_context = MemoryContextSwitchTo(table->state_context);
	List *old_list = *field;

	*field = list_copy(list);
	list_free(old_list);
	MemoryContextSwitchTo(old_context);
}

void
record_table_error(StreamTable *table, const char *message)
{
	const char *name = get_rel_name(table->relid);

	if (table->state.last_error == NULL && name != NULL)
		ereport(WARNING, errmsg("stream table \"%s\" is failing: %s", name, message));
	set_state_text(table, &table->state.last_error, message);
	table->state.failed_lsn = get_watermark_lsn(table);
}
