/* Formats an Explanation as text or JSON, with the server's EXPLAIN functions, or as Mermaid. */
#include "postgres.h"

#include "commands/explain.h"
#include "miscadmin.h"

#include "sql/api/explain/explanation.h"
#include "sql/operators/plan.h"

ExplainState *
begin_explanation(ExplainFormat format)
{
	ExplainState *state = NewExplainState();

	state->format = format;
	state->grouping_stack = list_make1_int(0);
	ExplainOpenGroup("", NULL, true, state);
	return state;
}

char *
end_explanation(ExplainState *state)
{
	ExplainCloseGroup("", NULL, true, state);
	return pchomp(state->str->data + strspn(state->str->data, "\n"));
}

/* Writes each line of `text` at the current indentation, with `bullet` before the first. */
static void
write_indented(ExplainState *out, const char *text, const char *bullet)
{
	for (const char *line = text, *end; line != NULL; line = end != NULL ? end + 1 : NULL)
	{
		end = strchr(line, '\n');
		appendStringInfoSpaces(out->str, 2 * out->indent);
		appendStringInfoString(out->str, line == text ? bullet : "  ");
		appendBinaryStringInfo(out->str, line, (int) (end != NULL ? end - line : strlen(line)));
		appendStringInfoChar(out->str, '\n');
	}
}

/* Writes `texts` under `label`: as a JSON array, or as a bulleted list unless it is empty. */
static void
write_list(ExplainState *out, const char *label, List *texts)
{
	if (out->format == EXPLAIN_FORMAT_JSON)
		ExplainPropertyList(label, texts, out);
	else if (texts != NIL)
	{
		write_indented(out, psprintf("%s:", label), "");
		foreach_ptr(char, text, texts)
			write_indented(out, text, "- ");
	}
}

/* Writes `executions`, a list of EXPLAIN outputs that are already in out->format. */
static void
write_executions(ExplainState *out, List *executions)
{
	if (out->format == EXPLAIN_FORMAT_TEXT)
	{
		write_list(out, "Executions", executions);
		return;
	}
	ExplainOpenGroup("", "Executions", false, out);
	foreach_ptr(char, json, executions)
		appendStringInfo(out->str, "%s\n%s", foreach_current_index(json) > 0 ? "," : "", json);
	ExplainCloseGroup("", "Executions", false, out);
}

/* Returns "node <number>: <rule>", followed by node->subject if it is set. */
static char *
format_node_title(const NodeReport *node)
{
	return psprintf("node %d: %s%s%s", node->op->number, node->op->rule->name,
	                node->subject ? " " : "", node->subject ? node->subject : "");
}

/* Writes the node's method, join terms and state table, and its usage if it was profiled. */
static void
write_node_properties(ExplainState *out, const Explanation *explanation, const NodeReport *node)
{
	ExplainPropertyText("Method", node->op->rule->summary, out);
	write_list(out, "Terms", node->terms);
	if (node->state != NULL)
	{
		ExplainPropertyText("State", node->state, out);
		ExplainPropertyInteger("State Rows", NULL, node->state_rows, out);
		ExplainPropertyInteger("State Size", "bytes", node->state_bytes, out);
	}
	else if (node->op->rule->is_stored)
		ExplainPropertyText("State", "not built yet", out);
	if (explanation->analyzed_input != NULL && node->usage.duration_ms != 0)
	{
		ExplainPropertyFloat("Time", "ms", node->usage.duration_ms, 3, out);
		ExplainPropertyInteger("Pages", NULL, node->usage.pages_hit + node->usage.pages_read, out);
	}
}

/*
 * Writes `node` and its inputs recursively. An operator with several readers is written in full
 * only under the first, which *last_written_number detects because nodes are numbered in preorder.
 */
static void
write_node(ExplainState *out, const Explanation *explanation, const NodeReport *node,
           int *last_written_number)
{
	bool is_new = node->op->number > *last_written_number;

	check_stack_depth();
	*last_written_number = Max(*last_written_number, node->op->number);
	ExplainOpenGroup("", node->op->number == 1 ? "Plan" : NULL, true, out);
	if (out->format == EXPLAIN_FORMAT_TEXT)
		write_indented(out, psprintf("%s%s", format_node_title(node), is_new ? "" : ", as above"),
		               "-> ");
	else
	{
		ExplainPropertyInteger("Node", NULL, node->op->number, out);
		ExplainPropertyText("Rule", node->op->rule->name, out);
		if (node->subject != NULL)
			ExplainPropertyText("Relation", node->subject, out);
	}
	out->indent += out->format == EXPLAIN_FORMAT_TEXT ? 2 : 0;
	if (is_new)
	{
		write_node_properties(out, explanation, node);
		ExplainOpenGroup("", "Inputs", false, out);
		foreach_ptr(Op, input, node->op->inputs)
			write_node(out, explanation, &explanation->nodes[input->number], last_written_number);
		ExplainCloseGroup("", "Inputs", false, out);
	}
	out->indent -= out->format == EXPLAIN_FORMAT_TEXT ? 2 : 0;
	ExplainCloseGroup("", NULL, true, out);
}

