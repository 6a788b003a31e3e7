/* Chooses, for each scan, between reading its source in place and a mirror. */
#ifndef FRESHET_SOURCE_ACCESS_H
#define FRESHET_SOURCE_ACCESS_H

#include "sql/refresh/stream_table.h"

/* Sets needs_mirror and mirror_advice of the table's scans. Returns an error, or NULL. */
extern ErrorData *choose_source_access(StreamTable *table);
/* Returns true, once, if a source may have gained or lost an index. */
extern bool consume_source_invalidation(void);

#endif
