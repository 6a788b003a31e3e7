/* Parses pgoutput's protocol version 1, and emits the equivalent freshet_decoder messages. */
#include "postgres_fe.h"

#include "applier/util/encoding.h"
#include "applier/util/failure.h"
#include "applier/stream/pgoutput.h"
#include "applier/stream/relations.h"
#include "proto/rows_reader.h"
#include "proto/rows_writer.h"

#define MAX_FRAGMENT_BYTES 65536
#define COLUMN_FLAG_KEY 1
#define MESSAGE_FLAG_TRANSACTIONAL 1

struct Translator
{
	ReceiveBuffer *buffer;
	RelationCache relations;
	WireMessage message;       /* fields common to the transaction's messages */
	RowsWriter *rows;          /* pending changes, all of one relation */
	bool has_emitted_fragment; /* part of this transaction has been emitted */
};

/*
 * A cursor in one pgoutput message. Reading past `end` sets is_malformed, after which the read
 * functions return NULL, 0 or "".
 */
typedef struct MessageReader
{
	const char *next, *end;
	bool is_malformed;
} MessageReader;

Translator *
create_translator(ReceiveBuffer *buffer)
{
	Translator *translator = palloc0(sizeof(Translator));

	translator->buffer = buffer;
	translator->rows = create_rows_writer(InvalidOid);
	freshet__message__init(&translator->message);
	return translator;
}

void
free_translator(Translator *translator)
{
	if (translator == NULL)
		return;
	clear_relation_cache(&translator->relations);
	free_rows_writer(translator->rows);
	free(translator);
}

/* Consumes `count` bytes and returns a pointer to them. */
static const char *
read_bytes(MessageReader *reader, size_t count)
{
	reader->is_malformed |= count > (size_t) (reader->end - reader->next);
	if (reader->is_malformed)
		return NULL;
	reader->next += count;
	return reader->next - count;
}

/* Reads an unsigned big-endian integer of `size` bytes. */
static uint64
read_integer(MessageReader *reader, size_t size)
{
	const char *bytes = read_bytes(reader, size);
	uint64 number = 0;

	for (size_t i = 0; bytes != NULL && i < size; i++)
		number = number << 8 | (uint8) bytes[i];
	return number;
}

/*
 * Reads an element count. Each element takes at least one byte, so a count that exceeds the
 * remaining length is malformed.
 */
static size_t
read_count(MessageReader *reader, size_t size)
{
	uint64 count = read_integer(reader, size);

	reader->is_malformed |= count > (size_t) (reader->end - reader->next);
	return reader->is_malformed ? 0 : count;
}

/* Reads a null-terminated string. The result points into the message. */
static char *
read_string(MessageReader *reader)
{
	const char *text = read_bytes(reader, strnlen(reader->next, reader->end - reader->next) + 1);

	return (char *) (text != NULL ? text : "");
}

/* Serializes `message` into the receive buffer. Returns false on failure. */
static bool
emit_message(Translator *translator, const WireMessage *message)
{
	StringInfoData packed;
	bool is_added;

	initStringInfo(&packed);
	pack_message(&message->base, &packed);
	is_added = buffer_message(packed.data, packed.len, translator->buffer);
	free(packed.data);
	translator->has_emitted_fragment = message->continues;
	return is_added;
}

/*
 * Emits the pending changes. If there are none, it emits a message only at a commit, and only if
 * the transaction has a fence or an emitted fragment. Returns false on failure.
 */
static bool
flush_rows(Translator *translator)
{
	WireMessage message = translator->message;
	WireRows *rows;
	bool ok;

	if (translator->rows->actions.len == 0 &&
	    (message.continues || !(message.fence || translator->has_emitted_fragment)))
		return true;
	rows = build_wire_rows(translator->rows);
	message.rows = &rows;
	message.n_rows = rows->n_actions > 0;
	message.fence = message.fence && !message.continues;
	ok = emit_message(translator, &message);
	free(rows);
	reset_rows_writer(translator->rows, InvalidOid);
	return ok;
}

