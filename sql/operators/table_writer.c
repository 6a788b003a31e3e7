#include "postgres.h"

#include "access/xact.h"

#include "sql/operators/table_writer.h"
#include "sql/storage/merge.h"
#include "sql/storage/relation_size.h"

typedef struct LoadSink
{
	Sink sink;
	Store *store;
	Sink *applied;
} LoadSink;

void
emit_rows(Op *op, bool is_delta, Sink *sink)
{
	(is_delta ? emit_change : emit_all_rows)(op, sink);
}

void
write_table_change(Op *op, RowProducer produce, Sink *applied)
{
	Sorter *rows = create_sorter(op->table_tupdesc, op->table_key);

	produce(op, true, get_sorter_sink(rows));
	merge_change(op->table, linitial(op->indexes), rows, applied);
}

/* Sink callback of LoadSink. */
static void
load_row(Sink *sink, Row row, int64 weight)
{
	const LoadSink *load = (LoadSink *) sink;

	for (int64 i = 0; i < weight; i++)
		insert_store_row(load->store, row);
	if (load->applied != NULL)
		load->applied->put(load->applied, row, weight);
}

static void
ensure_table_indexes(const Op *op)
{
	foreach_ptr(IndexKey, key, get_table_index_keys(op))
		ensure_index(op->table, key);
}

/* A new table has no rows to compare with, and its indexes are faster to build afterwards. */
void
write_table_rows(Op *op, RowProducer produce, Sink *applied)
{
	Sorter *rows;

	if (!has_index(op->table, linitial(op->indexes)) && count_pages_with_toast(op->table) == 0)
	{
		LoadSink load = {{load_row}, open_store(op->table, NULL), applied};

		/* The rows may come from a parallel query, during which no xid can be assigned. */
		GetCurrentTransactionId();
		produce(op, false, &load.sink);
		close_store(load.store);
		ensure_table_indexes(op);
		return;
	}
	ensure_table_indexes(op);
	rows = create_sorter(op->table_tupdesc, op->table_key);
	produce(op, false, get_sorter_sink(rows));
	merge_full_result(op->table, linitial(op->indexes), rows, applied);
}
