#include "postgres.h"

#include "utils/lsyscache.h"

#include "sql/sources/batch.h"
#include "sql/sources/stream_warnings.h"
#include "sql/util/settings.h"

/* Returns the name of the source with the most changes in this batch, or else in total, or NULL. */
static const char *
get_most_changed_source_name(void)
{
	const Input *busiest = NULL;

	foreach_ptr(Input, input, get_wal_inputs())
		if (busiest == NULL || input->rows_decoded > busiest->rows_decoded ||
		    (input->rows_decoded == busiest->rows_decoded && input->serial > busiest->serial))
			busiest = input;
	return busiest != NULL ? get_rel_name(busiest->source) : NULL;
}

void
check_batch_size(void)
{
	static int reported_limit;

	if (get_batch()->row_count < settings.wal_max_changes_per_poll ||
	    reported_limit == settings.wal_max_changes_per_poll ||
	    get_most_changed_source_name() == NULL)
		return;
	reported_limit = settings.wal_max_changes_per_poll;
	ereport(WARNING,
	        errmsg("source \"%s\": a batch reached " INT64_FORMAT " changes, and "
	               "freshet.wal_max_changes_per_poll is %d. It ended at the next commit. "
	               "Raise the setting for throughput, or lower it for fresher tables "
	               "under bulk loads.",
	               get_most_changed_source_name(), get_batch()->row_count, reported_limit));
}

void
check_stream_lag(SourceDatabase *source_db, int64 lag_bytes)
{
	if (lag_bytes > settings.wal_max_lag_bytes && !source_db->is_lagging &&
	    get_most_changed_source_name() != NULL)
	{
		source_db->is_lagging = true;
		ereport(WARNING,
		        errmsg("source \"%s\": the stream is " INT64_FORMAT " bytes behind, and "
		               "freshet.wal_max_lag_bytes is %d. If that persists, give the "
		               "slowest tables in freshet.refresh_history a schedule, or raise "
		               "the setting.",
		               get_most_changed_source_name(), lag_bytes, settings.wal_max_lag_bytes));
	}
	source_db->is_lagging &= lag_bytes > settings.wal_max_lag_bytes / 2;
}
