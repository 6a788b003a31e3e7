#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"
#include "storage/dsm.h"
#include "storage/spin.h"

#include "sql/operators/plan.h"
#include "sql/refresh/costs.h"
#include "sql/refresh/thresholds.h"
#include "sql/storage/relation_size.h"
#include "sql/util/settings.h"
#include "sql/util/shmem.h"

/* Below these limits, the wrong method costs little and a measurement is mostly noise. */
#define MIN_SIGNIFICANT_ROWS 2000
#define MIN_SIGNIFICANT_MS 50

#define DEFAULT_REBUILD_MS_PER_ROW 0.002

/* A low estimate of the time to read a changed row in place, buffer it and apply it once. */
#define MS_PER_LOOKUP 0.006
#define MIN_LOOKUPS_TO_SKIP 50000

/*
 * A rebuild is chosen only if the delta is expected to take REBUILD_MARGIN times as long. Each such
 * choice multiplies the cached cost by DELTA_COST_DECAY, so the delta is eventually measured again.
 */
#define REBUILD_MARGIN 1.25
#define DELTA_COST_DECAY 0.9

/*
 * The measured cost of a delta, for one table, set of changed scans and order of magnitude of rows.
 */
typedef struct DeltaCost
{
	uint64 key;
	double ms_per_row;
	int64 row_count; /* of the change that was measured */
} DeltaCost;

/* A direct-mapped cache in shared memory: a key overwrites any other key in its entry. */
typedef struct CostCache
{
	slock_t mutex;
	int capacity;
	DeltaCost costs[FLEXIBLE_ARRAY_MEMBER];
} CostCache;

static dsm_segment *segment;

void
create_cost_cache(void)
{
	Size size = offsetof(CostCache, costs) + settings.cost_cache_capacity * sizeof(DeltaCost);
	CostCache *cache;
	dsm_handle handle;
	ApplierSharedState *shared_state;

	segment = dsm_create(size, 0);
	dsm_pin_mapping(segment);
	cache = memset(dsm_segment_address(segment), 0, size);
	SpinLockInit(&cache->mutex);
	cache->capacity = settings.cost_cache_capacity;
	handle = dsm_segment_handle(segment);
	shared_state = lock_shared_state();
	shared_state->cost_cache = handle;
	shared_state->counters.cost_cache_capacity = cache->capacity;
	unlock_shared_state();
}

/*
 * Returns the entry that `key` maps to, with (*cache)->mutex held, or NULL if no applier is
 * running.
 */
static DeltaCost *
lock_cost_entry(uint64 key, CostCache **cache)
{
	dsm_handle handle = copy_shared_state().cost_cache;

	if (segment != NULL && dsm_segment_handle(segment) != handle)
	{
		dsm_detach(segment);
		segment = NULL;
	}
	if (segment == NULL && handle != DSM_HANDLE_INVALID && (segment = dsm_attach(handle)) != NULL)
		dsm_pin_mapping(segment);
	if (segment == NULL)
		return NULL;
	*cache = dsm_segment_address(segment);
	SpinLockAcquire(&(*cache)->mutex);
	return &(*cache)->costs[key % (*cache)->capacity];
}

/* Returns the cached cost for `key`, or zeros if there is none. Counts the hit or miss. */
static DeltaCost
lookup_delta_cost(uint64 key)
{
	CostCache *cache;
	const DeltaCost *entry = lock_cost_entry(key, &cache);
	DeltaCost cost = entry != NULL && entry->key == key ? *entry : (DeltaCost){0};
	ApplierSharedState *shared_state;

	if (entry == NULL)
		return cost;
	SpinLockRelease(&cache->mutex);
	shared_state = lock_shared_state();
	shared_state->counters.cost_cache_hits += cost.ms_per_row > 0;
	shared_state->counters.cost_cache_misses += cost.ms_per_row == 0;
	unlock_shared_state();
	return cost;
}

/* Caches duration_ms as the cost of `refresh`. Counts a collision if that evicts another key. */
static void
store_delta_cost(const Refresh *refresh, double duration_ms)
{
	uint64 key = refresh->cost_key;
	CostCache *cache;
	DeltaCost *cost = lock_cost_entry(key, &cache);
	bool is_collision;

	if (cost == NULL)
		return;
	is_collision = cost->key != 0 && cost->key != key;
	*cost = (DeltaCost){key, duration_ms / (double) refresh->rows_in, refresh->rows_in};
	SpinLockRelease(&cache->mutex);
	lock_shared_state()->counters.cost_cache_collisions += is_collision;
	unlock_shared_state();
}

/* Returns a hash of the table, its plan signature, which scans changed, and log10 of rows_in. */
static uint64
compute_cost_key(const Refresh *refresh)
{
	const StreamPlan *plan = refresh->table->plan;
	uint64 key = hash_bytes_uint32_extended(refresh->table->relid, plan->signature);

	foreach_ptr(Op, scan, plan->scans)
		key = hash_bytes_uint32_extended(is_change_empty(scan->change), key);
	return hash_bytes_uint32_extended((uint32) log10((double) refresh->rows_in), key);
}

