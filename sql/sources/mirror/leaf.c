#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/leaf.h"
#include "sql/util/engine_state.h"

/* The columns that read_leaves selects. */
enum
{
	RELID,
	SOURCE_DB,
	REMOTE_RELID,
	STAGE,
	KEY_INDEX,
	KEY,
	RESUME_KEY,
	ROWS_LOADED,
	LOAD_ID,
	ADDED_SERIAL
};

/* The other stages are not stored. After a restart such a leaf begins again at LEAF_NEW. */
static const char *const stage_names[] = {[LEAF_INVALID] = "invalid",
                                          [LEAF_NEW] = "new",
                                          [LEAF_LOADING] = "loading",
                                          [LEAF_DRAINING] = "draining",
                                          [LEAF_LOADED] = "loaded"};

static HTAB *relation_map;

void
reset_relation_map(void)
{
	relation_map = hash_create("freshet relation map", 64,
	                           &(HASHCTL){.keysize = sizeof(RelationKey),
	                                      .entrysize = sizeof(RelationMapEntry),
	                                      .hcxt = get_engine_context()},
	                           HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

RelationMapEntry *
get_relation_entry(Oid source_db, Oid relid)
{
	RelationKey key = {source_db, relid};
	bool is_found;
	RelationMapEntry *entry = hash_search(relation_map, &key, HASH_ENTER, &is_found);

	if (!is_found)
		*entry = (RelationMapEntry){.key = key};
	return entry;
}

RelationMapEntry *
get_leaf_relation_entry(const Leaf *leaf)
{
	return get_relation_entry(
		leaf->source_db, leaf->source_db == LOCAL_SOURCE_DB ? leaf->relid : leaf->remote_relid);
}

List *
list_database_leaves(Oid source_db)
{
	List *leaves = NIL;

	foreach_ptr(Mirror, mirror, get_mirrors())
		foreach_ptr(Leaf, leaf, mirror->leaves)
			if (leaf->source_db == source_db)
				leaves = lappend(leaves, leaf);
	return leaves;
}

Leaf *
find_leaf(const Mirror *mirror, Oid relid, Oid source_db, Oid remote_relid)
{
	Leaf pattern = {.relid = relid, .source_db = source_db, .remote_relid = remote_relid};

	foreach_ptr(Leaf, leaf, get_leaf_relation_entry(&pattern)->leaves)
		if (leaf->mirror == mirror && leaf->relid == relid)
			return leaf;
	return NULL;
}

/* Creates a Leaf in memory, and links it to `mirror` and to the relation map. */
static Leaf *
cache_leaf(Mirror *mirror, Oid relid, Oid source_db, Oid remote_relid)
{
	MemoryContext old_context = MemoryContextSwitchTo(mirror->context);
	Leaf *leaf = palloc(sizeof(Leaf));
	RelationMapEntry *entry;

	*leaf = (Leaf){.mirror = mirror,
	               .relid = relid,
	               .source_db = source_db,
	               .remote_relid = remote_relid,
	               .stage = LEAF_NEW,
	               .is_referenced = true,
	               .start_time = GetCurrentTimestamp()};
	mirror->leaves = lappend(mirror->leaves, leaf);
	entry = get_leaf_relation_entry(leaf);
	MemoryContextSwitchTo(get_engine_context());
	entry->leaves = lappend(entry->leaves, leaf);
	MemoryContextSwitchTo(old_context);
	return leaf;
}

Leaf *
add_leaf(Mirror *mirror, Oid relid, Oid source_db, Oid remote_relid)
{
	Leaf *leaf = cache_leaf(mirror, relid, source_db, remote_relid);

	query_catalog("INSERT INTO freshet.leaf VALUES ($1, $2, $3, $4)", LEAF_ARGS(leaf));
	return leaf;
}

void
free_leaf(Leaf *leaf)
{
	RelationMapEntry *entry = get_leaf_relation_entry(leaf);

	entry->leaves = list_delete_ptr(entry->leaves, leaf);
	leaf->mirror->leaves = list_delete_ptr(leaf->mirror->leaves, leaf);
	free_attr_map(leaf);
}

void
remove_leaf(Leaf *leaf)
{
	query_catalog("DELETE FROM freshet.leaf" WHERE_LEAF, LEAF_ARGS(leaf));
	free_leaf(leaf);
	request_input_assignment();
}

void
save_leaf(const Leaf *leaf)
{
	query_catalog("UPDATE freshet.leaf SET stage = $5, key_index = $6, key = $7, resume_key = $8,"
	              " rows_loaded = $9, load_id = $10, added_serial = $11" WHERE_LEAF,
	              LEAF_ARGS(leaf), make_text_arg(stage_names[leaf->stage]),
	              make_oid_arg(leaf->key_index), make_array_arg(leaf->key, INT4OID),
	              make_bytea_arg(leaf->resume_key), make_int8_arg(leaf->rows_loaded),
	              make_int8_arg(leaf->load_id), make_int8_arg(leaf->added_serial));
}

/* Adds the leaf in `row` of freshet.leaf to `mirror`. */
static void
read_leaf(Mirror *mirror, const Row *row)
{
	Leaf *leaf = cache_leaf(mirror, DatumGetObjectId(row->values[RELID]),
	                        DatumGetObjectId(row->values[SOURCE_DB]),
	                        DatumGetObjectId(row->values[REMOTE_RELID]));
	MemoryContext old_context;

	for (size_t stage = 0; stage < lengthof(stage_names); stage++)
		if (stage_names[stage] != NULL &&
		    strcmp(stage_names[stage], get_text_column(row, STAGE)) == 0)
			leaf->stage = (LeafStage) stage;
	old_context = MemoryContextSwitchTo(mirror->context);
	leaf->key_index = DatumGetObjectId(row->values[KEY_INDEX]);
	leaf->key = get_list_column(row, KEY);
	leaf->resume_key = row->nulls[RESUME_KEY] ? NULL : DatumGetByteaPCopy(row->values[RESUME_KEY]);
	leaf->rows_loaded = DatumGetInt64(row->values[ROWS_LOADED]);
	leaf->load_id = DatumGetInt64(row->values[LOAD_ID]);
	leaf->added_serial = DatumGetInt64(row->values[ADDED_SERIAL]);
	MemoryContextSwitchTo(old_context);
}

void
read_leaves(Mirror *mirror, Snapshot snapshot)
{
	foreach_ptr(Row, row,
	            query_catalog_as_of(
					snapshot,
					"SELECT leaf, source_db, remote, stage, key_index, key, resume_key,"
					" rows_loaded, load_id, added_serial FROM freshet.leaf WHERE storage = $1"
					" ORDER BY leaf, remote",
					make_oid_arg(mirror->input.relid)))
		read_leaf(mirror, row);
}
