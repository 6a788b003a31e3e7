/*
 * freshet.verify_stream_table compares a stream table with PostgreSQL's result for its query. Under
 * concurrent writes no snapshot shows the table and its sources in the same state, but one does
 * show the table and its inputs in the same state. A source that is read in place is read under the
 * stream snapshot. Any other is reloaded into a new mirror, which the query reads if the source has
 * changed since.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "sql/api/arguments.h"
#include "sql/api/dry_run.h"
#include "sql/api/health/determinism.h"
#include "sql/api/wait.h"
#include "sql/compiler/compiler.h"
#include "sql/compiler/definition_rule.h"
#include "sql/operators/statement.h"
#include "sql/refresh/input_state.h"
#include "sql/refresh/read_offsets.h"
#include "sql/refresh/refresh.h"
#include "sql/refresh/table_plan.h"
#include "sql/storage/sorter.h"
#include "sql/storage/store.h"
#include "sql/util/settings.h"

typedef struct Verification
{
	Sink difference; /* receives the expected rows minus the stored rows */
	StreamTable *table;
	bool can_write; /* the table is locked against the engine, so a dry-run refresh is possible */
	bool has_result;
	BatchSnapshot snapshot;
	const Bitmapset *ignored_columns; /* nondeterministic columns, which are not compared */
	int64 missing_count, extra_count;
	int64 mismatch_count;
} Verification;

/* Sink callback. Adds a positive `weight` to missing_count, and a negative one to extra_count. */
static void
count_difference(Sink *sink, Row row, int64 weight)
{
	Verification *verification = (Verification *) sink;

	verification->missing_count += Max(weight, 0);
	verification->extra_count += Max(-weight, 0);
}

typedef struct Checksum
{
	Sink sink;
	TupleDesc tupdesc;
	uint64 sum;
} Checksum;

/* Sink callback. Adds the hash of `row` to a sum that does not depend on row order. */
static void
add_row_to_checksum(Sink *sink, Row row, int64 weight)
{
	Checksum *checksum = (Checksum *) sink;

	checksum->sum += hash_bytes_uint32_extended(hash_row(checksum->tupdesc, row), 0);
}

/*
 * Returns true if the source of `scan` and its mirror have the same checksum. It reads the source
 * as the extension's owner, because the table's owner may have privileges only on a view of it.
 * That exposes no values, since only the boolean is returned.
 */
static bool
is_source_equal_to_mirror(ScanOp *scan)
{
	Checksum source = {{add_row_to_checksum}, scan->op.tupdesc}, mirror = source;
	SavedUserContext saved_user = switch_to_user(get_extension_owner());
	StringInfoData column_list;

	initStringInfo(&column_list);
	foreach_int(attnum, scan->attnums)
		appendStringInfo(&column_list, "%s%s", column_list.len > 0 ? ", " : "",
		                 quote_identifier(get_attname(scan->source, (AttrNumber) attnum, false)));
	run_uncached_query(
		&scan->op,
		expand_views(analyze_query(
			psprintf("SELECT %s FROM %s %s", column_list.data, scan->with_children ? "" : "ONLY",
	                 quote_qualified_identifier(get_namespace_name(get_rel_namespace(scan->source)),
	                                            get_rel_name(scan->source))))),
		&source.sink);
	restore_user(saved_user);
	emit_all_rows(&scan->op, &mirror.sink);
	return source.sum == mirror.sum;
}

/*
 * Returns true if every source of `plan` equals its mirror. Returns false if one is remote, because
 * it shares no snapshot with this server.
 */
static bool
are_sources_equal_to_mirrors(const StreamPlan *plan)
{
	if (OidIsValid(plan->remote_owner))
		return false;
	foreach_ptr(ScanOp, scan, plan->scans)
		if (!scan->reads_stream_table && !is_read_in_place(&scan->op) &&
		    !is_source_equal_to_mirror(scan))
			return false;
	return true;
}

typedef struct ColumnMask
{
	Sink sink;
	Sink *output;
	const Bitmapset *ignored_columns;
	int column_count;
} ColumnMask;

