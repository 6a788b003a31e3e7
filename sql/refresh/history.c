#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "sql/operators/plan.h"
#include "sql/refresh/costs.h"
#include "sql/refresh/history.h"
#include "sql/storage/store.h"
#include "sql/util/engine_state.h"

#define HISTORY_LENGTH 100

/* The columns of freshet.history. */
enum
{
	HISTORY_TABLE,
	HISTORY_SLOT,
	HISTORY_STARTED_AT,
	HISTORY_MILLISECONDS,
	HISTORY_ROWS_IN,
	HISTORY_ROWS_OUT,
	HISTORY_IN_MAIN_LANE,
	HISTORY_STRATEGY,
	HISTORY_REASON,
	HISTORY_COLUMN_COUNT
};

/* Overwrites the oldest of the table's HISTORY_LENGTH rows, and increments refresh_count. */
static void
write_history_row(const Refresh *refresh, const char *strategy, const char *reason)
{
	StreamTable *table = refresh->table;
	Datum values[] = {
		[HISTORY_TABLE] = ObjectIdGetDatum(table->relid),
		[HISTORY_SLOT] = Int64GetDatum(table->state.refresh_count++ % HISTORY_LENGTH),
		[HISTORY_STARTED_AT] = TimestampTzGetDatum(refresh->start_time),
		[HISTORY_MILLISECONDS] = Float8GetDatum(refresh->duration_ms),
		[HISTORY_ROWS_IN] = Int64GetDatum(refresh->rows_in),
		[HISTORY_ROWS_OUT] = Int64GetDatum(refresh->rows_out),
		[HISTORY_IN_MAIN_LANE] = BoolGetDatum(is_main_backend()),
		[HISTORY_STRATEGY] = CStringGetTextDatum(strategy),
		[HISTORY_REASON] = CStringGetTextDatum(reason),
	};

	upsert_catalog_row("history", HISTORY_SLOT + 1,
	                   (Row){values, (bool[HISTORY_COLUMN_COUNT]){false}});
}

void
record_refresh(const Refresh *refresh)
{
	TableState *state = &refresh->table->state;
	const StreamPlan *plan = refresh->table->plan;

	/* Time-based refreshes that change nothing would soon fill the history. */
	if (refresh->method == REFRESH_DELTA && refresh->rows_in + refresh->rows_out == 0 &&
	    !plan->reads_sources)
		return;
	record_refresh_cost(refresh);
	if (refresh->method != REFRESH_DELTA)
	{
		state->is_built = refresh->method == REFRESH_REBUILD;
		state->full_refreshes += state->built_version != 0 || plan->reads_sources;
		write_history_row(refresh, "full",
		                  refresh->reason ? refresh->reason : "its delta rules fail");
	}
	else if (plan->has_recomputed)
	{
		state->full_refreshes++;
		write_history_row(refresh, get_plan_strategy(plan),
		                  plan->fallback_reason ? plan->fallback_reason
		                                        : "a part has no delta rule");
	}
	else
	{
		state->incremental_refreshes++;
		write_history_row(refresh, "differential",
		                  refresh->rows_in > 0 ? "its sources changed" : "time passed");
	}
}
