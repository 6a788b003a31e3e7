/* The command "freshet status". */
#ifndef FRESHET_APPLIER_STATUS_H
#define FRESHET_APPLIER_STATUS_H

#include "applier/cli/arguments.h"

/* Prints the status once, or every second with --watch. Returns the exit status. */
extern int run_status(const Arguments *arguments);

#endif
