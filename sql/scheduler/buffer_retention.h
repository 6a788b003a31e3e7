/* Keeps each change buffer from the minimum read offset of its readers, and trims the rest. */
#ifndef FRESHET_BUFFER_RETENTION_H
#define FRESHET_BUFFER_RETENTION_H

/* Starts, stops and trims the buffers of all inputs. Returns true if more is left to trim. */
extern bool trim_change_buffers(void);

#endif
