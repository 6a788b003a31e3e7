/* Warns when a stream exceeds freshet.wal_max_changes_per_poll or freshet.wal_max_lag_bytes. */
#ifndef FRESHET_STREAM_WARNINGS_H
#define FRESHET_STREAM_WARNINGS_H

#include "sql/sources/source_database.h"

/* Warns if the current batch has reached the limit, once for each value of the setting. */
extern void check_batch_size(void);
/* Warns if `lag_bytes` exceeds the limit, and again only after it has fallen below half of that. */
extern void check_stream_lag(SourceDatabase *source_db, int64 lag_bytes);

#endif
