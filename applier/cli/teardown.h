/* The command "freshet teardown". */
#ifndef FRESHET_APPLIER_TEARDOWN_H
#define FRESHET_APPLIER_TEARDOWN_H

#include "applier/cli/arguments.h"

/* Asks for confirmation, then removes Freshet's state. Returns the exit status. */
extern int run_teardown(const Arguments *arguments);

#endif
