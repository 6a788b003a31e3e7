#include "postgres.h"

#include "common/hashfn.h"

#include "sql/sources/input.h"
#include "sql/sources/sources.h"
#include "sql/sources/stream_config.h"
#include "sql/util/catalog.h"
#include "sql/util/engine_state.h"

void
emit_column_filter(const SourceDatabase *source_db)
{
	if (source_db->id != LOCAL_SOURCE_DB || !source_db->is_in_use)
		return;
	query_catalog("INSERT INTO freshet.column_filter VALUES ($1)",
	              make_text_arg(source_db->column_filter));
	query_catalog("DELETE FROM freshet.column_filter WHERE columns = $1",
	              make_text_arg(source_db->column_filter));
}

/* Sets column_filter and config_hash. The hash omits the local filter, which travels in WAL. */
static void
set_stream_config(SourceDatabase *source_db, const char *column_filter, const char *credentials)
{
	const char *config =
		psprintf("%d %s %s", source_db->is_in_use,
	             source_db->id == LOCAL_SOURCE_DB ? "" : column_filter, credentials);
	bool is_new_filter =
		source_db->column_filter == NULL || strcmp(source_db->column_filter, column_filter) != 0;

	if (source_db->column_filter != NULL)
		pfree(source_db->column_filter);
	source_db->column_filter = MemoryContextStrdup(get_engine_context(), column_filter);
	source_db->config_hash =
		hash_bytes_extended((const unsigned char *) config, (int) strlen(config), 0) >> 1;
	if (is_new_filter)
		emit_column_filter(source_db);
}

void
update_stream_configs(void)
{
	StringInfo local_filter = makeStringInfo();

	foreach_ptr(SourceDatabase, source_db, get_source_databases())
		source_db->is_in_use = false;
	foreach_ptr(Input, input, get_wal_inputs())
	{
		foreach_oid(id, input->methods->wal->list_source_databases(input))
			get_source_database(id)->is_in_use = true;
		input->methods->wal->append_column_filter(input, local_filter);
	}
	foreach_ptr(SourceDatabase, source_db, get_source_databases())
		if (source_db->id == LOCAL_SOURCE_DB)
			set_stream_config(source_db, local_filter->data, "");
		else
		{
			const Row *row = linitial(query_catalog(
				"SELECT * FROM freshet.get_remote_stream_config($1)", make_oid_arg(source_db->id)));

			set_stream_config(source_db, get_text_column(row, 0), get_text_column(row, 1));
		}
}
