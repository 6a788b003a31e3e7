/*
 * A change buffer keeps an input's recent changes for the stream tables that have yet to read
 * them. Changes are numbered by the input's serial, which counts their rows. See sources/input.h.
 */
#ifndef FRESHET_CHANGE_BUFFER_H
#define FRESHET_CHANGE_BUFFER_H

#include "utils/snapshot.h"

#include "sql/storage/change.h"

/* The start_serial of a buffer that receives no changes. */
#define NOT_BUFFERED PG_INT64_MAX

/* The backend that writes the input appends. Only the main backend creates, starts and trims. */
typedef struct ChangeBuffer
{
	Oid input_relid;
	Oid counted_relid;    /* the table that has the input's rows */
	Oid relid;            /* the private table, or InvalidOid */
	int64 start_serial;   /* it has every change after this serial */
	int64 trimmed_serial; /* it has no change up to this one */
} ChangeBuffer;

/* Sets relid and start_serial from the row of buffer->input_relid in freshet.buffer. */
extern void read_buffer_state(ChangeBuffer *buffer, Snapshot snapshot);
/* Creates the private table if there is none, in a subtransaction. Returns the error, or NULL. */
extern ErrorData *ensure_change_buffer(ChangeBuffer *buffer);
/* Deletes the catalog row. The next cleanup drops the private table. */
extern void drop_change_buffer(ChangeBuffer *buffer);
/* Sets and stores start_serial. Does nothing if the buffer has no table. */
extern void set_buffer_start(ChangeBuffer *buffer, int64 start_serial);
/* Returns how many rows a reader may lag behind `serial` before it is recomputed instead. */
extern int64 get_buffer_limit(const ChangeBuffer *buffer, int64 serial);

/* Appends `change` under `serial`. A deletion and an insertion with one `key` become an UPDATE. */
extern void append_change_to_buffer(const ChangeBuffer *buffer, Change *change, const List *key,
                                    int64 serial);
/* Sends `columns` of the rows after `read_offset` to `sink`, except UPDATEs of other columns. */
extern void scan_change_buffer(const ChangeBuffer *buffer, const List *columns, int64 read_offset,
                               Snapshot snapshot, Sink *sink);
/* Deletes rows up to start_serial, for a limited time. Returns true if more are left. */
extern bool trim_change_buffer(ChangeBuffer *buffer, int64 serial, bool is_being_written);

/* Returns true if changes are being appended to the buffer. */
static inline bool
is_buffer_active(const ChangeBuffer *buffer)
{
	return buffer->start_serial != NOT_BUFFERED;
}

#endif
