#include "postgres.h"

#include "sql/sources/batch.h"
#include "sql/sources/mirror/mirror.h"
#include "sql/sources/snapshot/stream_snapshot.h"
#include "sql/sources/sources.h"
#include "sql/sources/stream_table_input.h"
#include "sql/util/backoff.h"

static const InputMethods *const input_kinds[] = {&stream_table_methods, &in_place_methods,
                                                  &mirror_methods};

List *
list_wal_input_kinds(void)
{
	List *kinds = NIL;

	for (size_t i = 0; i < lengthof(input_kinds); i++)
		if (input_kinds[i]->wal != NULL)
			kinds = list_append_unique_ptr(kinds, (WalInputMethods *) input_kinds[i]->wal);
	return kinds;
}

void
reset_sources(void)
{
	reset_inputs();
	reset_source_databases();
	reset_batch();
	reset_stream_snapshots();
	foreach_ptr(WalInputMethods, kind, list_wal_input_kinds())
		kind->reset_state();
}

const InputMethods *
choose_input_kind(const ScanOp *scan)
{
	for (size_t i = 0; i < lengthof(input_kinds); i++)
		if (input_kinds[i]->accepts_scan(scan))
			return input_kinds[i];
	elog(ERROR, "no kind of input accepts a scan of relation %u", scan->source);
	pg_unreachable();
}

void
free_wal_inputs(void)
{
	foreach_ptr(Input, input, list_copy(get_wal_inputs()))
		input->methods->wal->free_input(input);
}

void
invalidate_source_relation(Oid source_db, Oid relid, const char *reason)
{
	foreach_ptr(WalInputMethods, kind, list_wal_input_kinds())
		kind->invalidate_relation(source_db, relid, reason);
}

int
advance_source_loads(void)
{
	int min_delay_ms = NO_TIMER;

	foreach_ptr(SourceDatabase, source_db, get_source_databases())
		source_db->has_remote_task = false;
	foreach_ptr(WalInputMethods, kind, list_wal_input_kinds())
		min_delay_ms = choose_shorter_delay(min_delay_ms, kind->advance_loads());
	return min_delay_ms;
}
