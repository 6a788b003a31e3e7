/* The main backend's side of freshet.sync: it consumes requests, and publishes its progress. */
#ifndef FRESHET_SYNC_STATUS_H
#define FRESHET_SYNC_STATUS_H

/* Clears the status, after reset_engine_state. */
extern void reset_sync_status(void);
/* Records that plans and inputs have been checked, so that the watermark may be published. */
extern void mark_engine_prepared(void);
extern bool is_engine_prepared(void);
/* Records whether every table that a sync without a name waits for is in the main lane. */
extern void set_main_lane_flag(bool value);

/* Moves the requests in shared memory to the SchedulingState of their tables. */
extern void consume_sync_requests(void);

#endif
