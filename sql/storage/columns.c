/* Maps the columns of a row to the attributes of the table that stores it. */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "sql/storage/columns.h"
#include "sql/util/catalog.h"

/* Upper bound on the inline size of a varlena value after TOAST has compressed or moved it. */
#define MAX_TOASTED_BYTES 24

/*
 * The flat columns may fill this much of a page. The rest is for headers and the overflow column.
 */
#define MAX_FLAT_BYTES (BLCKSZ - BLCKSZ / 16)

int
count_flat_columns(TupleDesc tupdesc)
{
	Size byte_count = 0;

	for (int i = 0; i < tupdesc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(tupdesc, i);

		byte_count = att_align_nominal(byte_count, column->attalign) +
		             (column->attlen > 0 ? column->attlen : MAX_TOASTED_BYTES);
		if (byte_count > MAX_FLAT_BYTES || i == MaxHeapAttributeNumber - 1)
			return i;
	}
	return tupdesc->natts;
}

int
count_table_flat_columns(Oid table)
{
	AttrNumber overflow_attnum = get_attnum(table, OVERFLOW_COLUMN_NAME);

	return overflow_attnum > 0 && get_rel_namespace(table) == get_private_schema()
	           ? overflow_attnum - 1
	           : INT_MAX;
}

TupleDesc
get_overflow_tupdesc(Relation table)
{
	int column_count = RelationGetNumberOfAttributes(table);
	Form_pg_attribute last_column =
		column_count > 0 ? TupleDescAttr(RelationGetDescr(table), column_count - 1) : NULL;

	if (last_column == NULL || strcmp(NameStr(last_column->attname), OVERFLOW_COLUMN_NAME) != 0 ||
	    RelationGetNamespace(table) != get_private_schema())
		return NULL;
	return lookup_rowtype_tupdesc_copy(last_column->atttypid, -1);
}

/*
 * Returns true if the attribute is dropped and so is not part of the row. A private table's dropped
 * columns keep their index in the row, since that table is about to be replaced anyway.
 */
static bool
is_column_skipped(Relation table, int attribute_index)
{
	return TupleDescAttr(RelationGetDescr(table), attribute_index)->attisdropped &&
	       RelationGetNamespace(table) != get_private_schema();
}

TupleDesc
get_row_tupdesc(Relation table)
{
	TupleDesc table_tupdesc = RelationGetDescr(table), overflow = get_overflow_tupdesc(table);
	int flat_count = table_tupdesc->natts - (overflow != NULL),
		column_count = overflow != NULL ? overflow->natts : 0;
	AttrNumber next_attnum = 1;
	TupleDesc tupdesc;

	for (int i = 0; i < flat_count; i++)
		column_count += !is_column_skipped(table, i);
	tupdesc = CreateTemplateTupleDesc(column_count);
	for (int i = 0; i < flat_count; i++)
		if (!is_column_skipped(table, i))
			TupleDescCopyEntry(tupdesc, next_attnum++, table_tupdesc, (AttrNumber) (i + 1));
	for (int i = 0; overflow != NULL && i < overflow->natts; i++)
		TupleDescCopyEntry(tupdesc, next_attnum++, overflow, (AttrNumber) (i + 1));
	return tupdesc;
}

/* Returns a FieldSelect of `composite` with the attribute number and type of field_var. */
static Expr *
make_field_select(Expr *composite, const Var *field_var)
{
	FieldSelect *field = makeNode(FieldSelect);

	field->arg = composite;
	field->fieldnum = field_var->varattno;
	field->resulttype = field_var->vartype;
	field->resulttypmod = field_var->vartypmod;
	field->resultcollid = field_var->varcollid;
	return (Expr *) field;
}

List *
make_row_expressions(Relation table)
{
	TupleDesc overflow = get_overflow_tupdesc(table);
	List *columns = NIL;
	Expr *overflow_column;

	foreach_ptr(Var, var, make_tupdesc_vars(RelationGetDescr(table), 1))
		if (!is_column_skipped(table, foreach_current_index(var)))
			columns = lappend(columns, var);
	if (overflow == NULL)
		return columns;
	overflow_column = llast(columns);
	columns = list_delete_last(columns);
	foreach_ptr(Var, var, make_tupdesc_vars(overflow, 1))
		columns = lappend(columns, make_field_select(overflow_column, var));
	return columns;
}

int
get_row_column_index(Relation table, AttrNumber attnum)
{
	int column_index = 0;

	for (int i = 0; i < attnum - 1; i++)
		column_index += !is_column_skipped(table, i);
	return column_index;
}
