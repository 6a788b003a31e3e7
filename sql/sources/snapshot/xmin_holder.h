/*
 * The xmin holder is a dynamic background worker that keeps vacuum from removing the rows that the
 * stream snapshot sees. It exits by itself once the stream is freshet.max_xmin_age behind.
 */
#ifndef FRESHET_XMIN_HOLDER_H
#define FRESHET_XMIN_HOLDER_H

#include "access/xlogdefs.h"

/* Starts a holder unless there is one. Call it between batches. Returns false without a free slot.
 */
extern bool ensure_xmin_holder(XLogRecPtr batch_lsn);
extern void stop_xmin_holder(void);
/* Returns the milliseconds by which vacuum is held back, or -1 if there is no holder. */
extern double get_held_xmin_age_ms(void);

#endif
