/* Serializes and parses whole messages, in the backend and in frontend programs. */
#include "proto/environment.h"

#include "port/pg_bswap.h"

#include "proto/wire.h"

static void *
allocate_memory(void *unused, size_t size)
{
	return palloc_extended(size, MCXT_ALLOC_HUGE);
}

static void
free_memory(void *unused, void *pointer)
{
	pfree(pointer);
}

ProtobufCAllocator wire_allocator = {.alloc = allocate_memory, .free = free_memory};

void
pack_message(const ProtobufCMessage *message, StringInfo out)
{
	size_t size = protobuf_c_message_get_packed_size(message);

	enlargeStringInfo(out, (int) Min(size, PG_INT32_MAX));
	out->len += (int) protobuf_c_message_pack(message, (uint8 *) out->data + out->len);
}

WireRelation *
copy_wire_relation(const WireRelation *relation)
{
	StringInfoData packed;
	WireRelation *copy;

	initStringInfo(&packed);
	pack_message(&relation->base, &packed);
	copy = freshet__relation__unpack(&wire_allocator, packed.len, (uint8 *) packed.data);
	pfree(packed.data);
	return copy;
}

void
append_batch_message(StringInfo batch, const char *message, int length)
{
	uint32 prefix = pg_hton32(length);

	appendBinaryStringInfoNT(batch, (const char *) &prefix, sizeof(prefix));
	appendBinaryStringInfoNT(batch, message, length);
}

const uint8 *
read_packed_message(StringInfo batch, size_t *length)
{
	uint32 prefix;
	size_t remaining = batch->len - batch->cursor;
	const uint8 *start = (const uint8 *) batch->data + batch->cursor;

	if (remaining < sizeof(prefix))
		return NULL;
	memcpy(&prefix, start, sizeof(prefix));
	*length = pg_ntoh32(prefix);
	if (*length > remaining - sizeof(prefix))
		return NULL;
	batch->cursor += (int) (sizeof(prefix) + *length);
	return start + sizeof(prefix);
}

WireMessage *
read_batch_message(StringInfo batch)
{
	size_t length;
	const uint8 *packed = read_packed_message(batch, &length);

	return packed != NULL ? freshet__message__unpack(&wire_allocator, length, packed) : NULL;
}
