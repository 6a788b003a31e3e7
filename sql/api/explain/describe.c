/*
 * Describes a compiled plan: each operator's state and SQL, the complexity, and tuning suggestions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "sql/api/explain/explanation.h"
#include "sql/operators/join.h"
#include "sql/operators/plan.h"
#include "sql/refresh/thresholds.h"
#include "sql/sources/in_place/eligibility.h"
#include "sql/storage/relation_size.h"
#include "sql/util/settings.h"
#include "sql/util/trees.h"

/* The rows that a refresh reads for one changed row, in ascending order of cost. */
typedef enum ReadScope
{
	SCOPE_ROW,
	SCOPE_MATCHES,
	SCOPE_AFFECTED,
	SCOPE_GROUP,
	SCOPE_RANGE,
	SCOPE_WHOLE_INPUT,
	SCOPE_ALL_INPUTS
} ReadScope;

static const char *const complexities[] = {
	[SCOPE_ROW] = "O(change)",
	[SCOPE_MATCHES] = "O(change * matching rows)",
	[SCOPE_AFFECTED] = "O(change * dependent rows)",
	[SCOPE_GROUP] = "O(change * rows of a changed group)",
	[SCOPE_RANGE] = "O(change * rows in a range)",
	[SCOPE_WHOLE_INPUT] = "O(change * rows of an input)",
	[SCOPE_ALL_INPUTS] = "O(rows of its inputs)",
};

/* Appends a copy of `suggestion` to explanation->suggestions, unless it is already there. */
static void
add_suggestion(Explanation *explanation, const char *suggestion)
{
	explanation->suggestions =
		list_append_unique(explanation->suggestions, makeString(pstrdup(suggestion)));
}

/* Numbers `op` and its inputs in preorder, each once, and stores them in explanation->nodes. */
static void
number_operators(Explanation *explanation, Op *op)
{
	check_stack_depth();
	if (op->number != 0)
		return;
	op->number = ++explanation->node_count;
	explanation->nodes[op->number].op = op;
	foreach_ptr(Op, input, op->inputs)
		number_operators(explanation, input);
}

static char *
get_qualified_name(Oid table)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)),
	                                  get_rel_name(table));
}

/* Returns the source and columns of `scan`, as "schema.table (column, ...)". */
static char *
describe_scan(const ScanOp *scan)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s (", get_qualified_name(scan->source));
	foreach_int(attnum, scan->attnums)
		appendStringInfo(&text, "%s%s", foreach_current_index(attnum) > 0 ? ", " : "",
		                 quote_identifier(get_attname(scan->source, (AttrNumber) attnum, false)));
	appendStringInfoChar(&text, ')');
	return text.data;
}

/* Returns how much of `input` is read by one execution of `probe`. */
static ReadScope
get_probe_scope(const Probe *probe, const Op *input)
{
	if (probe->is_unique || is_single_row(input))
		return SCOPE_ROW;
	if (probe->columns == NIL)
		return SCOPE_WHOLE_INPUT;
	return probe->is_range ? SCOPE_RANGE : SCOPE_MATCHES;
}

/*
 * Sets node->terms to the probe order of each delta term, and returns the widest scope of a probe.
 * Adds a suggestion if a probe reads a whole input.
 */
static ReadScope
describe_join(Explanation *explanation, NodeReport *node)
{
	static const char *const scope_labels[] = {[SCOPE_ROW] = "one row of",
	                                           [SCOPE_MATCHES] = "the matching rows of",
	                                           [SCOPE_RANGE] = "a range of",
	                                           [SCOPE_WHOLE_INPUT] = "all of"};
	const List *inputs = node->op->inputs;
	ReadScope scope = SCOPE_ROW;

	foreach_ptr(Op, changed_input, list_length(inputs) > 1 ? inputs : NIL)
	{
		char *term = psprintf("a changed row of node %d reads", changed_input->number);

		foreach_ptr(Probe, probe,
		            get_join_order((JoinOp *) node->op, foreach_current_index(changed_input) + 1))
		{
			const Op *input = list_nth(inputs, probe->input - 1);
			ReadScope probe_scope = get_probe_scope(probe, input);

			term =
				psprintf("%s%s %s node %d", term, foreach_current_index(probe) > 0 ? ", then" : "",
			             scope_labels[probe_scope], input->number);
			scope = Max(scope, probe_scope);
		}
		node->terms = lappend(node->terms, term);
	}
	if (scope == SCOPE_WHOLE_INPUT)
		add_suggestion(
			explanation,
			psprintf(
				"Node %d reads all of an input for one changed row. If that input is large, "
				"join it by an equality or by an operator that GiST or GIN serves, or give the table a schedule.",
				node->op->number));
	return scope;
}

/* Returns the scope of the Rescan `op`. Adds a suggestion if it reads its whole input. */
static ReadScope
describe_rescan(Explanation *explanation, const Op *op)
{
	if (get_rescan_scope(op) != READS_ALL)
		return get_rescan_scope(op) == READS_GROUP ? SCOPE_GROUP : SCOPE_ROW;
	add_suggestion(explanation,
	               psprintf("Node %d has no key, so each change reads its whole input. Add a "
	                        "PARTITION BY or GROUP BY, or give the table a schedule.",
	                        op->number));
	return SCOPE_ALL_INPUTS;
}