/* Writes each node's delta SQL and, after a profiled refresh, its EXPLAIN output. */
static void
write_statements(ExplainState *out, const Explanation *explanation)
{
	ExplainOpenGroup("", "Statements", false, out);
	for (int number = 1; number <= explanation->node_count; number++)
	{
		const NodeReport *node = &explanation->nodes[number];

		if (node->statements == NIL && node->executions == NIL)
			continue;
		ExplainOpenGroup("", NULL, true, out);
		if (out->format == EXPLAIN_FORMAT_TEXT)
			appendStringInfoChar(out->str, '\n');
		ExplainPropertyInteger("Node", NULL, number, out);
		write_list(out, "Delta SQL", node->statements);
		if (explanation->analyzed_input != NULL)
			write_executions(out, node->executions);
		ExplainCloseGroup("", NULL, true, out);
	}
	ExplainCloseGroup("", "Statements", false, out);
}

/* Writes the totals, the slowest node and the misestimates of the profiled refresh. */
static void
write_analysis(ExplainState *out, const Explanation *explanation)
{
	const NodeReport *slowest = &explanation->nodes[1];
	int64 pages_hit = 0, pages_read = 0;

	for (int number = 1; number <= explanation->node_count; number++)
	{
		const NodeReport *node = &explanation->nodes[number];

		slowest = node->usage.duration_ms > slowest->usage.duration_ms ? node : slowest;
		pages_hit += node->usage.pages_hit;
		pages_read += node->usage.pages_read;
	}
	ExplainPropertyText("Analyzed", explanation->analyzed_input, out);
	ExplainPropertyInteger("Rows In", NULL, explanation->refresh.rows_in, out);
	ExplainPropertyInteger("Rows Out", NULL, explanation->refresh.rows_out, out);
	ExplainPropertyFloat("Refresh Time", "ms", explanation->refresh.duration_ms, 3, out);
	ExplainPropertyText(
		"Slowest Node",
		psprintf("%s, %.3f ms", format_node_title(slowest), slowest->usage.duration_ms), out);
	ExplainPropertyInteger("Pages Hit", NULL, pages_hit, out);
	ExplainPropertyInteger("Pages Read", NULL, pages_read, out);
	write_list(out, "Row Estimates 10x Off", explanation->misestimates);
}

char *
format_explain_properties(const Explanation *explanation, ExplainFormat format)
{
	const StreamTable *table = explanation->table;
	ExplainState *out = begin_explanation(format);
	List *suggestions = NIL;

	foreach_ptr(String, suggestion, explanation->suggestions)
		suggestions = lappend(suggestions, strVal(suggestion));
	ExplainPropertyText("Stream Table", explanation->name, out);
	ExplainPropertyText("Strategy", get_plan_strategy(table->plan), out);
	if (table->plan->fallback_reason != NULL)
		ExplainPropertyText("Fallback Reason", table->plan->fallback_reason, out);
	ExplainPropertyText("Complexity", explanation->complexity, out);
	ExplainPropertyText("Lane", table->state.in_main_lane ? "main" : "pool", out);
	if (table->state.lane_reason != NULL)
		ExplainPropertyText("Lane Reason", table->state.lane_reason, out);
	write_list(out, "Thresholds Crossed", explanation->violations);
	write_list(out, "Suggestions", suggestions);
	if (explanation->analyzed_input != NULL)
		write_analysis(out, explanation);
	write_node(out, explanation, &explanation->nodes[1], &(int){0});
	write_statements(out, explanation);
	return end_explanation(out);
}

/*
 * Appends `prefix` and then the escaped `text`. Mermaid parses a label as HTML and Markdown, so
 * special characters are written as entity codes.
 */
static void
write_label_line(StringInfo out, const char *prefix, const char *text)
{
	appendStringInfoString(out, prefix);
	for (; *text != '\0'; text++)
		if (IS_HIGHBIT_SET(*text) || isalnum((unsigned char) *text) || strchr(" _.,:()", *text))
			appendStringInfoChar(out, *text);
		else
			appendStringInfo(out, "#%d;", *text);
}

char *
format_mermaid_diagram(const Explanation *explanation)
{
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoString(&out, "flowchart BT");
	for (int number = 1; number <= explanation->node_count; number++)
	{
		const NodeReport *node = &explanation->nodes[number];
		bool is_stored = node->op->rule->is_stored;

		write_label_line(&out, psprintf("\n  n%d%s\"", number, is_stored ? "[(" : "["),
		                 format_node_title(node));
		if (node->state != NULL)
			write_label_line(&out, "<br/>",
			                 psprintf(INT64_FORMAT " rows, " INT64_FORMAT " kB", node->state_rows,
			                          node->state_bytes / 1024));
		if (explanation->analyzed_input != NULL)
			write_label_line(&out, "<br/>", psprintf("%.3f ms", node->usage.duration_ms));
		appendStringInfoString(&out, is_stored ? "\")]" : "\"]");
		foreach_ptr(Op, input, node->op->inputs)
			appendStringInfo(&out, "\n  n%d --> n%d", input->number, number);
	}
	return out.data;
}
