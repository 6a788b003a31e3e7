/*
 * Finds the join conditions that a GiST or GIN index serves, such as && on ranges or arrays, and
 * ST_Contains. The planner derives the index conditions itself.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "commands/defrem.h"
#include "utils/lsyscache.h"

#include "sql/operators/lookup.h"
#include "sql/util/trees.h"
#include "sql/util/types.h"

/*
 * Returns true if an index of operator class `class` may serve `condition` on its argument `side`.
 * A function's support function may turn it into an operator.
 */
static bool
is_served_by_class(const Node *condition, int side, Oid class)
{
	Oid operator;

	if (IsA(condition, FuncExpr))
		return OidIsValid(get_func_support(((const FuncExpr *) condition)->funcid));
	operator=((const OpExpr *) condition)->opno;
	return op_in_opfamily(side == 0 ? operator : get_commutator(operator), get_opclass_family(class));
}

/* Returns an access method whose default operator class for `column` serves `condition`, or 0. */
static Oid
find_access_method(const Node *condition, int side, const Var *column)
{
	static const Oid access_methods[] = {GIST_AM_OID, GIN_AM_OID};

	for (size_t i = 0; i < lengthof(access_methods); i++)
	{
		Oid class = GetDefaultOpClass(column->vartype, access_methods[i]);

		if (OidIsValid(class) && is_served_by_class(condition, side, class))
			return access_methods[i];
	}
	return InvalidOid;
}

/* Returns true if an element or a bound of a value of `type` could be too long for an index entry.
 */
static bool
has_unbounded_parts(Oid type)
{
	foreach_oid(part, list_component_types(type))
		if (part != type && get_typlen(part) < 0 && !type_is_range(part))
			return true;
	return false;
}

/* Returns a Probe for argument `side` of `condition`, and requires its index. Returns NULL if there
 * is none. */
static Probe *
make_operator_probe(List *inputs, const List *probes, Node *condition, List *arguments, int side)
{
	const Var *column = list_nth(arguments, side);
	Bitmapset *others = collect_varnos(list_delete_nth_cell(list_copy(arguments), side));
	Op *input = IsA(column, Var) ? list_nth(inputs, column->varno - 1) : NULL;
	IndexKey *index;
	Probe *probe;

	if (input == NULL || is_lookup(input) || is_single_row(input) || bms_is_empty(others) ||
	    bms_is_member(column->varno, others) || has_unbounded_parts(column->vartype))
		return NULL;
	foreach_ptr(Probe, other, probes)
		if (other->input == column->varno && bms_is_subset(other->required_inputs, others))
			return NULL;
	index = make_column_index_key(list_make1_int(column->varattno - 1));
	index->access_method = find_access_method(condition, side, column);
	if (!OidIsValid(index->access_method))
		return NULL;
	require_index(input, index);
	probe = palloc(sizeof(Probe));
	*probe = (Probe){.input = column->varno,
	                 .required_inputs = others,
	                 .columns = index->ordered_columns,
	                 .is_range = true};
	return probe;
}

List *
add_operator_probes(List *probes, List *inputs, const List *conditions)
{
	foreach_ptr(Node, condition, conditions)
	{
		List *arguments = NIL;

		if (is_opclause(condition))
			arguments = ((OpExpr *) condition)->args;
		else if (is_funcclause(condition))
			arguments = ((FuncExpr *) condition)->args;
		for (int side = 0; side < Min(list_length(arguments), 2); side++)
			probes = list_delete_ptr(
				lappend(probes, make_operator_probe(inputs, probes, condition, arguments, side)),
				NULL);
	}
	return probes;
}
