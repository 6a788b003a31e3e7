#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/memutils.h"

#include "sql/operators/leaf_state.h"
#include "sql/storage/store.h"

/* Returns the indexes of the inputs of `op` that are in `operators`. */
static List *
find_inputs_in(const Op *op, const List *operators)
{
	List *indexes = NIL;

	foreach_ptr(Op, input, op->inputs)
		if (list_member_ptr(operators, input))
			indexes = lappend_int(indexes, foreach_current_index(input));
	return indexes;
}

/*
 * Returns `scan` and the operators that must pass on its leaf column, or NIL if it would reach an
 * operator that can neither pass nor store it. A row has at most one such column.
 */
static List *
list_leaf_carriers(const List *operators, ScanOp *scan)
{
	List *carriers = list_make1(scan);

	foreach_ptr(Op, op, operators)
	{
		List *indexes = find_inputs_in(op, carriers);

		if (indexes == NIL)
			continue;
		if (list_length(indexes) > 1 || op->leaf_scan != NULL ||
		    (op->rule->pass_column == NULL &&
		     (op->rule->store_by_leaf == NULL || linitial_int(indexes) != 0)))
			return NIL;
		if (op->rule->pass_column != NULL)
			carriers = lappend(carriers, op);
	}
	return carriers;
}

Op *
add_leaf_state(Op *root, ScanOp *scan)
{
	List *carriers = list_leaf_carriers(list_operators(root), scan);

	if (carriers == NIL)
		return root;
	if (list_member_ptr(carriers, root))
		root = make_materialize(root);
	scan->has_leaf_state = true;
	if (!list_member_int(scan->attnums, TableOidAttributeNumber))
	{
		scan->attnums = lappend_int(scan->attnums, TableOidAttributeNumber);
		scan->op.tupdesc = append_tupdesc_column(scan->op.tupdesc, OIDOID);
	}
	scan->op.leaf_column = find_int_index(scan->attnums, TableOidAttributeNumber);
	foreach_ptr(Op, op, list_operators(root))
		foreach_int(index, find_inputs_in(op, carriers))
		{
			const Op *input = list_nth(op->inputs, index);
			Var *column =
				list_nth(make_tupdesc_vars(input->tupdesc, index + 1), input->leaf_column);

			if (op->rule->pass_column == NULL)
			{
				op->rule->store_by_leaf(op, scan, column);
				continue;
			}
			op->rule->pass_column(op, column);
			op->leaf_scan = scan;
			op->leaf_column = op->tupdesc->natts;
			op->tupdesc = append_tupdesc_column(op->tupdesc, OIDOID);
		}
	return root;
}

void
set_leaf_column(Op *op, const ScanOp *scan, int column)
{
	op->leaf_scan = scan;
	op->leaf_column = column;
	op->leaf_index = make_column_index_key(list_make1_int(column));
}

/* Skips from leaf to leaf in the index, so a retained leaf costs one descent. */
void
delete_removed_leaves(Op *op, Sink *sink)
{
	Store *store = open_store(op->table, op->leaf_index);
	MemoryContext scratch = create_scratch_context();
	Row row;

	seek_key_range(store, ObjectIdGetDatum(InvalidOid), ObjectIdGetDatum(OID_MAX));
	while (fetch_next_row(store, &row))
	{
		Oid leaf = DatumGetObjectId(row.values[op->leaf_column]);

		if (!list_member_oid(op->leaf_scan->retained_leaves, leaf))
		{
			put_row(sink, row, -1, scratch);
			delete_current_row(store);
		}
		else if (leaf == OID_MAX)
			break;
		else
			seek_key_range(store, ObjectIdGetDatum(leaf + 1), ObjectIdGetDatum(OID_MAX));
	}
	MemoryContextDelete(scratch);
	close_store(store);
}
