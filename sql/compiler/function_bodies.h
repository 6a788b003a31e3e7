/* Finds the objects that a function body in any language may refer to, in any schema. */
#ifndef FRESHET_FUNCTION_BODIES_H
#define FRESHET_FUNCTION_BODIES_H

#include "nodes/pg_list.h"

typedef struct BodyReferences
{
	List *functions; /* OIDs, as are operators and types */
	List *operators;
	List *types;
	bool names_text_search_object;
} BodyReferences;

/*
 * Returns the permanent objects whose names occur in the source text `body`. If `body` may run
 * dynamic SQL, includes every user-defined function outside the extension's schema.
 */
extern BodyReferences find_body_references(const char *body);

#endif
