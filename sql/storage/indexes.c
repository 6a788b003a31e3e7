/* Finds, creates and drops the index for an IndexKey. */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"
#include "nodes/nodeFuncs.h"

#include "proto/compat.h"
#include "sql/storage/indexes.h"
#include "sql/storage/locator.h"
#include "sql/storage/private_table.h"
#include "sql/util/catalog.h"

/* Below the btree entry limit of a third of a page, with a margin for headers and padding. */
#define MAX_KEY_BYTES (BLCKSZ / 4)

/* Part of the name of every index that create_index creates. */
#define INDEX_LABEL "freshet"

/* Returns the default btree operator family of the base type of `type`, or InvalidOid. */
static Oid
get_btree_opfamily(Oid type)
{
	return lookup_type_cache(getBaseType(type), TYPECACHE_BTREE_OPFAMILY)->btree_opf;
}

bool
is_directly_indexable_key(TupleDesc tupdesc, const List *columns)
{
	int64 byte_count = 0;

	foreach_int(column, columns)
	{
		Form_pg_attribute attribute = TupleDescAttr(tupdesc, column);
		int32 typmod = attribute->atttypmod;
		Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);
		int32 width = attribute->attlen > 0 ? attribute->attlen : type_maximum_size(type, typmod);

		if (width < 0 || !OidIsValid(get_btree_opfamily(type)))
			return false;
		byte_count += width;
	}
	return columns != NIL && byte_count <= MAX_KEY_BYTES;
}

IndexKey *
make_column_index_key(const List *columns)
{
	IndexKey *key = palloc0(sizeof(IndexKey));

	key->ordered_columns = list_truncate(list_copy(columns), MAX_KEY_COLUMNS);
	return key;
}

IndexKey *
make_locator_index_key(const List *columns)
{
	IndexKey *key = palloc0(sizeof(IndexKey));

	key->has_locator = true;
	key->locator_columns = list_truncate(list_copy(columns), MAX_KEY_COLUMNS);
	return key;
}

IndexKey *
choose_index_key(TupleDesc tupdesc, const List *columns)
{
	return is_directly_indexable_key(tupdesc, columns) ? make_column_index_key(columns)
	                                                   : make_locator_index_key(columns);
}

static const TypeCacheEntry *
lookup_sort_operators(TupleDesc tupdesc, int column)
{
	return lookup_type_cache(getBaseType(TupleDescAttr(tupdesc, column)->atttypid),
	                         TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);
}

bool
add_ordered_column(IndexKey *key, TupleDesc tupdesc, int column, const SortGroupClause *clause)
{
	const TypeCacheEntry *type = lookup_sort_operators(tupdesc, column);

	if (clause->sortop != type->lt_opr && clause->sortop != type->gt_opr)
		return false;
	key->ordered_columns = lappend_int(key->ordered_columns, column);
	key->directions =
		lappend_int(key->directions, (clause->sortop == type->gt_opr ? INDOPTION_DESC : 0) |
	                                     (clause->nulls_first ? INDOPTION_NULLS_FIRST : 0));
	return true;
}

Oid
get_column_order(TupleDesc tupdesc, const IndexKey *key, int index, SortSupport order)
{
	int column = list_nth_int(key->ordered_columns, index);
	int direction = key->directions != NIL ? list_nth_int(key->directions, index) : 0;
	const TypeCacheEntry *type = lookup_sort_operators(tupdesc, column);

	*order = (SortSupportData){.ssup_cxt = CurrentMemoryContext,
	                           .ssup_collation = TupleDescAttr(tupdesc, column)->attcollation,
	                           .ssup_nulls_first = (direction & INDOPTION_NULLS_FIRST) != 0,
	                           .ssup_attno = (AttrNumber) (column + 1)};
	return direction & INDOPTION_DESC ? type->gt_opr : type->lt_opr;
}

static Oid
get_access_method(const IndexKey *key)
{
	return OidIsValid(key->access_method) ? key->access_method : BTREE_AM_OID;
}

/* Returns the expressions over `table` for the 0-based row indexes in `columns`. */
static List *
get_column_expressions(Relation table, const List *columns)
{
	return select_list_items(make_row_expressions(table), columns);
}

static Expr *
make_table_locator_call(Relation table, const List *columns)
{
	return make_locator_call(get_column_expressions(table, columns));
}

/* Returns true if the first column of `index` is the locator of `columns` of `table`. */
static bool
has_leading_locator(Relation index, Relation table, const List *columns)
{
	FuncExpr *first, *expected;

	if (index->rd_index->indkey.values[0] != 0 ||
	    index->rd_opfamily[0] != get_btree_opfamily(INT8OID))
		return false;
	first = linitial(RelationGetIndexExpressions(index));
	if (columns == NIL)
		return equal(first, makeConst(INT8OID, -1, InvalidOid, 8, Int64GetDatum(0), false, true));
	expected = (FuncExpr *) make_table_locator_call(table, columns);
	return IsA(first, FuncExpr) && first->funcid == expected->funcid &&
	       equal(first->args, expected->args);
}

/* Returns true if `index` has the Var or expression `column` at the 0-based column_index. */
static bool
has_index_column(Relation index, int column_index, Node *column)
{
	int expression_index = 0;

	if (IsA(column, Var))
		return index->rd_index->indkey.values[column_index] == ((Var *) column)->varattno;
	for (int i = 0; i < column_index; i++)
		expression_index += index->rd_index->indkey.values[i] == 0;
	return index->rd_index->indkey.values[column_index] == 0 &&
	       equal(list_nth(RelationGetIndexExpressions(index), expression_index), column);
}

