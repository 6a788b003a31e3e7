#include "postgres.h"

#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "sql/scheduler/scheduling.h"
#include "sql/scheduler/source_access.h"
#include "sql/sources/in_place/eligibility.h"
#include "sql/util/engine_state.h"
#include "sql/util/subtransaction.h"

typedef struct ForbiddenMirror
{
	const ScanOp *scan;
	MirrorReason reason;
} ForbiddenMirror;

static bool is_source_invalidated;

/* Relcache callback. */
static void
invalidate_source(Datum unused, Oid relid)
{
	foreach_ptr(Input, input, is_main_backend() && !is_source_invalidated ? get_wal_inputs() : NIL)
		is_source_invalidated |= input->source == relid || !OidIsValid(relid);
}

bool
consume_source_invalidation(void)
{
	static bool is_registered;
	bool was_invalidated = is_source_invalidated;

	if (!is_registered)
		CacheRegisterRelcacheCallback(invalidate_source, 0);
	is_registered = true;
	is_source_invalidated = false;
	return was_invalidated;
}

/* Returns true if the table's last assignment gave the scan at scan_index a mirror. */
static bool
had_mirror(const StreamTable *table, int scan_index)
{
	const List *inputs = table->state.target_inputs;
	const Input *input =
		scan_index < list_length(inputs) ? find_input(list_nth_oid(inputs, scan_index)) : NULL;

	return input != NULL && input->methods->list_source_tables == NULL;
}

static void
set_mirror_advice(ScanOp *scan, MirrorReason reason)
{
	if (scan->mirror_advice != NULL)
		pfree((char *) scan->mirror_advice);
	scan->mirror_advice =
		reason.hint != NULL
			? MemoryContextStrdup(scan->op.plan->context, describe_mirror_reason(scan, reason))
			: NULL;
}

/* SubtransactionCallback. Raises the error for a ForbiddenMirror. */
static void
raise_forbidden_mirror(void *argument)
{
	const ForbiddenMirror *forbidden = argument;

	report_forbidden_mirror(forbidden->scan, forbidden->reason);
}

ErrorData *
choose_source_access(StreamTable *table)
{
	SourceAccess access = table->definition.source_access;

	if (access == ACCESS_AUTO && table->scheduling->cancel_count == MAX_CANCELED_JOBS)
		access = ACCESS_MIRROR;
	foreach_ptr(ScanOp, scan, table->plan->scans)
	{
		MirrorReason reason = access == ACCESS_MIRROR || scan->reads_stream_table
		                          ? (MirrorReason){0}
		                          : find_mirror_reason(scan);

		if (access == ACCESS_IN_PLACE && reason.text != NULL && !reason.is_optional)
			return run_in_subtransaction(raise_forbidden_mirror, &(ForbiddenMirror){scan, reason});
		is_source_invalidated |= reason.is_unknown;
		if (access != ACCESS_AUTO)
			scan->needs_mirror = access == ACCESS_MIRROR;
		else
			scan->needs_mirror = reason.is_unknown ? had_mirror(table, foreach_current_index(scan))
			                                       : reason.text != NULL;
		if (!reason.is_unknown)
			set_mirror_advice(scan, reason);
	}
	return NULL;
}
