/* A stream table as an input of others. Its refresh sets its change, so it needs no WAL. */
#ifndef FRESHET_STREAM_TABLE_INPUT_H
#define FRESHET_STREAM_TABLE_INPUT_H

#include "sql/sources/input.h"

extern const InputMethods stream_table_methods;

/* Initializes and registers `input` for the stream table `relid`. */
extern void register_stream_table_input(Input *input, Oid relid);

#endif
