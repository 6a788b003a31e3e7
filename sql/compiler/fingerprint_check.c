#include "postgres.h"

#include "sql/compiler/fingerprint.h"
#include "sql/compiler/fingerprint_check.h"
#include "sql/util/subtransaction.h"

typedef struct FingerprintInput
{
	Query *query; /* NULL to hash `oids` as types */
	const List *oids;
	Fingerprint result;
} FingerprintInput;

/* SubtransactionCallback. Sets the result of a FingerprintInput. */
static void
compute_fingerprint(void *argument)
{
	FingerprintInput *input = argument;

	input->result = input->query != NULL ? compute_query_fingerprint(input->query, input->oids)
	                                     : compute_types_fingerprint(input->oids);
}

/* A concurrent DROP can make a catalog lookup fail, which counts as a change. */
static bool
has_fingerprint_changed(Fingerprint *fingerprint, FingerprintInput input)
{
	if (!can_fingerprint_differ(fingerprint))
		return false;
	if (run_cancelable_subtransaction(compute_fingerprint, &input) != NULL ||
	    input.result.value != fingerprint->value)
		return true;
	*fingerprint = input.result;
	return false;
}

bool
has_query_changed(Fingerprint *fingerprint, Query *query, const List *views)
{
	return has_fingerprint_changed(fingerprint, (FingerprintInput){query, views});
}

bool
have_types_changed(Fingerprint *fingerprint, const List *types)
{
	return has_fingerprint_changed(fingerprint, (FingerprintInput){NULL, types});
}
