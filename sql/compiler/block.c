/* Builds join blocks and compiles them to Join operators. See block.h. */
#include "postgres.h"

#include "miscadmin.h"

#include "sql/compiler/block.h"
#include "sql/operators/lookup.h"

JoinBlock *
create_block(JoinBlock *outer)
{
	JoinBlock *block = palloc0(sizeof(JoinBlock));

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	block->compiler = outer->compiler;
	block->outer = outer;
	return block;
}

JoinBlock *
copy_block(const JoinBlock *block, JoinBlock *outer)
{
	JoinBlock *copy = create_block(outer);

	merge_block(copy, block);
	return copy;
}

void
merge_block(JoinBlock *block, const JoinBlock *inner)
{
	block->inputs = list_concat(block->inputs, inner->inputs);
	block->conditions = list_concat(block->conditions, inner->conditions);
	if (inner->order != NIL)
		block->order = inner->order;
}

static BlockInput *
make_block_input(Op *op, List *vars, int outer_var_count)
{
	BlockInput *input = palloc(sizeof(BlockInput));

	*input = (BlockInput){op, vars, outer_var_count};
	return input;
}

/* Returns Vars with a new varno for the columns of `op`, from 0-based index `first_column` on. */
static List *
allocate_vars(Compiler *compiler, const Op *op, int first_column)
{
	return list_copy_tail(make_tupdesc_vars(op->tupdesc, ++compiler->last_varno), first_column);
}

List *
add_input(JoinBlock *block, Op *op, List *outer_vars)
{
	List *local_vars = allocate_vars(block->compiler, op, list_length(outer_vars));

	block->inputs =
		lappend(block->inputs, make_block_input(op, list_concat_copy(outer_vars, local_vars),
	                                            list_length(outer_vars)));
	return local_vars;
}

List *
reset_block_to_op(JoinBlock *block, Op *op, List *outer_vars)
{
	*block = (JoinBlock){.compiler = block->compiler, .outer = block->outer};
	return add_input(block, op, outer_vars);
}

/* Returns the distinct Vars of the block's inputs, including outer references. */
static List *
collect_input_vars(const JoinBlock *block)
{
	List *vars = NIL;

	foreach_ptr(BlockInput, input, block->inputs)
		vars = list_concat_unique(vars, input->vars);
	return vars;
}

/* Returns the Vars of the block's inputs, excluding outer references. */
static List *
collect_local_vars(const JoinBlock *block)
{
	List *vars = NIL;

	foreach_ptr(BlockInput, input, block->inputs)
		vars = list_concat(vars, list_copy_tail(input->vars, input->outer_var_count));
	return vars;
}

List *
collect_outer_vars(const JoinBlock *block, void *expressions)
{
	return list_difference(
		list_concat_unique(collect_vars(list_make2(block->conditions, expressions)),
	                       collect_input_vars(block)),
		collect_local_vars(block));
}

bool
is_one_row(const JoinBlock *block)
{
	foreach_ptr(BlockInput, input, block->inputs)
		if (!input->is_one_row)
			return false;
	return block->conditions == NIL;
}

/*
 * Returns a new block with the first input of `block` that has all of `vars`, and the conditions on
 * that input alone. If there is no such input, returns a copy of `block`.
 */
static JoinBlock *
find_covering_block(const JoinBlock *block, List *vars)
{
	JoinBlock *covering = create_block(block->outer);

	foreach_ptr(BlockInput, input, block->inputs)
		if (list_difference(vars, input->vars) == NIL && !is_lookup(input->op))
		{
			covering->inputs = list_make1(input);
			foreach_ptr(Node, condition, block->conditions)
				if (list_difference(collect_vars(condition), input->vars) == NIL)
					covering->conditions = lappend(covering->conditions, condition);
			return covering;
		}
	return copy_block(block, block->outer);
}

Op *
get_outer_domain(const JoinBlock *block, List *outer_vars)
{
	JoinBlock *outer_block = block->outer;
	Op *domain;

	if (list_intersection(outer_vars, collect_input_vars(outer_block)) == NIL &&
	    outer_block->outer->outer != NULL)
		return get_outer_domain(outer_block, outer_vars);
	foreach_ptr(BlockInput, cached, outer_block->domains)
		if (equal(cached->vars, outer_vars))
			return cached->op;
	domain = make_aggregate(
		list_make1(compile_block(find_covering_block(outer_block, outer_vars), outer_vars)),
		list_image_equalities(outer_vars), NIL);
	outer_block->domains = lappend(outer_block->domains, make_block_input(domain, outer_vars, 0));
	return domain;
}

Op *
compile_block(const JoinBlock *block, List *outputs)
{
	JoinBlock *join = copy_block(block, block->outer);
	List *operators = NIL, *image_equalities = NIL;
	List *block_vars = NIL, *join_columns = NIL;
	List *missing_vars;

	join->conditions = lower_clock_expressions(join, join->conditions);
	outputs = lower_clock_expressions(join, outputs);
	missing_vars = list_difference(collect_vars(list_make2(join->conditions, outputs)),
	                               collect_input_vars(join));
	if (missing_vars != NIL)
		add_input(join, get_outer_domain(block, missing_vars), missing_vars);
	store_unreachable_lookups(join, outputs);

	foreach_ptr(BlockInput, input, join->inputs)
	{
		operators = lappend(operators, input->op);
		foreach_ptr(Var, column, make_tupdesc_vars(input->op->tupdesc, list_length(operators)))
		{
			Var *block_var = list_nth(input->vars, foreach_current_index(column));
			int earlier_index = find_equal_index(block_vars, block_var);

			if (earlier_index >= 0)
				image_equalities =
					lappend(image_equalities,
				            make_image_equality(list_nth(join_columns, earlier_index), column));
			block_vars = lappend(block_vars, block_var);
			join_columns = lappend(join_columns, column);
		}
	}
	return make_join(
		operators,
		list_concat(image_equalities, rename_vars(join->conditions, block_vars, join_columns)),
		rename_vars(outputs, block_vars, join_columns));
}

List *
add_materialized_block(JoinBlock *block, const JoinBlock *inner, List *outputs)
{
	List *outer_vars = collect_outer_vars(inner, outputs);

	return add_input(
		block, ensure_materialized_op(compile_block(inner, list_concat_copy(outer_vars, outputs))),
		outer_vars);
}

List *
add_project_set(JoinBlock *block, Query *query)
{
	List *query_list = lower_clock_expressions(block, list_make1(query));
	JoinBlock *covering = find_covering_block(block, collect_vars(query_list));
	List *outer_vars = collect_outer_vars(covering, query_list);
	List *passed_vars = list_concat_copy(
		outer_vars, list_difference(collect_local_vars(covering), list_lookup_keys(covering)));
	Op *input_op = compile_block(covering, passed_vars);
	Op *op = make_project_set(
		input_op,
		linitial(rename_vars(query_list, passed_vars, make_tupdesc_vars(input_op->tupdesc, 1))));
	List *added_vars = allocate_vars(block->compiler, op, list_length(passed_vars));

	block->inputs = lappend(
		list_difference_ptr(block->inputs, covering->inputs),
		make_block_input(op, list_concat_copy(passed_vars, added_vars), list_length(outer_vars)));
	block->conditions = list_difference_ptr(block->conditions, covering->conditions);
	return added_vars;
}
