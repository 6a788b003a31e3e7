/*
 * Finds constructs that can change a query's result without a decodable change to a source or a
 * change of the current time.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"

#include "sql/compiler/builtins.h"
#include "sql/compiler/compiler.h"
#include "sql/util/catalog.h"
#include "sql/util/types.h"

/* A construct that prevents maintenance from WAL, and the parts of the error that reports it. */
typedef struct Unmaintainable
{
	const char *construct; /* a noun phrase, which is also the plan's fallback_reason */
	const char *detail;
	const char *hint;
} Unmaintainable;

typedef struct MaintainabilityCheck
{
	Query *query;
	/* Scheduled full refreshes query foreign tables directly, and so need no replication slot. */
	bool queries_foreign_tables;
	Unmaintainable first; /* its construct is NULL until one is found */
} MaintainabilityCheck;

/* Sets check->first, unless it is set already. */
static void
record_unmaintainable_construct(MaintainabilityCheck *check, const char *construct,
                                const char *detail, const char *hint)
{
	if (check->first.construct == NULL)
		check->first = (Unmaintainable){construct, detail, hint};
}

static void
report_unmaintainable_construct(Unmaintainable unmaintainable)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
	        errmsg("cannot maintain a stream table that uses %s", unmaintainable.construct),
	        errdetail("%s", unmaintainable.detail), errhint("%s", unmaintainable.hint));
}

/* Returns false if the result may depend on more than arguments, settings and the fingerprint. */
static bool
is_maintainable_function(Oid function)
{
	char volatility = func_volatile(function);
	BuiltinClass class = classify_builtin(function);

	return class != BUILTIN_UNTRACKABLE && volatility != PROVOLATILE_VOLATILE &&
	       (volatility != PROVOLATILE_STABLE || class != BUILTIN_UNLISTED);
}

/*
 * Records `function` as unmaintainable because of `cause`, which is either the same function or
 * one that it calls. `cause_name` is the noun phrase by which the error refers to `cause`.
 */
static void
record_unmaintainable_function(MaintainabilityCheck *check, Oid function, Oid cause,
                               const char *cause_name)
{
	record_unmaintainable_construct(
		check, psprintf("function %s", format_procedure(function)),
		psprintf("The result of %s can change without a change to any source table.", cause_name),
		cause >= FirstNormalObjectId
			? psprintf("If the result of %s depends only on its arguments, declare it IMMUTABLE.",
	                   cause_name)
			: "Call the function in a query or view that reads the stream table.");
}

/*
 * If `function` is an aggregate, checks its transition and final functions, since CREATE AGGREGATE
 * marks it IMMUTABLE regardless of them. The error names the aggregate, as the query does.
 */
static void
check_support_functions(Oid function, MaintainabilityCheck *check)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(function));
	FormData_pg_aggregate aggregate;

	if (!HeapTupleIsValid(tuple))
		return;
	aggregate = *(Form_pg_aggregate) GETSTRUCT(tuple);
	ReleaseSysCache(tuple);
	if (!is_maintainable_function(aggregate.aggtransfn))
		record_unmaintainable_function(check, function, aggregate.aggtransfn,
		                               "the aggregate's transition function");
	if (OidIsValid(aggregate.aggfinalfn) && !is_maintainable_function(aggregate.aggfinalfn))
		record_unmaintainable_function(check, function, aggregate.aggfinalfn,
		                               "the aggregate's final function");
}

/* Callback for check_functions_in_node. Records `function` if unmaintainable, and returns false. */
static bool
check_function(Oid function, void *context)
{
	if (!is_maintainable_function(function))
		record_unmaintainable_function(context, function, function, "the function");
	check_support_functions(function, context);
	return false;
}

/* Returns the function, aggregate or window function that `node` calls, or InvalidOid. */
static Oid
get_called_function(const Node *node)
{
	if (IsA(node, Aggref))
		return ((const Aggref *) node)->aggfnoid;
	if (IsA(node, WindowFunc))
		return ((const WindowFunc *) node)->winfnoid;
	return IsA(node, FuncExpr) ? ((const FuncExpr *) node)->funcid : InvalidOid;
}

/*
 * Checks `conversion`, an I/O or cast function that `node` calls implicitly. The error names the
 * function that the query calls in `node`, such as json_agg, or `conversion` if there is none.
 */
static void
check_conversion_function(const Node *node, Oid conversion, MaintainabilityCheck *check)
{
	Oid called = get_called_function(node);

	if (!is_maintainable_function(conversion))
		record_unmaintainable_function(
			check, OidIsValid(called) ? called : conversion, conversion,
			psprintf("type conversion function %s", format_procedure(conversion)));
}

/*
 * Checks the I/O functions and casts to json of the user-defined types that `node` converts. The
 * fingerprint covers the catalogs that the I/O functions of built-in types read.
 */
static void
check_type_conversions(Node *node, MaintainabilityCheck *check)
{
	List *parsed_types = get_parsed_input(node) != NULL ? list_node_types(node) : NIL;
	bool is_varlena;
	Oid function, io_parameter;

	foreach_oid(type, list_possible_types(list_printed_types(node), check->query))
		if (type >= FirstNormalObjectId)
		{
			getTypeOutputInfo(type, &function, &is_varlena);
			check_conversion_function(node, function, check);
			if (!IsA(node, CoerceViaIO) && find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT,
			                                                     &function) == COERCION_PATH_FUNC)
				check_conversion_function(node, function, check);
		}
	foreach_oid(type, list_possible_types(parsed_types, check->query))
		if (type >= FirstNormalObjectId)
		{
			getTypeInputInfo(type, &function, &io_parameter);
			check_conversion_function(node, function, check);
		}
}

