/* The parsed command line, and definitions that the commands share. */
#ifndef FRESHET_APPLIER_ARGUMENTS_H
#define FRESHET_APPLIER_ARGUMENTS_H

#define EXIT_USAGE 2

#define MISSING_EXTENSION_MESSAGE                                                                  \
	"extension \"freshet\" is not installed in this database. Run \"freshet setup\""

typedef struct Arguments
{
	const char *conninfo; /* if NULL, libpq's environment variables and defaults apply */
	const char *role;
	bool dry_run;
	bool is_source, is_target;
	bool allows_unlimited_wal;
	bool is_confirmed;
	const char *metrics_address;
	bool as_json, is_watch_mode;
} Arguments;

#endif
