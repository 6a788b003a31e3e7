/*
 * Does the work of each load stage for a remote table. See load_state.h. The engine never waits for
 * another server: it gives the applier a *remote task*, a statement to run there, and is later
 * called with the result.
 */
#ifndef FRESHET_REMOTE_TASKS_H
#define FRESHET_REMOTE_TASKS_H

#include "sql/sources/mirror/leaf.h"

/* Returns the next task in `source_db`, with the columns in proto/remote_task.h, or all NULLs. */
extern Row assign_remote_task(Oid source_db);
/* Returns the leaf that waits for task `task_id`, or NULL if that task is obsolete. */
extern Leaf *find_task_leaf(Oid source_db, int64 task_id);
/* Advances `leaf` by the value that its TASK_STATEMENT returned, which is empty for NULL. */
extern void complete_remote_task(Leaf *leaf, const char *result);
/* Records that the applier could not run the task of `leaf`. */
extern void fail_remote_task(Leaf *leaf, const char *error);
/*
 * Writes a packed message of rows to the mirror. `resume_key` is the last key as SQL, or the
 * snapshot. Returns the milliseconds for the applier to pause, or -1 to end the task.
 */
extern int load_remote_rows(Leaf *leaf, StringInfoData packed_rows, StringInfoData resume_key,
                            bool is_last);

#endif
