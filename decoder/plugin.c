/* The callbacks of the output plugin. */
#include "postgres.h"

#include "access/xact.h"
#include "replication/origin.h"
#include "replication/output_plugin.h"
#include "replication/walsender.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "decoder/decoder.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *cb);

/* Report progress this often, so that a long, fully filtered transaction causes no timeout. */
#define CHANGES_PER_KEEPALIVE 100

/*
 * Parses `options` and applies WIRE_SETTINGS. Looking up table names needs a transaction, so it
 * starts one in a walsender. Within a SQL function, the settings last only until shutdown.
 */
static void
configure_decoder(Decoder *decoder, List *options)
{
	MemoryContext context = CurrentMemoryContext;

	if (IsTransactionState())
	{
		parse_options(&decoder->options, options);
		decoder->guc_nest_level = NewGUCNestLevel();
		apply_wire_settings(GUC_ACTION_SAVE);
		return;
	}
	StartTransactionCommand();
	MemoryContextSwitchTo(context);
	parse_options(&decoder->options, options);
	apply_wire_settings(GUC_ACTION_SET);
	CommitTransactionCommand();
	MemoryContextSwitchTo(context);

	/* The caches now hold the current catalog, but the WAL to be decoded is older. */
	InvalidateSystemCaches();
}

/* startup_cb: creates the Decoder. Options are not parsed while the slot is being created. */
static void
handle_startup(LogicalDecodingContext *context, OutputPluginOptions *output, bool is_creating_slot)
{
	MemoryContext old_context = MemoryContextSwitchTo(context->context);
	Decoder *decoder = palloc0(sizeof(Decoder));

	output->output_type = OUTPUT_PLUGIN_BINARY_OUTPUT;
	output->receive_rewrites = true;
	context->output_plugin_private = decoder;
	decoder->context = context;
	if (!is_creating_slot)
	{
		decoder->row_context =
			AllocSetContextCreate(context->context, "freshet row", ALLOCSET_DEFAULT_SIZES);
		decoder->buffer.context =
			AllocSetContextCreate(context->context, "freshet message buffer", 0, 65536, 65536);
		decoder->buffer.message_number = 1;
		decoder->can_read_ahead = am_walsender && !IsTransactionState();
		configure_decoder(decoder, context->output_plugin_options);
		init_table_cache(decoder);
	}
	MemoryContextSwitchTo(old_context);
}

/* shutdown_cb: uncorks the socket, and restores the settings of a SQL caller. */
static void
handle_shutdown(LogicalDecodingContext *context)
{
	Decoder *decoder = context->output_plugin_private;

	set_tcp_cork(false);
	if (decoder != NULL && decoder->guc_nest_level != 0)
		AtEOXact_GUC(true, decoder->guc_nest_level);
}

static void
handle_begin(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
	Decoder *decoder = context->output_plugin_private;

	decoder->transaction = transaction;
	decoder->must_check_catalog = false;
	invalidate_caches_if_stale(decoder);
}

/* Replaces the column filters with those in a row inserted into options.columns_table. */
static void
handle_columns_table_insert(Decoder *decoder, Relation relation, ReorderBufferChange *change)
{
	replace_column_filters(&decoder->options, RelationGetDescr(relation), change);
	apply_column_filters(decoder);
	decoder->must_check_catalog = true;
}

/* change_cb: buffers a row change, or a rewrite if `relation` is a table rewrite's new heap. */
static void
handle_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction, Relation relation,
              ReorderBufferChange *change)
{
	Decoder *decoder = context->output_plugin_private;
	Oid rewritten_relid = relation->rd_rel->relrewrite;
	TableEntry *table;

	if (++decoder->change_count % CHANGES_PER_KEEPALIVE == 0)
		OutputPluginUpdateProgress(context, false);
	if (RelationGetRelid(relation) == decoder->options.columns_table &&
	    change->action == REORDER_BUFFER_CHANGE_INSERT)
		handle_columns_table_insert(decoder, relation, change);
	table = get_published_table(decoder,
	                            rewritten_relid ? rewritten_relid : RelationGetRelid(relation));
	if (table == NULL)
		return;
	if (OidIsValid(rewritten_relid))
		buffer_rewrite(decoder, table);
	else
		write_change(decoder, table, RelationGetDescr(relation), change);
}

static void
handle_truncate(LogicalDecodingContext *context, ReorderBufferTXN *transaction, int relation_count,
                Relation relations[], ReorderBufferChange *change)
{
	Decoder *decoder = context->output_plugin_private;

	for (int i = 0; i < relation_count; i++)
	{
		TableEntry *table = get_published_table(decoder, RelationGetRelid(relations[i]));

		if (table != NULL)
			buffer_truncate(decoder, table);
	}
}

/* message_cb: records a fence if the logical message is transactional and has FENCE_PREFIX. */
static void
handle_message(LogicalDecodingContext *context, ReorderBufferTXN *transaction, XLogRecPtr lsn,
               bool transactional, const char *prefix, Size size, const char *content)
{
	Decoder *decoder = context->output_plugin_private;

	if (transactional && strcmp(prefix, FENCE_PREFIX) == 0)
		decoder->buffer.has_fence = true;
}

/* commit_cb: buffers changed descriptions, sends the last message, and throttles the walsender. */
static void
handle_commit(LogicalDecodingContext *context, ReorderBufferTXN *transaction, XLogRecPtr lsn)
{
	Decoder *decoder = context->output_plugin_private;
	bool is_fence = decoder->buffer.has_fence, is_sent;

	/* A transaction concurrent with DDL may have sent a table's outdated description. */
	if (rbtxn_has_catalog_changes(transaction) || decoder->must_check_catalog)
		report_catalog_changes(decoder);
	update_cache_staleness(decoder, transaction);
	set_tcp_cork(has_wal_backlog(transaction));
	is_sent = flush_buffer_at_commit(decoder);
	OutputPluginUpdateProgress(context, !is_sent);
	if (is_sent)
		throttle_walsender(transaction, is_fence);
}

/*
 * filter_by_origin_cb: returns true to skip a record that decode_next_wal_records has already
 * decoded or, if a publication is set, one with origin DoNotReplicateId. Freshet uses that origin
 * for private tables and for unpublished stream tables. Rows that a subscription applies are not
 * skipped.
 */
static bool
filter_by_origin(LogicalDecodingContext *context, RepOriginId origin)
{
	Decoder *decoder = context->output_plugin_private;

	return decode_next_wal_records(decoder) ||
	       (origin == DoNotReplicateId && decoder->options.publication != NULL);
}

void
_PG_output_plugin_init(OutputPluginCallbacks *cb)
{
	cb->startup_cb = handle_startup;
	cb->shutdown_cb = handle_shutdown;
	cb->begin_cb = handle_begin;
	cb->change_cb = handle_change;
	cb->truncate_cb = handle_truncate;
	cb->message_cb = handle_message;
	cb->commit_cb = handle_commit;
	cb->filter_by_origin_cb = filter_by_origin;
}
