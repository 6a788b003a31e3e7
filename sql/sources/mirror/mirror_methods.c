/* The two kinds of input for a source. input.h and sources.h describe the methods. */
#include "postgres.h"

#include "access/sysattr.h"
#include "utils/lsyscache.h"

#include "sql/compiler/compiler.h"
#include "sql/compiler/fingerprint_check.h"
#include "sql/sources/in_place/changes.h"
#include "sql/sources/in_place/in_place.h"
#include "sql/sources/in_place/leaf_changes.h"
#include "sql/sources/load/load.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/mirror/attribute_map.h"
#include "sql/sources/mirror/edits.h"
#include "sql/sources/mirror/replay.h"
#include "sql/sources/mirror/source_schema.h"
#include "sql/sources/sources.h"
#include "sql/util/lock_budget.h"

static bool
accepts_mirrored_scan(const ScanOp *scan)
{
	return !scan->reads_stream_table && scan->needs_mirror;
}

static bool
accepts_scan_in_place(const ScanOp *scan)
{
	return !scan->reads_stream_table && !scan->needs_mirror;
}

/* Returns true if `scan` is to read the rows of `mirror`, whatever their columns. */
static bool
is_same_source(const ScanOp *scan, const Mirror *mirror)
{
	return scan->source == mirror->input.source && scan->with_children == mirror->with_children &&
	       mirror->input.methods->accepts_scan(scan) &&
	       (!OidIsValid(mirror->role) || scan->role == mirror->role);
}

/*
 * Compares types too: ALTER TABLE can change one without a rewrite, and the mirror keeps the old.
 */
static bool
has_scan_columns(const Mirror *mirror, const ScanOp *scan)
{
	foreach_int(attnum, scan->attnums)
	{
		int column = find_int_index(mirror->attnums, attnum);
		Form_pg_attribute expected = TupleDescAttr(scan->op.tupdesc, foreach_current_index(attnum));
		Form_pg_attribute actual = column >= 0 ? TupleDescAttr(mirror->tupdesc, column) : NULL;

		if (actual == NULL || actual->atttypid != expected->atttypid ||
		    actual->atttypmod != expected->atttypmod ||
		    actual->attcollation != expected->attcollation)
			return false;
	}
	return true;
}

/*
 * Returns the newest consistent mirror that serves `scan`, or else the newest that does, or NULL.
 */
static Input *
choose_mirror_for_scan(const ScanOp *scan, XLogRecPtr min_lsn)
{
	Mirror *best = NULL;

	foreach_ptr(Mirror, mirror, get_mirrors())
		if (is_same_source(scan, mirror) && !mirror->is_obsolete &&
		    mirror->input.created_lsn >= min_lsn && has_scan_columns(mirror, scan) &&
		    (best == NULL || mirror->is_consistent || !best->is_consistent))
			best = mirror;
	return best != NULL ? &best->input : NULL;
}

/* Returns the attribute numbers that any of `scans` reads from the source of `mirror`. */
static List *
collect_scanned_attnums(const Mirror *mirror, const List *scans)
{
	List *attnums = NIL;

	foreach_ptr(ScanOp, scan, scans)
		if (is_same_source(scan, mirror))
			attnums = list_concat_unique_int(attnums, scan->attnums);
	return attnums;
}

static void
create_mirror_for_scan(const ScanOp *scan, const List *scans)
{
	Mirror pattern = {.input = {.methods = choose_input_kind(scan), .source = scan->source},
	                  .with_children = scan->with_children,
	                  .role = has_foreign_table(scan->source, scan->with_children) ? scan->role
	                                                                               : InvalidOid};

	create_mirror(scan, collect_scanned_attnums(&pattern, scans));
}

static List *
map_mirror_columns(const Input *input, const ScanOp *scan)
{
	List *columns = NIL;

	foreach_int(attnum, scan->attnums)
		columns = lappend_int(columns, find_int_index(((const Mirror *) input)->attnums, attnum));
	return columns;
}

