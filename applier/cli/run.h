/* The command "freshet run". */
#ifndef FRESHET_APPLIER_RUN_H
#define FRESHET_APPLIER_RUN_H

#include "applier/cli/arguments.h"

/* Keeps the database's stream tables fresh until a signal ends the process. It does not return. */
extern int run_service(const Arguments *arguments);

#endif
