/* Include this first in a file that is compiled for both the backend and frontend programs. */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif
