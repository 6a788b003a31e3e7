/*
 * A frame that starts at the partition's first row becomes a running state, whose step is the
 * aggregate's own transition function. So floats are rounded exactly as PostgreSQL rounds them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "sql/compiler/window_calls.h"
#include "sql/util/expressions.h"

#define FRAME_START_OPTIONS                                                                        \
	(FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_START_CURRENT_ROW |                       \
	 FRAMEOPTION_START_OFFSET)

/* Returns a Var for the state that add_state adds next, which has the type of `initial_value`. */
static Expr *
make_next_state_var(const WindowSpec *spec, const Const *initial_value)
{
	return (Expr *) makeVar(WINDOW_STATE_VARNO, (AttrNumber) (list_length(spec->states) + 1),
	                        initial_value->consttype, -1, initial_value->constcollid, 0);
}

/* Adds a state, and returns its Var. In `step`, that Var is the previous row's value. */
static Expr *
add_state(WindowSpec *spec, Const *initial_value, Expr *step)
{
	Expr *var = make_next_state_var(spec, initial_value);
	RunningState *state = palloc(sizeof(RunningState));

	*state = (RunningState){initial_value, step};
	spec->states = lappend(spec->states, state);
	return var;
}

static Expr *
make_increment(Expr *value)
{
	return make_function_call(F_INT8INC, list_make1(value));
}

/* Adds a count of the rows so far for which `condition` holds, which stops at `limit` if not NULL.
 */
static Expr *
add_counter(WindowSpec *spec, Expr *condition, Expr *limit)
{
	Const *zero = (Const *) make_int8_const(0);
	Expr *count = make_next_state_var(spec, zero);
	Expr *step = make_increment(count);

	if (limit != NULL)
		step = make_function_call(F_INT8SMALLER, list_make2(step, limit));
	return add_state(spec, zero, condition != NULL ? make_case_expr(condition, step, count) : step);
}

/* Adds a state that has `value` of the last row for which `condition` held, and NULL before that.
 */
static Expr *
add_latched_value(WindowSpec *spec, Expr *condition, Expr *value)
{
	Const *null = makeNullConst(exprType((Node *) value), -1, exprCollation((Node *) value));

	return add_state(spec, null, make_case_expr(condition, value, make_next_state_var(spec, null)));
}

/* Returns the rank function `function` as a state, or NULL for any other function. */
static Expr *
add_rank_state(WindowSpec *spec, Oid function)
{
	Expr *is_new_peer = (Expr *) makeVar(WINDOW_NEW_PEER_VARNO, 1, BOOLOID, -1, InvalidOid, 0);

	if (function == F_RANK_)
		return add_latched_value(spec, is_new_peer, make_increment(add_counter(spec, NULL, NULL)));
	if (function == F_ROW_NUMBER || function == F_DENSE_RANK_)
		return add_counter(spec, function == F_DENSE_RANK_ ? is_new_peer : NULL, NULL);
	return NULL;
}

/* Returns a Var for the result of `call` over `frame`, or NULL unless that is bounded. */
static Expr *
add_bounded_call(WindowSpec *spec, WindowFunc *call, WindowClause *frame)
{
	BoundedCall *bounded = palloc(sizeof(BoundedCall));

	*bounded = (BoundedCall){call, frame};
	if (!extend_window_reach(&EMPTY_WINDOW_REACH, bounded))
		return NULL;
	spec->calls = lappend(spec->calls, bounded);
	return (Expr *) makeVar(WINDOW_CALL_VARNO, (AttrNumber) list_length(spec->calls), call->wintype,
	                        -1, call->wincollid, 0);
}

/*
 * Returns `value` as of the last row of `frame`, which starts at the first row of the partition.
 * The result is NULL if the frame is empty. Returns NULL if that row is at no bounded distance.
 */
static Expr *
add_value_at_frame_end(WindowSpec *spec, Expr *value, const WindowClause *frame)
{
	WindowClause *end = copyObject((WindowClause *) frame);
	bool ends_before_row = (frame->frameOptions & FRAMEOPTION_END_OFFSET_PRECEDING) != 0;

	if (value == NULL || (ends_before_row && (frame->frameOptions & FRAMEOPTION_RANGE)))
		return NULL;
	if ((frame->frameOptions & FRAMEOPTION_ROWS) &&
	    (frame->frameOptions & FRAMEOPTION_END_CURRENT_ROW))
		return value;
	end->frameOptions =
		(frame->frameOptions & ~FRAME_START_OPTIONS) | FRAMEOPTION_NONDEFAULT |
		FRAMEOPTION_BETWEEN |
		(ends_before_row ? FRAMEOPTION_START_OFFSET_PRECEDING : FRAMEOPTION_START_CURRENT_ROW);
	end->startOffset = ends_before_row ? end->endOffset : NULL;
	return add_bounded_call(spec, make_window_call(F_LAST_VALUE, list_make1(value), 0), end);
}

/* Returns the nth value of the rows so far as a state, or NULL unless `n` is a positive constant.
 */
static Expr *
add_nth_value_state(WindowSpec *spec, Expr *value, Expr *n)
{
	int64 position = evaluate_integer_constant(n, 0);

	if (position < 1)
		return NULL;
	return add_latched_value(
		spec,
		make_function_call(F_INT8EQ, list_make2(add_counter(spec, NULL, make_int8_const(position)),
	                                            make_int8_const(position - 1))),
		value);
}

/* Returns a call of an aggregate's support function, with the collation of `call`. */
static Expr *
make_support_call(const WindowFunc *call, Oid function, Oid type, List *arguments)
{
	return (Expr *) makeFuncExpr(function, type, arguments,
	                             type_is_collatable(type) ? call->inputcollid : InvalidOid,
	                             call->inputcollid, COERCE_EXPLICIT_CALL);
}

