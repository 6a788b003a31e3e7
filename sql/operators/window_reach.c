/* Determines how far a window function reads on each side of its row. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "sql/operators/window.h"

/* Returns `expression` as a constant, or NULL if it is not one or is the null value. */
static const Const *
evaluate_offset(Node *expression)
{
	const Const *offset = (Const *) eval_const_expressions(NULL, expression);

	return IsA(offset, Const) && !offset->constisnull ? offset : NULL;
}

/* Returns -1 for lag, 1 for lead, and 0 for a function that reads its frame. */
static int
get_offset_direction(Oid function)
{
	switch (function)
	{
		case F_LAG_ANYELEMENT:
		case F_LAG_ANYELEMENT_INT4:
		case F_LAG_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE:
			return -1;
		case F_LEAD_ANYELEMENT:
		case F_LEAD_ANYELEMENT_INT4:
		case F_LEAD_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE:
			return 1;
		default:
			return 0;
	}
}

static bool
extend_by_row_offset(WindowReach *reach, const WindowFunc *function)
{
	const Const *offset =
		list_length(function->args) > 1 ? evaluate_offset(lsecond(function->args)) : NULL;
	int64 distance = (int64) get_offset_direction(function->winfnoid) *
	                 (offset != NULL ? DatumGetInt32(offset->constvalue) : 1);

	reach->preceding.row_count = Max(reach->preceding.row_count, -distance);
	reach->following.row_count = Max(reach->following.row_count, distance);
	return offset != NULL || list_length(function->args) == 1;
}

/* Adding months or days is not monotonic, so an earlier row's frame can end after a later row's. */
static bool
is_calendar_interval(const Const *offset)
{
	return offset->consttype == INTERVALOID && (DatumGetIntervalP(offset->constvalue)->month != 0 ||
	                                            DatumGetIntervalP(offset->constvalue)->day != 0);
}

/* Extends `reach` by one bound of `frame`, whose offset is `expression`, or NULL for CURRENT ROW.
 */
static bool
extend_by_bound(WindowReach *reach, const WindowClause *frame, Node *expression, Oid in_range,
                bool is_following)
{
	Reach *side = is_following ? &reach->following : &reach->preceding;
	const Const *offset = expression != NULL ? evaluate_offset(expression) : NULL;
	RangeOffset *range;
	int64 *count;

	if (offset == NULL)
		return expression == NULL;
	if (!(frame->frameOptions & FRAMEOPTION_RANGE))
	{
		count = frame->frameOptions & FRAMEOPTION_ROWS ? &side->row_count : &side->group_count;
		*count = Max(*count, DatumGetInt64(offset->constvalue));
		return true;
	}
	range = palloc(sizeof(RangeOffset));
	*range = (RangeOffset){offset, in_range, frame->inRangeColl, frame->inRangeAsc};
	side->offsets = lappend(side->offsets, range);
	return !is_following || !is_calendar_interval(offset);
}

bool
extend_window_reach(WindowReach *reach, const BoundedCall *call)
{
	const WindowClause *frame = call->frame;
	Oid function = call->function->winfnoid;
	int options = frame->frameOptions;

	if (get_offset_direction(function) != 0)
		return extend_by_row_offset(reach, call->function);
	if ((options & (FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_UNBOUNDED_FOLLOWING)) ||
	    !(call->function->winagg || function == F_FIRST_VALUE || function == F_LAST_VALUE ||
	      function == F_NTH_VALUE))
		return false;
	if (!(options & FRAMEOPTION_ROWS))
	{
		reach->preceding.group_count = Max(reach->preceding.group_count, 0);
		reach->following.group_count = Max(reach->following.group_count, 0);
	}
	return extend_by_bound(reach, frame, frame->startOffset, frame->startInRangeFunc,
	                       (options & FRAMEOPTION_START_OFFSET_FOLLOWING) != 0) &&
	       extend_by_bound(reach, frame, frame->endOffset, frame->endInRangeFunc,
	                       (options & FRAMEOPTION_END_OFFSET_FOLLOWING) != 0);
}