/*
 * Returns true if the leading columns of `index` match `key`, including collations, default
 * operator families and any requested directions.
 */
static bool
has_key_prefix(Relation index, Relation table, const IndexKey *key)
{
	if (IndexRelationGetNumberOfKeyAttributes(index) <
	    key->has_locator + list_length(key->ordered_columns))
		return false;
	foreach_ptr(Node, column,
	            key->ordered_columns != NIL ? get_column_expressions(table, key->ordered_columns)
	                                        : NIL)
	{
		int i = key->has_locator + foreach_current_index(column);

		if (!has_index_column(index, i, column) ||
		    index->rd_indcollation[i] != exprCollation(column) ||
		    (!OidIsValid(key->access_method) &&
		     index->rd_opfamily[i] != get_btree_opfamily(exprType(column))) ||
		    (key->directions != NIL &&
		     index->rd_indoption[i] !=
		         list_nth_int(key->directions, foreach_current_index(column))))
			return false;
	}
	return !key->has_locator || has_leading_locator(index, table, key->locator_columns);
}

/*
 * With is_valid, returns true if `index` is valid. Otherwise returns true if it is an invalid index
 * that an interrupted build of Freshet's left.
 */
static bool
is_index_in_state(Relation index, bool is_valid)
{
	if (is_valid)
		return index->rd_index->indisvalid;
	return !index->rd_index->indisvalid && index->rd_index->indislive &&
	       !index->rd_index->indisunique &&
	       strstr(RelationGetRelationName(index), "_" INDEX_LABEL) != NULL;
}

/* Returns a non-partial index on `key` that passes is_index_in_state, or InvalidOid. */
static Oid
find_index_in_state(Relation table, const IndexKey *key, bool is_valid)
{
	foreach_oid(oid, RelationGetIndexList(table))
	{
		Relation index = index_open(oid, AccessShareLock);
		bool is_match =
			index->rd_rel->relam == get_access_method(key) && is_index_in_state(index, is_valid) &&
			RelationGetIndexPredicate(index) == NIL && has_key_prefix(index, table, key);

		index_close(index, AccessShareLock);
		if (is_match)
			return oid;
	}
	return InvalidOid;
}

Oid
find_index(Relation table, const IndexKey *key)
{
	return find_index_in_state(table, key, true);
}

Oid
find_invalid_index(Relation table, const IndexKey *key)
{
	return find_index_in_state(table, key, false);
}

bool
has_index(Oid table, const IndexKey *key)
{
	Relation relation = table_open(table, AccessShareLock);
	bool found = OidIsValid(find_index(relation, key));

	table_close(relation, NoLock);
	return found;
}

/* Returns an IndexElem for column_name or `expression`. `direction` holds INDOPTION flags. */
static IndexElem *
make_index_element(char *column_name, Expr *expression, int direction)
{
	IndexElem *element = makeNode(IndexElem);

	element->name = column_name;
	element->expr = (Node *) expression;
	if (direction == 0)
		return element;
	element->ordering = direction & INDOPTION_DESC ? SORTBY_DESC : SORTBY_ASC;
	element->nulls_ordering =
		direction & INDOPTION_NULLS_FIRST ? SORTBY_NULLS_FIRST : SORTBY_NULLS_LAST;
	return element;
}

static IndexStmt *
make_index_statement(Relation table, const IndexKey *key)
{
	IndexStmt *statement = makeNode(IndexStmt);

	statement->idxname =
		choose_relation_name(RelationGetRelid(table), INDEX_LABEL, RelationGetNamespace(table));
	statement->accessMethod = get_am_name(get_access_method(key));
	/* Every probe would scan GIN's pending list. */
	if (key->access_method == GIN_AM_OID)
		statement->options = list_make1(makeDefElem("fastupdate", (Node *) makeString("off"), -1));
	statement->transformed = true;
	if (key->has_locator)
		statement->indexParams = list_make1(
			make_index_element(NULL, make_table_locator_call(table, key->locator_columns), 0));
	foreach_ptr(Var, column, get_column_expressions(table, key->ordered_columns))
		statement->indexParams = lappend(
			statement->indexParams,
			make_index_element(
				IsA(column, Var) ? get_attname(RelationGetRelid(table), column->varattno, false)
								 : NULL,
				IsA(column, Var) ? NULL : (Expr *) column,
				key->directions ? list_nth_int(key->directions, foreach_current_index(column))
								: 0));
	return statement;
}

Oid
create_index(Oid table, const IndexKey *key, bool skip_build)
{
	Relation relation = table_open(table, AccessShareLock);
	IndexStmt *statement = make_index_statement(relation, key);
	Oid index;

	table_close(relation, NoLock);
	index = define_index(table, statement, skip_build).objectId;
	CommandCounterIncrement();
	return index;
}

void
ensure_index(Oid table, const IndexKey *key)
{
	if (!has_index(table, key))
		create_index(table, key, false);
}

bool
drop_other_indexes(Oid table, const List *keys)
{
	Relation relation = table_open(table, AccessShareLock);
	List *unused_indexes = RelationGetIndexList(relation);

	foreach_ptr(IndexKey, key, keys)
		unused_indexes = list_delete_oid(unused_indexes, find_index(relation, key));
	table_close(relation, AccessShareLock);
	if (unused_indexes != NIL && !ConditionalLockRelationOid(table, AccessExclusiveLock))
		return false;
	foreach_oid(index, unused_indexes)
		performDeletion(&(ObjectAddress){RelationRelationId, index}, DROP_RESTRICT,
		                PERFORM_DELETION_INTERNAL);
	return true;
}
