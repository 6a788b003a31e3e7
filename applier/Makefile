PROGRAM = freshet
SOURCES = $(wildcard $(top)/applier/*/*.c) $(top)/proto/rows_reader.c
OBJS = $(notdir $(SOURCES:.c=.o)) scheduler.pb-c.o
PG_CPPFLAGS = -DFRONTEND -I$(includedir) $(shell pkg-config --cflags $(libraries))
PG_CFLAGS = -pthread
PG_LIBS = -L$(pkglibdir) -lpgfeutils -lpq $(shell pkg-config --libs $(libraries))
libraries = libmicrohttpd libsystemd

include $(top)/proto/part.mk
