/* Accumulates plugin messages, and divides them into batches at transaction boundaries. */
#include "postgres_fe.h"

#include "applier/util/connection.h"
#include "applier/stream/receive_buffer.h"
#include "proto/wire.h"

void
free_receive_buffer(ReceiveBuffer *buffer)
{
	free(buffer->messages.data);
	free(buffer->xids.data);
	*buffer = (ReceiveBuffer){.max_change_count = Max(buffer->max_change_count, 1),
	                          .max_relation_count = buffer->max_relation_count};
}

void
reset_receive_buffer(ReceiveBuffer *buffer, XLogRecPtr lsn)
{
	free_receive_buffer(buffer);
	buffer->end_lsn = lsn;
	initStringInfo(&buffer->messages);
	initStringInfo(&buffer->xids);
}

bool
has_full_batch(const ReceiveBuffer *buffer)
{
	return buffer->complete_bytes > 0 && !buffer->is_mid_transaction &&
	       (buffer->change_count >= buffer->max_change_count ||
	        (buffer->max_relation_count > 0 &&
	         buffer->relation_count >= buffer->max_relation_count));
}

/*
 * Advances messages.cursor over buffered messages until the batch is full, and updates the batch's
 * counters. Returns false if a message is malformed.
 */
static bool
extend_batch(ReceiveBuffer *buffer)
{
	while (buffer->messages.cursor < buffer->messages.len && !has_full_batch(buffer))
	{
		size_t length;
		const uint8 *packed = read_packed_message(&buffer->messages, &length);
		Freshet__Envelope *envelope = freshet__envelope__unpack(NULL, length, packed);

		if (envelope == NULL)
			return set_failure("received a malformed message from output plugin \"%s\"",
			                   DECODER_NAME);
		for (size_t i = 0; i < envelope->n_rows; i++)
		{
			size_t bucket = envelope->rows[i]->relation % RELATION_BUCKET_COUNT;

			buffer->change_count += (int64) envelope->rows[i]->n_actions;
			buffer->relation_count += !is_mask_bit_set(buffer->relation_bits, bucket);
			set_mask_bit(buffer->relation_bits, bucket);
		}
		buffer->has_fence |= envelope->fence;
		buffer->is_mid_transaction = envelope->continues;
		if (!envelope->continues)
		{
			buffer->complete_bytes = buffer->messages.cursor;
			buffer->end_lsn = envelope->commit_lsn;
			appendBinaryStringInfoNT(&buffer->xids, (const char *) &envelope->xid,
			                         sizeof(envelope->xid));
		}
		freshet__envelope__free_unpacked(envelope, NULL);
	}
	return true;
}

bool
buffer_message(const char *message, int length, void *context)
{
	ReceiveBuffer *buffer = context;

	append_batch_message(&buffer->messages, message, length);
	return extend_batch(buffer);
}

void
advance_receive_buffer(ReceiveBuffer *buffer, XLogRecPtr lsn)
{
	if (!buffer->is_mid_transaction && buffer->messages.cursor == buffer->messages.len)
		buffer->end_lsn = Max(buffer->end_lsn, lsn);
}

bool
extract_batch(ReceiveBuffer *buffer, MessageBatch *batch, bool is_complete)
{
	int bytes = is_complete ? buffer->complete_bytes : buffer->messages.cursor;

	*batch = (MessageBatch){buffer->messages, buffer->xids,
	                        is_complete ? buffer->end_lsn : InvalidXLogRecPtr};
	initStringInfo(&buffer->messages);
	initStringInfo(&buffer->xids);
	appendBinaryStringInfoNT(&buffer->messages, batch->messages.data + bytes,
	                         batch->messages.len - bytes);
	buffer->messages.cursor = batch->messages.cursor - bytes;
	batch->messages.len = bytes;
	if (buffer->complete_bytes > 0)
	{
		buffer->change_count = buffer->relation_count = 0;
		memset(buffer->relation_bits, 0, sizeof(buffer->relation_bits));
	}
	buffer->complete_bytes = 0;
	buffer->has_fence = false;
	return extend_batch(buffer);
}

void
free_batch(MessageBatch *batch)
{
	free(batch->messages.data);
	free(batch->xids.data);
}
