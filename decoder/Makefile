MODULE_big = freshet_decoder
SOURCES = $(wildcard $(top)/decoder/*.c) $(top)/proto/codec.c
OBJS = $(notdir $(SOURCES:.c=.o))

include $(top)/proto/part.mk
