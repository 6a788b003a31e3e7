/*
 * Denies pg_read_all_data access to the extension's relations, in an executor hook. They contain
 * rows that a source's row-level security hides from that role, and row-level security does not
 * apply to materialized views. Opening a relation calls the handler of its access method, which
 * loads this library and thereby installs the hook. The access method itself is the heap.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_authid.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "proto/compat.h"
#include "sql/storage/private_access.h"
#include "sql/util/catalog.h"

static ExecutorCheckPerms_hook_type next_permission_hook;

PG_FUNCTION_INFO_V1(freshet_get_heap_routine);

/* Handler of PRIVATE_ACCESS_METHOD: returns the heap's TableAmRoutine. */
Datum
freshet_get_heap_routine(PG_FUNCTION_ARGS)
{
	PG_RETURN_POINTER(GetHeapamTableAmRoutine());
}

bool
is_extension_relation(Oid relid)
{
	Oid private_schema = get_namespace_oid(PRIVATE_SCHEMA, true);
	Oid schema = get_rel_namespace(relid);

	return OidIsValid(private_schema) &&
	       (schema == private_schema ||
	        (schema == get_namespace_oid(EXTENSION_NAME, true) &&
	         OidIsValid(getExtensionOfObject(RelationRelationId, relid))));
}

/* Returns true if the relation's ACL gives `role` all of permission_info->requiredPerms. */
static bool
has_explicit_grant(const PermissionInfo *permission_info, Oid role)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(permission_info->relid));
	bool is_null;
	Datum acl = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relacl, &is_null);

	return !is_null &&
	       aclmask(DatumGetAclP(acl), role, get_relation_owner(permission_info->relid),
	               permission_info->requiredPerms, ACLMASK_ALL) == permission_info->requiredPerms;
}

/*
 * ExecutorCheckPerms_hook: denies a member of pg_read_all_data access to an extension relation,
 * unless it is a superuser or has an explicit grant.
 */
static bool
check_permissions(PERMISSION_HOOK_PARAMETERS)
{
	foreach_ptr(PermissionInfo, permission_info, permission_infos)
	{
		Oid role =
			OidIsValid(permission_info->checkAsUser) ? permission_info->checkAsUser : GetUserId();

		if (permission_info->requiredPerms == 0 || superuser_arg(role) ||
		    !has_privs_of_role(role, ROLE_PG_READ_ALL_DATA) ||
		    !is_extension_relation(permission_info->relid) ||
		    has_explicit_grant(permission_info, role))
			continue;
		if (raises_error)
			aclcheck_error(ACLCHECK_NO_PRIV,
			               get_relkind_objtype(get_rel_relkind(permission_info->relid)),
			               get_rel_name(permission_info->relid));
		return false;
	}
	return next_permission_hook == NULL || next_permission_hook(PERMISSION_HOOK_ARGUMENTS);
}

void
install_permission_hook(void)
{
	next_permission_hook = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = check_permissions;
}
