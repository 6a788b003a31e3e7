#include "postgres.h"

#include <limits.h>

#include "fmgr.h"
#include "utils/guc.h"

#include "proto/wire.h"
#include "sql/util/settings.h"

Settings settings;

typedef struct IntegerSetting
{
	const char *name;
	const char *description;
	int *value;
	int default_value, min_value, max_value;
	int unit;
} IntegerSetting;

static const IntegerSetting integer_settings[] = {
	{"freshet.wal_max_changes_per_poll",
     "Sets the number of changed rows after which a batch ends at the next commit.",
     &settings.wal_max_changes_per_poll, 100000, 1, INT_MAX},
	{"freshet.wal_max_lag_bytes", "Sets the lag above which a source's status is \"behind\".",
     &settings.wal_max_lag_bytes, 256 * 1024 * 1024, 1, INT_MAX, GUC_UNIT_BYTE},
	{"freshet.deep_join_threshold",
     "Sets the number of inputs above which a join's terms are planned in separate steps.",
     &settings.deep_join_threshold, 12, 2, 1000},
	{"freshet.join_correction_threshold",
     "Sets the number of a join's inputs changed in one batch above which auto mode includes "
     "correction terms in the cost of a delta.",
     &settings.join_correction_threshold, 4, 1, 1000},
	{"freshet.main_lane_budget",
     "Sets the maximum time for which one stream table may delay a batch.",
     &settings.main_lane_budget, 250, 1, 3600 * 1000, GUC_UNIT_MS},
	{"freshet.change_buffer_limit",
     "Sets the maximum number of unread change buffer rows for a stream table. 0 means the "
     "source's row count, and at least one million.",
     &settings.change_buffer_limit, 0, 0, INT_MAX},
	{"freshet.max_workers",
     "Sets the maximum number of worker connections that refresh stream tables in the pool.",
     &settings.max_workers, 4, 1, MAX_WORKERS},
	{"freshet.max_load_rate",
     "Sets the maximum number of rows per second loaded from one server's sources.",
     &settings.max_load_rate, 2000000, 100, INT_MAX},
	{"freshet.max_snapshot_age",
     "Sets the maximum time for which the load of a table with no key may hold its snapshot.",
     &settings.max_snapshot_age, 10 * 60 * 1000, 1, INT_MAX, GUC_UNIT_MS},
	{"freshet.max_xmin_age",
     "Sets the maximum time for which vacuum is held back for an applier that has stopped or lags.",
     &settings.max_xmin_age, 60 * 1000, 2000, INT_MAX, GUC_UNIT_MS},
	{"freshet.cost_cache_capacity",
     "Sets the number of entries in the refresh cost cache. It is read when the applier starts.",
     &settings.cost_cache_capacity, 4096, 1, 1024 * 1024},
};

void
define_settings(void)
{
	for (size_t i = 0; i < lengthof(integer_settings); i++)
	{
		const IntegerSetting *setting = &integer_settings[i];

		DefineCustomIntVariable(setting->name, setting->description, NULL, setting->value,
		                        setting->default_value, setting->min_value, setting->max_value,
		                        PGC_SUSET, setting->unit, NULL, NULL, NULL);
	}
	DefineCustomRealVariable(
		"freshet.recompute_ratio",
		"Sets the fraction of changed source rows above which auto mode recomputes, until it "
		"has measured a change of that size.",
		NULL, &settings.recompute_ratio, 0.4, 0.0001, 1000, PGC_SUSET, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("freshet");
}

void
set_scoped_config(const char *name, const char *value)
{
	set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}
