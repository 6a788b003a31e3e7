/* The single connection on which the engine runs. The applier's threads share it under a lock. */
#ifndef FRESHET_APPLIER_ENGINE_CONNECTION_H
#define FRESHET_APPLIER_ENGINE_CONNECTION_H

#include "applier/util/connection.h"

/*
 * Closes the engine connection and takes ownership of `connection`, which starts a new generation
 * unless it is NULL. Only the main thread calls it.
 */
extern void set_engine_connection(PGconn *connection);

/*
 * Returns a number that identifies the current connection, or 0 if there is none. A new connection
 * lacks the relation descriptions sent earlier, so every stream must restart.
 */
extern int get_engine_generation(void);

/*
 * Sets the generation to 0 without locking, so that a thread which holds the lock fails its next
 * call and releases it. Call it before closing the connection.
 */
extern void invalidate_engine_connection(void);

/*
 * Binds the calling thread to the current generation. Its calls fail once that generation ends.
 * Returns false if there is no connection.
 */
extern bool bind_engine_generation(void);

/* Returns true if the generation that the calling thread last adopted is still valid. */
extern bool is_engine_generation_current(void);

/* Acquires exclusive use of the connection. The lock is recursive. */
extern void lock_engine_connection(void);

/* Releases one level of the lock. The outermost release rolls back any open transaction. */
extern void unlock_engine_connection(void);

/*
 * Runs `statement` with text parameters under the lock, with no client-side timeout. Returns its
 * result, or NULL with a failure of kind FAILURE_ENGINE.
 */
extern PGresult *call_engine(const char *statement, int param_count, const char *const *values);

/* Like call_engine, but values[i] is binary if lengths[i] is not negative. */
extern PGresult *call_engine_binary(const char *statement, int param_count,
                                    const char *const *values, const int *lengths);

/* The call of freshet.apply_batch. Every batch runs it, so it is prepared on first use. */
extern const char apply_statement[];

#endif