static bool
is_postgres_fdw_table(Oid foreign_table)
{
	Oid wrapper = GetForeignServer(GetForeignServerIdByRelId(foreign_table))->fdwid;
	const char *handler = get_func_name(GetForeignDataWrapper(wrapper)->fdwhandler);

	return handler != NULL && strcmp(handler, "postgres_fdw_handler") == 0;
}

bool
has_foreign_table(Oid table, bool with_children)
{
	foreach_oid(member,
	            with_children ? find_all_inheritors(table, NoLock, NULL) : list_make1_oid(table))
		if (get_rel_relkind(member) == RELKIND_FOREIGN_TABLE)
			return true;
	return false;
}

/* Returns the kind of `table`, for an error message, if it cannot be a source; otherwise NULL. */
static const char *
get_unmaintainable_kind(Oid table, bool queries_foreign_tables)
{
	if (get_rel_relkind(table) == RELKIND_MATVIEW)
		return "materialized view";
	if (get_rel_relkind(table) == RELKIND_FOREIGN_TABLE &&
	    (queries_foreign_tables || !is_postgres_fdw_table(table)))
		return "foreign table";
	if (get_rel_relkind(table) == RELKIND_SEQUENCE)
		return "sequence";
	if (get_rel_persistence(table) == RELPERSISTENCE_TEMP)
		return "temporary table";
	if (get_rel_persistence(table) == RELPERSISTENCE_UNLOGGED)
		return "unlogged table";
	if (table < FirstNormalObjectId || get_rel_relkind(table) == RELKIND_TOASTVALUE)
		return "system catalog";
	if (get_rel_namespace(table) == get_private_schema() ||
	    get_rel_namespace(table) == get_freshet_schema())
		return "Freshet's own table";
	return NULL;
}

/* Records `table` as unmaintainable if logical decoding does not report its changes. */
static void
check_table(Oid table, MaintainabilityCheck *check)
{
	const char *kind = get_unmaintainable_kind(table, check->queries_foreign_tables);

	if (kind != NULL)
		record_unmaintainable_construct(
			check, psprintf("%s \"%s\"", kind, get_rel_name(table)),
			"Logical decoding does not report changes to this relation.",
			"Use logged tables, postgres_fdw foreign tables, or views over them.");
}

void
check_source_maintainable(Oid table)
{
	MaintainabilityCheck check = {0};

	check_table(table, &check);
	if (check.first.construct != NULL)
		report_unmaintainable_construct(check.first);
}

/*
 * Checks `entry` and the inheritors that it includes. A temporary or transition table raises an
 * error even with a schedule, since only the creating session can read it.
 */
static void
check_range_table_entry(const RangeTblEntry *entry, MaintainabilityCheck *check)
{
	if (entry->tablesample != NULL)
		record_unmaintainable_construct(check, "TABLESAMPLE",
		                                "The sample depends on the physical location of rows.",
		                                "Filter on a hash of the key instead.");
	if (entry->rtekind == RTE_NAMEDTUPLESTORE)
		report_unmaintainable_construct((Unmaintainable){
			"a transition table", "A transition table exists only during one statement.",
			"Query the trigger's table instead."});
	if (entry->rtekind != RTE_RELATION)
		return;
	if (get_rel_persistence(entry->relid) == RELPERSISTENCE_TEMP)
		check_source_maintainable(entry->relid);
	foreach_oid(table, entry->inh ? find_all_inheritors(entry->relid, NoLock, NULL)
	                              : list_make1_oid(entry->relid))
		check_table(table, check);
}

/*
 * TreeWalker. Records in `context` if `node` is unmaintainable. A locking clause raises an error.
 */
static void
check_node(Node *node, int depth, void *context)
{
	if (IsA(node, RangeTblEntry))
		check_range_table_entry((RangeTblEntry *) node, context);
	else if (IsA(node, Query) && ((Query *) node)->rowMarks != NIL)
		report_unmaintainable_construct((Unmaintainable){
			"FOR UPDATE or FOR SHARE", "A refresh does not lock the rows of source tables.",
			"Remove the locking clause."});
	else if (is_clock_node(node))
		return;
	else if (IsA(node, SQLValueFunction))
		record_unmaintainable_construct(context, "the current user, database or schema",
		                                "The value can differ between sessions.",
		                                "Use it in a query or view that reads the stream table.");
	else if (IsA(node, Var) && ((Var *) node)->varattno < 0 &&
	         ((Var *) node)->varattno != TableOidAttributeNumber)
		record_unmaintainable_construct(
			context, "a system column other than tableoid",
			"The column's value can change without an update of the row.",
			"Identify rows by their primary key instead.");
	else if (IsA(node, FuncExpr) && classify_builtin(((FuncExpr *) node)->funcid) == BUILTIN_INPUT)
		record_unmaintainable_construct(
			context, psprintf("function %s", format_procedure(((FuncExpr *) node)->funcid)),
			"A direct call of an input function can read the current time or a catalog.",
			"Use a cast instead.");
	else
	{
		check_functions_in_node(node, check_function, context);
		check_type_conversions(node, context);
	}
}

const char *
find_unmaintainable_construct(Query *query, bool has_schedule, bool always_recompute)
{
	MaintainabilityCheck check = {.query = query,
	                              .queries_foreign_tables = has_schedule && always_recompute};

	walk_tree(query, check_node, &check);
	if (check.first.construct != NULL && !has_schedule)
	{
		check.first.hint =
			psprintf("%s Alternatively, give the stream table a schedule, such as "
		             "schedule => '5 min', to recompute the whole query at that interval.",
		             check.first.hint);
		report_unmaintainable_construct(check.first);
	}
	return check.first.construct;
}
