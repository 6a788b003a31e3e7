/* Keeps a current plan for each table in the main backend, which must know what each reads. */
#ifndef FRESHET_PLANNING_H
#define FRESHET_PLANNING_H

/* Frees the plans, and replaces the inputs, whose fingerprint DDL has changed. */
extern void check_fingerprints(void);
/* Starts new versions and compiles missing plans. Redefined tables leave the main lane first. */
extern void update_plans(void);

#endif
