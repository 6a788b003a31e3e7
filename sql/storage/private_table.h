/* Private tables: the relations of the private schema, which users cannot read. */
#ifndef FRESHET_PRIVATE_TABLE_H
#define FRESHET_PRIVATE_TABLE_H

#include "access/tupdesc.h"
#include "nodes/parsenodes.h"

/* Returns a name that is unused in `schema`, made of the name and OID of base_relid and `label`. */
extern char *choose_relation_name(Oid base_relid, const char *label, Oid schema);

/*
 * Creates a private table for rows of `tupdesc`, named after base_relid and `label`, and returns
 * its OID. It is a member of the extension, so that pg_dump omits it. With is_operator_state, it
 * records no dependency on composite types.
 */
extern Oid create_private_table(Oid base_relid, const char *label, TupleDesc tupdesc,
                                bool is_operator_state);

/* Takes AccessExclusiveLock without waiting. Returns false if `table` is in use or was dropped. */
extern bool try_lock_private_table(Oid table);

/* Drops `table` and its overflow type, if any. */
extern void drop_private_table(Oid table);

/*
 * Drops those of `tables` that try_lock_private_table can lock within the lock budget. Returns true
 * if it dropped all.
 */
extern bool try_drop_private_tables(const List *tables);

/* Removes all rows of `table`. The caller holds AccessExclusiveLock. */
extern void truncate_private_table(Oid table);

/* Sets pg_class.relispopulated of `table`. */
extern void set_relation_populated(Oid table, bool is_populated);

/*
 * Sets REPLICA IDENTITY FULL on `table`. Without a replica identity, updates of a published table
 * fail, and some output plugins log a warning for each.
 */
extern void set_replica_identity_full(Oid table);

/* Takes AccessExclusiveLock on `table` and sets its pg_class.relrowsecurity. */
extern void enable_row_security(Oid table);

#endif