/* Returns the estimated total row count of `inputs`, plus 1. */
static double
estimate_input_rows(const List *inputs)
{
	double row_count = 1;

	foreach_oid(relid, inputs)
		if (find_input(relid) != NULL)
			row_count += estimate_source_rows(list_input_tables(find_input(relid)));
	return row_count;
}

/* Returns the expected duration of a rebuild from input_row_count rows. */
static double
estimate_rebuild_ms(const StreamTable *table, double input_row_count)
{
	return input_row_count * (table->state.rebuild_ms_per_row > 0 ? table->state.rebuild_ms_per_row
	                                                              : DEFAULT_REBUILD_MS_PER_ROW);
}

bool
is_rebuild_cheaper_than_lookups(const Input *input)
{
	double lookup_count = (double) input->lookup_count, rebuild_ms = 0, row_count = 0;

	if (input->lookup_count < MIN_LOOKUPS_TO_SKIP)
		return false;
	foreach_ptr(StreamTable, table, get_stream_tables())
	{
		if (!list_member_oid(table->state.inputs, input->relid))
			continue;
		if (table->definition.mode == MODE_DIFFERENTIAL || table->plan == NULL)
			return false;
		row_count = Max(row_count, estimate_input_rows(table->state.inputs));
		rebuild_ms += estimate_rebuild_ms(table, estimate_input_rows(table->state.inputs));
	}
	return lookup_count > settings.recompute_ratio * row_count ||
	       REBUILD_MARGIN * rebuild_ms < lookup_count * MS_PER_LOOKUP;
}

static void
choose_rebuild(Refresh *refresh, double expected_ms, const char *reason)
{
	refresh->method = REFRESH_REBUILD;
	refresh->expected_ms = refresh->min_expected_ms = expected_ms;
	refresh->reason = reason;
}

/*
 * Chooses a rebuild if the delta's measured cost is higher or, without a measurement, if the
 * changed fraction of the input rows exceeds freshet.recompute_ratio. Above
 * freshet.join_correction_threshold that fraction is scaled, because a join term is corrected for
 * each later input that also changed, which is half of them on average.
 */
static void
choose_rebuild_if_cheaper(Refresh *refresh, int changed_input_count)
{
	StreamTable *table = refresh->table;
	double input_row_count = estimate_input_rows(table->state.target_inputs);
	double rebuild_ms = estimate_rebuild_ms(table, input_row_count);
	/* An UPDATE counts as two rows in rows_in: a deletion and an insertion. */
	double changed_fraction = (double) refresh->rows_in / (2 * input_row_count);

	if (refresh->expected_ms > 0)
	{
		if (refresh->expected_ms < Max(REBUILD_MARGIN * rebuild_ms, MIN_SIGNIFICANT_MS))
			return;
		store_delta_cost(refresh, DELTA_COST_DECAY * refresh->expected_ms);
		choose_rebuild(refresh, rebuild_ms, "recomputing was measured to be cheaper");
	}
	else if (changed_fraction > settings.recompute_ratio)
	{
		record_violation(table, RECOMPUTE_RATIO, changed_fraction);
		choose_rebuild(refresh, rebuild_ms, "the change exceeded freshet.recompute_ratio");
	}
	else if (changed_input_count > settings.join_correction_threshold &&
	         changed_fraction * (changed_input_count + 1) / 2 > settings.recompute_ratio)
		choose_rebuild(refresh, rebuild_ms,
		               "the change exceeded freshet.join_correction_threshold");
}

void
choose_refresh_method(Refresh *refresh)
{
	StreamTable *table = refresh->table;
	int changed_input_count;
	DeltaCost cost;

	if (refresh->rows_in == 0 || refresh->is_dry_run)
		return;
	refresh->cost_key = compute_cost_key(refresh);
	cost = lookup_delta_cost(refresh->cost_key);
	refresh->expected_ms = cost.ms_per_row * (double) refresh->rows_in;
	refresh->min_expected_ms = cost.ms_per_row * (double) Min(refresh->rows_in, cost.row_count);
	if (table->definition.mode != MODE_AUTO || strcmp(get_plan_strategy(table->plan), "full") == 0)
		return;
	changed_input_count = get_max_join_width(table->plan, true);
	if (changed_input_count > settings.join_correction_threshold)
		record_violation(table, JOIN_CORRECTION, changed_input_count);
	if (refresh->rows_in >= MIN_SIGNIFICANT_ROWS || refresh->expected_ms >= MIN_SIGNIFICANT_MS)
		choose_rebuild_if_cheaper(refresh, changed_input_count);
}

void
record_refresh_cost(const Refresh *refresh)
{
	StreamTable *table = refresh->table;
	double input_row_count;

	if (refresh->method == REFRESH_DELTA && refresh->rows_in > 0 && !refresh->has_removed_leaves)
		store_delta_cost(refresh, refresh->duration_ms);
	input_row_count =
		refresh->method == REFRESH_REBUILD ? estimate_input_rows(table->state.target_inputs) : 0;
	if (input_row_count >= MIN_SIGNIFICANT_ROWS)
		table->state.rebuild_ms_per_row = refresh->duration_ms / input_row_count;
}
