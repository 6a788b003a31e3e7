/*
 * Throttles a walsender that decodes many small transactions. A wakeup or a packet for each
 * transaction costs more than decoding it.
 */
#include "postgres.h"

#include <netinet/tcp.h>

#include "access/xlogrecovery.h"
#include "libpq/libpq-be.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "utils/timestamp.h"

#include "decoder/decoder.h"

#define BACKLOG_BYTES 65536
#define BACKLOG_MS 1000

/*
 * A stream is busy after BUSY_COMMIT_COUNT or more commits at a mean interval below
 * BUSY_INTERVAL_US.
 */
#define BUSY_COMMIT_COUNT 8
#define BUSY_INTERVAL_US 800
#define THROTTLE_SLEEP_US 5000

XLogRecPtr
get_wal_end_lsn(void)
{
	return RecoveryInProgress() ? GetXLogReplayRecPtr(NULL) : GetFlushRecPtr(NULL);
}

void
throttle_walsender(const ReorderBufferTXN *transaction, bool is_fence)
{
	static TimestampTz window_start;
	static int64 commit_count;
	TimestampTz now;
	bool is_busy;

	commit_count = is_fence ? 0 : commit_count + 1;
	if (!am_walsender || commit_count < BUSY_COMMIT_COUNT ||
	    get_wal_end_lsn() > transaction->end_lsn)
		return;
	now = GetCurrentTimestamp();
	is_busy = now - window_start < commit_count * BUSY_INTERVAL_US;
	window_start = now;
	commit_count = 0;
	if (is_busy)
		pg_usleep(THROTTLE_SLEEP_US);
}

/*
 * No callback reports that the walsender has caught up, so with TCP_CORK the kernel may delay the
 * last messages by up to 200 ms. That is acceptable only for a stream that already lags much more.
 */
bool
has_wal_backlog(const ReorderBufferTXN *transaction)
{
	return get_wal_end_lsn() > transaction->end_lsn + BACKLOG_BYTES &&
	       TimestampDifferenceExceeds(transaction->xact_time.commit_time, GetCurrentTimestamp(),
	                                  BACKLOG_MS);
}

/* The result is ignored: a Unix-domain socket rejects the option and does not need it. */
void
set_tcp_cork(bool enable)
{
#ifdef TCP_CORK
	static bool is_corked;

	if (am_walsender && enable != is_corked)
		(void) setsockopt(MyProcPort->sock, IPPROTO_TCP, TCP_CORK, &(int){enable}, sizeof(int));
	is_corked = enable;
#endif
}
