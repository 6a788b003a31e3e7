/* Opens the engine's state in a backend. See util/engine_state.h. */
#ifndef FRESHET_ENGINE_H
#define FRESHET_ENGINE_H

/* Starts a call in the main backend. Reads the state if there is none, after earlier jobs end. */
extern void open_main_engine(void);
/* Opens the state in a worker's or a user's backend, with current definitions. */
extern void open_secondary_engine(void);
/* Takes the lock that DROP EXTENSION takes first, so that the two cannot deadlock. */
extern void lock_extension(void);
/* Reloads the definitions if they have changed, and gives new versions a fresh SchedulingState. */
extern void update_definitions(void);

#endif
