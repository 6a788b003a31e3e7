/* LSNs in the local server's WAL. */
#ifndef FRESHET_WAL_H
#define FRESHET_WAL_H

#include "access/xlog.h"
#include "access/xlog_internal.h"

/*
 * Returns the end LSN of the last inserted WAL record. GetXLogInsertRecPtr can point just past a
 * page header, an LSN that neither replay nor decoding reaches until another record is written.
 */
static inline XLogRecPtr
get_last_record_end(void)
{
	XLogRecPtr lsn = GetXLogInsertRecPtr();

	if (XLogSegmentOffset(lsn, wal_segment_size) == SizeOfXLogLongPHD ||
	    lsn % XLOG_BLCKSZ == SizeOfXLogShortPHD)
		return lsn - lsn % XLOG_BLCKSZ;
	return lsn;
}

#endif
