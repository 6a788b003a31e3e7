/*
 * The kinds of input, and the operations on all inputs whose changes come from WAL. A new kind is
 * a file that defines its methods, and an entry in input_kinds in sources.c.
 */
#ifndef FRESHET_SOURCES_H
#define FRESHET_SOURCES_H

#include "proto/wire.h"
#include "sql/sources/input.h"

/* The further methods of a kind whose changes come from WAL. */
typedef struct WalInputMethods
{
	/* Drops the kind's in-memory state, after reset_engine_state. */
	void (*reset_state)(void);
	/* Reads and registers all its stored inputs, in the main backend. */
	void (*read_inputs)(void);
	/* Reads and registers one, in a secondary backend. Does nothing if it has no such input. */
	void (*read_input)(Oid relid, Snapshot snapshot);
	/* Creates an input for `scan` that also serves the other `scans` of its source. */
	void (*create_for_scan)(const ScanOp *scan, const List *scans);
	/* Unregisters and frees an input. Its stored state remains until the next cleanup. */
	void (*free_input)(Input *input);

	/* Returns the IDs of the source databases whose streams the input needs. */
	List *(*list_source_databases)(const Input *input);
	/* Appends the input's local tables and columns to the plugin's `columns` option. */
	void (*append_column_filter)(const Input *input, StringInfo filter);

	/* These turn the parts of a decoded message into the `change` of each affected input. */
	void (*apply_description)(Oid source_db, const WireRelation *description);
	void (*apply_truncation)(Oid source_db, const WireMessage *message);
	void (*apply_rows)(Oid source_db, TransactionId xid, const WireRelation *description,
	                   const WireRows *rows);
	/* Completes the changes that apply_rows has queued. */
	void (*flush_rows)(void);
	/* Reloads a table whose changes were lost, or with InvalidOid all tables of `source_db`. */
	void (*invalidate_relation)(Oid source_db, Oid relid, const char *reason);
	/* Skips this batch's lookups, and has the input's readers recomputed. */
	void (*skip_lookups)(Input *input);
	/*
	 * Decides whether the input is consistent, after a batch's messages and before its refreshes.
	 */
	void (*end_batch)(Input *input);
	/* Calls publish_change, and stores the input's serial. */
	void (*save_change)(Input *input);

	/* Replaces the input if DDL has changed the meaning of its values. */
	void (*check_fingerprint)(Input *input);
	/*
	 * Adapts the input to its source's columns, key and partitions. `scans` are those of all plans.
	 */
	void (*check_schema)(Input *input, const List *scans);
	/* Does a bounded amount of loading. Returns the milliseconds until more is due, or NO_TIMER. */
	int (*advance_loads)(void);
	/* Drops its own indexes that serve none of `keys`. Returns false if it must be called again. */
	bool (*drop_unused_indexes)(Input *input, List *keys);
} WalInputMethods;

/* Resets the in-memory state of this layer, after reset_engine_state. */
extern void reset_sources(void);
/* Returns the WalInputMethods of each kind that has them. */
extern List *list_wal_input_kinds(void);
/* Returns the methods of the kind of input that serves `scan`. */
extern const InputMethods *choose_input_kind(const ScanOp *scan);

/* Frees every input whose changes come from WAL, so that they can be read again. */
extern void free_wal_inputs(void);
/* Calls invalidate_relation of each kind. */
extern void invalidate_source_relation(Oid source_db, Oid relid, const char *reason);
/*
 * Calls advance_loads of each kind. Returns the milliseconds until one has more to do, or NO_TIMER.
 */
extern int advance_source_loads(void);

#endif
