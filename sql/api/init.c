/* Initializes the library when a backend loads it. */
#include "postgres.h"

#include "fmgr.h"

#include "sql/storage/private_access.h"
#include "sql/util/settings.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void); /* NOLINT: the server chose the name. */

void
_PG_init(void) /* NOLINT */
{
	define_settings();
	install_permission_hook();
}
