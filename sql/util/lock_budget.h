/*
 * The server's lock table is shared and has a fixed size. Freshet uses at most a quarter of it:
 * one half of that for the applier's main session, and the other for all its workers together.
 */
#ifndef FRESHET_LOCK_BUDGET_H
#define FRESHET_LOCK_BUDGET_H

/* One each for a table, its index, its TOAST table and the TOAST index. */
#define LOCKS_PER_NEW_TABLE 4

/* Returns the number of locks in either half: an eighth of the lock table. */
extern int get_lock_budget(void);

/* Returns true if this transaction stays within its half after taking lock_count more locks. */
extern bool has_lock_budget(int lock_count);

#endif
