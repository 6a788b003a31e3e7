#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "sql/util/engine_state.h"

static MemoryContext engine_context;
static enum
{
	ENGINE_CLOSED,
	ENGINE_MAIN,
	ENGINE_SECONDARY
} engine_status;

static void
close_engine_on_abort(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_ABORT)
		engine_status = ENGINE_CLOSED;
}

void
reset_engine_state(void)
{
	engine_status = ENGINE_CLOSED;
	if (engine_context == NULL)
	{
		engine_context =
			AllocSetContextCreate(TopMemoryContext, "freshet engine", ALLOCSET_DEFAULT_SIZES);
		RegisterXactCallback(close_engine_on_abort, NULL);
	}
	MemoryContextReset(engine_context);
}

void
mark_engine_open(bool is_main)
{
	engine_status = is_main ? ENGINE_MAIN : ENGINE_SECONDARY;
}

bool
is_engine_open(void)
{
	return engine_status != ENGINE_CLOSED;
}

bool
is_main_backend(void)
{
	return engine_status == ENGINE_MAIN;
}

MemoryContext
get_engine_context(void)
{
	return engine_context;
}
