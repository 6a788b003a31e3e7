/*
 * A statement reads sources under the stream snapshot, and all other tables under its own. The
 * executor has only one snapshot, so in a statement that reads both, a node above each scan swaps
 * it.
 */
#ifndef FRESHET_SOURCE_READS_H
#define FRESHET_SOURCE_READS_H

#include "sql/operators/plan.h"

typedef enum SourceReads
{
	READS_NO_SOURCE,
	READS_ONLY_SOURCES, /* run it under the stream snapshot */
	READS_SOURCES_AND_TABLES
} SourceReads;

/* Classifies a planned statement of `plan`, and adds the nodes that it needs. */
extern SourceReads prepare_source_reads(const StreamPlan *plan, PlannedStmt *statement);

/* Calls ExecutorStart for such a statement. Its sources are read under source_snapshot. */
extern void start_executor_with_sources(QueryDesc *query_desc, Snapshot source_snapshot);

#endif
