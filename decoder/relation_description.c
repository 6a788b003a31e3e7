/* Builds the wire description of a table from the catalog as of the LSN being decoded. */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_publication_rel.h"
#include "commands/extension.h"
#include "mb/pg_wchar.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "decoder/decoder.h"
#include "proto/row_key.h"

/*
 * Returns true if `publication` lists `relid` or its schema. The plugin applies no row filters or
 * column lists, so an entry that has one does not count.
 */
static bool
is_publication_member(Oid publication, Oid relid)
{
	HeapTuple entry = SearchSysCache2(PUBLICATIONRELMAP, relid, publication);
	bool is_unfiltered;

	if (!HeapTupleIsValid(entry))
		return SearchSysCacheExists2(PUBLICATIONNAMESPACEMAP, get_rel_namespace(relid),
		                             publication);
	is_unfiltered = heap_attisnull(entry, Anum_pg_publication_rel_prqual, NULL) &&
	                heap_attisnull(entry, Anum_pg_publication_rel_prattrs, NULL);
	ReleaseSysCache(entry);
	return is_unfiltered;
}

/* Returns the OID of `table`, followed by those of its partition ancestors, nearest first. */
static List *
list_table_and_ancestors(Relation table)
{
	Oid relid = RelationGetRelid(table);

	return lcons_oid(relid, table->rd_rel->relispartition ? get_partition_ancestors(relid) : NIL);
}

/* Returns true if `table` is a member of the freshet extension. */
static bool
is_extension_member(Relation table)
{
	Oid extension = getExtensionOfObject(RelationRelationId, RelationGetRelid(table));

	return OidIsValid(extension) && extension == get_extension_oid(EXTENSION_NAME, true);
}

/*
 * Returns true if `table` or a partition ancestor is in options->publication. With no publication,
 * returns true for every publishable table outside the extension.
 */
static bool
is_table_published(const DecoderOptions *options, Relation table)
{
	Publication *publication;
	ListCell *cell;

	if (!is_publishable_relation(table))
		return false;
	if (options->publication == NULL)
		return !is_extension_member(table);
	publication = GetPublicationByName(options->publication, true);
	if (publication == NULL)
		return false;
	foreach(cell, list_table_and_ancestors(table))
		if (publication->alltables || is_publication_member(publication->oid, lfirst_oid(cell)))
			return true;
	return false;
}

/* Returns the filter of `table`, or else of its nearest partition ancestor with one, or NULL. */
static const ColumnFilter *
find_column_filter(const DecoderOptions *options, Relation table)
{
	ListCell *cell;

	foreach(cell, list_table_and_ancestors(table))
	{
		const ColumnFilter *filter =
			hash_search(options->filters, &lfirst_oid(cell), HASH_FIND, NULL);

		if (filter != NULL)
			return filter;
	}
	return NULL;
}

/* Returns a copy of `name` in the text encoding of `description`. */
static char *
copy_wire_name(const RelationDescription *description, const char *name)
{
	return pstrdup(
		convert_to_wire_text(name, (int) strlen(name), get_text_encoding(&description->relation)));
}

/* Appends a WireColumn and a codec for `attribute` to `description`. */
static void
add_column(RelationDescription *description, Form_pg_attribute attribute, bool is_key, bool as_text)
{
	Codec *codec = &description->codecs[description->relation.n_columns];
	WireColumn *column = palloc(sizeof(WireColumn));

	init_write_codec(codec, attribute->atttypid, attribute->atttypmod, as_text,
	                 get_text_encoding(&description->relation));
	freshet__column__init(column);
	column->name = copy_wire_name(description, NameStr(attribute->attname));
	column->attnum = attribute->attnum;
	column->type_oid = attribute->atttypid;
	column->type_modifier = attribute->atttypmod;
	column->encoding = codec->encoding;
	column->width = codec->encoding == ENCODING(PADDED_TEXT) ? codec->typmod - VARHDRSZ : 0;
	column->key = is_key;
	description->relation.columns[description->relation.n_columns++] = column;
}

