/* Lists the types that query trees use, and their component types, without locking a relation. */
#ifndef FRESHET_TYPES_H
#define FRESHET_TYPES_H

#include "catalog/pg_attribute.h"
#include "nodes/pg_list.h"

/* Returns a copy of the Form_pg_attribute of each user column of `relid`, even if dropped. */
extern List *list_attributes(Oid relid);

/* Returns `type` and its element, field, base and range subtypes at any depth. */
extern List *list_component_types(Oid type);

/* Returns the relations that define the composite types in list_component_types(type). */
extern List *list_composite_relations(Oid type);

/*
 * Returns the types that `node` itself produces. Returns NIL for a kind of node whose type is built
 * in or that of one of its arguments.
 */
extern List *list_node_types(const Node *node);

/* Returns the distinct types that list_node_types gives for the nodes of `tree`. */
extern List *list_tree_types(void *tree);

/*
 * Returns `types` and their component types. If `types` includes an anonymous record, which may
 * contain any type that `tree` uses, returns those of `tree` instead.
 */
extern List *list_possible_types(const List *types, void *tree);

/* Returns whether two values of `expression` can be equal but print differently, like 1.0 and 1.00.
 */
extern bool has_ambiguous_equality(const Node *expression);

#endif