/*
 * Starts a transaction. The end of its commit record is not known yet, so commit_lsn is set to a
 * position within that record.
 */
static void
translate_begin(Translator *translator, MessageReader *reader)
{
	freshet__message__init(&translator->message);
	translator->message.commit_lsn = read_integer(reader, 8) + 1;
	read_integer(reader, 8);
	translator->message.xid = (uint32) read_integer(reader, 4);
	translator->message.continues = true;
}

/* Sets commit_lsn to the end of the commit record, and emits the transaction's last message. */
static bool
translate_commit(Translator *translator, MessageReader *reader)
{
	read_bytes(reader, 1 + 8);
	translator->message.commit_lsn = read_integer(reader, 8);
	translator->message.continues = false;
	return reader->is_malformed || flush_rows(translator);
}

/* Flushes pending changes, then caches and emits the description in a Relation message. */
static bool
translate_relation(Translator *translator, MessageReader *reader)
{
	WireMessage message = translator->message;
	Oid oid = (Oid) read_integer(reader, 4);
	char *schema = read_string(reader);
	char *name = read_string(reader);
	bool is_identity_full = read_integer(reader, 1) == 'f';
	WireRelation *relation = create_text_relation(oid, read_count(reader, 2));
	bool ok = flush_rows(translator);

	relation->text_encoding = (char *) get_target_encoding();
	relation->schema = schema;
	relation->name = name;
	for (size_t i = 0; i < relation->n_columns; i++)
	{
		relation->columns[i]->key =
			(read_integer(reader, 1) & COLUMN_FLAG_KEY) != 0 && !is_identity_full;
		relation->columns[i]->name = read_string(reader);
		relation->identity = relation->columns[i]->key ? IDENTITY(KEY) : relation->identity;
		read_bytes(reader, 4 + 4);
	}
	relation->identity = is_identity_full ? IDENTITY(FULL) : relation->identity;
	message.relations = &relation;
	message.n_relations = 1;
	if (ok && !reader->is_malformed)
	{
		cache_relation(&translator->relations, relation);
		ok = emit_message(translator, &message);
	}
	free(relation);
	return ok;
}

/* Flushes pending changes, then emits the OIDs in a Truncate message. */
static bool
translate_truncate(Translator *translator, MessageReader *reader)
{
	WireMessage message = translator->message;
	size_t count = read_count(reader, 4);
	bool ok;

	read_bytes(reader, 1);

	message.truncated = palloc(count * sizeof(uint32));
	while (message.n_truncated < count)
		message.truncated[message.n_truncated++] = (uint32) read_integer(reader, 4);
	ok = reader->is_malformed || (flush_rows(translator) && emit_message(translator, &message));
	free(message.truncated);
	return ok;
}

/* Reads TupleData into `values`. An unchanged TOAST value has is_present set to false. */
static void
read_tuple(MessageReader *reader, WireValue *values, size_t column_count)
{
	reader->is_malformed |= read_integer(reader, 2) != column_count;
	for (size_t i = 0; i < column_count; i++)
	{
		char kind = (char) read_integer(reader, 1);

		values[i] = (WireValue){.is_present = kind != 'u', .isnull = kind != 't'};
		values[i].length = kind == 't' ? (uint32) read_integer(reader, 4) : 0;
		values[i].data = read_bytes(reader, values[i].length);
	}
}

static void
write_text(RowsWriter *writer, const WireValue *value)
{
	if (value->isnull)
		write_null(writer);
	else
		write_bytes(writer, value->data, value->length);
}

/* Returns true if an UPDATE has a new value for `column`, and the old one differs or is unknown. */
static bool
can_value_differ(const WireRelation *relation, size_t column, const WireValue *old,
                 const WireValue *new)
{
	return new->is_present &&
	       (!is_column_in_delete_row(relation, column) || old->isnull != new->isnull ||
	        old->length != new->length || memcmp(old->data, new->data, new->length) != 0);
}

