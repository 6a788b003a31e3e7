/* Computes locators, for C callers and as the SQL function freshet.locator. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "sql/storage/locator.h"
#include "sql/util/catalog.h"

/* How one key column is converted to an integer. */
typedef enum LocatorMethod
{
	LOCATOR_INTEGER,    /* the value itself */
	LOCATOR_TYPE_HASH,  /* the type's hash function */
	LOCATOR_IMAGE_HASH, /* a hash of the binary image */
	LOCATOR_CONSTANT,   /* equal values may differ in image, and the type has no hash function */
} LocatorMethod;

/* One column of the key. */
typedef struct LocatorPart
{
	int column;
	LocatorMethod method;
	Oid collation;
	TypeCacheEntry *type;
	FmgrInfo hash_function; /* set only for LOCATOR_TYPE_HASH */
} LocatorPart;

struct Locator
{
	int part_count;
	LocatorPart parts[FLEXIBLE_ARRAY_MEMBER];
};

/* Returns a method under which equal values of `type` give the same integer. */
static LocatorMethod
choose_locator_method(const TypeCacheEntry *type)
{
	Oid oid = type->type_id;

	if (oid == INT2OID || oid == INT4OID || oid == INT8OID || oid == DATEOID ||
	    oid == TIMESTAMPOID || oid == TIMESTAMPTZOID)
		return LOCATOR_INTEGER;
	if (OidIsValid(type->hash_proc))
		return LOCATOR_TYPE_HASH;
	if (!OidIsValid(type->eq_opr) || (type->eq_opr < FirstNormalObjectId &&
	                                  oid < FirstNormalObjectId && type->typtype == TYPTYPE_BASE))
		return LOCATOR_IMAGE_HASH;
	return LOCATOR_CONSTANT;
}

Locator *
create_locator(TupleDesc tupdesc, const List *columns)
{
	Locator *locator =
		palloc0(offsetof(Locator, parts) + list_length(columns) * sizeof(LocatorPart));

	foreach_int(column, columns)
	{
		Form_pg_attribute attribute = TupleDescAttr(tupdesc, column);
		LocatorPart *part = &locator->parts[locator->part_count++];

		part->column = column;
		part->collation = attribute->attcollation;
		part->type = lookup_type_cache(getBaseType(attribute->atttypid),
		                               TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC);
		part->method = choose_locator_method(part->type);
		if (part->method == LOCATOR_TYPE_HASH)
			fmgr_info(part->type->hash_proc, &part->hash_function);
	}
	return locator;
}

/* Returns the integer for column part->column of `row`. NULL gives a constant. */
static int64
compute_part_value(LocatorPart *part, Row row)
{
	Datum value = row.values[part->column];
	int length = part->type->typlen;

	if (row.nulls[part->column] || part->method == LOCATOR_CONSTANT)
		return PG_INT32_MIN;
	if (part->method == LOCATOR_TYPE_HASH)
		return DatumGetUInt32(FunctionCall1Coll(&part->hash_function, part->collation, value));
	if (part->method == LOCATOR_IMAGE_HASH)
		return hash_datum_image(value, part->type->typbyval, length);
	return length == 8 ? DatumGetInt64(value)
	                   : (length == 4 ? DatumGetInt32(value) : DatumGetInt16(value));
}

int64
compute_locator(Locator *locator, Row row)
{
	int64 first_value = locator->part_count > 0 ? compute_part_value(&locator->parts[0], row) : 0;
	uint32 suffix_hash = 0;

	if (locator->part_count <= 1)
		return first_value;
	for (int i = 1; i < locator->part_count; i++)
	{
		uint64 part_value = compute_part_value(&locator->parts[i], row);

		suffix_hash = murmurhash32(suffix_hash ^ (uint32) part_value) + (uint32) (part_value >> 32);
	}
	return (int64) ((uint64) first_value << 32 |
	                (suffix_hash ^ (uint32) ((uint64) first_value >> 32)));
}

int64
get_locator_prefix(const Locator *locator, int64 locator_value)
{
	return locator->part_count <= 1 ? locator_value : locator_value >> 32;
}

bool
is_locator_immutable(const List *arguments)
{
	foreach_ptr(Node, argument, arguments)
	{
		Oid type = getBaseType(exprType(argument));

		if (!type_is_enum(type) &&
		    (type >= FirstNormalObjectId ||
		     lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr >= FirstNormalObjectId))
			return false;
	}
	return true;
}

Expr *
make_locator_call(List *arguments)
{
	/* SQL cannot express a variadic call with no arguments. locator(0) also returns 0. */
	if (arguments == NIL)
		arguments =
			list_make1(makeConst(INT4OID, -1, InvalidOid, 4, Int32GetDatum(0), false, true));
	return (Expr *) makeFuncExpr(get_extension_function("locator"), INT8OID, arguments, InvalidOid,
	                             InvalidOid, COERCE_EXPLICIT_CALL);
}

PG_FUNCTION_INFO_V1(freshet_locator);

/* freshet.locator(VARIADIC "any"): returns the locator of its arguments. */
Datum
freshet_locator(PG_FUNCTION_ARGS)
{
	Datum values[FUNC_MAX_ARGS];
	bool nulls[FUNC_MAX_ARGS];
	FmgrInfo *flinfo = fcinfo->flinfo;

	if (flinfo->fn_extra == NULL)
	{
		MemoryContext old_context = MemoryContextSwitchTo(flinfo->fn_mcxt);

		if (flinfo->fn_expr == NULL || !IsA(flinfo->fn_expr, FuncExpr))
			elog(ERROR, "could not determine the argument types of freshet.locator()");
		flinfo->fn_extra = create_locator(make_tupdesc(((FuncExpr *) flinfo->fn_expr)->args),
		                                  make_index_range(PG_NARGS()));
		MemoryContextSwitchTo(old_context);
	}
	for (int i = 0; i < PG_NARGS(); i++)
	{
		values[i] = PG_GETARG_DATUM(i);
		nulls[i] = PG_ARGISNULL(i);
	}
	PG_RETURN_INT64(compute_locator(flinfo->fn_extra, (Row){values, nulls}));
}
