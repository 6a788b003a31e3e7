#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "libpq/pqformat.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "sql/sources/mirror/attribute_map.h"

AttrNumber
get_leaf_attnum(Oid source, AttrNumber attnum, Oid leaf)
{
	const char *name = get_attname(source, attnum, true);

	return name != NULL ? get_attnum(leaf, name) : InvalidAttrNumber;
}

/* Returns a Var with the type of column `attnum` of `relid`, or NULL if there is no such column. */
static Var *
make_column_var(Oid relid, int attnum)
{
	HeapTuple tuple = SearchSysCacheCopyAttNum(relid, (AttrNumber) attnum);
	Form_pg_attribute column = tuple ? (Form_pg_attribute) GETSTRUCT(tuple) : NULL;

	return column ? makeVar(1, 1, column->atttypid, column->atttypmod, column->attcollation, 0)
	              : NULL;
}

/*
 * Sets attr_map->attnums and key for a local leaf, and returns a Var for each column. Returns NIL
 * if a column is missing, or if its type or the key does not match the mirror's.
 */
static List *
map_local_columns(LeafAttrMap *attr_map, const Leaf *leaf)
{
	const Mirror *mirror = leaf->mirror;
	List *columns = NIL;

	foreach_ptr(Var, mirror_column, make_tupdesc_vars(mirror->tupdesc, 1))
	{
		int attnum = list_nth_int(mirror->attnums, foreach_current_index(mirror_column));
		Var *column = mirror_column;

		if (attnum > 0)
		{
			attnum = get_leaf_attnum(mirror->input.source, (AttrNumber) attnum, leaf->relid);
			column = make_column_var(leaf->relid, attnum);
		}
		if (column == NULL || column->vartype != mirror_column->vartype ||
		    column->vartypmod != mirror_column->vartypmod)
			return NIL;
		attr_map->attnums = lappend_int(attr_map->attnums, attnum);
		columns = lappend(columns, column);
	}
	foreach_int(attnum, leaf->key)
	{
		if (!list_member_int(attr_map->attnums, attnum))
		{
			attr_map->attnums = lappend_int(attr_map->attnums, attnum);
			columns = lappend(columns, make_column_var(leaf->relid, attnum));
		}
		attr_map->key = lappend_int(attr_map->key, find_int_index(attr_map->attnums, attnum));
	}
	if (linitial_int(mirror->attnums) != OPAQUE_KEY && !equal(attr_map->key, mirror->input.key))
		return NIL;
	return list_member_ptr(columns, NULL) ? NIL : columns;
}

/*
 * Sets attr_map->names and key from freshet.leaf, and returns a Var for each column. Returns NIL if
 * the number of names does not match.
 */
static List *
map_remote_columns(LeafAttrMap *attr_map, const Leaf *leaf)
{
	const Row *row = linitial(
		query_catalog("SELECT names, key_names FROM freshet.leaf" WHERE_LEAF, LEAF_ARGS(leaf)));
	List *columns = make_tupdesc_vars(leaf->mirror->tupdesc, 1);

	attr_map->names = get_list_column(row, 0);
	foreach_ptr(char, name, get_list_column(row, 1))
	{
		attr_map->key = lappend_int(attr_map->key, list_length(columns));
		attr_map->names = lappend(attr_map->names, name);
		columns = lappend(columns, makeVar(1, 1, TEXTOID, -1, InvalidOid, 0));
	}
	return list_length(attr_map->names) == list_length(columns) ? columns : NIL;
}

/*
 * Sets the tuple descriptors, codecs and runs_user_code of `attr_map` from `columns`, a list of
 * Var.
 */
