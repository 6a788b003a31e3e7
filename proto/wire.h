/* Aliases for the generated protobuf types, and definitions that all three components share. */
#ifndef FRESHET_WIRE_H
#define FRESHET_WIRE_H

#include "lib/stringinfo.h"

#include "freshet.pb-c.h"

#define EXTENSION_NAME "freshet"
#define DECODER_NAME "freshet_decoder"
#define FENCE_PREFIX "freshet"

#define FRESHET_VERSION "0.2"

/*
 * Version of the stored state and of the applier's calls. The applier and the extension must agree.
 */
#define FRESHET_FORMAT 2

/* Version of the output plugin's message format. */
#define WIRE_FORMAT 1

/* The settings that affect the text form of values. Both the encoder and the decoder set them. */
#define WIRE_SETTINGS                                                                              \
	{                                                                                              \
		{"DateStyle", "ISO,YMD"}, {"IntervalStyle", "postgres"}, {"TimeZone", "UTC"},              \
			{"extra_float_digits", "3"}, {"bytea_output", "hex"}, {"lc_monetary", "C"},            \
			{"array_nulls", "on"}, {"xmloption", "content"}, {"quote_all_identifiers", "off"},     \
			{"search_path", "pg_catalog,pg_temp"},                                                 \
	}

/*
 * The value of backend_flush_after in sessions that may write a lot. Without it, the kernel
 * accumulates gigabytes of dirty pages, and stalls every session's I/O when it writes them back.
 */
#define FLUSH_AFTER "1MB"

/* The applier passes the set of busy workers to the engine as a bitmask in one bigint. */
#define MAX_WORKERS 32

typedef Freshet__Message WireMessage;
typedef Freshet__Relation WireRelation;
typedef Freshet__Column WireColumn;
typedef Freshet__Rows WireRows;
typedef Freshet__Column__Encoding WireEncoding;
typedef Freshet__Rows__Action WireAction;

#define ENCODING(name) FRESHET__COLUMN__ENCODING__##name
#define IDENTITY(name) FRESHET__RELATION__IDENTITY__##name
#define ACTION(name) FRESHET__ROWS__ACTION__##name

#define MASK_BYTES(bit_count) (((bit_count) + 7) / 8)

static inline bool
is_mask_bit_set(const uint8 *mask, size_t bit)
{
	return (mask[bit / 8] >> (bit % 8)) & 1;
}

static inline void
set_mask_bit(uint8 *mask, size_t bit)
{
	mask[bit / 8] |= 1 << (bit % 8);
}

/* Returns true if a D row of `relation` includes relation->columns[column]. */
static inline bool
is_column_in_delete_row(const WireRelation *relation, size_t column)
{
	return relation->identity == IDENTITY(FULL) ||
	       (relation->identity == IDENTITY(KEY) && relation->columns[column]->key);
}

/* Makes protobuf-c allocate with palloc. */
extern ProtobufCAllocator wire_allocator;

/* Appends the serialized `message` to `out`. */
extern void pack_message(const ProtobufCMessage *message, StringInfo out);

/* Returns a deep copy of `relation`, allocated with wire_allocator. */
extern WireRelation *copy_wire_relation(const WireRelation *relation);

/*
 * Appends the serialized `message` to `batch`. A batch is a sequence of serialized messages, each
 * preceded by its length as four bytes in network byte order.
 */
extern void append_batch_message(StringInfo batch, const char *message, int length);

/*
 * Returns the serialized message at batch->cursor, sets *length, and advances the cursor. Returns
 * NULL if the batch has no complete message there.
 */
extern const uint8 *read_packed_message(StringInfo batch, size_t *length);

/* Like read_packed_message, but parses the message. Also returns NULL if it is malformed. */
extern WireMessage *read_batch_message(StringInfo batch);

#endif
