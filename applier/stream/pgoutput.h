/*
 * Translates pgoutput messages into those of freshet_decoder, so that later stages handle only one
 * format.
 */
#ifndef FRESHET_APPLIER_PGOUTPUT_H
#define FRESHET_APPLIER_PGOUTPUT_H

#include "applier/stream/receive_buffer.h"

typedef struct Translator Translator;

/* Returns a translator from pgoutput to the messages of freshet.proto, which go to `buffer`. */
extern Translator *create_translator(ReceiveBuffer *buffer);

/* Frees `translator`, which may be NULL. */
extern void free_translator(Translator *translator);

/*
 * A MessageCallback for the Translator `context`. It expects protocol version 1 with text values,
 * and validates every count and length. Returns false if `message` is malformed.
 */
extern bool translate_message(const char *message, int length, void *context);

#endif
