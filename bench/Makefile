MODULES = freshet_null
SCRIPTS_built = freshet_drain
SOURCES = $(wildcard $(top)/bench/*.c)
PG_CPPFLAGS = -I$(includedir)

include $(top)/proto/part.mk

freshet_drain: freshet_drain.o
	$(CC) $(CFLAGS) $^ $(LDFLAGS) -L$(libdir) -lpq -o $@
