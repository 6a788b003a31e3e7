/* The state of mirrors, in memory and in freshet.mirror. */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "sql/sources/in_place/deferral.h"
#include "sql/sources/in_place/in_place.h"
#include "sql/sources/load/load_state.h"
#include "sql/sources/mirror/mirror.h"
#include "sql/storage/store.h"
#include "sql/util/engine_state.h"
#include "sql/util/fence.h"

#define SELECT_MIRRORS                                                                             \
	"SELECT storage, source, with_children, attnums, wait_lsn, is_consistent, serial, role,"       \
	" created_lsn, types, fingerprint, is_in_place, advice, rows_decoded, removal_serial"          \
	" FROM freshet.mirror"

/* The columns of SELECT_MIRRORS. */
enum
{
	STORAGE,
	SOURCE,
	WITH_CHILDREN,
	ATTNUMS,
	WAIT_LSN,
	IS_CONSISTENT,
	SERIAL,
	ROLE,
	CREATED_LSN,
	TYPES,
	FINGERPRINT,
	IS_IN_PLACE,
	ADVICE,
	ROWS_DECODED,
	REMOVAL_SERIAL
};

static List *mirrors;

void
request_schema_check(Mirror *mirror)
{
	mirror->needs_schema_check = true;
	request_input_assignment();
}

/*
 * Relcache callback. Requests a schema check of the mirrors with foreign tables that include
 * `relid`, or of all those for InvalidOid. No stream reports local DDL on a foreign table.
 */
static void
invalidate_remote_mirrors(Datum unused, Oid relid)
{
	foreach_ptr(Mirror, mirror, is_engine_open() ? mirrors : NIL)
		if (OidIsValid(mirror->role) &&
		    (!OidIsValid(relid) || list_member_oid(mirror->members, relid)))
			request_schema_check(mirror);
}

/* Syscache callback for foreign servers, foreign tables, user mappings and roles. */
static void
invalidate_foreign_options(Datum unused, int cache_id, uint32 hash)
{
	invalidate_remote_mirrors(unused, InvalidOid);
}

static void
register_invalidation_callbacks(void)
{
	static bool is_registered;

	if (is_registered)
		return;
	is_registered = true;
	CacheRegisterRelcacheCallback(invalidate_remote_mirrors, 0);
	CacheRegisterSyscacheCallback(FOREIGNSERVEROID, invalidate_foreign_options, 0);
	CacheRegisterSyscacheCallback(FOREIGNTABLEREL, invalidate_foreign_options, 0);
	CacheRegisterSyscacheCallback(USERMAPPINGOID, invalidate_foreign_options, 0);
	CacheRegisterSyscacheCallback(AUTHOID, invalidate_foreign_options, 0);
}

void
reset_mirrors(void)
{
	mirrors = NIL;
	reset_relation_map();
}

const List *
get_mirrors(void)
{
	return mirrors;
}

/* Builds and registers the Mirror for a row of SELECT_MIRRORS, without its leaves. */
static Mirror *
cache_mirror(const Row *row, Snapshot snapshot)
{
	Relation relation = table_open(DatumGetObjectId(row->values[STORAGE]), AccessShareLock);
	MemoryContext context =
		AllocSetContextCreate(get_engine_context(), "freshet mirror", ALLOCSET_SMALL_SIZES);
	MemoryContext old_context = MemoryContextSwitchTo(context);
	List *attnums = get_list_column(row, ATTNUMS);
	Mirror *mirror = palloc(sizeof(Mirror));

	*mirror = (Mirror){
		.input = {.methods =
	                  DatumGetBool(row->values[IS_IN_PLACE]) ? &in_place_methods : &mirror_methods,
	              .relid = RelationGetRelid(relation),
	              .source = DatumGetObjectId(row->values[SOURCE]),
	              .key = make_index_range(find_int_index(attnums, TableOidAttributeNumber)),
	              .created_lsn = DatumGetLSN(row->values[CREATED_LSN]),
	              .serial = DatumGetInt64(row->values[SERIAL])},
		.context = context,
		.with_children = DatumGetBool(row->values[WITH_CHILDREN]),
		.role = DatumGetObjectId(row->values[ROLE]),
		.attnums = attnums,
		.tupdesc = get_row_tupdesc(relation),
		.types = get_list_column(row, TYPES),
		.fingerprint.value = DatumGetInt64(row->values[FINGERPRINT]),
		.wait_lsn = DatumGetLSN(row->values[WAIT_LSN]),
		.is_consistent = DatumGetBool(row->values[IS_CONSISTENT]),
		.was_consistent = DatumGetBool(row->values[IS_CONSISTENT]),
		.needs_schema_check = true,
		.total_rows_decoded = DatumGetInt64(row->values[ROWS_DECODED]),
		.removal_serial = DatumGetInt64(row->values[REMOVAL_SERIAL]),
		.advice = get_text_column(row, ADVICE),
	};
	mirror->index = choose_index_key(mirror->tupdesc, mirror->input.key);
	register_input(&mirror->input);
	if (is_in_place(mirror))
		mirror->input.buffer.counted_relid = mirror->input.source;
	MemoryContextSwitchTo(get_engine_context());
	mirrors = lappend(mirrors, mirror);
	MemoryContextSwitchTo(old_context);
	table_close(relation, AccessShareLock);
	read_buffer_state(&mirror->input.buffer, snapshot);
	mirror->records_change = mirror->is_consistent || is_buffer_active(&mirror->input.buffer);
	return mirror;
}

