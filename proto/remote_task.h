/* The result of freshet.assign_remote_task, which the engine writes and the applier reads. */
#ifndef FRESHET_REMOTE_TASK_H
#define FRESHET_REMOTE_TASK_H

typedef enum RemoteTaskKind
{
	TASK_STATEMENT, /* returns at most one value, for freshet.report_task_result */
	/* The others return rows, for freshet.load_remote_rows. */
	TASK_CHUNK,    /* in key order; the applier may stop early, and a later task resumes */
	TASK_ALL_ROWS, /* in key order; they must be read to the end */
	TASK_SNAPSHOT, /* of a table with no key; the first row holds the snapshot */
} RemoteTaskKind;

/* The result's columns. */
enum
{
	TASK_COLUMN_ID,
	TASK_COLUMN_STATEMENT,
	TASK_COLUMN_KIND,
	TASK_COLUMN_MAPPING,
	TASK_COLUMN_TABLE_NAME,
	TASK_COLUMN_TABLE_OID,
	TASK_COLUMN_KEY_COUNT,
	TASK_COLUMN_ROWS_PER_SECOND,
	TASK_COLUMN_COUNT
};

#endif