/* Adds the key columns of `table`, and the other columns that pass its filter, to `description`. */
static void
describe_columns(RelationDescription *description, const DecoderOptions *options, Relation table)
{
	TupleDesc tupdesc = RelationGetDescr(table);
	const ColumnFilter *filter = find_column_filter(options, table);
	List *key_attnums = get_row_key_columns(table);

	description->codecs = palloc(tupdesc->natts * sizeof(Codec));
	description->relation.columns = palloc(tupdesc->natts * sizeof(WireColumn *));
	for (int i = 0; i < tupdesc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(tupdesc, i);
		bool is_key = list_member_int(key_attnums, attribute->attnum);

		/* A virtual generated column is not in WAL. */
		if (attribute->attisdropped ||
		    (attribute->attgenerated && attribute->attgenerated != ATTRIBUTE_GENERATED_STORED))
			continue;
		if (filter == NULL || is_key ||
		    bms_is_member(get_attnum(filter->relid, NameStr(attribute->attname)), filter->attnums))
			add_column(description, attribute, is_key, options->as_text);
	}
}

/*
 * Returns the sorted OIDs of all inheritors of `relid`, except partitions that are pending detach.
 * find_all_inheritors would check a concurrent detach against an active snapshot, which decoding
 * does not have.
 */
static List *
list_descendants(Oid relid)
{
	Relation catalog = table_open(InheritsRelationId, AccessShareLock);
	List *relids = list_make1_oid(relid);

	for (int i = 0; i < list_length(relids); i++)
	{
		ScanKeyData scan_key;
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&scan_key, Anum_pg_inherits_inhparent, BTEqualStrategyNumber, F_OIDEQ,
		            list_nth_oid(relids, i));
		scan = systable_beginscan(catalog, InheritsParentIndexId, true, NULL, 1, &scan_key);
		while (HeapTupleIsValid(tuple = systable_getnext(scan)))
			if (!((Form_pg_inherits) GETSTRUCT(tuple))->inhdetachpending)
				relids = lappend_oid(relids, ((Form_pg_inherits) GETSTRUCT(tuple))->inhrelid);
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	relids = list_delete_first(relids);
	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	return relids;
}

/* Fills `description` with the name, replica identity, columns and descendants of `table`. */
static void
describe_published_table(RelationDescription *description, const DecoderOptions *options,
                         Relation table)
{
	WireRelation *relation = &description->relation;
	List *descendants = table->rd_rel->relhassubclass ? list_descendants(relation->oid) : NIL;
	ListCell *cell;

	if (options->server_encoding)
		relation->text_encoding = (char *) GetDatabaseEncodingName();
	relation->schema = copy_wire_name(description, get_namespace_name(RelationGetNamespace(table)));
	relation->name = copy_wire_name(description, RelationGetRelationName(table));
	if (table->rd_rel->relreplident == REPLICA_IDENTITY_FULL)
		relation->identity = IDENTITY(FULL);
	else if (OidIsValid(RelationGetReplicaIndex(table)))
		relation->identity = IDENTITY(KEY);
	describe_columns(description, options, table);
	relation->descendants = palloc(list_length(descendants) * sizeof(uint32));
	foreach(cell, descendants)
		relation->descendants[relation->n_descendants++] = lfirst_oid(cell);
}

RelationDescription *
describe_table(const DecoderOptions *options, Oid relid, MemoryContext parent)
{
	MemoryContext context =
		AllocSetContextCreate(parent, "freshet relation description", ALLOCSET_SMALL_SIZES);
	MemoryContext old_context = MemoryContextSwitchTo(context);
	RelationDescription *description = palloc0(sizeof(RelationDescription));
	Relation table = RelationIdGetRelation(relid);

	description->context = context;
	freshet__relation__init(&description->relation);
	description->relation.oid = relid;
	if (RelationIsValid(table) && is_table_published(options, table))
		describe_published_table(description, options, table);
	else
		description->relation.withdrawn = true;
	if (RelationIsValid(table))
		RelationClose(table);
	MemoryContextSwitchTo(old_context);
	return description;
}
