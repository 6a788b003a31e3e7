/* Expresses window functions through the running states and bounded calls of a WindowAgg. */
#ifndef FRESHET_WINDOW_CALLS_H
#define FRESHET_WINDOW_CALLS_H

#include "sql/operators/window.h"

/*
 * Adds to `spec` what `call` over `frame` needs, and returns an expression for its result over the
 * varnos of window.h. Returns NULL if it has no such form. `call` must read the operator's input.
 */
extern Expr *add_window_call(WindowSpec *spec, WindowFunc *call, WindowClause *frame);

#endif
