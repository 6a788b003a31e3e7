/*
 * freshet_decoder converts WAL to the messages of proto/freshet.proto. It writes nothing to the
 * database. Once its options are parsed it raises no error about the catalog, since such an error
 * would recur at the same LSN and block the slot permanently.
 */
#ifndef FRESHET_DECODER_H
#define FRESHET_DECODER_H

#include "replication/logical.h"
#include "utils/hsearch.h"

#include "proto/codec.h"

/* The columns to send for one table, by attribute number so that renames have no effect. */
typedef struct ColumnFilter
{
	Oid relid;
	Bitmapset *attnums;
} ColumnFilter;

/* The plugin options; see docs/wire-format.md. */
typedef struct DecoderOptions
{
	char *publication; /* NULL for all user tables */
	HTAB *filters;     /* ColumnFilter by OID, allocated in filter_context */
	MemoryContext filter_context;
	Oid columns_table; /* a row inserted into this table replaces `filters` */
	bool commit_time;
	bool as_text;
	bool server_encoding;
	bool fragments;
	bool all_xids;
} DecoderOptions;

/* A table's columns and codecs on the wire, under one state of the catalog. */
typedef struct RelationDescription
{
	MemoryContext context; /* owns this struct and everything it points to */
	WireRelation relation;
	Codec *codecs; /* one for each of relation.columns */
} RelationDescription;

/* An entry of the table cache, Decoder.tables. */
typedef struct TableEntry
{
	Oid relid;
	RelationDescription *description;
	bool is_valid;   /* no invalidation has arrived since `description` was built */
	bool is_watched; /* named in a filter or already described, so changes to it must be sent */

	/* `writer` is valid only while message_number equals MessageBuffer.message_number. */
	uint64 message_number;
	RowsWriter *writer;
} TableEntry;

/* The message that is being built. */
typedef struct MessageBuffer
{
	MemoryContext context;
	uint64 message_number; /* incremented after each message is sent */
	size_t byte_count;     /* approximate size of the buffered rows */
	List *relations;       /* WireRelation pointers */
	List *truncated;       /* table OIDs */
	List *rewritten;       /* table OIDs */
	List *writers;         /* a RowsWriter for each table with rows */
	bool has_fence;
	bool must_send_xid;   /* the transaction changed a watched table, but maybe no sent column */
	bool is_continuation; /* an earlier message of this transaction has been sent */
} MessageBuffer;

/* The plugin's state for one stream. */
typedef struct Decoder
{
	LogicalDecodingContext *context;
	ReorderBufferTXN *transaction;
	DecoderOptions options;
	HTAB *tables; /* TableEntry by OID */
	MessageBuffer buffer;
	MemoryContext row_context;
	uint64 change_count;
	bool must_check_catalog;  /* this transaction described a table or replaced the filters */
	XLogRecPtr first_ddl_lsn; /* end LSN of the stream's first catalog-changing transaction */
	bool are_caches_stale;    /* see update_cache_staleness */
	int guc_nest_level;       /* the GUC nest level to exit at shutdown, or 0 */
	bool can_read_ahead; /* false within decode_next_wal_records, and in SQL functions, which stop
	                        at an LSN */
} Decoder;

/* options.c */

/* Fills `options` from a list of DefElem. Needs a transaction, to look up names. */
extern void parse_options(DecoderOptions *options, List *option_list);

/*
 * Replaces options->filters with those in the first column of the row that `insert` adds to
 * options->columns_table. NULL removes all filters.
 */
extern void replace_column_filters(DecoderOptions *options, TupleDesc tupdesc,
                                   ReorderBufferChange *insert);

/* relation_description.c */

/*
 * Describes `relid` under the historic snapshot, in a new child context of `parent`. Sets
 * relation.withdrawn in the result if the table is dropped or not published.
 */
extern RelationDescription *describe_table(const DecoderOptions *options, Oid relid,
                                           MemoryContext parent);

/* tables.c */

/* Creates decoder->tables in the current memory context, and registers invalidation callbacks. */
extern void init_table_cache(Decoder *decoder);

/*
 * Call after options.filters changes. Watches the tables that the filters name, stops watching
 * other withdrawn tables, and invalidates every description.
 */
extern void apply_column_filters(Decoder *decoder);

/*
 * Returns the cache entry for `relid` with a current description, which it buffers if that has
 * changed. Returns NULL if the table's changes must not be sent.
 */
extern TableEntry *get_published_table(Decoder *decoder, Oid relid);

/*
 * Buffers a new description for each watched table whose description has changed, and evicts
 * invalidated entries that are not watched.
 */
extern void report_catalog_changes(Decoder *decoder);

/*
 * Call at each commit. Sets decoder->are_caches_stale if the base snapshot of `transaction`
 * precedes the stream's first catalog change.
 */
extern void update_cache_staleness(Decoder *decoder, const ReorderBufferTXN *transaction);

/* Invalidates all system caches if decoder->are_caches_stale is set. */
extern void invalidate_caches_if_stale(Decoder *decoder);

/* change.c */

/* Buffers an INSERT, UPDATE or DELETE of `table`. Skips an UPDATE that changes no sent column. */
extern void write_change(Decoder *decoder, TableEntry *table, TupleDesc tupdesc,
                         ReorderBufferChange *change);

/* read_ahead.c */

/*
 * If the current WAL record is a heap record, decodes it and those that follow it directly. Returns
 * true if it did, in which case the caller must make the server skip the current record.
 */
extern bool decode_next_wal_records(Decoder *decoder);

/* throttle.c */

/* Returns the LSN up to which WAL can be decoded: the flush LSN, or the replay LSN on a standby. */
extern XLogRecPtr get_wal_end_lsn(void);

/*
 * Call after sending `transaction`. Sleeps briefly if the walsender has caught up and the commit
 * rate is high, so that it decodes several transactions per wakeup. Never sleeps after a fence, for
 * which a session is waiting.
 */
extern void throttle_walsender(const ReorderBufferTXN *transaction, bool is_fence);

/* Returns true if `transaction` is over BACKLOG_MS old and BACKLOG_BYTES behind the end of WAL. */
extern bool has_wal_backlog(const ReorderBufferTXN *transaction);

/* Sets or clears TCP_CORK on a walsender's socket, so that small messages share packets. */
extern void set_tcp_cork(bool enable);

/* message_buffer.c */

/*
 * Adds `description` to the message. First sends the buffered message if it refers to `table`, so
 * the buffer no longer points into the table's previous description.
 */
extern void buffer_description(Decoder *decoder, TableEntry *table,
                               RelationDescription *description);

/* Adds `table` to Message.truncated, after sending any rows that are buffered for it. */
extern void buffer_truncate(Decoder *decoder, TableEntry *table);

/* Adds `table` to Message.rewritten, after sending any rows that are buffered for it. */
extern void buffer_rewrite(Decoder *decoder, TableEntry *table);

/* Returns the writer for the rows of `table` in the current message, creating it if needed. */
extern RowsWriter *get_table_writer(Decoder *decoder, TableEntry *table);

/*
 * Counts added_bytes, and sends the message if it has reached FLUSH_THRESHOLD_BYTES. Call it only
 * between changes, so that the two rows of an UPDATE stay in one message.
 */
extern void flush_buffer_if_full(Decoder *decoder, size_t added_bytes);

/* Sends the transaction's last message. Returns false if the transaction had nothing to send. */
extern bool flush_buffer_at_commit(Decoder *decoder);

#endif
