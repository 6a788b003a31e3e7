/* Classifies built-in functions by their dependencies, and finds type conversions in nodes. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "proto/compat.h"
#include "sql/compiler/builtins.h"
#include "sql/util/list_index.h"

/*
 * The function names of each class, with a space before and after every name. A function that a
 * later PostgreSQL version adds is BUILTIN_UNLISTED.
 */
static const char *const function_names[] = {
	[BUILTIN_SETTINGS] =
		" cash_out date date_add date_out date_part date_subtract date_trunc enum_out extract "
		"generate_series in_range interval_out interval_pl_timestamptz jsonb_agg_finalfn "
		"jsonb_object_agg_finalfn jsonb_path_exists_tz jsonb_path_match_tz "
		"jsonb_path_query_array_tz jsonb_path_query_first_tz jsonb_path_query_tz make_timestamptz "
		"money numeric overlaps time timestamp timestamp_out timestamptz timestamptz_mi_interval "
		"timestamptz_out timestamptz_pl_interval timetz timezone to_char to_date to_number "
		"to_timestamp xml xml_is_well_formed date_cmp_timestamptz date_eq_timestamptz "
		"date_ge_timestamptz date_gt_timestamptz date_le_timestamptz date_lt_timestamptz "
		"date_ne_timestamptz timestamp_cmp_timestamptz timestamp_eq_timestamptz "
		"timestamp_ge_timestamptz timestamp_gt_timestamptz timestamp_le_timestamptz "
		"timestamp_lt_timestamptz timestamp_ne_timestamptz timestamptz_cmp_date "
		"timestamptz_eq_date timestamptz_ge_date timestamptz_gt_date timestamptz_le_date "
		"timestamptz_lt_date timestamptz_ne_date timestamptz_cmp_timestamp "
		"timestamptz_eq_timestamp timestamptz_ge_timestamp timestamptz_gt_timestamp "
		"timestamptz_le_timestamp timestamptz_lt_timestamp timestamptz_ne_timestamp ",
	[BUILTIN_OUTPUT] =
		" anytextcat array_out array_to_json array_to_string concat concat_ws format json_agg "
		"json_agg_strict json_agg_strict_transfn json_agg_transfn json_build_array "
		"json_build_object json_object_agg json_object_agg_strict json_object_agg_strict_transfn "
		"json_object_agg_transfn json_object_agg_unique json_object_agg_unique_strict "
		"json_object_agg_unique_strict_transfn json_object_agg_unique_transfn jsonb_agg "
		"jsonb_agg_strict jsonb_agg_strict_transfn jsonb_agg_transfn jsonb_build_array "
		"jsonb_build_object jsonb_object_agg jsonb_object_agg_strict "
		"jsonb_object_agg_strict_transfn jsonb_object_agg_transfn jsonb_object_agg_unique "
		"jsonb_object_agg_unique_strict jsonb_object_agg_unique_strict_transfn "
		"jsonb_object_agg_unique_transfn multirange_out quote_literal quote_nullable range_out "
		"record_out row_to_json textanycat to_json to_jsonb ",
	[BUILTIN_INPUT] =
		" array_in cash_in date_in domain_in enum_in interval_in multirange_in range_in record_in "
		"time_in timestamp_in timestamptz_in timetz_in xml_in ",
	[BUILTIN_JSON_INPUT] =
		" json_populate_record json_populate_recordset json_to_record json_to_recordset "
		"jsonb_populate_record jsonb_populate_record_valid jsonb_populate_recordset "
		"jsonb_to_record jsonb_to_recordset ",
	[BUILTIN_TEXT_SEARCH] =
		" json_to_tsvector jsonb_to_tsvector phraseto_tsquery plainto_tsquery to_tsquery "
		"to_tsvector ts_headline ts_lexize ts_match_tq ts_match_tt ts_parse ts_token_type "
		"websearch_to_tsquery ",
	[BUILTIN_CONVERSION] = " convert convert_from convert_to ",
	[BUILTIN_UNTRACKABLE] = " pg_partition_root satisfies_hash_partition ",
};

BuiltinClass
classify_builtin(Oid function)
{
	const char *name;

	if (function >= FirstGenbkiObjectId || !OidIsValid(function))
		return BUILTIN_UNLISTED;
	/* These use the UTC offset that a time zone has on the current date. */
	if (get_func_rettype(function) == TIMETZOID &&
	    func_volatile(function) != PROVOLATILE_IMMUTABLE && function != F_TIMETZ_TIMESTAMPTZ &&
	    function != F_TIMETZ_IN)
		return BUILTIN_UNTRACKABLE;
	if (function == F_LENGTH_BYTEA_NAME)
		return BUILTIN_SETTINGS;
	name = psprintf(" %s ", get_func_name(function));
	for (int class = BUILTIN_SETTINGS; class < (int) lengthof(function_names); class ++)
		if (strstr(function_names[class], name) != NULL)
			return (BuiltinClass) class;
	return BUILTIN_UNLISTED;
}

/* Callback for check_functions_in_node. Returns whether `function` is in class BUILTIN_OUTPUT. */
static bool
is_output_function(Oid function, void *unused)
{
	return classify_builtin(function) == BUILTIN_OUTPUT;
}

/* Returns the arguments that `node` converts to text, XML or JSON. */
static List *
list_printed_expressions(Node *node)
{
	List *expressions = NIL;

	if (IsA(node, CoerceViaIO))
		return list_make1(((CoerceViaIO *) node)->arg);
	if (IsA(node, XmlExpr))
		return list_concat_copy(((XmlExpr *) node)->named_args, ((XmlExpr *) node)->args);
	if (!check_functions_in_node(node, is_output_function, NULL))
		return get_json_constructor_arguments(node);
	if (IsA(node, FuncExpr))
		return ((FuncExpr *) node)->args;
	if (IsA(node, OpExpr))
		return ((OpExpr *) node)->args;
	if (IsA(node, WindowFunc))
		return ((WindowFunc *) node)->args;
	foreach_ptr(TargetEntry, argument, IsA(node, Aggref) ? ((Aggref *) node)->args : NIL)
		if (!argument->resjunk)
			expressions = lappend(expressions, argument->expr);
	return expressions;
}

List *
list_printed_types(Node *node)
{
	List *types = NIL;

	foreach_ptr(Node, expression, list_printed_expressions(node))
		types = list_append_unique_oid(types, exprType(expression));
	return types;
}

Node **
get_parsed_input(Node *node)
{
	if (IsA(node, CoerceViaIO))
		return (Node **) &((CoerceViaIO *) node)->arg;
	if (IsA(node, TableFunc) && exprType(((TableFunc *) node)->docexpr) == XMLOID)
		return &((TableFunc *) node)->docexpr;
	if (IsA(node, FuncExpr) && classify_builtin(((FuncExpr *) node)->funcid) == BUILTIN_JSON_INPUT)
	{
		List *arguments = ((FuncExpr *) node)->args;

		return (Node **) &list_nth_cell(arguments, Min(list_length(arguments) - 1, 1))->ptr_value;
	}
	return get_json_query_input(node);
}
