/* Buffers the plugin messages that have been received and not yet applied. */
#ifndef FRESHET_APPLIER_RECEIVE_BUFFER_H
#define FRESHET_APPLIER_RECEIVE_BUFFER_H

#include "access/xlogdefs.h"
#include "lib/stringinfo.h"

#include "proto/wire.h"

/* The approximate size of one engine call. Reading pauses when twice this much is buffered. */
#define TARGET_CALL_BYTES (2 * 1024 * 1024)

#define RELATION_BUCKET_COUNT 16381

typedef struct ReceiveBuffer
{
	StringInfoData messages; /* those before messages.cursor form the next batch */
	int complete_bytes;      /* length of the complete transactions among those */
	StringInfoData xids;     /* uint32 xids of the complete transactions */
	XLogRecPtr end_lsn;      /* stream position after the complete transactions */
	bool has_fence;          /* the batch has a fence, so a backend is waiting for it */
	bool is_mid_transaction;
	int64 change_count;     /* in the next batch so far */
	int64 max_change_count; /* a batch ends at the first commit after this many */

	/*
	 * The same limit for distinct relations, each of which needs locks in the engine. They are
	 * counted approximately, in a bitmap indexed by OID modulo RELATION_BUCKET_COUNT.
	 */
	uint8 relation_bits[MASK_BYTES(RELATION_BUCKET_COUNT)];
	int relation_count;
	int max_relation_count;
} ReceiveBuffer;

/* The messages extracted for one engine call. */
typedef struct MessageBatch
{
	StringInfoData messages;
	StringInfoData xids;
	XLogRecPtr end_lsn; /* InvalidXLogRecPtr if the transaction continues */
} MessageBatch;

/* Empties `buffer`, keeping its limits, for a stream that starts at `lsn`. */
extern void reset_receive_buffer(ReceiveBuffer *buffer, XLogRecPtr lsn);

/* Frees the contents of `buffer`, keeping its limits. Reset it before using it again. */
extern void free_receive_buffer(ReceiveBuffer *buffer);

/*
 * A MessageCallback that appends `message` to the ReceiveBuffer `context`. Returns false if a
 * message is malformed.
 */
extern bool buffer_message(const char *message, int length, void *context);

/*
 * Advances buffer->end_lsn to `lsn`, up to which the server has sent everything, unless a
 * transaction is incomplete or messages remain beyond the next batch.
 */
extern void advance_receive_buffer(ReceiveBuffer *buffer, XLogRecPtr lsn);

/* Returns true if the next batch ends at a commit and has reached one of its two limits. */
extern bool has_full_batch(const ReceiveBuffer *buffer);

/*
 * Moves the next batch's complete transactions into `batch` or, if is_complete is false, what has
 * arrived of the current transaction. Returns false if a remaining message is malformed. The caller
 * must call free_batch in either case.
 */
extern bool extract_batch(ReceiveBuffer *buffer, MessageBatch *batch, bool is_complete);

/* Frees the contents of `batch`. */
extern void free_batch(MessageBatch *batch);

#endif
