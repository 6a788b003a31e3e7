/* Runs work that may fail in a subtransaction, so that the caller's transaction continues. */
#ifndef FRESHET_SUBTRANSACTION_H
#define FRESHET_SUBTRANSACTION_H

typedef void (*SubtransactionCallback)(void *argument);

/*
 * Calls `callback` in a subtransaction and a temporary memory context. Returns NULL if it
 * succeeded, and otherwise rolls back and returns the error.
 */
extern ErrorData *run_in_subtransaction(SubtransactionCallback callback, void *argument);
/* Like run_in_subtransaction, but rethrows a query cancellation. */
extern ErrorData *run_cancelable_subtransaction(SubtransactionCallback callback, void *argument);
/* Like run_in_subtransaction, but rolls back after success too, which releases the locks. */
extern ErrorData *run_rolled_back_subtransaction(SubtransactionCallback callback, void *argument);

/* Sets a short lock_timeout until the end of the current subtransaction. */
extern void limit_lock_waits(void);
/* Returns true for a lock timeout, a deadlock or a serialization failure, which a retry can fix. */
extern bool is_transient_error(const ErrorData *error);
/* Returns the error's message, followed by its hint if it has one. */
extern char *describe_error(const ErrorData *error);

#endif