/* Sink callback of ColumnMask. Passes `row` to mask->output with ignored_columns set to NULL. */
static void
put_masked_row(Sink *sink, Row row, int64 weight)
{
	const ColumnMask *mask = (ColumnMask *) sink;
	Row masked = make_null_row(mask->column_count);

	copy_row_values(masked, row, mask->column_count);
	for (int column = 0; column < mask->column_count; column++)
		masked.nulls[column] |= bms_is_member(column, mask->ignored_columns);
	mask->output->put(mask->output, masked, weight);
}

/*
 * Sends the query's result minus the stream table's rows to `difference`, which is a Verification.
 * The result is computed from the sources if they equal their mirrors, and otherwise from the
 * mirrors.
 */
static void
compare_table_with_query(StreamPlan *plan, Sink *difference)
{
	Verification *verification = (Verification *) difference;
	Sorter *sorter =
		create_sorter(plan->original_query_op->tupdesc, plan->original_query_op->table_key);
	ColumnMask mask = {{put_masked_row},
	                   get_sorter_sink(sorter),
	                   verification->ignored_columns,
	                   plan->original_query_op->tupdesc->natts};
	MemoryContext scratch = create_scratch_context();
	Store *store;
	Row stored;

	if (are_sources_equal_to_mirrors(plan))
		run_uncached_query(plan->original_query_op,
		                   expand_views(get_stored_query(verification->table->relid)), &mask.sink);
	else
		emit_all_rows(linitial(plan->original_query_op->inputs), &mask.sink);
	store =
		open_store_as_of(verification->table->relid, NULL,
	                     verification->can_write ? InvalidSnapshot : verification->snapshot.tables);
	seek_all_rows(store);
	while (fetch_next_row(store, &stored))
		put_row(&mask.sink, stored, -1, scratch);
	close_store(store);
	drain_sorter_to_sink(sorter, difference);
}

/*
 * Runs `compare` as the table's owner, and returns the number of rows that differ. A row with a
 * wrong value is both missing and extra, and counts once.
 */
static int64
count_mismatches(Verification *verification, void (*compare)(StreamPlan *, Sink *))
{
	StreamTable *table = verification->table;
	SavedUserContext saved_user;

	bind_plan(table, table->state.target_inputs);
	table->plan->snapshot = verification->snapshot;
	lock_plan_sources(table->plan, false);
	verification->missing_count = verification->extra_count = 0;
	saved_user = switch_to_table_owner(table);
	compare(table->plan, &verification->difference);
	restore_user(saved_user);
	return Max(verification->missing_count, verification->extra_count);
}

/* Applies the table's pending changes in a dry-run refresh. */
static void
apply_pending_changes(Verification *verification)
{
	StreamTable *table = verification->table;
	List *reloaded_inputs = table->state.target_inputs;
	Refresh refresh = {.table = table,
	                   .snapshot = verification->snapshot,
	                   .advances_clock = true,
	                   .is_dry_run = true};
	ErrorData *error;

	/* Refresh from the old mirrors, which have the indexes that the delta rules need. */
	table->state.target_inputs = table->state.inputs;
	error = run_in_subtransaction(run_refresh, &refresh);
	table->state.target_inputs = reloaded_inputs;
	discard_change(&table->output);

	/* ERRCODE_DATA_EXCEPTION means that a row to change is missing, which the comparison counts. */
	if (error != NULL && error->sqlerrcode != ERRCODE_DATA_EXCEPTION)
		ReThrowError(error);
}

/* Raises an error if the plan reads its sources directly, or the table is waiting for a rebuild. */
static void
check_table_verifiable(const StreamTable *table)
{
	if (table->plan->reads_sources)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("cannot verify stream table \"%s\", because it reads %s",
		               get_rel_name(table->relid), table->plan->fallback_reason),
		        errdetail("WAL does not record all changes to its inputs since its last refresh."));
	if (!has_valid_read_offsets(table) || !are_inputs_readable(table))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("cannot verify stream table \"%s\", because it is waiting for a rebuild",
		               get_rel_name(table->relid)),
		        errhint("Run freshet.refresh_stream_table first."));
}