/* Returns true if a row was inserted or deleted, or a column that `scan` reads was updated. */
static bool
is_mirror_change_relevant(const Input *input, const ScanOp *scan)
{
	const Mirror *mirror = (const Mirror *) input;

	if (bms_is_member(mirror->tupdesc->natts, mirror->changed_columns))
		return true;
	foreach_int(attnum, scan->attnums)
		if (bms_is_member(find_int_index(mirror->attnums, attnum), mirror->changed_columns))
			return true;
	return false;
}

static bool
is_mirror_consistent(const Input *input)
{
	return ((const Mirror *) input)->is_consistent;
}

static void
read_mirror_input(Oid relid, Snapshot snapshot)
{
	read_mirror_as_of(relid, snapshot);
}

static void
free_mirror_input(Input *input)
{
	free_mirror((Mirror *) input);
}

static List *
list_mirror_source_databases(const Input *input)
{
	List *ids = NIL;

	foreach_ptr(Leaf, leaf, ((const Mirror *) input)->leaves)
		ids = list_append_unique_oid(ids, leaf->source_db);
	return ids;
}

/* Appends `relid(attnum,...)` for a local leaf, with the leaf's own attribute numbers. */
static void
append_leaf_filter(StringInfo filter, const Leaf *leaf)
{
	const Mirror *mirror = leaf->mirror;
	const char *separator = "";

	appendStringInfo(filter, "%s%u(", filter->len > 0 ? "," : "", leaf->relid);
	foreach_int(attnum, mirror->attnums)
	{
		int leaf_attnum =
			attnum > 0 ? get_leaf_attnum(mirror->input.source, (AttrNumber) attnum, leaf->relid)
					   : InvalidAttrNumber;

		if (leaf_attnum == InvalidAttrNumber)
			continue;
		appendStringInfo(filter, "%s%d", separator, leaf_attnum);
		separator = ",";
	}
	appendStringInfoChar(filter, ')');
}

/* Names every local leaf, partitioned ones too, so that the plugin reports DDL on each. */
static void
append_mirror_filter(const Input *input, StringInfo filter)
{
	foreach_ptr(Leaf, leaf, ((const Mirror *) input)->leaves)
		if (leaf->source_db == LOCAL_SOURCE_DB)
			append_leaf_filter(filter, leaf);
}

static void
skip_key_lookups(Input *input)
{
	abandon_changed_keys((Mirror *) input, "that is cheaper than reading so many changed rows");
}

/* Completes the change, checks the schema of foreign tables, and then updates is_consistent. */
static void
end_mirror_batch(Input *input)
{
	Mirror *mirror = (Mirror *) input;

	resolve_changed_keys(mirror, get_previous_watermark(NIL).lsn);
	if (OidIsValid(mirror->role))
		check_mirror_schema(mirror);
	update_mirror_consistency(mirror);
}

static void
save_mirror_change(Input *input)
{
	publish_mirror_change((Mirror *) input);
}

/* Marks the mirror obsolete if DDL has altered a type whose values it stores. */
static void
check_mirror_fingerprint(Input *input)
{
	Mirror *mirror = (Mirror *) input;
	const char *name;

	if (mirror->is_obsolete || !have_types_changed(&mirror->fingerprint, mirror->types))
		return;
	name = get_rel_name(input->source);
	if (name != NULL)
		ereport(NOTICE, errmsg("reloading table \"%s\": a type that it uses was altered", name));
	mark_mirror_obsolete(mirror);
}

/* Stores the advice of the first of `scans` that reads `mirror` and has any. */
static void
update_mirror_advice(Mirror *mirror, const List *scans)
{
	const char *advice = NULL;

	foreach_ptr(ScanOp, scan, scans)
		if (advice == NULL && is_same_source(scan, mirror))
			advice = scan->mirror_advice;
	if (advice == NULL ? mirror->advice == NULL
	                   : mirror->advice != NULL && strcmp(advice, mirror->advice) == 0)
		return;
	mirror->advice = advice != NULL ? MemoryContextStrdup(mirror->context, advice) : NULL;
	query_catalog("UPDATE freshet.mirror SET advice = $2 WHERE storage = $1",
	              make_oid_arg(mirror->input.relid), make_text_arg(advice));
}

