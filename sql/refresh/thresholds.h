/* Warns once that a stream table has exceeded a setting's threshold, and says what to do. */
#ifndef FRESHET_THRESHOLDS_H
#define FRESHET_THRESHOLDS_H

#include "sql/refresh/stream_table.h"

/* Stores `value` in state.violations, and warns the first time. The caller saves the state. */
extern void record_violation(StreamTable *table, Threshold threshold, double value);
/* Returns a phrase that gives `value`, the setting's name and the setting's value. */
extern char *describe_violation(Threshold threshold, double value);
extern const char *get_threshold_hint(Threshold threshold);

#endif
