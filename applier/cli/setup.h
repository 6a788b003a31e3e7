/* The command "freshet setup". */
#ifndef FRESHET_APPLIER_SETUP_H
#define FRESHET_APPLIER_SETUP_H

#include "applier/cli/arguments.h"

/* Configures the server and creates the extension. Returns the exit status. */
extern int run_setup(const Arguments *arguments);

#endif
