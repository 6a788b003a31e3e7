/* freshet.serve_fences, in which one of the applier's sessions commits fences. See util/fence.h. */
#include "postgres.h"

#include "access/xlog.h"
#include "executor/spi.h"
#include "libpq/libpq-be.h"
#include "miscadmin.h"
#include "replication/message.h"
#include "storage/latch.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "sql/util/catalog.h"
#include "sql/util/shmem.h"

/* The call returns this often, so that it is not mistaken for a runaway query. */
#define MAX_CALL_MS 10000

PG_FUNCTION_INFO_V1(freshet_serve_fences);

/*
 * Waits, with no snapshot, until a fence is requested, and commits it. Returns after that, after
 * MAX_CALL_MS, or when the client's socket is readable. The fence serves every earlier request.
 */
Datum
freshet_serve_fences(PG_FUNCTION_ARGS)
{
	static XLogRecPtr fence_lsn;
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MAX_CALL_MS);
	int events = 0;

	SPI_connect_ext(((CallContext *) fcinfo->context)->atomic ? 0 : SPI_OPT_NONATOMIC);
	SPI_commit();
	register_fence_backend();
	while (copy_shared_state().requested_fence_lsn <= fence_lsn && !(events & WL_SOCKET_READABLE) &&
	       GetCurrentTimestamp() < deadline)
	{
		events = WaitLatchOrSocket(
			MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
			MyProcPort->sock, TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline),
			PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	if (copy_shared_state().requested_fence_lsn > fence_lsn)
	{
		emit_logical_message(FENCE_PREFIX);
		SPI_commit();
		fence_lsn = XactLastCommitEnd - 1;
	}
	SPI_finish();
	return make_record_datum(fcinfo, (Row){(Datum[]){LSNGetDatum(fence_lsn)}, (bool[]){false}});
}
