/* The extension's configuration parameters. settings.c describes each. */
#ifndef FRESHET_SETTINGS_H
#define FRESHET_SETTINGS_H

typedef struct Settings
{
	int wal_max_changes_per_poll;
	int wal_max_lag_bytes;
	int deep_join_threshold;
	int join_correction_threshold;
	double recompute_ratio;
	int main_lane_budget;
	int change_buffer_limit;
	int max_workers;
	int max_load_rate;
	int max_snapshot_age;
	int max_xmin_age;
	int cost_cache_capacity;
} Settings;

extern Settings settings;

/* Registers the freshet.* configuration parameters, and reserves their prefix. */
extern void define_settings(void);

/* Sets parameter `name` until the enclosing AtEOXact_GUC or the end of the subtransaction. */
extern void set_scoped_config(const char *name, const char *value);

#endif