/*
 * Also replaces an input with a column that no scan reads, if that may be the cause of a remote
 * error, or of old rows that a message cannot restore.
 */
static void
check_mirror_input_schema(Input *input, const List *scans)
{
	Mirror *mirror = (Mirror *) input;
	bool lacks_old_rows = is_in_place(mirror) && linitial_int(mirror->attnums) == OPAQUE_KEY &&
	                      !mirror->is_consistent && has_missed_old_row(input->source);

	check_mirror_schema(mirror);
	update_mirror_advice(mirror, scans);
	if ((mirror->has_remote_error || lacks_old_rows) && !mirror->is_obsolete &&
	    list_difference_int(
			list_difference_int(mirror->attnums, collect_scanned_attnums(mirror, scans)),
			list_make2_int(OPAQUE_KEY, TableOidAttributeNumber)) != NIL)
		mark_mirror_obsolete(mirror);
}

/* Keeps the indexes on the key and on the leaf's OID, besides those for `keys`. */
static bool
drop_unused_mirror_indexes(Input *input, List *keys)
{
	const Mirror *mirror = (const Mirror *) input;
	List *own_keys =
		list_make2(mirror->index, make_column_index_key(list_make1_int(list_length(input->key))));

	return is_in_place(mirror) ||
	       (has_lock_budget(0) && drop_other_indexes(input->relid, list_concat(own_keys, keys)));
}

static List *
list_leaf_tables(const Input *input)
{
	List *relids = NIL;

	foreach_ptr(Leaf, leaf, ((const Mirror *) input)->leaves)
		relids = lappend_oid(relids, leaf->relid);
	return relids;
}

/* Takes an equal share of the rows from each leaf. */
static void
scan_leaves_in_place(Input *input, Snapshot snapshot, int64 max_row_count, Sink *sink)
{
	const List *leaves = ((Mirror *) input)->leaves;

	foreach_ptr(Leaf, leaf, leaves)
		scan_leaf_in_place(leaf, snapshot, Max(max_row_count / list_length(leaves), 1), sink);
}

static const WalInputMethods mirror_wal_methods = {
	.reset_state = reset_mirrors,
	.read_inputs = read_mirrors,
	.read_input = read_mirror_input,
	.create_for_scan = create_mirror_for_scan,
	.free_input = free_mirror_input,
	.list_source_databases = list_mirror_source_databases,
	.append_column_filter = append_mirror_filter,
	.apply_description = replay_description,
	.apply_truncation = replay_truncation,
	.apply_rows = replay_table_rows,
	.flush_rows = apply_all_edits,
	.invalidate_relation = invalidate_relation_leaves,
	.skip_lookups = skip_key_lookups,
	.end_batch = end_mirror_batch,
	.save_change = save_mirror_change,
	.check_fingerprint = check_mirror_fingerprint,
	.check_schema = check_mirror_input_schema,
	.advance_loads = advance_mirror_loads,
	.drop_unused_indexes = drop_unused_mirror_indexes,
};

const InputMethods mirror_methods = {
	.accepts_scan = accepts_mirrored_scan,
	.find_for_scan = choose_mirror_for_scan,
	.map_columns = map_mirror_columns,
	.is_change_relevant = is_mirror_change_relevant,
	.is_consistent = is_mirror_consistent,
	.wal = &mirror_wal_methods,
};

const InputMethods in_place_methods = {
	.accepts_scan = accepts_scan_in_place,
	.find_for_scan = choose_mirror_for_scan,
	.map_columns = map_mirror_columns,
	.is_change_relevant = is_mirror_change_relevant,
	.is_consistent = is_mirror_consistent,
	.list_source_tables = list_leaf_tables,
	.scan_source = scan_leaves_in_place,
	.read_change = read_change_in_place,
	.wal = &mirror_wal_methods,
};