Mirror *
read_mirror_as_of(Oid relid, Snapshot snapshot)
{
	List *rows =
		query_catalog_as_of(snapshot, SELECT_MIRRORS " WHERE storage = $1", make_oid_arg(relid));
	/* The main backend may have replaced and dropped it since the snapshot. */
	Relation relation = rows != NIL ? try_table_open(relid, AccessShareLock) : NULL;
	Mirror *mirror;

	if (relation == NULL)
		return NULL;
	mirror = cache_mirror(linitial(rows), snapshot);
	if (is_in_place(mirror))
		read_leaves(mirror, snapshot);
	table_close(relation, AccessShareLock);
	return mirror;
}

void
read_mirrors(void)
{
	register_invalidation_callbacks();
	foreach_ptr(Row, row, query_catalog(SELECT_MIRRORS " ORDER BY created_lsn"))
	{
		Mirror *mirror = cache_mirror(row, InvalidSnapshot);

		read_leaves(mirror, InvalidSnapshot);
		/* It may have had deferred changes, which were only in memory. */
		if (is_in_place(mirror) && !mirror->is_consistent)
			discard_change_history(mirror);
	}
}

void
free_mirror(Mirror *mirror)
{
	while (mirror->leaves != NIL)
		free_leaf(linitial(mirror->leaves));
	end_deferral(mirror);
	mirrors = list_delete_ptr(mirrors, mirror);
	unregister_input(&mirror->input);
	MemoryContextDelete(mirror->context);
}

void
save_mirror(Mirror *mirror)
{
	Input *input = &mirror->input;

	mirror->total_rows_decoded += input->rows_decoded;
	input->rows_decoded = 0;
	update_catalog_row("mirror", input->relid,
	                   (ColumnValue[]){{"wait_lsn", make_lsn_arg(mirror->wait_lsn)},
	                                   {"is_consistent", make_bool_arg(mirror->is_consistent)},
	                                   {"serial", make_int8_arg(input->serial)},
	                                   {"rows_decoded", make_int8_arg(mirror->total_rows_decoded)},
	                                   {"removal_serial", make_int8_arg(mirror->removal_serial)},
	                                   {NULL}});
}

void
publish_mirror_change(Mirror *mirror)
{
	if (publish_change(&mirror->input) || mirror->input.rows_decoded > 0)
		save_mirror(mirror);
	mirror->changed_columns = NULL;
	mirror->records_change = mirror->is_consistent || is_buffer_active(&mirror->input.buffer);
}

void
mark_mirror_inconsistent(Mirror *mirror)
{
	mirror->wait_lsn = request_fence();
	mirror->is_consistent = false;
	save_mirror(mirror);
}

void
update_mirror_consistency(Mirror *mirror)
{
	if (mirror->is_consistent || mirror->needs_schema_check || mirror->is_obsolete ||
	    mirror->deferral != NULL)
		return;
	foreach_ptr(Leaf, leaf, mirror->leaves)
		if (leaf->stage != LEAF_LOADED ||
		    get_source_database(leaf->source_db)->watermark.lsn < mirror->wait_lsn)
			return;
	foreach_ptr(Leaf, leaf, mirror->leaves)
	{
		leaf->backoff.failure_count = 0;
		leaf->resume_key = NULL;
		get_leaf_relation_entry(leaf)->truncate_lsn = InvalidXLogRecPtr;
	}
	if (!mirror->records_change)
		invalidate_read_offsets(&mirror->input);
	mirror->records_change = true;
	mirror->is_consistent = mirror->was_consistent = true;
	request_input_assignment();
	save_mirror(mirror);
	query_catalog("UPDATE freshet.leaf SET last_error = NULL, failed_lsn = NULL, resume_key = NULL"
	              " WHERE storage = $1",
	              make_oid_arg(mirror->input.relid));
}

void
mark_mirror_obsolete(Mirror *mirror)
{
	mirror->is_obsolete = true;
	request_input_assignment();
	foreach_ptr(Leaf, leaf, mirror->leaves)
		cancel_load(leaf);
	mark_mirror_inconsistent(mirror);
	drop_change_buffer(&mirror->input.buffer);
}
