/* Chooses an input for each scan. A table switches to new inputs once they are consistent. */
#ifndef FRESHET_ASSIGNMENT_H
#define FRESHET_ASSIGNMENT_H

/* Sets the target inputs of every table, drops what is unused, and updates the stream options. */
extern void assign_inputs(void);

#endif
