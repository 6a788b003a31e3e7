/* Records successful refreshes in the table's counters, the cost cache and freshet.history. */
#ifndef FRESHET_HISTORY_H
#define FRESHET_HISTORY_H

#include "sql/refresh/refresh.h"

/* Skips a delta that read and wrote no row. The caller saves the table's state. */
extern void record_refresh(const Refresh *refresh);

#endif