/*
 * TreeWalker. Turns a named tuplestore reference into a CTE reference, because pg_get_querydef
 * cannot deparse the former and prints only the name of the latter.
 */
static void
convert_tuplestore_to_cte(Node *node, int depth, void *unused)
{
	RangeTblEntry *entry = (RangeTblEntry *) node;

	if (!IsA(node, RangeTblEntry) || entry->rtekind != RTE_NAMEDTUPLESTORE)
		return;
	entry->rtekind = RTE_CTE;
	entry->ctename = entry->enrname;
}

/* Sets node->statements to the deparsed delta SQL of the node's operator. */
static void
describe_statements(NodeReport *node)
{
	foreach_ptr(Query, query,
	            node->op->rule->list_statements ? node->op->rule->list_statements(node->op) : NIL)
	{
		Query *copy = copyObject(query);

		walk_tree(copy, convert_tuplestore_to_cte, NULL);
		node->statements = lappend(node->statements, pg_get_querydef(copy, true));
	}
}

/* Sets the name, estimated row count and size of the node's state table, if it has one. */
static void
describe_state(NodeReport *node)
{
	Oid table = node->op->table;

	if (is_read_in_place(node->op))
	{
		node->state = "none, read in place";
		node->state_rows = (int64) estimate_stored_rows(node->op);
	}
	if (!OidIsValid(table) || is_read_in_place(node->op))
		return;
	node->state = get_qualified_name(table);
	node->state_rows = (int64) estimate_row_count(table);
	node->state_bytes =
		DatumGetInt64(DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(table)));
}

/* Fills in `node`, and returns the scope of its operator. */
static ReadScope
describe_node(Explanation *explanation, NodeReport *node)
{
	const Rule *rule = node->op->rule;

	describe_state(node);
	describe_statements(node);
	if (rule == &scan_rule)
		node->subject = describe_scan((ScanOp *) node->op);
	else if (rule == &join_rule)
		return describe_join(explanation, node);
	else if (rule == &rescan_rule)
		return describe_rescan(explanation, node->op);
	else if (rule == &window_rule || rule == &recursive_union_rule)
		return SCOPE_AFFECTED;
	else if (!has_delta_rule(node->op) &&
	         (node->op->inputs != NIL || node->op->plan->reads_sources))
		return SCOPE_ALL_INPUTS;
	return SCOPE_ROW;
}

/* Adds a description and a suggestion for each threshold that the table exceeds. */
static void
describe_violations(Explanation *explanation)
{
	StreamTable *table = explanation->table;
	int join_width = get_max_join_width(table->plan, false);

	table->state.violations[DEEP_JOIN] = join_width > settings.deep_join_threshold ? join_width : 0;
	for (Threshold threshold = 0; threshold < THRESHOLD_COUNT; threshold++)
		if (table->state.violations[threshold] != 0)
		{
			explanation->violations =
				lappend(explanation->violations,
			            describe_violation(threshold, table->state.violations[threshold]));
			add_suggestion(explanation, get_threshold_hint(threshold));
		}
}

/* Adds a suggestion if the query is recomputed, because of refresh_mode or a fallback_reason. */
static void
add_fallback_suggestion(Explanation *explanation)
{
	const StreamTable *table = explanation->table;

	if (table->definition.mode == MODE_FULL)
		add_suggestion(explanation,
		               "Set refresh_mode to 'auto' to use delta rules where they exist.");
	else if (table->plan->fallback_reason != NULL)
		add_suggestion(
			explanation,
			psprintf("The query is recomputed for %s. Move the rest of the query to a separate "
		             "stream table, or increase the schedule interval.",
		             table->plan->fallback_reason));
}

/* Adds a suggestion for each scan whose mirror a user can make unnecessary. */
static void
add_mirror_suggestions(Explanation *explanation)
{
	const StreamTable *table = explanation->table;

	foreach_ptr(ScanOp, scan,
	            table->definition.source_access == ACCESS_AUTO ? table->plan->scans : NIL)
	{
		MirrorReason reason =
			scan->reads_stream_table ? (MirrorReason){0} : find_mirror_reason(scan);

		if (reason.hint != NULL)
			add_suggestion(explanation, describe_mirror_reason(scan, reason));
	}
}

void
describe_plan(Explanation *explanation, bool is_bound)
{
	StreamPlan *plan = explanation->table->plan;
	ReadScope scope = SCOPE_ROW;

	foreach_ptr(Op, scan, is_bound ? NIL : plan->scans)
		scan->table_columns = make_index_range(scan->tupdesc->natts);
	((Op *) llast(plan->stored))->table = explanation->table->relid;
	explanation->name = get_qualified_name(explanation->table->relid);
	explanation->nodes = palloc0((list_length(plan->operators) + 1) * sizeof(NodeReport));
	number_operators(explanation, llast(plan->stored));

	for (int number = 1; number <= explanation->node_count; number++)
	{
		ReadScope node_scope = describe_node(explanation, &explanation->nodes[number]);

		scope = Max(scope, node_scope);
	}
	explanation->nodes[1].subject = explanation->name;
	explanation->complexity = complexities[scope];
	add_fallback_suggestion(explanation);
	add_mirror_suggestions(explanation);
	describe_violations(explanation);
}
