/*
 * A leaf is one table of a mirror's source: the source itself, a partition or a child. Each is
 * loaded separately. A partitioned table has no rows. Nor has a foreign table: its entry is the
 * *foreign root* of one leaf for each remote table that holds its rows.
 */
#ifndef FRESHET_LEAF_H
#define FRESHET_LEAF_H

#include "sql/sources/batch.h"
#include "sql/sources/mirror/mirror.h"
#include "sql/util/backoff.h"
#include "sql/util/catalog.h"

/* load/load_state.h describes the transitions. */
typedef enum LeafStage
{
	LEAF_INVALID, /* its rows in the mirror must be removed */
	LEAF_NEW,
	LEAF_PUBLISHED,
	LEAF_AWAITING_WRITERS,
	LEAF_AWAITING_FENCE,
	LEAF_LOADING,
	LEAF_DRAINING, /* it has been read, and the changes staged meanwhile are being applied */
	LEAF_LOADED,
} LeafStage;

typedef struct Leaf
{
	Mirror *mirror;
	Oid relid;
	Oid source_db;
	Oid remote_relid; /* the table's OID in a remote source database */
	LeafStage stage;
	bool is_referenced;  /* if false, it is removed once its rows are */
	List *writer_xids;   /* the transactions that LEAF_AWAITING_WRITERS waits for */
	XLogRecPtr wait_lsn; /* the watermark that LEAF_AWAITING_FENCE waits for */
	uint64 wait_sample;  /* and, in place, the sample; see snapshot/stream_snapshot.h */
	int64 added_serial;  /* see in_place/leaf_changes.h */
	Backoff backoff;
	XLogRecPtr failed_lsn;

	/* For a remote leaf. */
	bool is_published;
	bool has_failed_task;
	int64 xid_horizon; /* LEAF_AWAITING_WRITERS waits for the writers before this xid */
	int64 task_id;     /* of the task that the applier is running for it, or 0 */

	/* As of the start of its load. */
	int64 load_id; /* identifies the load in freshet.staged_change */
	Oid key_index;
	List *key;         /* attribute numbers, or NIL if it has no key */
	bytea *resume_key; /* the last key loaded or, with no key, the snapshot of the load */
	int64 rows_loaded;
	bool has_only_loaded_rows; /* the stream has inserted no row that a chunk could repeat */
	TimestampTz start_time;

	/* For removal.c: it has no row before removal_block in this file of the mirror. */
	Oid removal_relfilenode;
	BlockNumber removal_block;

	/* For a load with no key. See load/staging.h. */
	bool needs_worker;
	int worker;                /* 1-based, or 0 */
	StringInfo staging_buffer; /* if set, edits are appended here instead of being queued */

	struct LeafAttrMap *attr_map; /* built on first use */
} Leaf;

/* The leaves, of any mirror, that receive the changes of one table. */
typedef struct RelationMapEntry
{
	RelationKey key;
	List *leaves;
	/* A table with no replica identity is reloaded no sooner than next_reload_time. */
	TimestampTz next_reload_time;
	bool must_delay_reload;
	XLogRecPtr truncate_lsn; /* the commit of the TRUNCATE that it is being reloaded for, or 0 */
} RelationMapEntry;

/* Selects a leaf's row of freshet.leaf, with LEAF_ARGS as the first four parameters. */
#define WHERE_LEAF " WHERE (storage, leaf, source_db, remote) = ($1, $2, $3, $4)"
#define LEAF_ARGS(leaf)                                                                            \
	make_oid_arg((leaf)->mirror->input.relid), make_oid_arg((leaf)->relid),                        \
		make_oid_arg((leaf)->source_db), make_oid_arg((leaf)->remote_relid)

/* Empties the map from tables to leaves, after reset_engine_state. */
extern void reset_relation_map(void);
/* Returns the entry for table `relid` of a source database, creating it if necessary. */
extern RelationMapEntry *get_relation_entry(Oid source_db, Oid relid);
/* Returns the entry for the table that holds the rows of `leaf`. */
extern RelationMapEntry *get_leaf_relation_entry(const Leaf *leaf);
/* Returns the leaves of all mirrors in one source database. */
extern List *list_database_leaves(Oid source_db);

/* Reads the leaves of `mirror` from the catalog. */
extern void read_leaves(Mirror *mirror, Snapshot snapshot);
/* Returns the leaf of `mirror` with this identity, or NULL. */
extern Leaf *find_leaf(const Mirror *mirror, Oid relid, Oid source_db, Oid remote_relid);
/* Adds a leaf in LEAF_NEW to `mirror` and to the catalog. */
extern Leaf *add_leaf(Mirror *mirror, Oid relid, Oid source_db, Oid remote_relid);
/* Stores the leaf's stage and the progress of its load. */
extern void save_leaf(const Leaf *leaf);
/* Unlinks the leaf in memory only. */
extern void free_leaf(Leaf *leaf);
/* Deletes the leaf from the catalog too. The mirror must have none of its rows. */
extern void remove_leaf(Leaf *leaf);

/* Returns true for the entry of a foreign table itself, which has no rows. */
static inline bool
is_foreign_root(const Leaf *leaf)
{
	return leaf->source_db != LOCAL_SOURCE_DB && !OidIsValid(leaf->remote_relid);
}

#endif