/*
 * Appends one change to `writer`: the identity columns of `old`, then the inserted or possibly
 * changed columns of `new`.
 */
static void
write_change(RowsWriter *writer, const WireRelation *relation, WireAction action,
             const WireValue *old, const WireValue *new)
{
	uint8 *changed = palloc0(MASK_BYTES(relation->n_columns));

	write_action(writer, action);
	for (size_t i = 0; action != ACTION(D) && i < relation->n_columns; i++)
		if (action == ACTION(I) || can_value_differ(relation, i, &old[i], &new[i]))
			set_mask_bit(changed, i);
	if (action == ACTION(DI))
		write_field(writer, &writer->changed_cols, changed, MASK_BYTES(relation->n_columns));
	for (size_t i = 0; action != ACTION(I) && i < relation->n_columns; i++)
		if (is_column_in_delete_row(relation, i))
			write_text(writer, &old[i]);
	for (size_t i = 0; i < relation->n_columns; i++)
		if (is_mask_bit_set(changed, i))
			write_text(writer, &new[i]);
	free(changed);
}

/*
 * Adds an Insert, Update or Delete message to the pending changes. An UPDATE that keeps its key has
 * no old row (tag K or O), so its new row serves as both.
 */
static bool
translate_change(Translator *translator, MessageReader *reader, WireAction action)
{
	const WireRelation *relation =
		find_relation(&translator->relations, (Oid) read_integer(reader, 4));
	bool has_old_row = read_integer(reader, 1) != 'N';
	WireValue *old, *new;

	reader->is_malformed |= relation == NULL;
	if (relation == NULL)
		return true;
	if ((translator->rows->relation != relation->oid ||
	     translator->rows->byte_count >= MAX_FRAGMENT_BYTES) &&
	    !flush_rows(translator))
		return false;
	translator->rows->relation = relation->oid;
	new = old = palloc(2 * relation->n_columns * sizeof(WireValue));
	read_tuple(reader, old, relation->n_columns);
	if (has_old_row && action == ACTION(DI))
	{
		new = old + relation->n_columns;
		read_bytes(reader, 1);
		read_tuple(reader, new, relation->n_columns);
	}
	if (!reader->is_malformed)
		write_change(translator->rows, relation, action, old, new);
	free(old);
	return true;
}

/* Marks the transaction as a fence if the message is transactional and has FENCE_PREFIX. */
static void
translate_logical_message(Translator *translator, MessageReader *reader)
{
	bool is_transactional = (read_integer(reader, 1) & MESSAGE_FLAG_TRANSACTIONAL) != 0;

	read_bytes(reader, 8);
	translator->message.fence |= is_transactional && strcmp(read_string(reader), FENCE_PREFIX) == 0;
}

bool
translate_message(const char *message, int length, void *context)
{
	Translator *translator = context;
	MessageReader reader = {message, message + length};
	char kind = (char) read_integer(&reader, 1);
	bool ok = true;

	if (kind == 'B')
		translate_begin(translator, &reader);
	else if (kind == 'C')
		ok = translate_commit(translator, &reader);
	else if (kind == 'R')
		ok = translate_relation(translator, &reader);
	else if (kind == 'I' || kind == 'U' || kind == 'D')
		ok = translate_change(translator, &reader,
		                      kind == 'I' ? ACTION(I) : (kind == 'U' ? ACTION(DI) : ACTION(D)));
	else if (kind == 'T')
		ok = translate_truncate(translator, &reader);
	else if (kind == 'M')
		translate_logical_message(translator, &reader);
	else
		reader.is_malformed |= kind != 'O' && kind != 'Y';
	return ok && (!reader.is_malformed ||
	              set_failure(
					  "received a malformed message of type 0x%02x from output plugin \"pgoutput\"",
					  (uint8) kind));
}
