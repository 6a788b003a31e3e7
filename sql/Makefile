MODULE_big = freshet
EXTENSION = freshet
SOURCES = $(wildcard $(top)/sql/*/*.c $(top)/sql/*/*/*.c) $(top)/proto/codec.c $(top)/proto/rows_reader.c
OBJS = $(notdir $(SOURCES:.c=.o)) scheduler.pb-c.o

# The parts of the extension's script, in dependency order.
script_parts = storage/catalog_tables storage/catalog_storage sources/publication sources/row_key \
	api/health/waits api/functions api/definition api/status api/alter api/sync sources/remote/servers \
	sources/remote/catalog_poll sources/remote/leaves sources/remote/tasks api/health/findings \
	api/health/monitoring api/applier/applier api/upgrade/dump_format_1 api/ddl api/jit api/privileges
script_files = $(script_parts:%=$(top)/sql/%.sql)

DATA_built = freshet--0.2.sql freshet--0.1--0.2.sql

include $(top)/proto/part.mk

# In some PostgreSQL builds, PGXS does not search this directory for the control file.
vpath %.control $(top)/sql

freshet--0.2.sql: $(top)/sql/api/schemas.sql $(script_files)
	cat $^ >$@

freshet--0.1--0.2.sql: $(top)/sql/api/upgrade/before.sql $(script_files) $(top)/sql/api/upgrade/after.sql
	sed -E 's/^CREATE (FUNCTION|VIEW) /CREATE OR REPLACE \1 /' $^ >$@
