/* Classifies built-in functions by what their result depends on, besides their arguments. */
#ifndef FRESHET_BUILTINS_H
#define FRESHET_BUILTINS_H

#include "nodes/pg_list.h"

typedef enum BuiltinClass
{
	BUILTIN_UNLISTED,    /* nothing if it is IMMUTABLE, and otherwise anything */
	BUILTIN_SETTINGS,    /* settings, which a stream table pins */
	BUILTIN_OUTPUT,      /* settings, and the output functions of its arguments' types */
	BUILTIN_INPUT,       /* settings, and the input functions of its result type */
	BUILTIN_JSON_INPUT,  /* as BUILTIN_INPUT, for the values in a JSON argument */
	BUILTIN_TEXT_SEARCH, /* text search configurations and dictionaries */
	BUILTIN_CONVERSION,  /* default encoding conversions */
	BUILTIN_UNTRACKABLE, /* a catalog or the current date, regardless of its volatility */
} BuiltinClass;

/* Returns the class of `function`, which is BUILTIN_UNLISTED if it is not built in. */
extern BuiltinClass classify_builtin(Oid function);

/* Returns the OIDs of the types that `node` converts to text, XML or JSON. */
extern List *list_printed_types(Node *node);

/* Returns the address of the text, XML or JSON argument that `node` parses, or NULL. */
extern Node **get_parsed_input(Node *node);

#endif
