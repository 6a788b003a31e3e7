#include "postgres.h"

#include "access/transam.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "sql/sources/load/load_state.h"
#include "sql/sources/load/source_reader.h"
#include "sql/sources/load/staging.h"
#include "sql/sources/load/staging_job.h"
#include "sql/sources/sources.h"

#define ENTRY_BYTES (256 * 1024)

bool
poll_staging_job(Leaf *leaf)
{
	List *rows = NIL;
	StringInfoData snapshot;

	if (leaf->worker == 0)
		rows = query_catalog("SELECT rows FROM freshet.staged_change"
		                     " WHERE load_id = $1 AND number = $2",
		                     make_int8_arg(leaf->load_id), make_int8_arg(SNAPSHOT_ENTRY_NUMBER));
	leaf->needs_worker = leaf->worker == 0 && rows == NIL;
	if (rows == NIL)
		return false;
	snapshot = get_bytea_contents(((Row *) linitial(rows))->values[0]);
	set_resume_key(leaf, &snapshot);
	return true;
}

/* Returns the leaves of all mirrors that are not consistent. */
static List *
list_inconsistent_leaves(void)
{
	List *leaves = NIL;

	foreach_ptr(Mirror, mirror, get_mirrors())
		if (!mirror->is_consistent)
			leaves = list_concat(leaves, mirror->leaves);
	return leaves;
}

StagingJob *
assign_staging_job(int worker)
{
	foreach_ptr(Leaf, leaf, list_inconsistent_leaves())
		if (leaf->needs_worker && leaf->stage == LEAF_LOADING)
		{
			StagingJob *job = palloc(sizeof(StagingJob));

			leaf->needs_worker = false;
			leaf->worker = worker + 1;
			freshet__staging_job__init(job);
			job->mirror_relid = leaf->mirror->input.relid;
			job->leaf_relid = leaf->relid;
			job->load_id = leaf->load_id;
			return job;
		}
	return NULL;
}

void
collect_staging_jobs(uint64 busy_workers)
{
	foreach_ptr(Leaf, leaf, list_inconsistent_leaves())
		if (leaf->worker != 0 && !is_worker_busy(busy_workers, leaf->worker - 1))
			leaf->worker = 0;
}

void
fail_staging_job(int worker, const char *error)
{
	foreach_ptr(Leaf, leaf, list_inconsistent_leaves())
		if (leaf->worker == worker + 1)
			invalidate_leaf(leaf, error);
}

typedef struct StagingWriter
{
	Leaf *leaf;
	int64 last_number;
} StagingWriter;

/* Stores the leaf's staging_buffer as the next entry, and empties it. */
static void
write_next_entry(StagingWriter *writer)
{
	check_snapshot_age(writer->leaf);
	insert_staged_entry(writer->leaf, ++writer->last_number, InvalidTransactionId,
	                    writer->leaf->staging_buffer);
	resetStringInfo(writer->leaf->staging_buffer);
}

/* RowCallback. Stages the insertion of `row`. */
static bool
stage_loaded_row(Row row, void *argument)
{
	StagingWriter *writer = argument;

	stage_edit(writer->leaf, ACTION(I), row);
	if (writer->leaf->staging_buffer->len >= ENTRY_BYTES)
		write_next_entry(writer);
	return true;
}

void
run_staging_job(const StagingJob *job)
{
	Leaf leaf = {.relid = job->leaf_relid,
	             .load_id = job->load_id,
	             .start_time = GetCurrentTimestamp(),
	             .staging_buffer = makeStringInfo()};
	StagingWriter writer = {&leaf, SNAPSHOT_ENTRY_NUMBER};
	SourceReader reader;

	ereport(DEBUG1, errmsg("worker is staging the rows of table %u", job->leaf_relid));
	free_wal_inputs();
	if (query_catalog("SELECT FROM freshet.leaf WHERE (storage, leaf, load_id) = ($1, $2, $3)",
	                  make_oid_arg(job->mirror_relid), make_oid_arg(leaf.relid),
	                  make_int8_arg(leaf.load_id)) == NIL)
		return;
	leaf.mirror = read_mirror_as_of(job->mirror_relid, InvalidSnapshot);
	if (leaf.mirror == NULL || !open_source_reader(&reader, &leaf, stage_loaded_row, &writer) ||
	    !is_leaf_schema_unchanged(&reader))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("could not start initial load of table \"%s\"", get_rel_name(leaf.relid)),
		        errdetail("The table is locked, or its columns or key changed."));
	insert_staged_entry(
		&leaf, SNAPSHOT_ENTRY_NUMBER, InvalidTransactionId,
		pack_snapshot(reader.snapshot->xmax, reader.snapshot->xip, reader.snapshot->xcnt));
	read_all_rows(&reader);
	write_next_entry(&writer);
	close_source_reader(&reader);
}
