/* Derives from the inputs which streams are needed, and the options of each. */
#ifndef FRESHET_STREAM_CONFIG_H
#define FRESHET_STREAM_CONFIG_H

#include "sql/sources/source_database.h"

/* Sets is_in_use, column_filter and config_hash of every source database. */
extern void update_stream_configs(void);
/* Sends the local column filter to the plugin through WAL, so that the stream need not restart. */
extern void emit_column_filter(const SourceDatabase *source_db);

#endif
