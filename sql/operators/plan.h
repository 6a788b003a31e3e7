/* A stream table's compiled query, and its three refresh methods: delta, rebuild and recompute. */
#ifndef FRESHET_PLAN_H
#define FRESHET_PLAN_H

#include "executor/execdesc.h"

#include "sql/operators/operator.h"
#include "sql/util/catalog_versions.h"

/*
 * Instrumentation hooks. on_statement is called after each statement, before ExecutorEnd. on_step
 * is called before and after the computation of each stored or shared operator.
 */
typedef struct Observer
{
	void (*on_statement)(struct Observer *observer, Op *op, QueryDesc *query_desc);
	void (*on_step)(struct Observer *observer, Op *op, bool is_done);
} Observer;

/* Two snapshots that show one batch. */
typedef struct BatchSnapshot
{
	Snapshot tables;  /* for private and stream tables; InvalidSnapshot means the latest */
	Snapshot sources; /* for the sources that are read in place; InvalidSnapshot if there is none */
} BatchSnapshot;

struct StreamPlan
{
	MemoryContext context;
	List *operators; /* in topological order, inputs first */
	List *scans;
	List *stored;     /* stored operators except Scans, inputs first; the stream table is last */
	List *cached_ops; /* those, and shared operators: their change is computed once */
	Op *original_query_op; /* materializes the query as written into the stream table */

	List *permission_infos;      /* the privileges that the owner must have */
	const char *fallback_reason; /* the first construct that is recomputed, or NULL */
	Oid remote_owner;            /* the role it was compiled for, if it reads a foreign table */
	bool reads_clock;
	bool checks_relative_time; /* see sql/compiler/relative_time.h */
	bool reads_sources;        /* directly, because WAL does not show when its result changes */
	int64 signature;           /* differs between plans that cannot share state tables */

	Fingerprint fingerprint;
	Query *fingerprinted_query; /* NULL if the fingerprint is 0 */
	List *views;

	/* The relations that define the composite types which the stored operators may contain. */
	List *composite_relations;

	/* The cache of planned delta statements. */
	MemoryContext statement_context;
	List *statements;
	uint64 statement_generation;  /* incremented whenever the cache is reset */
	bool statements_are_stale;    /* reset the cache at the next delta refresh or rebuild */
	TransactionId transient_xmin; /* TransactionXmin of a plan that skipped a too-new index */

	/* Per-refresh state. The caller sets clock_has_advanced if now() counts as changed. */
	bool clock_has_advanced;
	bool has_recomputed; /* a delta refresh had to run a Recompute */
	BatchSnapshot snapshot;
	Observer *observer;
};

/*
 * Fills the operator lists of plan from the graph under root. original evaluates the query as
 * written, and must have the same rows as root.
 */
extern void assemble_plan(StreamPlan *plan, Op *root, Op *original);

/* Returns "differential", "partial" or "full": whether nothing, a part or all is recomputed. */
extern const char *get_plan_strategy(const StreamPlan *plan);

/*
 * Returns the largest input count of any Join. With only_changed, it counts only the inputs that
 * depend on a changed Scan.
 */
extern int get_max_join_width(StreamPlan *plan, bool only_changed);

/* Propagates the Scans' changes through plan, and sends the stream table's change to output. */
extern void apply_plan_delta(StreamPlan *plan, Sink *output);

/*
 * Rebuilds every stored operator from the Scans' tables, and sends the stream table's change to
 * output.
 */
extern void rebuild_plan_state(StreamPlan *plan, Sink *output);

/*
 * Recomputes only the stream table, from the query as written, and sends its change to output. The
 * plan's state tables become stale.
 */
extern void recompute_plan_result(StreamPlan *plan, Sink *output);

#endif
