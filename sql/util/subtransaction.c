#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "sql/util/settings.h"
#include "sql/util/subtransaction.h"

/* Calls `callback` and then `finish` in a subtransaction. Returns the error of either, or NULL. */
static ErrorData *
run_subtransaction(SubtransactionCallback callback, void *argument, void (*finish)(void))
{
	MemoryContext old_context = CurrentMemoryContext;
	MemoryContext scratch =
		AllocSetContextCreate(old_context, "freshet subtransaction", ALLOCSET_DEFAULT_SIZES);
	ResourceOwner old_owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(scratch);
	PG_TRY();
	{
		callback(argument);
		finish();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(old_context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
	CurrentResourceOwner = old_owner;
	return error;
}

ErrorData *
run_in_subtransaction(SubtransactionCallback callback, void *argument)
{
	return run_subtransaction(callback, argument, ReleaseCurrentSubTransaction);
}

ErrorData *
run_cancelable_subtransaction(SubtransactionCallback callback, void *argument)
{
	ErrorData *error = run_in_subtransaction(callback, argument);

	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

ErrorData *
run_rolled_back_subtransaction(SubtransactionCallback callback, void *argument)
{
	return run_subtransaction(callback, argument, RollbackAndReleaseCurrentSubTransaction);
}

/* The deadlock check is what cancels a blocking autovacuum, so it must come before the timeout. */
void
limit_lock_waits(void)
{
	set_scoped_config("deadlock_timeout", "10ms");
	set_scoped_config("lock_timeout", "100ms");
}

bool
is_transient_error(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
	       ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK;
}

char *
describe_error(const ErrorData *error)
{
	return error->hint ? psprintf("%s. %s", error->message, error->hint) : error->message;
}
