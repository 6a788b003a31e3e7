/*
 * A libFuzzer target for Freshet's message parsers. The first input byte selects the format: a
 * batch as the engine receives it, pgoutput messages, or freshet_decoder messages. The last two
 * pass through a ReceiveBuffer, and are then parsed as a batch.
 */
#include "postgres_fe.h"

#include "applier/stream/pgoutput.h"
#include "applier/stream/relations.h"
#include "proto/rows_reader.h"

int LLVMFuzzerTestOneInput(const uint8 *data, size_t size);

static volatile char last_byte;

/* Reads the last byte of each variable-length value, so that AddressSanitizer checks its bounds. */
static void
access_row_values(const WireRelation *relation, const WireValue *row)
{
	for (size_t i = 0; i < relation->n_columns; i++)
	{
		WireEncoding encoding = relation->columns[i]->encoding;

		if (row[i].is_present && !row[i].isnull && encoding != ENCODING(INTEGER) &&
		    encoding != ENCODING(FLOAT) && encoding != ENCODING(DOUBLE) && row[i].length > 0)
			last_byte = row[i].data[row[i].length - 1];
	}
}

/* Caches the relation descriptions in `message`, and reads all its rows. */
static void
read_message(RelationCache *relations, const WireMessage *message)
{
	for (size_t i = 0; i < message->n_relations; i++)
		cache_relation(relations, message->relations[i]);
	for (size_t i = 0; i < message->n_rows; i++)
	{
		const WireRelation *relation = find_relation(relations, message->rows[i]->relation);
		RowsReader reader;

		if (relation == NULL)
			continue;
		begin_rows_reader(&reader, relation, message->rows[i]);
		while (read_next_change(&reader))
		{
			access_row_values(relation, reader.d_row);
			access_row_values(relation, reader.i_row);
		}
		end_rows_reader(&reader);
	}
}

static void
read_batch(StringInfo batch)
{
	RelationCache relations = {0};
	WireMessage *message;

	for (batch->cursor = 0; (message = read_batch_message(batch)) != NULL;)
	{
		read_message(&relations, message);
		freshet__message__free_unpacked(message, &wire_allocator);
	}
	clear_relation_cache(&relations);
}

/*
 * Splits `data` into messages, each preceded by a length byte, and adds them to `buffer`. Each is
 * copied to its own allocation, so that AddressSanitizer detects a read past its end.
 */
static void
receive_input(const uint8 *data, size_t size, bool is_pgoutput, ReceiveBuffer *buffer)
{
	Translator *translator = create_translator(buffer);
	bool ok = true;

	for (size_t offset = 0; ok && offset < size;)
	{
		size_t length = Min(data[offset], size - offset - 1);
		char *message = memcpy(palloc(length), data + offset + 1, length);

		ok = is_pgoutput ? translate_message(message, (int) length, translator)
		                 : buffer_message(message, (int) length, buffer);
		free(message);
		offset += length + 1;
	}
	free_translator(translator);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	ReceiveBuffer buffer = {.max_change_count = 3};
	MessageBatch batch;

	if (size == 0)
		return 0;
	if (data[0] % 3 == 0)
	{
		read_batch(&(StringInfoData){.data = (char *) data + 1, .len = (int) size - 1});
		return 0;
	}
	reset_receive_buffer(&buffer, InvalidXLogRecPtr);
	receive_input(data + 1, size - 1, data[0] % 3 == 1, &buffer);
	extract_batch(&buffer, &batch, buffer.complete_bytes > 0);
	read_batch(&batch.messages);
	free_batch(&batch);
	free_receive_buffer(&buffer);
	return 0;
}
