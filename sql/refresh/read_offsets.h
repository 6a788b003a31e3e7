/* How far a stream table outside the main lane has read its inputs. See sources/input.h. */
#ifndef FRESHET_READ_OFFSETS_H
#define FRESHET_READ_OFFSETS_H

#include "sql/refresh/stream_table.h"

/* Returns true if the table can be brought up to date by the changes after its read offsets. */
extern bool has_valid_read_offsets(const StreamTable *table);
/* Returns true if the table has unread changes, or must be rebuilt. */
extern bool has_pending_changes(const StreamTable *table);
/* Sets state.inputs to `inputs`, and each read offset to that input's serial. */
extern void advance_read_offsets(StreamTable *table, const List *inputs);

#endif
