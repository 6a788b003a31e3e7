/* The command "freshet check". */
#ifndef FRESHET_APPLIER_CHECK_H
#define FRESHET_APPLIER_CHECK_H

#include "applier/cli/arguments.h"

/* Prints the health findings. Returns EXIT_FAILURE if one is an error or the query fails. */
extern int run_check(const Arguments *arguments);

#endif