/*
 * Returns the state of `transition` over the rows in `frame` that pass the filter of `call`, or
 * NULL if it has no bounded form. A strict function skips NULLs, and with no initial value starts
 * from the first argument.
 */
static Expr *
add_transition_state(WindowSpec *spec, const WindowFunc *call, const WindowClause *frame,
                     Oid transition, Const *initial_value, List *arguments)
{
	Expr *state = make_next_state_var(spec, initial_value);
	Expr *step = make_support_call(call, transition, initial_value->consttype,
	                               lcons(state, list_copy(arguments)));
	List *conditions = call->aggfilter != NULL ? list_make1(call->aggfilter) : NIL;

	foreach_ptr(Expr, argument, func_strict(transition) ? arguments : NIL)
		conditions = lappend(conditions, make_notclause(make_null_test(argument)));
	if (func_strict(transition) && initial_value->constisnull)
		step = make_coalesce_expr(step, linitial(arguments));
	state = add_value_at_frame_end(
		spec,
		add_state(spec, initial_value, make_case_expr(make_ands_explicit(conditions), step, state)),
		frame);
	return state != NULL ? make_coalesce_expr(state, initial_value) : NULL;
}

/* Returns sum or avg of bigint, numeric or interval, whose own states cannot be stored, or NULL. */
static Expr *
add_running_sum(WindowSpec *spec, const WindowFunc *call, const WindowClause *frame)
{
	Oid function = call->winfnoid;
	bool is_avg = function == F_AVG_INT8 || function == F_AVG_NUMERIC;
	List *arguments = call->args;
	Expr *sum, *count;

	if (!is_avg && function != F_SUM_INT8 && function != F_SUM_NUMERIC &&
	    function != F_SUM_INTERVAL)
		return NULL;
	if (function == F_SUM_INT8 || function == F_AVG_INT8)
		arguments = list_make1(make_function_call(F_NUMERIC_INT8, arguments));
	sum = add_transition_state(spec, call, frame,
	                           function == F_SUM_INTERVAL ? F_INTERVAL_PL : F_NUMERIC_ADD,
	                           makeNullConst(call->wintype, -1, InvalidOid), arguments);
	if (sum == NULL || !is_avg)
		return sum;
	count = add_transition_state(spec, call, frame, F_INT8INC_ANY, (Const *) make_int8_const(0),
	                             call->args);
	return make_function_call(
		F_NUMERIC_DIV, list_make2(sum, make_function_call(F_NUMERIC_INT8, list_make1(count))));
}

/* Returns the initial state, of `type`, of the aggregate whose pg_aggregate row is `tuple`. */
static Const *
read_initial_state(HeapTuple tuple, Oid type, Oid collation)
{
	Const *value = makeNullConst(type, -1, type_is_collatable(type) ? collation : InvalidOid);
	Datum literal =
		SysCacheGetAttr(AGGFNOID, tuple, Anum_pg_aggregate_agginitval, &value->constisnull);
	Oid input_function, io_parameter;

	getTypeInputInfo(type, &input_function, &io_parameter);
	if (!value->constisnull)
		value->constvalue =
			OidInputFunctionCall(input_function, TextDatumGetCString(literal), io_parameter, -1);
	return value;
}

/*
 * Returns the aggregate `call` over a frame from the partition's start, or NULL. The support
 * functions of other aggregates, and of those on ranges, may need an executor's aggregate context.
 */
static Expr *
add_running_aggregate(WindowSpec *spec, const WindowFunc *call, const WindowClause *frame)
{
	HeapTuple tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(call->winfnoid));
	Form_pg_aggregate aggregate = (Form_pg_aggregate) GETSTRUCT(tuple);
	Oid type = IsPolymorphicType(aggregate->aggtranstype) ? call->wintype : aggregate->aggtranstype;
	Expr *state;

	if (type == INTERNALOID)
		return add_running_sum(spec, call, frame);
	if (call->winfnoid >= FirstUnpinnedObjectId || type_is_range(type) ||
	    type_is_multirange(type) || get_typtype(type) == TYPTYPE_PSEUDO)
		return NULL;
	state = add_transition_state(spec, call, frame, aggregate->aggtransfn,
	                             read_initial_state(tuple, type, call->inputcollid), call->args);
	return state != NULL && OidIsValid(aggregate->aggfinalfn)
	           ? make_support_call(call, aggregate->aggfinalfn, call->wintype, list_make1(state))
	           : state;
}

Expr *
add_window_call(WindowSpec *spec, WindowFunc *call, WindowClause *frame)
{
	Expr *result = add_rank_state(spec, call->winfnoid);

	if (result == NULL)
		result = add_bounded_call(spec, call, frame);
	if (result != NULL || !(frame->frameOptions & FRAMEOPTION_START_UNBOUNDED_PRECEDING) ||
	    (frame->frameOptions & FRAMEOPTION_EXCLUSION))
		return result;
	if (call->winagg)
		return add_running_aggregate(spec, call, frame);
	if (call->winfnoid == F_LAST_VALUE)
		return add_value_at_frame_end(spec, linitial(call->args), frame);
	if (call->winfnoid != F_FIRST_VALUE && call->winfnoid != F_NTH_VALUE)
		return NULL;
	result = add_nth_value_state(spec, linitial(call->args),
	                             call->winfnoid == F_NTH_VALUE ? lsecond(call->args)
	                                                           : make_int8_const(1));
	/* Every frame that reaches the current row has the first one. */
	return call->winfnoid == F_FIRST_VALUE &&
	               !(frame->frameOptions & FRAMEOPTION_END_OFFSET_PRECEDING)
	           ? result
	           : add_value_at_frame_end(spec, result, frame);
}
