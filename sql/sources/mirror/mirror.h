/*
 * A mirror is a private copy of the columns of a source that stream tables read, exactly as of the
 * last batch. Its table starts with the key, followed by the leaf's OID. If the leaves share no
 * key, the key is one opaque column. Its columns never change: a new mirror is loaded to replace
 * it.
 *
 * An input that is read in place shares this struct, the leaves and their state machine. Its table
 * stays empty, and only identifies it and describes its rows. See in_place/in_place.h.
 */
#ifndef FRESHET_MIRROR_H
#define FRESHET_MIRROR_H

#include "sql/sources/input.h"
#include "sql/util/catalog_versions.h"

/* The entry of Mirror.attnums for an opaque key. */
#define OPAQUE_KEY InvalidAttrNumber

typedef struct Mirror
{
	Input input;
	MemoryContext context;
	bool with_children;
	Oid role;      /* whose user mappings read its foreign tables, or InvalidOid if it has none */
	List *members; /* the OIDs of the source and its inheritors */
	List *attnums; /* in the source, for each column */
	TupleDesc tupdesc;
	IndexKey *index;         /* on input.key */
	List *types;             /* of its columns, and of the keys that an opaque key packs */
	Fingerprint fingerprint; /* of those types, when it was created */
	List *leaves;
	int64 total_rows_decoded;

	/* Loads read ahead of the stream. It is consistent once every watermark has passed wait_lsn. */
	XLogRecPtr wait_lsn;
	bool is_consistent;
	bool was_consistent; /* at any time since it was read or created */
	bool has_remote_error;
	bool needs_schema_check;
	bool is_obsolete;          /* it no longer matches the source, and waits to be replaced */
	bool records_change;       /* some reader may continue from its read offset */
	char *advice;              /* as stored: how to make it unnecessary, or NULL */
	int64 removal_serial;      /* see in_place/leaf_changes.h */
	struct Deferral *deferral; /* see in_place/deferral.h */

	/* Of this transaction. */
	List *edits;                  /* queued by edits.c */
	struct KeySort *changed_keys; /* queued by in_place/changes.c */
	Bitmapset *changed_columns;   /* index tupdesc->natts stands for an inserted or deleted row */
} Mirror;

/* mirror_methods.c */
extern const InputMethods mirror_methods;
extern const InputMethods in_place_methods;

static inline bool
is_in_place(const Mirror *mirror)
{
	return mirror->input.methods == &in_place_methods;
}

/* Empties the list of mirrors, after reset_engine_state. */
extern void reset_mirrors(void);
/* Returns all mirrors that have been read, oldest first. */
extern const List *get_mirrors(void);
/* Reads all mirrors and their leaves from the catalog. */
extern void read_mirrors(void);
/* Reads one mirror, with leaves only if it is in place. Returns NULL if it does not exist. */
extern Mirror *read_mirror_as_of(Oid relid, Snapshot snapshot);
/* Unregisters and frees the mirror's in-memory state. */
extern void free_mirror(Mirror *mirror);
/* Stores the mirror's mutable fields, and adds input.rows_decoded to the stored total. */
extern void save_mirror(Mirror *mirror);
/*
 * Publishes this transaction's change, which the main lane must have read, and stores the serial.
 */
extern void publish_mirror_change(Mirror *mirror);

/* Makes the next input assignment compare the mirror with its source's definition. */
extern void request_schema_check(Mirror *mirror);
/* Keeps plans from reading the mirror until the streams have passed the current end of WAL. */
extern void mark_mirror_inconsistent(Mirror *mirror);
/*
 * Marks the mirror consistent if all its leaves are loaded and their streams have passed wait_lsn.
 */
extern void update_mirror_consistency(Mirror *mirror);
/* Marks the mirror for replacement and drops its change buffer, so its readers must be rebuilt. */
extern void mark_mirror_obsolete(Mirror *mirror);

#endif
