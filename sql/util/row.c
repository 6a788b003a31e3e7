/* Builds tuple descriptors, and copies, compares, hashes and serializes rows. */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/datum.h"

#include "proto/compat.h"
#include "sql/util/row.h"

TupleDesc
make_tupdesc(const List *expressions)
{
	TupleDesc tupdesc = CreateTemplateTupleDesc(list_length(expressions));

	foreach_ptr(Node, expression, expressions)
	{
		AttrNumber attnum = (AttrNumber) (foreach_current_index(expression) + 1);
		char name[NAMEDATALEN];

		snprintf(name, sizeof(name), "c%d", attnum);
		TupleDescInitEntry(tupdesc, attnum, name, exprType(expression), exprTypmod(expression), 0);
		if (OidIsValid(exprCollation(expression)))
			TupleDescInitEntryCollation(tupdesc, attnum, exprCollation(expression));
	}
	return tupdesc;
}

List *
make_tupdesc_vars(TupleDesc tupdesc, int varno)
{
	List *vars = NIL;

	for (int i = 0; i < tupdesc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(tupdesc, i);

		vars = lappend(vars, makeVar(varno, (AttrNumber) (i + 1), column->atttypid,
		                             column->atttypmod, column->attcollation, 0));
	}
	return vars;
}

/*
 * It does not look up the existing types: one may have been dropped along with a mirror's column.
 */
TupleDesc
append_tupdesc_column(TupleDesc tupdesc, Oid last_type)
{
	AttrNumber last = (AttrNumber) (tupdesc->natts + 1);
	TupleDesc result = CreateTemplateTupleDesc(last);

	for (AttrNumber attnum = 1; attnum < last; attnum++)
		TupleDescCopyEntry(result, attnum, tupdesc, attnum);
	TupleDescInitEntry(result, last, psprintf("c%d", last), last_type, -1, 0);
	return result;
}

Row
make_null_row(int column_count)
{
	Row row = {.values = palloc0(column_count * (sizeof(Datum) + sizeof(bool)))};

	row.nulls = (bool *) (row.values + column_count);
	memset(row.nulls, true, column_count);
	return row;
}

Row
get_slot_row(TupleTableSlot *slot)
{
	slot_getallattrs(slot);
	return (Row){slot->tts_values, slot->tts_isnull};
}

void
copy_row_values(Row destination, Row source, int column_count)
{
	memcpy(destination.values, source.values, column_count * sizeof(Datum));
	memcpy(destination.nulls, source.nulls, column_count * sizeof(bool));
}

Row
copy_row(TupleDesc tupdesc, Row row)
{
	Row copy = make_null_row(tupdesc->natts);

	copy_row_values(copy, row, tupdesc->natts);
	for (int i = 0; i < tupdesc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(tupdesc, i);

		if (!row.nulls[i] && !column->attbyval)
			copy.values[i] = datumCopy(row.values[i], false, column->attlen);
	}
	return copy;
}

/*
 * Returns the low `length` bytes of `value`. A pass-by-value datum narrower than Datum is
 * sign-extended when read from a tuple, but not always when computed.
 */
static inline Datum
mask_significant_bits(Datum value, int length)
{
	return length == sizeof(Datum) ? value : value & (((Datum) 1 << (8 * length)) - 1);
}

bool
is_same_value(TupleDesc tupdesc, int column, Row a, Row b)
{
	Form_pg_attribute attribute = TupleDescAttr(tupdesc, column);

	if (a.nulls[column] || b.nulls[column])
		return a.nulls[column] == b.nulls[column];
	if (attribute->attbyval)
		return mask_significant_bits(a.values[column] ^ b.values[column], attribute->attlen) == 0;
	return a.values[column] == b.values[column] ||
	       datum_image_eq(a.values[column], b.values[column], false, attribute->attlen);
}

bool
are_same_columns(TupleDesc tupdesc, const List *columns, Row a, Row b)
{
	foreach_int(column, columns)
		if (!is_same_value(tupdesc, column, a, b))
			return false;
	return true;
}

bool
is_same_row(TupleDesc tupdesc, Row a, Row b)
{
	for (int i = 0; i < tupdesc->natts; i++)
		if (!is_same_value(tupdesc, i, a, b))
			return false;
	return true;
}

uint32
hash_datum_image(Datum value, bool by_value, int length)
{
	return datum_image_hash(by_value ? mask_significant_bits(value, length) : value, by_value,
	                        length);
}

uint32
hash_row(TupleDesc tupdesc, Row row)
{
	uint32 hash = 0;

	for (int i = 0; i < tupdesc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(tupdesc, i);

		hash =
			hash_combine(hash, row.nulls[i] ? 0
		                                    : hash_datum_image(row.values[i], attribute->attbyval,
		                                                       attribute->attlen));
	}
	return hash;
}

void
pack_row(StringInfo out, TupleDesc tupdesc, Row row)
{
	for (int i = 0; i < tupdesc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(tupdesc, i);
		Datum value = row.values[i];
		char *end;

		if (!row.nulls[i] && attribute->attbyval)
			value = mask_significant_bits(value, attribute->attlen);
		else if (!row.nulls[i] && attribute->attlen == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM(value));
		enlargeStringInfo(out, (int) datumEstimateSpace(value, row.nulls[i], attribute->attbyval,
		                                                attribute->attlen));
		end = out->data + out->len;
		datumSerialize(value, row.nulls[i], attribute->attbyval, attribute->attlen, &end);
		out->len = (int) (end - out->data);
	}
}

Row
unpack_row(StringInfo in, int column_count)
{
	Row row = make_null_row(column_count);
	char *next = in->data + in->cursor;

	for (int i = 0; i < column_count; i++)
		row.values[i] = datumRestore(&next, &row.nulls[i]);
	in->cursor = (int) (next - in->data);
	return row;
}

Datum
make_bytea_datum(const StringInfoData *bytes)
{
	return PointerGetDatum(cstring_to_text_with_len(bytes->data, bytes->len));
}

StringInfoData
get_bytea_contents(Datum value)
{
	bytea *bytes = DatumGetByteaPP(value);

	return (StringInfoData){.data = VARDATA_ANY(bytes), .len = (int) VARSIZE_ANY_EXHDR(bytes)};
}
