/* An output plugin that outputs nothing, to measure the cost of logical decoding itself. */
#include "postgres.h"

#include "fmgr.h"
#include "replication/logical.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *cb);

static void
handle_startup(LogicalDecodingContext *context, OutputPluginOptions *output, bool is_creating_slot)
{
	output->output_type = OUTPUT_PLUGIN_BINARY_OUTPUT;
}

static void
handle_begin(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
}

static void
handle_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction, Relation relation,
              ReorderBufferChange *change)
{
}

static void
handle_commit(LogicalDecodingContext *context, ReorderBufferTXN *transaction, XLogRecPtr lsn)
{
}

void
_PG_output_plugin_init(OutputPluginCallbacks *cb)
{
	cb->startup_cb = handle_startup;
	cb->begin_cb = handle_begin;
	cb->change_cb = handle_change;
	cb->commit_cb = handle_commit;
}
