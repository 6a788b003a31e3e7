/* Sets the replication origin that the output plugin filters out, and decides when that is safe. */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_trigger.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "replication/origin.h"
#include "replication/slot.h"
#include "utils/inval.h"
#include "utils/rel.h"

#include "sql/storage/origin.h"
#include "sql/util/catalog.h"

static bool is_skip_origin_set;
static RepOriginId saved_origin;

void
clear_skip_origin(void)
{
	if (is_skip_origin_set)
		replorigin_session_origin = saved_origin;
	is_skip_origin_set = false;
}

static void
handle_xact_event(XactEvent event, void *unused)
{
	clear_skip_origin();
}

static void
handle_subxact_event(SubXactEvent event, SubTransactionId subxact_id, SubTransactionId parent_id,
                     void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		clear_skip_origin();
}

/*
 * The session origin survives an error, and all later writes would then be filtered out. So
 * transaction callbacks restore it.
 */
void
set_skip_origin(void)
{
	static bool are_callbacks_registered;

	if (!are_callbacks_registered)
	{
		RegisterXactCallback(handle_xact_event, NULL);
		RegisterSubXactCallback(handle_subxact_event, NULL);
		are_callbacks_registered = true;
	}
	if (!is_skip_origin_set)
		saved_origin = replorigin_session_origin;
	is_skip_origin_set = true;
	replorigin_session_origin = DoNotReplicateId;
}

/* Tree walker: returns true if `node` has anything but Vars, Consts and freshet.locator calls. */
static bool
has_non_locator_expression(Node *node, void *unused)
{
	if (node == NULL || IsA(node, Var) || IsA(node, Const))
		return false;
	if (IsA(node, List) ||
	    (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid == get_extension_function("locator")))
		return expression_tree_walker(node, has_non_locator_expression, NULL);
	return true;
}

/*
 * Returns true if writing a row of `target` can run user-defined code, in a constraint, generated
 * column, trigger or index. Such code could write to a source, and that write would be filtered out
 * too.
 */
static bool
can_run_user_code(const ResultRelInfo *target)
{
	const TupleConstr *constraints = RelationGetDescr(target->ri_RelationDesc)->constr;
	const TriggerDesc *triggers = target->ri_TrigDesc;

	if (constraints != NULL && (constraints->num_check > 0 || constraints->has_generated_stored))
		return true;
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		if (TRIGGER_FOR_ROW(triggers->triggers[i].tgtype) &&
		    (TRIGGER_FOR_BEFORE(triggers->triggers[i].tgtype) ||
		     triggers->triggers[i].tgqual != NULL))
			return true;
	for (int i = 0; i < target->ri_NumIndices; i++)
	{
		const IndexInfo *index = target->ri_IndexRelationInfo[i];

		if (index->ii_Am != BTREE_AM_OID || index->ii_Predicate != NIL ||
		    has_non_locator_expression((Node *) index->ii_Expressions, NULL))
			return true;
	}
	return false;
}

/* Returns true if `table` is in a publication, or is a partition, whose ancestor may be in one. */
static bool
can_table_be_published(Relation table)
{
	return table->rd_rel->relispartition || GetAllTablesPublications() != NIL ||
	       GetRelationPublications(RelationGetRelid(table)) != NIL ||
	       GetSchemaPublications(RelationGetNamespace(table)) != NIL;
}

/*
 * Returns true if a slot may decode this database with a plugin other than freshet_decoder and
 * pgoutput. Any plugin may skip rows that have an origin; only those two are known to still send
 * every row that their consumer needs.
 */
static bool
has_other_decoder(void)
{
	bool found = false;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
	{
		const ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];

		/* A physical slot has a catalog_xmin while its standby has logical slots. */
		found |=
			slot->in_use && SlotIsPhysical(slot) && TransactionIdIsValid(slot->data.catalog_xmin);
		found |= slot->in_use && slot->data.database == MyDatabaseId &&
		         strcmp(NameStr(slot->data.plugin), DECODER_NAME) != 0 &&
		         strcmp(NameStr(slot->data.plugin), "pgoutput") != 0;
	}
	LWLockRelease(ReplicationSlotControlLock);
	return found;
}

/*
 * The XID is assigned before the checks, so that a load of the table or a slot creation that starts
 * later waits for this transaction.
 */
bool
can_set_skip_origin(const ResultRelInfo *target)
{
	GetTopTransactionId();
	AcceptInvalidationMessages();
	return !can_run_user_code(target) && !can_table_be_published(target->ri_RelationDesc) &&
	       !has_other_decoder();
}
