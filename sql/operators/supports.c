/*
 * The rule of a recursive UNION: delete and rederive. A row's *supports* count its derivations at
 * each iteration. The row is in the result at one iteration, its *level*, and stays there while it
 * has a support at that level or an earlier one. Otherwise it is deleted, and comes back at the
 * first later iteration that still supports it once the deletion has spread that far.
 *
 * The table has each row, its level, which is NULL while it is deleted, and its supports.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/memutils.h"

#include "sql/operators/recursion.h"
#include "sql/storage/merge.h"

typedef struct Check
{
	pairingheap_node node;
	int64 iteration;
	StringInfoData row; /* packed */
} Check;

typedef struct SupportUpdate
{
	Supports *supports;
	int64 iteration;
	Store *store;
	Sink *output;
} SupportUpdate;

/* The supports of one row, after the update for the current iteration. */
typedef struct SupportSummary
{
	StringInfoData packed; /* pairs of an iteration and a count */
	bool is_supported;     /* at the current iteration or an earlier one */
	int64 next_iteration;  /* the first later one with a support, or PG_INT64_MAX */
} SupportSummary;

/* pairingheap_comparator. Puts the earliest iteration first. */
static int
compare_checks(const pairingheap_node *a, const pairingheap_node *b, void *unused)
{
	int64 first = ((const Check *) a)->iteration, second = ((const Check *) b)->iteration;

	return (first < second) - (first > second);
}

Supports *
create_supports(Op *op, const Keys *keys)
{
	Supports *supports = palloc(sizeof(Supports));

	*supports = (Supports){op, keys, pairingheap_allocate(compare_checks, NULL)};
	return supports;
}

int64
get_next_check_iteration(const Supports *supports)
{
	return pairingheap_is_empty(supports->checks)
	           ? PG_INT64_MAX
	           : ((Check *) pairingheap_first(supports->checks))->iteration;
}

static void
schedule_check(Supports *supports, Row row, int64 iteration)
{
	StringInfoData packed;
	Check *check;

	initStringInfo(&packed);
	pack_row(&packed, supports->keys->tupdesc, row);
	check = MemoryContextAlloc(GetMemoryChunkContext(supports), sizeof(Check) + packed.len);
	*check = (Check){.iteration = iteration,
	                 .row = {memcpy(check + 1, packed.data, packed.len), packed.len}};
	pairingheap_add(supports->checks, &check->node);
}

/* Adds the rows that are due for a check to `derivations`, with weight 0. */
static void
add_due_checks(Supports *supports, int64 iteration, Sorter *derivations)
{
	int column_count = supports->keys->tupdesc->natts;
	Sink *sink = get_sorter_sink(derivations);
	Row row = make_null_row(column_count + 1);

	row.values[column_count] = Int64GetDatum(iteration);
	row.nulls[column_count] = false;
	while (get_next_check_iteration(supports) == iteration)
	{
		Check *check = (Check *) pairingheap_remove_first(supports->checks);

		copy_row_values(row, unpack_row(&check->row, column_count), column_count);
		sink->put(sink, row, 0);
		pfree(check);
	}
}

static void
add_support(SupportSummary *summary, const SupportUpdate *update, int64 iteration, int64 count)
{
	if (count < 0)
		report_missing_row(update->store);
	if (count == 0)
		return;
	pq_sendint64(&summary->packed, iteration);
	pq_sendint64(&summary->packed, count);
	summary->is_supported |= iteration <= update->iteration;
	if (iteration > update->iteration)
		summary->next_iteration = Min(summary->next_iteration, iteration);
}

/* Returns the supports in `stored`, with `weight` added at the current iteration. */
static SupportSummary
update_supports(const SupportUpdate *update, StringInfoData stored, int64 weight)
{
	SupportSummary summary = {.next_iteration = PG_INT64_MAX};

	initStringInfo(&summary.packed);
	while (stored.cursor < stored.len)
	{
		int64 iteration = pq_getmsgint64(&stored), count = pq_getmsgint64(&stored);

		if (iteration == update->iteration)
			weight += count;
		else
			add_support(&summary, update, iteration, count);
	}
	add_support(&summary, update, update->iteration, weight);
	return summary;
}

/* Equal rows such as 1.0 and 1.00 are one row, but not every derivation would support its image. */
static void
check_same_image(const Supports *supports, Row a, Row b)
{
	if (!is_same_row(supports->keys->tupdesc, a, b))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("recursive UNION derived rows that are equal but not identical"));
}

/* Sets *stored to the table's row that equals `row`. Returns false if there is none. */
static bool
find_stored_row(const SupportUpdate *update, Row row, Row *stored)
{
	seek_key(update->store, row);
	while (fetch_next_row(update->store, stored))
		if (is_same_key(update->supports->keys, *stored, row))
		{
			check_same_image(update->supports, *stored, row);
			return true;
		}
	return false;
}

/* Applies the net derivations of one row at the current iteration. */
static void
update_derived_row(const SupportUpdate *update, const NetRow *derived)
{
	int level_column = update->supports->keys->tupdesc->natts;
	Row stored, row = make_null_row(level_column + 2);
	bool is_stored = find_stored_row(update, derived->row, &stored);
	SupportSummary summary = update_supports(
		update,
		is_stored ? get_bytea_contents(stored.values[level_column + 1]) : (StringInfoData){0},
		derived->weight);
	int64 level =
		is_stored && !stored.nulls[level_column] ? DatumGetInt64(stored.values[level_column]) : -1;

	if (level < 0 ? summary.is_supported : level == update->iteration && !summary.is_supported)
	{
		level = summary.is_supported ? update->iteration : -1;
		update->output->put(update->output, derived->row, summary.is_supported ? 1 : -1);
	}
	if (level > update->iteration && !summary.is_supported && derived->weight < 0)
		schedule_check(update->supports, derived->row, level);
	else if (level < 0 && summary.next_iteration != PG_INT64_MAX)
		schedule_check(update->supports, derived->row, summary.next_iteration);

	copy_row_values(row, derived->row, level_column);
	row.values[level_column] = Int64GetDatum(level);
	row.nulls[level_column] = level < 0;
	row.values[level_column + 1] = make_bytea_datum(&summary.packed);
	row.nulls[level_column + 1] = false;
	if (level < 0 && summary.packed.len == 0)
	{
		if (is_stored)
			delete_current_row(update->store);
	}
	else if (!is_stored)
		insert_store_row(update->store, row);
	else if (!is_same_row(update->supports->op->table_tupdesc, stored, row))
		update_current_row(update->store, row);
}

/* RunCallback for a SupportUpdate. */
static void
update_derived_rows(List *run, void *context)
{
	const SupportUpdate *update = context;

	foreach_ptr(NetRow, derived, run)
	{
		for (int i = 0; i < foreach_current_index(derived); i++)
			if (is_same_key(update->supports->keys, ((NetRow *) list_nth(run, i))->row,
			                derived->row))
				check_same_image(update->supports, ((NetRow *) list_nth(run, i))->row,
				                 derived->row);
		update_derived_row(update, derived);
	}
}

void
apply_derivations(Supports *supports, int64 iteration, Sorter *derivations, Sink *sink)
{
	SupportUpdate update = {supports, iteration,
	                        open_store(supports->op->table, linitial(supports->op->indexes)), sink};

	add_due_checks(supports, iteration, derivations);
	drain_sorter(derivations, true, update_derived_rows, &update);
	close_store(update.store);
}
