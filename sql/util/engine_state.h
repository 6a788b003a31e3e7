/*
 * The lifetime of the engine's in-memory state. Each module owns its part of that state, and
 * allocates it in one memory context.
 *
 * In the applier's *main backend* the state is a write-through cache of the catalog, so it is
 * discarded whole when a transaction aborts. A *secondary backend*, a worker's or a user's, caches
 * only the definitions, and reads the rest for each operation.
 */
#ifndef FRESHET_ENGINE_STATE_H
#define FRESHET_ENGINE_STATE_H

/* Frees all state. It counts as closed until mark_engine_open. */
extern void reset_engine_state(void);
/* Call once every module has reset its part. Invalidation callbacks may read it from then on. */
extern void mark_engine_open(bool is_main);
extern bool is_engine_open(void);
/* Returns true if the state is open, and is that of the applier's main backend. */
extern bool is_main_backend(void);
extern MemoryContext get_engine_context(void);

#endif
