#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "commands/defrem.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "proto/codec.h"
#include "proto/row_key.h"
#include "sql/sources/in_place/eligibility.h"
#include "sql/sources/in_place/in_place.h"
#include "sql/sources/in_place/source_indexes.h"
#include "sql/sources/mirror/source_schema.h"
#include "sql/util/lock_budget.h"

/* A table and about three indexes, for each of two scans in a batch. */
#define LOCKS_PER_PARTITION 8

static char *
format_table_name(Oid relid)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
	                                  get_rel_name(relid));
}

static MirrorReason
describe_missing_index(const ScanOp *scan, const IndexKey *key)
{
	StringInfoData columns;

	initStringInfo(&columns);
	foreach_int(attnum, list_probed_attnums(scan, key))
		appendStringInfo(&columns, "%s%s", columns.len > 0 ? ", " : "",
		                 quote_identifier(get_attname(scan->source, (AttrNumber) attnum, false)));
	return (MirrorReason){
		.text = psprintf("a join needs an index on (%s)", columns.data),
		.hint = psprintf("Run: CREATE INDEX %sON %s %s(%s)",
	                     get_rel_relkind(scan->source) == RELKIND_RELATION ? "CONCURRENTLY " : "",
	                     format_table_name(scan->source),
	                     OidIsValid(key->access_method)
	                         ? psprintf("USING %s ", get_am_name(key->access_method))
	                         : "",
	                     columns.data)};
}

/* Returns true if the stream carries every column of `scan` with its binary image. */
static bool
are_images_preserved(const ScanOp *scan)
{
	foreach_ptr(Var, column, make_tupdesc_vars(scan->op.tupdesc, 1))
	{
		Codec codec;

		init_read_codec(&codec, column->vartype, column->vartypmod, false);
		if (!is_image_preserved(&codec))
			return false;
	}
	return true;
}

/* Returns true if the stream or the cumulative statistics have shown an UPDATE or a DELETE. */
static bool
has_updates_or_deletes(Oid relid)
{
	const PgStat_StatTabEntry *statistics = pgstat_fetch_stat_tabentry(relid);

	return has_missed_old_row(relid) ||
	       (statistics != NULL && statistics->tuples_updated + statistics->tuples_deleted > 0);
}

/* Returns the reason, if any, why the old version of a row of `table` could not be found. */
static MirrorReason
find_old_row_reason(const ScanOp *scan, const SourceSchema *source, Relation table)
{
	bool is_full = table->rd_rel->relreplident == REPLICA_IDENTITY_FULL;

	if (!is_full && !OidIsValid(RelationGetReplicaIndex(table)))
		return has_updates_or_deletes(RelationGetRelid(table))
		           ? (MirrorReason){.text = "it has no replica identity, and is not insert-only",
		                            .is_optional = true}
		           : (MirrorReason){0};
	if (is_full && are_images_preserved(scan))
		return (MirrorReason){0};
	if (source->shared_key == NIL)
		return (MirrorReason){.text = list_length(source->inheritors) > 1
		                                  ? "its tables do not share a primary key"
		                                  : "it has no primary key"};
	return has_default_key_index(table)
	           ? (MirrorReason){0}
	           : (MirrorReason){.text = "its key has a non-default operator class or collation"};
}

/* Returns the reason, if any, that `table` gives. It is the source or one of its inheritors. */
static MirrorReason
find_table_reason(const ScanOp *scan, const SourceSchema *source, Relation table)
{
	const IndexKey *missing_index;
	MirrorReason reason;

	if (table->rd_rel->relkind != RELKIND_RELATION)
		return (MirrorReason){0};
	if (table->rd_tableam != GetHeapamTableAmRoutine())
		return (MirrorReason){.text = "its access method is not heap"};
	missing_index = find_unindexed_probe(scan, table);
	if (missing_index != NULL)
		return describe_missing_index(scan, missing_index);
	reason = find_old_row_reason(scan, source, table);
	if (reason.text == NULL && is_truncated_often(RelationGetRelid(table)))
		return (MirrorReason){.text = "it is truncated often", .is_optional = true};
	return reason;
}

/* Returns the reason, if any, that holds for every source on this server. */
static MirrorReason
find_server_reason(void)
{
	if (is_old_snapshot_threshold_set())
		return (MirrorReason){.text = "old_snapshot_threshold is set",
		                      .hint = "Set old_snapshot_threshold to -1, and restart the server."};
	if (is_xmin_holder_unavailable())
		return (MirrorReason){.text = "no background worker slot is free",
		                      .hint = "Increase max_worker_processes, and restart the server."};
	return (MirrorReason){0};
}

MirrorReason
find_mirror_reason(const ScanOp *scan)
{
	MirrorReason reason = find_server_reason();
	SourceSchema source;

	if (!read_source_schema(&source, scan->source, scan->with_children))
		return (MirrorReason){.is_unknown = true};
	if (source.has_foreign_table)
		return (MirrorReason){.text = "it is on another server"};
	if (reason.text != NULL)
		return reason;
	if (list_length(source.inheritors) * LOCKS_PER_PARTITION > get_lock_budget())
		return (MirrorReason){.text = "it has more partitions than a refresh may lock"};
	if (!scan->has_leaf_state && strcmp(get_plan_strategy(scan->op.plan), "full") != 0 &&
	    (list_length(source.inheritors) > 1 ||
	     get_rel_relkind(scan->source) == RELKIND_PARTITIONED_TABLE))
		reason = (MirrorReason){.text = "dropping a partition would recompute its readers",
		                        .is_optional = true};
	foreach_oid(relid, source.inheritors)
	{
		Relation table = ConditionalLockRelationOid(relid, AccessShareLock)
		                     ? try_table_open(relid, NoLock)
		                     : NULL;
		MirrorReason table_reason;

		if (table == NULL)
			return (MirrorReason){.is_unknown = true};
		table_reason = find_table_reason(scan, &source, table);
		table_close(table, AccessShareLock);
		if (table_reason.text != NULL && !table_reason.is_optional)
			return table_reason;
		reason = reason.text != NULL ? reason : table_reason;
	}
	return reason;
}

char *
describe_mirror_reason(const ScanOp *scan, MirrorReason reason)
{
	return psprintf("%s is mirrored, because %s.%s%s", format_table_name(scan->source), reason.text,
	                reason.hint != NULL ? " " : "", reason.hint != NULL ? reason.hint : "");
}

void
report_forbidden_mirror(const ScanOp *scan, MirrorReason reason)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
	        errmsg("cannot read table %s in place, because %s", format_table_name(scan->source),
	               reason.text),
	        errhint("%s", reason.hint != NULL ? reason.hint
	                                          : "Use source_access 'auto' to allow a mirror."));
}
