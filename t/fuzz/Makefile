PROGRAM = readers
SOURCES = $(top)/t/fuzz/readers.c
OBJS = readers.o receive_buffer.o pgoutput.o relations.o failure.o encoding.o rows_reader.o
PG_CPPFLAGS = -DFRONTEND -I$(includedir)
PG_LIBS = -L$(pkglibdir) -lpq

include $(top)/proto/part.mk

vpath %.c $(top)/applier/util $(top)/applier/stream