static void
init_tupdescs_and_codecs(LeafAttrMap *attr_map, List *columns)
{
	List *key_columns = NIL;

	foreach_int(column, attr_map->key)
		key_columns = lappend(key_columns, list_nth(columns, column));
	attr_map->tupdesc = make_tupdesc(columns);
	attr_map->key_tupdesc = make_tupdesc(key_columns);
	attr_map->codecs = palloc(list_length(columns) * sizeof(Codec));
	attr_map->preserves_images = true;
	foreach_ptr(Var, column, columns)
	{
		Codec *codec = &attr_map->codecs[foreach_current_index(column)];

		init_read_codec(codec, column->vartype, column->vartypmod, attr_map->names != NIL);
		attr_map->runs_user_code |=
			codec->type >= FirstNormalObjectId && !type_is_enum(codec->type);
		attr_map->preserves_images &= is_image_preserved(codec);
	}
}

LeafAttrMap *
get_attr_map(Leaf *leaf)
{
	MemoryContext context, old_context;
	LeafAttrMap *attr_map;
	List *columns;

	if (leaf->attr_map != NULL)
		return leaf->attr_map;
	context = AllocSetContextCreate(CurrentMemoryContext, "freshet leaf", ALLOCSET_SMALL_SIZES);
	old_context = MemoryContextSwitchTo(context);
	attr_map = palloc0(sizeof(LeafAttrMap));
	attr_map->context = context;
	columns = leaf->source_db == LOCAL_SOURCE_DB ? map_local_columns(attr_map, leaf)
	                                             : map_remote_columns(attr_map, leaf);
	if (columns != NIL)
	{
		init_tupdescs_and_codecs(attr_map, columns);
		MemoryContextSetParent(context, leaf->mirror->context);
		leaf->attr_map = attr_map;
	}
	MemoryContextSwitchTo(old_context);
	return leaf->attr_map;
}

void
free_attr_map(Leaf *leaf)
{
	if (leaf->attr_map != NULL)
		MemoryContextDelete(leaf->attr_map->context);
	leaf->attr_map = NULL;
}

/*
 * Fills `wire_columns` for a local leaf. Returns false if `description` has a different key, or has
 * no column with the required attnum, type and encoding.
 */
static bool
match_columns_by_attnum(const Leaf *leaf, const WireRelation *description, int *wire_columns)
{
	const LeafAttrMap *attr_map = leaf->attr_map;

	for (size_t i = 0; i < description->n_columns; i++)
	{
		const WireColumn *wire_column = description->columns[i];
		int column = find_int_index(attr_map->attnums, (int) wire_column->attnum);

		if (wire_column->key != list_member_int(leaf->key, (int) wire_column->attnum))
			return false;
		if (column >= 0 &&
		    wire_column->type_oid == TupleDescAttr(attr_map->tupdesc, column)->atttypid &&
		    wire_column->type_modifier == TupleDescAttr(attr_map->tupdesc, column)->atttypmod &&
		    wire_column->encoding == attr_map->codecs[column].encoding)
			wire_columns[column] = (int) i;
	}
	foreach_int(attnum, attr_map->attnums)
		if (attnum > 0 && wire_columns[foreach_current_index(attnum)] < 0)
			return false;
	return true;
}

/*
 * Fills `wire_columns` for a remote leaf, by name because pgoutput sends no attnums. Returns false
 * if a column is missing or the key differs. Keys are compared only under IDENTITY(KEY), because
 * under REPLICA IDENTITY FULL pgoutput flags every column as a key.
 */
static bool
match_columns_by_name(const LeafAttrMap *attr_map, const WireRelation *description,
                      int *wire_columns)
{
	List *key = NIL, *described_key = NIL;

	foreach_ptr(char, name, attr_map->names)
	{
		const char *wire_name = name != NULL ? convert_to_wire_text(name, (int) strlen(name),
		                                                            get_text_encoding(description))
		                                     : NULL;

		for (size_t i = 0; wire_name != NULL && i < description->n_columns; i++)
			if (strcmp(wire_name, description->columns[i]->name) == 0)
				wire_columns[foreach_current_index(name)] = (int) i;
		if (wire_name != NULL && wire_columns[foreach_current_index(name)] < 0)
			return false;
	}
	foreach_int(column, attr_map->key)
		key = lappend_int(key, wire_columns[column]);
	for (size_t i = 0; i < description->n_columns; i++)
		if (description->columns[i]->key)
			described_key = lappend_int(described_key, (int) i);
	list_sort(key, list_int_cmp);
	return description->identity != IDENTITY(KEY) || equal(key, described_key);
}

