/*
 * Gives SQL the applier's state in shared memory. The views and event triggers of version 0.1 call
 * these symbols too, until ALTER EXTENSION freshet UPDATE.
 */
#include "postgres.h"

#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "sql/sources/snapshot/xmin_holder.h"
#include "sql/util/catalog.h"
#include "sql/util/settings.h"
#include "sql/util/shmem.h"

PG_FUNCTION_INFO_V1(freshet_lock_engine);

/* Keeps an applier from starting until this transaction ends. Returns false if one is running. */
Datum
freshet_lock_engine(PG_FUNCTION_ARGS)
{
	bool is_locked = try_lock_engine(false);

	if (is_locked)
		stop_xmin_holder();
	PG_RETURN_BOOL(is_locked);
}

PG_FUNCTION_INFO_V1(freshet_get_xmin_age);

/* Returns the interval by which the xmin holder holds back vacuum, or NULL if there is none. */
Datum
freshet_get_xmin_age(PG_FUNCTION_ARGS)
{
	double age_ms = get_held_xmin_age_ms();
	Interval *age = palloc0(sizeof(Interval));

	if (age_ms < 0)
		PG_RETURN_NULL();
	age->time = (TimeOffset) (age_ms * 1000);
	PG_RETURN_INTERVAL_P(age);
}

PG_FUNCTION_INFO_V1(freshet_applier);

/* Implements freshet.get_applier_state, which returns ApplierSharedState as a record. */
Datum
freshet_applier(PG_FUNCTION_ARGS)
{
	ApplierSharedState state = copy_shared_state();
	const ApplierCounters *counters = &state.counters;
	Datum values[] = {BoolGetDatum(state.applier_pid != 0),
	                  Int32GetDatum(settings.wal_max_lag_bytes),
	                  TimestampTzGetDatum(state.as_of),
	                  LSNGetDatum(state.received_lsn),
	                  Int32GetDatum(state.applier_pid),
	                  TimestampTzGetDatum(state.start_time),
	                  Int64GetDatum(counters->batches),
	                  Int64GetDatum(counters->rows_decoded),
	                  Int64GetDatum(counters->poll_microseconds),
	                  Int64GetDatum(counters->cost_cache_capacity),
	                  Int64GetDatum(counters->cost_cache_hits),
	                  Int64GetDatum(counters->cost_cache_misses),
	                  Int64GetDatum(counters->cost_cache_collisions),
	                  BoolGetDatum(state.allows_unlimited_wal)};
	bool nulls[lengthof(values)] = {false,
	                                false,
	                                state.as_of == 0,
	                                state.received_lsn == InvalidXLogRecPtr,
	                                state.applier_pid == 0,
	                                state.applier_pid == 0};

	return make_record_datum(fcinfo, (Row){values, nulls});
}
