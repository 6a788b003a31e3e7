/* Caches each table's description, and sends it again when a catalog change alters it. */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "decoder/decoder.h"

/* The current stream's Decoder.tables, or NULL. Invalidation callbacks cannot be unregistered. */
static HTAB *current_tables;

/* Syscache callback: marks every cached description invalid. */
static void
invalidate_all_tables(Datum unused, int cache, uint32 hash)
{
	HASH_SEQ_STATUS scan;
	TableEntry *table;

	if (current_tables == NULL)
		return;
	hash_seq_init(&scan, current_tables);
	while ((table = hash_seq_search(&scan)) != NULL)
		table->is_valid = false;
}

/* Relcache callback: marks the description of `relid` invalid, or all if it is InvalidOid. */
static void
invalidate_table(Datum unused, Oid relid)
{
	TableEntry *table =
		current_tables ? hash_search(current_tables, &relid, HASH_FIND, NULL) : NULL;

	if (table != NULL)
		table->is_valid = false;
	else if (!OidIsValid(relid))
		invalidate_all_tables(0, 0, 0);
}

/* Memory context callback: clears current_tables when the hash table `tables` is freed. */
static void
clear_current_tables(void *tables)
{
	if (current_tables == tables)
		current_tables = NULL;
}

/* Returns the cache entry for `relid`, which it creates without a description if there is none. */
static TableEntry *
ensure_table_entry(Decoder *decoder, Oid relid)
{
	bool found;
	TableEntry *table = hash_search(decoder->tables, &relid, HASH_ENTER, &found);

	if (!found)
		*table = (TableEntry){.relid = relid};
	return table;
}

static void
register_invalidation_callbacks(void)
{
	static const int caches[] = {PUBLICATIONOID, PUBLICATIONRELMAP, PUBLICATIONNAMESPACEMAP,
	                             NAMESPACEOID};
	static bool is_registered;

	if (is_registered)
		return;
	is_registered = true;
	CacheRegisterRelcacheCallback(invalidate_table, 0);
	for (size_t i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], invalidate_all_tables, 0);
}

void
apply_column_filters(Decoder *decoder)
{
	HASH_SEQ_STATUS scan;
	ColumnFilter *filter;
	TableEntry *table;

	/* Unwatch withdrawn tables, or the cache would retain every partition ever seen. */
	hash_seq_init(&scan, decoder->tables);
	while ((table = hash_seq_search(&scan)) != NULL)
		if (table->description != NULL && table->description->relation.withdrawn &&
		    table->message_number != decoder->buffer.message_number)
			table->is_watched = false;
	hash_seq_init(&scan, decoder->options.filters);
	while ((filter = hash_seq_search(&scan)) != NULL)
		ensure_table_entry(decoder, filter->relid)->is_watched = true;
	invalidate_all_tables(0, 0, 0);
}

void
init_table_cache(Decoder *decoder)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(TableEntry), .hcxt = CurrentMemoryContext};
	MemoryContextCallback *cleanup = palloc(sizeof(MemoryContextCallback));

	decoder->tables =
		hash_create("freshet tables", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	*cleanup = (MemoryContextCallback){.func = clear_current_tables, .arg = decoder->tables};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, cleanup);
	current_tables = decoder->tables;
	register_invalidation_callbacks();
	apply_column_filters(decoder);
}

/* Returns true if `a` and `b` serialize to the same bytes. */
static bool
is_same_description(const RelationDescription *a, const RelationDescription *b)
{
	StringInfoData packed;
	int first_length;
	bool is_same;

	initStringInfo(&packed);
	pack_message(&a->relation.base, &packed);
	first_length = packed.len;
	pack_message(&b->relation.base, &packed);
	is_same = packed.len == 2 * first_length &&
	          memcmp(packed.data, packed.data + first_length, first_length) == 0;
	pfree(packed.data);
	return is_same;
}

/* Rebuilds table->description. If it has changed and the table is watched, buffers the new one. */
static void
refresh_description(Decoder *decoder, TableEntry *table)
{
	RelationDescription *old = table->description;
	RelationDescription *description;

	/* Set this first, since reading the catalog can process an invalidation that clears it. */
	table->is_valid = true;
	description = describe_table(&decoder->options, table->relid, decoder->context->context);
	if (old != NULL && is_same_description(old, description))
	{
		MemoryContextDelete(description->context);
		return;
	}
	table->is_watched |= !description->relation.withdrawn;
	if (table->is_watched)
	{
		buffer_description(decoder, table, description);
		decoder->must_check_catalog = true;
	}
	table->description = description;
	if (old != NULL)
		MemoryContextDelete(old->context);
}

TableEntry *
get_published_table(Decoder *decoder, Oid relid)
{
	TableEntry *table = ensure_table_entry(decoder, relid);

	if (!table->is_valid)
		refresh_description(decoder, table);
	return table->description->relation.withdrawn ? NULL : table;
}

/* A table with descendants is always rechecked: removing a grandchild does not invalidate it. */
void
report_catalog_changes(Decoder *decoder)
{
	HASH_SEQ_STATUS scan;
	TableEntry *table;

	hash_seq_init(&scan, decoder->tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		if (table->is_watched)
		{
			/* A snapshot that omits this DDL cannot read the table's new storage or indexes. */
			decoder->buffer.must_send_xid |= !table->is_valid && decoder->options.all_xids;
			if (!table->is_valid || table->description->relation.n_descendants > 0)
				refresh_description(decoder, table);
		}
		else if (!table->is_valid)
		{
			MemoryContextDelete(table->description->context);
			hash_search(decoder->tables, &table->relid, HASH_REMOVE, NULL);
		}
	}
}

/*
 * The server can miss DDL that commits while a slot is being created. Historic snapshots then omit
 * that DDL until the next DDL commits, and no invalidation is ever sent for it. So cache entries
 * that such a snapshot may have loaded must be discarded.
 */
void
update_cache_staleness(Decoder *decoder, const ReorderBufferTXN *transaction)
{
	if (decoder->first_ddl_lsn == InvalidXLogRecPtr && rbtxn_has_catalog_changes(transaction))
		decoder->first_ddl_lsn = transaction->end_lsn;
	decoder->are_caches_stale = transaction->base_snapshot_lsn < decoder->first_ddl_lsn;
}

void
invalidate_caches_if_stale(Decoder *decoder)
{
	if (decoder->are_caches_stale)
		InvalidateSystemCaches();
}
