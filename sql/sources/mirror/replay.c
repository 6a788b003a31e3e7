#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "sql/sources/in_place/changes.h"
#include "sql/sources/in_place/in_place.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/load/source_reader.h"
#include "sql/sources/load/staging.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/edits.h"
#include "sql/sources/mirror/replay.h"

/* Returns true if the leaves of `mirror` are exactly `source` and its descendants. */
static bool
has_same_inheritors(const Mirror *mirror, const WireRelation *source)
{
	if (source->n_descendants + 1 != (size_t) list_length(mirror->leaves))
		return false;
	for (size_t i = 0; i < source->n_descendants; i++)
		if (find_leaf(mirror, source->descendants[i], LOCAL_SOURCE_DB, InvalidOid) == NULL)
			return false;
	return true;
}

void
replay_description(Oid source_db, const WireRelation *description)
{
	foreach_ptr(Leaf, leaf, get_relation_entry(source_db, description->oid)->leaves)
	{
		Mirror *mirror = leaf->mirror;

		free_attr_map(leaf);
		if (description->withdrawn)
			invalidate_leaf(leaf, "it left the publication");
		else if (mirror->with_children && !OidIsValid(mirror->role) &&
		         leaf->relid == mirror->input.source && !has_same_inheritors(mirror, description))
		{
			request_schema_check(mirror);
			mark_mirror_inconsistent(mirror);
		}
	}
}

/* Returns false if the load of `leaf` reads the changes of transaction `xid` itself. */
static bool
needs_transaction(const Leaf *leaf, TransactionId xid)
{
	return leaf->stage >= LEAF_LOADING && !is_xid_visible_to_load(leaf, xid);
}

/*
 * Removes the rows of `leaves` one by one, and reloads them if that passes `deadline`. During such
 * a reload there is no deadline, or a table that is truncated often would never become consistent.
 */
static void
truncate_leaves(const List *leaves, TimestampTz deadline)
{
	XLogRecPtr commit_lsn = get_batch()->commit_lsn;
	bool is_complete = true;

	foreach_ptr(Leaf, leaf, leaves)
	{
		XLogRecPtr truncate_lsn = get_leaf_relation_entry(leaf)->truncate_lsn;

		if (truncate_lsn != InvalidXLogRecPtr && truncate_lsn != commit_lsn)
			deadline = DT_NOEND;
	}
	foreach_ptr(Leaf, leaf, leaves)
		is_complete = is_complete && remove_leaf_rows(leaf, deadline);
	foreach_ptr(Leaf, leaf, is_complete ? NIL : leaves)
	{
		get_leaf_relation_entry(leaf)->truncate_lsn = commit_lsn;
		invalidate_leaf(leaf, "it was truncated, and had too many rows to remove within a batch");
	}
}

void
replay_truncation(Oid source_db, const WireMessage *message)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), CHUNK_DURATION_MS);

	foreach_ptr(Mirror, mirror, get_mirrors())
	{
		List *truncated = NIL;

		for (size_t i = 0; i < message->n_truncated; i++)
			foreach_ptr(Leaf, leaf, get_relation_entry(source_db, message->truncated[i])->leaves)
				if (leaf->mirror == mirror && is_in_place(mirror))
					invalidate_leaf(leaf, "it was truncated");
				else if (leaf->mirror == mirror && is_leaf_staging(leaf))
					invalidate_leaf(leaf, "it was truncated during its load");
				else if (leaf->mirror == mirror && needs_transaction(leaf, message->xid))
					truncated = lappend(truncated, leaf);
		truncate_leaves(truncated, deadline);
	}
	for (size_t i = 0; source_db == LOCAL_SOURCE_DB && i < message->n_truncated; i++)
		record_truncation(message->truncated[i]);
}

/*
 * Decodes a row of `leaf`, taking each column from `values` or else from `fallback`. If `is_set` is
 * not NULL, it receives false for each column that is in neither.
 */
static Row
decode_leaf_row(const Leaf *leaf, const WireValue *values, const WireValue *fallback, bool *is_set)
{
	const LeafAttrMap *attr_map = leaf->attr_map;
	Row row = make_null_row(attr_map->tupdesc->natts);

	for (int column = 0; column < attr_map->tupdesc->natts; column++)
	{
		int wire_column = attr_map->wire_columns[column];
		const WireValue *value = NULL;

		if (wire_column >= 0)
			value = values[wire_column].is_present || fallback == NULL ? &values[wire_column]
			                                                           : &fallback[wire_column];
		if (is_set != NULL)
			is_set[column] = value == NULL || value->is_present;
		row.nulls[column] = value == NULL || !value->is_present || value->isnull;
		if (!row.nulls[column])
			row.values[column] = decode_value(&attr_map->codecs[column], value);
	}
	set_leaf_columns(leaf, row);
	return row;
}