LeafAttrMap *
get_wire_attr_map(Leaf *leaf, const WireRelation *description)
{
	LeafAttrMap *attr_map = get_attr_map(leaf);

	if (attr_map == NULL || attr_map->wire_columns != NULL)
		return attr_map;
	attr_map->wire_columns =
		MemoryContextAlloc(attr_map->context, attr_map->tupdesc->natts * sizeof(int));
	for (int column = 0; column < attr_map->tupdesc->natts; column++)
		attr_map->codecs[column].text_encoding = get_text_encoding(description);
	memset(attr_map->wire_columns, -1, attr_map->tupdesc->natts * sizeof(int));
	if (!(leaf->source_db == LOCAL_SOURCE_DB
	          ? match_columns_by_attnum(leaf, description, attr_map->wire_columns)
	          : match_columns_by_name(attr_map, description, attr_map->wire_columns)))
		free_attr_map(leaf);
	return leaf->attr_map;
}

Row
extract_leaf_key(const LeafAttrMap *attr_map, Row row)
{
	Row key = make_null_row(list_length(attr_map->key));

	foreach_int(column, attr_map->key)
	{
		key.values[foreach_current_index(column)] = row.values[column];
		key.nulls[foreach_current_index(column)] = row.nulls[column];
	}
	return key;
}

/* Returns the leaf's source_db and remote_relid as one number, which is part of its opaque keys. */
static uint64
get_remote_table_id(const Leaf *leaf)
{
	return (uint64) leaf->source_db << 32 | leaf->remote_relid;
}

void
set_leaf_columns(const Leaf *leaf, Row row)
{
	const Mirror *mirror = leaf->mirror;
	StringInfoData key;

	row.values[list_length(mirror->input.key)] = ObjectIdGetDatum(leaf->relid);
	row.nulls[list_length(mirror->input.key)] = false;
	if (linitial_int(mirror->attnums) != OPAQUE_KEY || is_in_place(mirror))
		return;

	row.nulls[0] = true;
	initStringInfo(&key);
	pq_sendint32(&key, leaf->relid);
	if (leaf->source_db != LOCAL_SOURCE_DB)
		pq_sendint64(&key, get_remote_table_id(leaf));
	if (leaf->key != NIL)
		pack_row(&key, leaf->attr_map->key_tupdesc, extract_leaf_key(leaf->attr_map, row));
	else
		pq_sendint32(&key, hash_row(mirror->tupdesc, row));
	row.values[0] = make_bytea_datum(&key);
	row.nulls[0] = false;
	pfree(key.data);
}

bool
is_leaf_row(const Leaf *leaf, Row row)
{
	StringInfoData key;

	if (DatumGetObjectId(row.values[list_length(leaf->mirror->input.key)]) != leaf->relid)
		return false;
	if (leaf->source_db == LOCAL_SOURCE_DB)
		return true;
	key = get_bytea_contents(row.values[0]);
	key.cursor = sizeof(Oid);
	return (uint64) pq_getmsgint64(&key) == get_remote_table_id(leaf);
}

bool
is_same_source_row(const Leaf *leaf, Row a, Row b)
{
	const Mirror *mirror = leaf->mirror;

	if (leaf->key == NIL)
		return is_same_row(mirror->tupdesc, a, b);
	return are_same_columns(mirror->tupdesc, mirror->input.key, a, b) &&
	       is_same_value(mirror->tupdesc, list_length(mirror->input.key), a, b);
}
