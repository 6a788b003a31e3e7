/*
 * The server encoding of the target database, which has the stream tables. Remote servers convert
 * text to it. Any thread may call these functions.
 */
#ifndef FRESHET_APPLIER_ENCODING_H
#define FRESHET_APPLIER_ENCODING_H

/* Returns the encoding's name, which is "UTF8" until set_target_encoding is called. */
extern const char *get_target_encoding(void);

/* Sets the encoding to `name`, which need not outlive the call. */
extern void set_target_encoding(const char *name);

#endif