typedef struct Refetch
{
	Leaf *leaf;
	MemoryContext context;
} Refetch;

/* RowCallback. Queues the insertion of a detoasted copy of `row`. */
static bool
queue_refetched_row(Row row, void *argument)
{
	const Refetch *refetch = argument;
	TupleDesc tupdesc = refetch->leaf->mirror->tupdesc;
	MemoryContext old_context = MemoryContextSwitchTo(refetch->context);

	/* The source's TOAST values are safe to read only under the reader's snapshot. */
	for (int i = 0; i < tupdesc->natts; i++)
		if (!row.nulls[i] && TupleDescAttr(tupdesc, i)->attlen == -1)
			row.values[i] = PointerGetDatum(PG_DETOAST_DATUM_PACKED(row.values[i]));
	queue_edit(refetch->leaf, ACTION(I), copy_row(tupdesc, row), NULL);
	MemoryContextSwitchTo(old_context);
	return true;
}

/* Reads the row with the key of `row` from the source. Like a load, that is ahead of the stream. */
static void
refetch_row(Leaf *leaf, Row row, const WireRelation *description)
{
	Row key = extract_leaf_key(leaf->attr_map, row);
	SourceReader reader;
	bool is_open = open_source_reader(&reader, leaf, queue_refetched_row,
	                                  &(Refetch){leaf, CurrentMemoryContext});

	if (is_open && is_leaf_schema_unchanged(&reader) &&
	    get_wire_attr_map(leaf, description) != NULL)
		read_rows_with_key(&reader, key);
	else
		invalidate_leaf(leaf, "a row whose key changed during the load could not be read again");
	if (is_open)
		close_source_reader(&reader);
	mark_mirror_inconsistent(leaf->mirror);
}

/*
 * Replays an UPDATE of the key whose WAL record omits an unchanged TOAST value. The value comes
 * from the mirror or, while that may lack the old row, from the source.
 */
static void
replay_incomplete_key_update(Leaf *leaf, Row old, Row new, const bool *is_set,
                             const WireRelation *description)
{
	Row stored;

	if (!leaf->mirror->is_consistent && leaf->source_db != LOCAL_SOURCE_DB)
	{
		queue_edit(leaf, ACTION(D), old, NULL);
		stage_key(leaf, extract_leaf_key(leaf->attr_map, new));
		return;
	}
	if (!leaf->mirror->is_consistent &&
	    (leaf->stage == LEAF_LOADING || get_batch()->commit_lsn <= leaf->mirror->wait_lsn))
	{
		queue_edit(leaf, ACTION(D), old, NULL);
		refetch_row(leaf, new, description);
		return;
	}
	if (!fetch_mirror_row(leaf, old, &stored))
	{
		invalidate_leaf(leaf, ROW_MISMATCH_REASON);
		return;
	}
	for (int column = 0; column < leaf->mirror->tupdesc->natts; column++)
		if (!is_set[column])
		{
			new.values[column] = stored.values[column];
			new.nulls[column] = stored.nulls[column];
		}
	queue_edit(leaf, ACTION(D), old, NULL);
	queue_edit(leaf, ACTION(I), new, NULL);
}

/* Returns true if `changed_cols` includes a key column, or if the leaf has no key. */
static bool
is_key_update(const LeafAttrMap *attr_map, const uint8 *changed_cols)
{
	foreach_int(column, attr_map->key)
		if (is_mask_bit_set(changed_cols, attr_map->wire_columns[column]))
			return true;
	return attr_map->key == NIL;
}

/* Queues the reader's current UPDATE: as one edit, or if its key changes as two. */
static void
replay_update(Leaf *leaf, const RowsReader *reader)
{
	int column_count = leaf->attr_map->tupdesc->natts;
	bool *is_set = palloc(column_count * sizeof(bool));
	Row new = decode_leaf_row(leaf, reader->i_row, reader->d_row, is_set);
	Row old;

	if (!is_key_update(leaf->attr_map, reader->changed_cols))
	{
		queue_edit(leaf, ACTION(DI), new, is_set);
		return;
	}
	old = decode_leaf_row(leaf, reader->d_row, NULL, NULL);
	if (memchr(is_set, false, column_count) != NULL)
	{
		replay_incomplete_key_update(leaf, old, new, is_set, reader->relation);
		return;
	}
	queue_edit(leaf, ACTION(D), old, NULL);
	queue_edit(leaf, ACTION(I), new, NULL);
}

