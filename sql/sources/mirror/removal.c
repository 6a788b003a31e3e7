/*
 * Removes a leaf's rows from its mirror in time-limited steps, each resuming where the last
 * stopped.
 */
#include "postgres.h"

#include "storage/block.h"
#include "storage/itemptr.h"
#include "utils/timestamp.h"

#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/edits.h"

/* Returns the block number of the current row of `store`. */
static BlockNumber
get_current_block(const Store *store)
{
	return ItemPointerGetBlockNumber(&store->current->tts_tid);
}

/*
 * Starts a scan that covers the remaining rows of `leaf`. The index returns a leaf's rows in block
 * order, but cannot start at a given block. While an old snapshot is open, each step would revisit
 * all the deleted rows through it, so a resumed removal scans a block range instead.
 */
static void
seek_remaining_rows(Store *store, const Leaf *leaf)
{
	int leaf_column = list_length(leaf->mirror->input.key);
	bool is_resuming = leaf->removal_relfilenode == store->table->rd_rel->relfilenode;
	BlockNumber first_block = is_resuming ? leaf->removal_block : 0;
	Row search_key = make_null_row(leaf_column + 1), last_row;

	search_key.values[leaf_column] = ObjectIdGetDatum(leaf->relid);
	search_key.nulls[leaf_column] = false;
	if (store->key == NULL)
		seek_block_range(store, first_block, MaxBlockNumber);
	else if (!is_resuming)
		seek_key(store, search_key);
	else
	{
		seek_key_backward(store, search_key);
		seek_block_range(store, first_block,
		                 fetch_next_row(store, &last_row) ? get_current_block(store) : first_block);
	}
}

bool
remove_leaf_rows(Leaf *leaf, TimestampTz deadline)
{
	Mirror *mirror = leaf->mirror;
	IndexKey *leaf_index = make_column_index_key(list_make1_int(list_length(mirror->input.key)));
	bool should_continue = true;
	Store *store;
	Row stored;

	apply_edits(mirror);
	store = open_store(mirror->input.relid,
	                   has_index(mirror->input.relid, leaf_index) ? leaf_index : NULL);
	seek_remaining_rows(store, leaf);
	while (should_continue && fetch_next_row(store, &stored))
	{
		if (is_leaf_row(leaf, stored))
			delete_mirror_row(mirror, store, stored);
		should_continue =
			GetCurrentTimestamp() < deadline || get_current_block(store) == leaf->removal_block;
	}
	leaf->removal_relfilenode = should_continue ? InvalidOid : store->table->rd_rel->relfilenode;
	leaf->removal_block = should_continue ? 0 : get_current_block(store);
	close_store(store);
	return should_continue;
}
