/* The data that freshet.explain_stream_table collects, independent of the output format. */
#ifndef FRESHET_EXPLANATION_H
#define FRESHET_EXPLANATION_H

#include "commands/explain.h"

#include "sql/refresh/refresh.h"

/* The time and buffer usage of one operator in a profiled refresh, excluding its inputs. */
typedef struct ResourceUsage
{
	double duration_ms;
	int64 pages_hit;
	int64 pages_read;
} ResourceUsage;

/* The description of one operator of the plan. */
typedef struct NodeReport
{
	Op *op;
	char *subject;    /* a scan's source and columns, or the stream table */
	List *terms;      /* of a join: for each delta term, the order in which it probes the inputs */
	List *statements; /* its delta SQL */

	char *state; /* the name of its state table, or NULL if none exists */
	int64 state_rows;
	int64 state_bytes;

	ResourceUsage usage;
	List *executions; /* the EXPLAIN ANALYZE output of each statement that ran */
} NodeReport;

typedef struct Explanation
{
	StreamTable *table;
	char *name;
	NodeReport *nodes; /* indexed by Op.number; nodes[1] is the stream table */
	int node_count;
	const char *complexity;
	List *violations; /* a description of each exceeded threshold */
	List *suggestions;

	/* These are set by analyze_refresh. */
	const char *analyzed_input; /* describes what the refresh processed; NULL without analysis */
	Refresh refresh;
	List *misestimates;
} Explanation;

/*
 * describe.c. Numbers the operators, and sets the fields up to `suggestions`. `is_bound` is true if
 * the plan is bound to its inputs and state tables.
 */
extern void describe_plan(Explanation *explanation, bool is_bound);

/*
 * analyze.c. Profiles a refresh under `snapshot`, and records its resource usage and its
 * statements' EXPLAIN output in `format`. The caller must roll back what it writes.
 */
extern void analyze_refresh(Explanation *explanation, ExplainFormat format, BatchSnapshot snapshot);

/*
 * formats.c. Returns a new ExplainState with an open group. In JSON that is one object, without the
 * array that EXPLAIN puts around it.
 */
extern ExplainState *begin_explanation(ExplainFormat format);
/* Closes the group of begin_explanation, and returns the output without surrounding newlines. */
extern char *end_explanation(ExplainState *state);
/* Returns `explanation` as text or JSON, according to `format`. */
extern char *format_explain_properties(const Explanation *explanation, ExplainFormat format);
/* Returns the plan of `explanation` as a Mermaid flowchart. */
extern char *format_mermaid_diagram(const Explanation *explanation);

#endif
