/*
 * Text such as 'now' or 'today 10:00' depends on the current time when it is parsed as a date or
 * time. A constant of that kind is compiled like now(). In a source row it invalidates the delta
 * rules, so each expression that parses such a type gets a run-time check, and the stream table is
 * recomputed at each time-based refresh while a check reports relative time.
 */
#ifndef FRESHET_RELATIVE_TIME_H
#define FRESHET_RELATIVE_TIME_H

#include "nodes/parsenodes.h"

/* Returns whether `node` is an I/O cast of a constant such as 'now' to a date or time. */
extern bool is_relative_time_constant(const Node *node);

/* Adds the run-time checks to `query`, in place. Returns whether it added any. */
extern bool add_relative_time_checks(Query *query);

/* Returns whether a check has reported relative time since the last call. */
extern bool consume_relative_time_report(void);

#endif