/*
 * Returns mismatch_count without the differences that a nondeterministic query allows. For such a
 * query the table may differ from PostgreSQL's result, provided that a rebuild would change
 * nothing. Its deterministic columns must still match.
 */
static int64
count_deterministic_mismatches(Verification *verification)
{
	StreamTable *table = verification->table;
	SavedUserContext saved_user = switch_to_table_owner(table);
	Nondeterminism nondeterminism =
		find_nondeterminism(expand_views(get_stored_query(table->relid)));
	int64 deterministic_count = 0, rebuilt_count;

	restore_user(saved_user);
	if (!nondeterminism.affects_rows && nondeterminism.columns == NULL)
		return verification->mismatch_count;
	verification->ignored_columns = nondeterminism.columns;
	if (!nondeterminism.affects_rows)
		deterministic_count = count_mismatches(verification, compare_table_with_query);
	rebuilt_count = count_mismatches(verification, table->state.is_built ? rebuild_plan_state
	                                                                     : recompute_plan_result);
	return Max(deterministic_count, Min(verification->mismatch_count, rebuilt_count));
}

/*
 * SubtransactionCallback for a Verification. Sets mismatch_count and has_result. Without can_write,
 * it has a result only if no refresh is needed and no row differs.
 */
static void
run_verification(void *context)
{
	Verification *verification = context;
	StreamTable *table = verification->table;
	ErrorData *error;

	verification->snapshot = lock_table_and_take_snapshot(table, verification->can_write);
	error = compile_table_plan(table);
	if (error != NULL)
		ReThrowError(error);
	read_input_state(list_make1(table), verification->snapshot.tables);
	check_table_verifiable(table);
	if (!verification->can_write && (has_pending_changes(table) || depends_on_clock(table)))
		return;

	set_scoped_config("session_replication_role", "replica");
	if (verification->can_write)
		apply_pending_changes(verification);
	verification->mismatch_count = count_mismatches(verification, compare_table_with_query);
	if (verification->can_write && verification->mismatch_count > 0)
		verification->mismatch_count = count_deterministic_mismatches(verification);
	verification->has_result = verification->can_write || verification->mismatch_count == 0;
}

/*
 * Returns true if this transaction has an xid and a write lock on a relation. An xid alone does not
 * imply a write: verifying another table in the same query assigns one.
 */
static bool
has_relation_write_lock(void)
{
	return TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
	       query_catalog("SELECT FROM pg_locks WHERE pid = pg_backend_pid()"
	                     " AND locktype = 'relation'"
	                     " AND mode NOT IN ('AccessShareLock', 'RowShareLock')") != NIL;
}

/*
 * Makes the applier load the table's sources into new mirrors, and waits until they are consistent.
 */
static void
reload_sources(Oid relid)
{
	Wait wait = make_table_wait("verify_stream_table", GOAL_RELOADED, relid);

	/* An uncommitted write would never be visible to the load, which would wait for it. */
	check_wait_allowed(wait.function_name, has_relation_write_lock());
	wait.request.reload_lsn = wait.lsn;
	wait_for_tables(wait);
}

PG_FUNCTION_INFO_V1(freshet_verify_stream_table);

/*
 * Returns the number of rows in which a stream table differs from its query's result. The first
 * attempt does not block refreshes. If it has no result, the second does.
 */
Datum
freshet_verify_stream_table(PG_FUNCTION_ARGS)
{
	Verification verification = {{count_difference}};
	Oid relid;

	check_arguments_not_null(fcinfo, (const char *const[]){"name", NULL});
	relid = resolve_stream_table(PG_GETARG_DATUM(0));
	check_owner(relid);
	reload_sources(relid);
	for (; !verification.has_result; verification.can_write = true)
		run_table_dry_run(relid, &verification.table, run_verification, &verification);
	PG_RETURN_INT64(verification.mismatch_count);
}
