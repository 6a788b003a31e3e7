#include "postgres.h"

#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "sql/refresh/thresholds.h"

typedef struct ThresholdText
{
	const char *setting;
	const char *before_value, *after_value;
	int decimal_count;
	const char *advice;
} ThresholdText;

static const ThresholdText threshold_texts[] = {
	[DEEP_JOIN] = {"freshet.deep_join_threshold", "a join has", "inputs", 0,
                   "Its terms are planned in separate steps. If that is slow, raise the setting, "
                   "or keep a part of the join in a stream table of its own."},
	[JOIN_CORRECTION] = {"freshet.join_correction_threshold", "one batch changed",
                         "inputs of a join", 0,
                         "Each needs correction terms, so auto mode recomputes sooner. Change "
                         "fewer tables in one transaction, or raise the setting."},
	[RECOMPUTE_RATIO] = {"freshet.recompute_ratio", "one refresh had changes to",
                         "of its sources' rows", 2,
                         "Auto mode recomputed it. Make smaller changes, refresh it more often, "
                         "or raise the setting."},
	[MAIN_LANE_BUDGET] =
		{"freshet.main_lane_budget", "a refresh needed at least", "ms", 0,
         "Workers refresh it until it is within the budget again. See why with "
         "freshet.explain_stream_table, give it a schedule, or raise the setting."},
	[CHANGE_BUFFER_LIMIT] = {"freshet.change_buffer_limit", "it fell", "rows behind", 0,
                             "Its next refresh recomputes it. Refresh it more often, or raise the "
                             "setting."},
};

char *
describe_violation(Threshold threshold, double value)
{
	const ThresholdText *text = &threshold_texts[threshold];

	return psprintf("%s %.*f %s, and %s is %s", text->before_value, text->decimal_count, value,
	                text->after_value, text->setting,
	                GetConfigOptionByName(text->setting, NULL, false));
}

const char *
get_threshold_hint(Threshold threshold)
{
	return threshold_texts[threshold].advice;
}

void
record_violation(StreamTable *table, Threshold threshold, double value)
{
	if (table->state.violations[threshold] == 0 && get_rel_name(table->relid) != NULL)
		ereport(WARNING,
		        errmsg("stream table \"%s\": %s. %s", get_rel_name(table->relid),
		               describe_violation(threshold, value), get_threshold_hint(threshold)));
	table->state.violations[threshold] = value;
}
