/* The command "freshet tail". */
#ifndef FRESHET_APPLIER_TAIL_H
#define FRESHET_APPLIER_TAIL_H

#include "applier/cli/arguments.h"

/*
 * Prints changes from a temporary slot until a signal ends the process. Returns EXIT_FAILURE after
 * an error.
 */
extern int run_tail(const Arguments *arguments);

#endif
