/* Drops the inputs, change buffers, state tables and indexes that no stream table needs. */
#ifndef FRESHET_CLEANUP_H
#define FRESHET_CLEANUP_H

#include "datatype/timestamp.h"

/* Clears the pending cleanup, after reset_engine_state. */
extern void reset_cleanup(void);
/* Drops what it can without waiting. What is locked or too large stays pending. */
extern void drop_unused_state(void);

/* Records that something may have become unused. `is_urgent` cancels the delay. */
extern void request_cleanup(bool is_urgent);
/* Delays the next cleanup in proportion to the assignment that began at `start_time`. */
extern void delay_next_cleanup(TimestampTz start_time);
/* Returns when a cleanup is due, or DT_NOEND if none is pending. */
extern TimestampTz get_next_cleanup_time(void);
/* Returns a large private table that a worker should drop, once, or InvalidOid. */
extern Oid consume_table_to_drop(void);

#endif