/* Queues the reader's current change. Without a replica identity, only an INSERT can be applied. */
static void
replay_change(Leaf *leaf, const RowsReader *reader)
{
	const WireRelation *relation = reader->relation;

	if (reader->action == ACTION(I))
		queue_edit(leaf, ACTION(I), decode_leaf_row(leaf, reader->i_row, NULL, NULL), NULL);
	else if (relation->identity == IDENTITY(NOTHING))
	{
		get_leaf_relation_entry(leaf)->must_delay_reload = true;
		invalidate_leaf(
			leaf, psprintf("it has no replica identity, so each UPDATE or DELETE reloads it. "
		                   "Give it a primary key, or run: ALTER TABLE %s REPLICA IDENTITY FULL",
		                   quote_qualified_identifier(relation->schema, relation->name)));
	}
	else if (reader->action == ACTION(D))
		queue_edit(leaf, ACTION(D), decode_leaf_row(leaf, reader->d_row, NULL, NULL), NULL);
	else
		replay_update(leaf, reader);
}

/*
 * Records the reader's current change for a leaf that is read in place: as rows if the message has
 * them exactly, and otherwise as keys. Invalidates the leaf if neither is possible.
 */
static void
replay_change_in_place(Leaf *leaf, const RowsReader *reader)
{
	Mirror *mirror = leaf->mirror;
	bool has_key = linitial_int(mirror->attnums) != OPAQUE_KEY;
	bool is_exact = leaf->attr_map->preserves_images;
	bool has_old = reader->action != ACTION(I), has_new = reader->action != ACTION(D);
	const WireValue *fallback = has_old ? reader->d_row : NULL;

	if (has_old ? is_exact && reader->relation->identity == IDENTITY(FULL) : is_exact || !has_key)
		record_row_versions(
			mirror, has_old ? decode_leaf_row(leaf, reader->d_row, NULL, NULL) : (Row){0},
			has_new ? decode_leaf_row(leaf, reader->i_row, fallback, NULL) : (Row){0});
	else if (!has_key || (has_old && reader->relation->identity == IDENTITY(NOTHING)))
	{
		record_missing_old_row(leaf->relid);
		invalidate_leaf(leaf, "WAL does not identify the rows that an UPDATE or DELETE changed");
	}
	else
	{
		if (has_old)
			queue_changed_key(mirror, decode_leaf_row(leaf, reader->d_row, NULL, NULL));
		if (has_new && (!has_old || is_key_update(leaf->attr_map, reader->changed_cols)))
			queue_changed_key(mirror, decode_leaf_row(leaf, reader->i_row, fallback, NULL));
	}
}

/* Replays the remaining changes of `reader` for `leaf`, until that is invalidated. */
static void
replay_changes(Leaf *leaf, RowsReader *reader)
{
	MemoryContext scratch = is_in_place(leaf->mirror) ? create_scratch_context() : NULL;

	while (leaf->stage >= LEAF_LOADING && read_next_change(reader))
		if (scratch == NULL)
			replay_change(leaf, reader);
		else
		{
			MemoryContext old_context = MemoryContextSwitchTo(scratch);

			replay_change_in_place(leaf, reader);
			MemoryContextSwitchTo(old_context);
			MemoryContextReset(scratch);
		}
	if (scratch != NULL)
		MemoryContextDelete(scratch);
}

void
replay_leaf_rows(Leaf *leaf, const WireRelation *description, const WireRows *rows)
{
	bool runs_as_owner;
	SavedUserContext saved_user;
	RowsReader reader;

	if (get_wire_attr_map(leaf, description) == NULL)
	{
		invalidate_leaf(leaf, SCHEMA_CHANGED_REASON);
		return;
	}
	runs_as_owner = leaf->attr_map->runs_user_code;
	if (runs_as_owner)
	{
		saved_user = switch_to_user(get_relation_owner(leaf->relid));
		apply_wire_settings(GUC_ACTION_SAVE);
	}
	begin_rows_reader(&reader, description, rows);
	replay_changes(leaf, &reader);
	if (reader.is_malformed)
		report_malformed_message();
	end_rows_reader(&reader);
	if (runs_as_owner)
		restore_user(saved_user);
}

void
replay_table_rows(Oid source_db, TransactionId xid, const WireRelation *description,
                  const WireRows *rows)
{
	foreach_ptr(Leaf, leaf, get_relation_entry(source_db, rows->relation)->leaves)
	{
		leaf->mirror->input.rows_decoded += (int64) rows->n_actions;
		if (!needs_transaction(leaf, xid) ||
		    (is_in_place(leaf->mirror) && !leaf->mirror->records_change))
			continue;
		if (!reserve_batch_locks(&leaf->mirror->input))
		{
			invalidate_leaf(
				leaf, "one transaction changed more sources than max_locks_per_transaction allows");
			continue;
		}
		leaf->staging_buffer = is_leaf_staging(leaf) ? makeStringInfo() : NULL;
		replay_leaf_rows(leaf, description, rows);
		flush_staging_buffer(leaf, xid);
	}
}
