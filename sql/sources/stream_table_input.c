#include "postgres.h"

#include "access/table.h"

#include "sql/sources/stream_table_input.h"

static bool
accepts_stream_table_scan(const ScanOp *scan)
{
	return scan->reads_stream_table;
}

static Input *
find_stream_table_input(const ScanOp *scan, XLogRecPtr min_lsn)
{
	return find_input(scan->source);
}

/* Returns the row index of each scanned column. A stream table's rows omit its dropped columns. */
static List *
map_stream_table_columns(const Input *input, const ScanOp *scan)
{
	Relation table = table_open(input->relid, AccessShareLock);
	List *columns = NIL;

	foreach_int(attnum, scan->attnums)
		columns = lappend_int(columns, get_row_column_index(table, (AttrNumber) attnum));
	table_close(table, NoLock);
	return columns;
}

/* Always true, because a refresh does not report which columns it changed. */
static bool
is_stream_table_change_relevant(const Input *input, const ScanOp *scan)
{
	return true;
}

/* Always true: the table shows one batch, and its readers compare frontiers to learn which. */
static bool
is_stream_table_consistent(const Input *input)
{
	return true;
}

const InputMethods stream_table_methods = {
	.accepts_scan = accepts_stream_table_scan,
	.find_for_scan = find_stream_table_input,
	.map_columns = map_stream_table_columns,
	.is_change_relevant = is_stream_table_change_relevant,
	.is_consistent = is_stream_table_consistent,
};

void
register_stream_table_input(Input *input, Oid relid)
{
	/* It holds no copy, so a request to reload the sources does not apply to it. */
	*input = (Input){.methods = &stream_table_methods,
	                 .relid = relid,
	                 .source = relid,
	                 .created_lsn = PG_UINT64_MAX};
	register_input(input);
}
