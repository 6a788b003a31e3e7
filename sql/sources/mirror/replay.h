/* Turns decoded messages into edits of mirrors. The first three are WalInputMethods. */
#ifndef FRESHET_REPLAY_H
#define FRESHET_REPLAY_H

#include "sql/sources/mirror/leaf.h"

/* Invalidates the leaves of a table that left the publication, and notices new partitions. */
extern void replay_description(Oid source_db, const WireRelation *description);
/* Removes the rows of the truncated tables from their mirrors, or else reloads them. */
extern void replay_truncation(Oid source_db, const WireMessage *message);
/* Queues or stages the changes that transaction `xid` made to a table, for each of its leaves. */
extern void replay_table_rows(Oid source_db, TransactionId xid, const WireRelation *description,
                              const WireRows *rows);
/* Queues an edit of `leaf` for each change in `rows`. Invalidates it if its columns changed. */
extern void replay_leaf_rows(Leaf *leaf, const WireRelation *description, const WireRows *rows);

#endif
