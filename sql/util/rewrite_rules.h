/* Reads and writes pg_rewrite without the AccessExclusiveLock that CREATE RULE takes. */
#ifndef FRESHET_REWRITE_RULES_H
#define FRESHET_REWRITE_RULES_H

#include "nodes/parsenodes.h"

/* Returns the rule's first action, or NULL if the relation has no such rule. */
extern Query *read_rule(Oid relid, const char *rule_name);

/*
 * Creates or replaces a rule of `relid` that never fires. If `rule_name` is _RETURN, it is a
 * materialized view's rule, and no dependencies of `action` are recorded. Otherwise it is a
 * disabled ON UPDATE rule.
 */
extern void write_rule(Oid relid, const char *rule_name, Query *action);

#endif
