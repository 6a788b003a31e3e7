/* The write guard: a trigger that rejects writes to a stream table, except by the engine. */
#ifndef FRESHET_WRITE_GUARD_H
#define FRESHET_WRITE_GUARD_H

#define WRITE_GUARD_NAME "freshet_refuse_write"

/* Creates the write guard on `table`, as an ENABLE ALWAYS statement trigger. */
extern void create_write_guard(Oid table);

/*
 * Raises an error if the write guard of `table` is missing, disabled or altered. pg_restore creates
 * triggers after it copies the rows, so this also stops the engine from populating a table that is
 * being restored.
 */
extern void check_write_guard(Oid table);

#endif
