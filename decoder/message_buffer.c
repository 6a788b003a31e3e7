/*
 * Buffers a transaction's changes into few messages. The walsender makes a system call for each
 * message, which costs more than decoding a row.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "decoder/decoder.h"

#define FLUSH_THRESHOLD_BYTES 65536
#define FRAGMENT_BYTES (1024 * 1024)

/* Returns `oids` as an array, and adds its length to *count, which must be 0. */
static uint32 *
make_oid_array(const List *oids, size_t *count)
{
	uint32 *array = palloc(list_length(oids) * sizeof(uint32));
	ListCell *cell;

	foreach(cell, oids)
		array[(*count)++] = lfirst_oid(cell);
	return array;
}

/* Points the payload fields of `message` at the contents of `buffer`. */
static void
fill_payload(WireMessage *message, const MessageBuffer *buffer)
{
	ListCell *cell;

	message->relations = palloc(list_length(buffer->relations) * sizeof(WireRelation *));
	foreach(cell, buffer->relations)
		message->relations[message->n_relations++] = lfirst(cell);
	message->truncated = make_oid_array(buffer->truncated, &message->n_truncated);
	message->rewritten = make_oid_array(buffer->rewritten, &message->n_rewritten);
	message->rows = palloc(list_length(buffer->writers) * sizeof(WireRows *));
	foreach(cell, buffer->writers)
		message->rows[message->n_rows++] = build_wire_rows(lfirst(cell));
	message->fence = buffer->has_fence;
}

/* Sets message->subxids. The reorder buffer has already discarded the aborted subtransactions. */
static void
fill_subxids(WireMessage *message, ReorderBufferTXN *transaction)
{
	dlist_iter iterator;

	message->subxids = palloc(transaction->nsubtxns * sizeof(uint32));
	dlist_foreach(iterator, &transaction->subtxns)
		message->subxids[message->n_subxids++] =
			dlist_container(ReorderBufferTXN, node, iterator.cur)->xid;
}

/* Serializes `message` and passes it to the server as one output message. */
static void
write_message(Decoder *decoder, const WireMessage *message)
{
	OutputPluginPrepareWrite(decoder->context, true);
	pack_message(&message->base, decoder->context->out);
	OutputPluginWrite(decoder->context, true);
}

/*
 * Serializes `message` and sends it in fragments of at most FRAGMENT_BYTES, so that a relay need
 * not hold all of a large value in memory.
 */
static void
write_fragments(Decoder *decoder, const WireMessage *message)
{
	WireMessage fragment_message = FRESHET__MESSAGE__INIT;
	StringInfoData packed;

	initStringInfo(&packed);
	pack_message(&message->base, &packed);
	fragment_message.commit_lsn = message->commit_lsn;
	fragment_message.xid = message->xid;
	for (int offset = 0; offset < packed.len; offset += FRAGMENT_BYTES)
	{
		fragment_message.fragment.data = (uint8 *) packed.data + offset;
		fragment_message.fragment.len = Min(packed.len - offset, FRAGMENT_BYTES);
		fragment_message.last_fragment = packed.len - offset <= FRAGMENT_BYTES;
		fragment_message.continues = message->continues || !fragment_message.last_fragment;
		fragment_message.fence = message->fence && fragment_message.last_fragment;
		write_message(decoder, &fragment_message);
	}
}

/* Sends the buffered message and resets the buffer. `continues` means the transaction has more. */
static void
send_message(Decoder *decoder, bool continues)
{
	MessageBuffer *buffer = &decoder->buffer;
	MemoryContext old_context = MemoryContextSwitchTo(buffer->context);
	WireMessage message = FRESHET__MESSAGE__INIT;

	message.commit_lsn = decoder->transaction->end_lsn;
	message.xid = decoder->transaction->xid;
	message.continues = continues;
	if (decoder->options.commit_time)
		message.commit_time = decoder->transaction->xact_time.commit_time;
	fill_payload(&message, buffer);
	if (decoder->options.all_xids && !continues)
		fill_subxids(&message, decoder->transaction);

	if (decoder->options.fragments && buffer->byte_count > FRAGMENT_BYTES)
		write_fragments(decoder, &message);
	else
		write_message(decoder, &message);

	MemoryContextSwitchTo(old_context);
	MemoryContextReset(buffer->context);
	*buffer = (MessageBuffer){.context = buffer->context,
	                          .message_number = buffer->message_number + 1,
	                          .is_continuation = continues};
}

/* Marks `table` as used by the current message, and clears a writer left from an earlier one. */
static void
attach_table(MessageBuffer *buffer, TableEntry *table)
{
	if (table->message_number != buffer->message_number)
		table->writer = NULL;
	table->message_number = buffer->message_number;
}

/*
 * Sends the buffered message if it has rows of `table`, then attaches `table`. Consumers apply a
 * message's rows last, so an event that follows those rows must start a new message.
 */
static void
flush_table_rows(Decoder *decoder, TableEntry *table)
{
	if (table->message_number == decoder->buffer.message_number && table->writer != NULL)
		send_message(decoder, true);
	attach_table(&decoder->buffer, table);
}

void
buffer_description(Decoder *decoder, TableEntry *table, RelationDescription *description)
{
	MessageBuffer *buffer = &decoder->buffer;
	MemoryContext old_context;

	if (table->message_number == buffer->message_number)
		send_message(decoder, true);
	attach_table(buffer, table);
	old_context = MemoryContextSwitchTo(buffer->context);
	buffer->relations = lappend(buffer->relations, &description->relation);
	MemoryContextSwitchTo(old_context);
}

/* Adds the OID of `table` to *oids, a list of the buffer, after sending its buffered rows. */
static void
append_table_oid(Decoder *decoder, List **oids, TableEntry *table)
{
	MemoryContext old_context;

	flush_table_rows(decoder, table);
	old_context = MemoryContextSwitchTo(decoder->buffer.context);
	*oids = list_append_unique_oid(*oids, table->relid);
	MemoryContextSwitchTo(old_context);
}

void
buffer_truncate(Decoder *decoder, TableEntry *table)
{
	append_table_oid(decoder, &decoder->buffer.truncated, table);
}

void
buffer_rewrite(Decoder *decoder, TableEntry *table)
{
	append_table_oid(decoder, &decoder->buffer.rewritten, table);
}

RowsWriter *
get_table_writer(Decoder *decoder, TableEntry *table)
{
	MessageBuffer *buffer = &decoder->buffer;

	attach_table(buffer, table);
	if (table->writer == NULL)
	{
		MemoryContext old_context = MemoryContextSwitchTo(buffer->context);

		table->writer = create_rows_writer(table->relid);
		buffer->writers = lappend(buffer->writers, table->writer);
		MemoryContextSwitchTo(old_context);
	}
	return table->writer;
}

void
flush_buffer_if_full(Decoder *decoder, size_t added_bytes)
{
	decoder->buffer.byte_count += added_bytes;
	if (decoder->buffer.byte_count >= FLUSH_THRESHOLD_BYTES)
		send_message(decoder, true);
}

bool
flush_buffer_at_commit(Decoder *decoder)
{
	const MessageBuffer *buffer = &decoder->buffer;

	if (!buffer->is_continuation && !buffer->has_fence && !buffer->must_send_xid &&
	    buffer->relations == NIL && buffer->truncated == NIL && buffer->rewritten == NIL &&
	    buffer->writers == NIL)
		return false;
	send_message(decoder, false);
	return true;
}
