/* Decides whether a scan can read its source in place. */
#ifndef FRESHET_ELIGIBILITY_H
#define FRESHET_ELIGIBILITY_H

#include "sql/operators/operator.h"

typedef struct MirrorReason
{
	bool is_unknown;  /* the source is locked */
	const char *text; /* a clause that follows "because", or NULL if it can be read in place */
	const char *hint; /* a sentence on what would remove the reason, or NULL */
	bool is_optional; /* reading in place would be correct, but could cost more */
} MirrorReason;

/* Returns a reason why `scan` needs a mirror, and an optional one only if there is no other. */
extern MirrorReason find_mirror_reason(const ScanOp *scan);

/* Returns sentences that name the source, the reason and any hint. */
extern char *describe_mirror_reason(const ScanOp *scan, MirrorReason reason);
/* Raises the error for a scan that needs a mirror, in a stream table that forbids one. */
extern void report_forbidden_mirror(const ScanOp *scan, MirrorReason reason);

#endif
