#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/formatting.h"
#include "utils/memutils.h"

#include "sql/compiler/compiler.h"
#include "sql/compiler/definition_rule.h"
#include "sql/compiler/fingerprint_check.h"
#include "sql/refresh/read_offsets.h"
#include "sql/refresh/table_plan.h"
#include "sql/storage/private_table.h"
#include "sql/storage/write_guard.h"
#include "sql/util/subtransaction.h"

/* Raises an error if a foreign key or a subscription conflicts with refreshing `relid`. */
static void
check_table_conflict(Oid relid)
{
	const char *reason = get_text_column(
		linitial(query_catalog("SELECT freshet.get_table_conflict($1)", make_oid_arg(relid))), 0);

	if (reason != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("%s", reason));
}

/* SubtransactionCallback. Compiles the stored query of a StreamTable as its owner. */
static void
compile_stored_query(void *argument)
{
	StreamTable *table = argument;
	Query *query;
	SavedUserContext saved_user;
	MemoryContext old_context;
	StreamPlan *plan;

	limit_lock_waits();
	LockRelationOid(table->relid, AccessShareLock);
	query = get_stored_query(table->relid);
	if (query == NULL)
		report_redefinition(table->relid);
	saved_user = switch_to_table_owner(table);
	old_context = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "freshet plan", ALLOCSET_SMALL_SIZES));
	plan = compile_plan_tree(
		query, (CompileOptions){.always_recompute = table->definition.mode == MODE_FULL,
	                            .always_mirror = table->definition.source_access == ACCESS_MIRROR,
	                            .has_schedule = !is_continuous_table(table)});
	MemoryContextSwitchTo(old_context);
	restore_user(saved_user);
	check_write_guard(table->relid);
	check_table_conflict(table->relid);
	MemoryContextSetParent(plan->context, table->context);
	table->plan = plan;
}

ErrorData *
compile_table_plan(StreamTable *table)
{
	free_table_plan(table);
	return run_rolled_back_subtransaction(compile_stored_query, table);
}

void
free_table_plan(StreamTable *table)
{
	if (table->plan != NULL)
		MemoryContextDelete(table->plan->context);
	table->plan = NULL;
	table->has_assigned_inputs = false;
}

bool
is_plan_obsolete(StreamPlan *plan)
{
	return has_query_changed(&plan->fingerprint, plan->fingerprinted_query, plan->views);
}

/* Points `op` to `columns` of table `relid`. Any difference invalidates the cached statements. */
static void
bind_operator(Op *op, Oid relid, const List *columns)
{
	MemoryContext old_context;

	if (op->table == relid && equal(op->table_columns, columns))
		return;
	old_context = MemoryContextSwitchTo(op->plan->context);
	op->table = relid;
	op->table_columns = list_copy(columns);
	op->plan->statements_are_stale = true;
	MemoryContextSwitchTo(old_context);
}

/* Points `scan` to `input`, and to its source's tables if it reads those in place. */
static void
bind_scan(ScanOp *scan, const Input *input, const List *columns)
{
	List *tables = input->methods->list_source_tables != NULL
	                   ? input->methods->list_source_tables(input)
	                   : NIL;
	MemoryContext old_context;

	bind_operator(&scan->op, input->relid, columns);
	if (equal(scan->source_tables, tables))
		return;
	old_context = MemoryContextSwitchTo(scan->op.plan->context);
	list_free(scan->source_tables);
	scan->source_tables = list_copy(tables);
	scan->invalidation_count++;
	scan->op.plan->statements_are_stale = true;
	MemoryContextSwitchTo(old_context);
}

void
bind_plan(StreamTable *table, const List *inputs)
{
	StreamPlan *plan = table->plan;

	if (list_length(inputs) != list_length(plan->scans))
		report_redefinition(table->relid);
	foreach_ptr(ScanOp, scan, plan->scans)
	{
		const Input *input = find_input(list_nth_oid(inputs, foreach_current_index(scan)));
		List *columns = input != NULL ? map_input_columns(input, scan) : NIL;

		if (input == NULL || list_member_int(columns, -1))
			report_redefinition(table->relid);
		else
			bind_scan(scan, input, columns);
	}
	foreach_oid(relid, has_matching_signature(table) ? table->state.state_tables : NIL)
	{
		Op *op = list_nth(plan->stored, foreach_current_index(relid));

		bind_operator(op, relid, op->table_columns);
	}
	((Op *) llast(plan->stored))->table = table->relid;
}

/* SubtransactionCallback. Creates a private table for each stored operator of a StreamTable. */
static void
create_state_tables(void *argument)
{
	StreamTable *table = argument;

	foreach_ptr(Op, op, table->plan->stored)
		if (op != llast(table->plan->stored))
			op->table = create_private_table(table->relid,
			                                 asc_tolower(op->rule->name, strlen(op->rule->name)),
			                                 op->table_tupdesc, true);
}

/* The next cleanup drops the previous state tables. */
ErrorData *
prepare_state_tables(StreamTable *table)
{
	TableState *state = &table->state;
	List *relids = NIL;
	ErrorData *error;

	if (has_matching_signature(table))
		return NULL;
	error = run_in_subtransaction(create_state_tables, table);
	if (error != NULL)
		return error;
	foreach_ptr(Op, op, table->plan->stored)
		relids = lappend_oid(relids, op->table);
	set_state_list(table, &state->state_tables, list_delete_last(relids));
	advance_read_offsets(table, NIL);
	state->signature = table->plan->signature;
	state->is_built = false;
	table->plan->statements_are_stale = true;
	return NULL;
}
