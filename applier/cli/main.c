/* Parses the command line and runs the selected command. */
#include "postgres_fe.h"

#include <signal.h>
#include <unistd.h>

#include "common/logging.h"
#include "getopt_long.h"

#include "applier/cli/check.h"
#include "applier/cli/run.h"
#include "applier/cli/setup.h"
#include "applier/cli/status.h"
#include "applier/cli/tail.h"
#include "applier/cli/teardown.h"
#include "proto/wire.h"

typedef struct Command
{
	const char *name;
	int (*function)(const Arguments *arguments);
	bool runs_until_stopped;
	const char *summary;
} Command;

typedef struct Option
{
	const char *name;
	char short_name;
	const char *value_name; /* NULL for an option without a value */
	const char *command;    /* NULL if it applies to every command */
	size_t field_offset;    /* in Arguments */
	const char *summary;
} Option;

static const Command commands[] = {
	{"run", run_service, true, "keep stream tables fresh, in the foreground"},
	{"setup", run_setup, false, "configure the server and create the extension"},
	{"status", run_status, true, "show the applier, its sources and the stream tables"},
	{"check", run_check, false, "report health problems and how to fix them"},
	{"tail", run_tail, true, "print decoded changes, from a temporary slot"},
	{"teardown", run_teardown, false, "remove slots, publications and private state"},
};

#define ARGUMENT_OFFSET(name) offsetof(Arguments, name)

static const Option options[] = {
	{"dbname", 'd', "CONNINFO", NULL, ARGUMENT_OFFSET(conninfo),
     "a database name, connection string or URI"},
	{"allow-unlimited-wal", 'u', NULL, "run", ARGUMENT_OFFSET(allows_unlimited_wal),
     "create a slot even if max_slot_wal_keep_size is -1"},
	{"metrics", 'm', "HOST:PORT", "run", ARGUMENT_OFFSET(metrics_address),
     "serve Prometheus metrics on this address"},
	{"json", 'j', NULL, "status", ARGUMENT_OFFSET(as_json),
     "print each status report as one line of JSON"},
	{"watch", 'w', NULL, "status", ARGUMENT_OFFSET(is_watch_mode), "repeat every second"},
	{"dry-run", 'n', NULL, "setup", ARGUMENT_OFFSET(dry_run),
     "print the statements without running them"},
	{"role", 'r', "ROLE", "setup", ARGUMENT_OFFSET(role),
     "grant an existing role the privileges for \"run\""},
	{"source", 's', NULL, "setup", ARGUMENT_OFFSET(is_source),
     "the stream tables are on another server"},
	{"target", 't', NULL, "setup", ARGUMENT_OFFSET(is_target),
     "the sources are all on other servers"},
	{"yes", 'y', NULL, "teardown", ARGUMENT_OFFSET(is_confirmed), "do not ask for confirmation"},
	{"help", 'h', NULL, NULL, 0, "show this help"},
	{"version", 'V', NULL, NULL, 0, "show the version"},
};

static int
print_help(void)
{
	printf("freshet keeps the results of queries fresh in PostgreSQL.\n\n"
	       "Usage: freshet COMMAND [OPTION]...\n\nCommands:\n");
	for (size_t i = 0; i < lengthof(commands); i++)
		printf("  %-10s%s\n", commands[i].name, commands[i].summary);
	printf("\nOptions:\n");
	for (const Option *option = options; option < options + lengthof(options); option++)
	{
		int width =
			printf("  -%c, --%s%s%s", option->short_name, option->name,
		           option->value_name ? "=" : "", option->value_name ? option->value_name : "");

		printf("%*s%s%s%s\n", 29 - width, "", option->command ? option->command : "",
		       option->command ? ": " : "", option->summary);
	}
	printf("\nlibpq's environment variables, service file and password file apply.\n"
	       "The exit status is 0 on success or when stopped by SIGTERM or SIGINT, 1 on failure\n"
	       "or if \"check\" finds an error, and 2 for an invalid command line.\n");
	return EXIT_SUCCESS;
}

static int
print_version(void)
{
	printf("freshet %s (format %d)\n", FRESHET_VERSION, FRESHET_FORMAT);
	return EXIT_SUCCESS;
}

/*
 * Logs `message`, unless it is NULL, with the offending `argument`, and returns EXIT_USAGE. An
 * argument that resembles a connection string is masked, since it may contain a password.
 */
static int
report_usage_error(const char *message, const char *argument)
{
	if (message != NULL)
		pg_log_error("%s \"%s\"", message, strpbrk(argument, "=@") != NULL ? "..." : argument);
	pg_log_error_hint("Try \"freshet --help\".");
	return EXIT_USAGE;
}

/* Exiting is safe at any time, since the server rolls back an unfinished batch. */
static void
exit_on_signal(SIGNAL_ARGS)
{
	_exit(EXIT_SUCCESS);
}

/*
 * Returns the next option, or NULL at the end or for an invalid one. Sets *short_name to the result
 * of getopt_long, which is '?' for an invalid option.
 */
static const Option *
parse_next_option(int argc, char **argv, int *short_name)
{
	struct option long_options[lengthof(options) + 1] = {0};
	char short_options[2 * lengthof(options) + 1] = "";

	for (size_t i = 0; i < lengthof(options); i++)
	{
		long_options[i] = (struct option){options[i].name, options[i].value_name != NULL, NULL,
		                                  options[i].short_name};
		sprintf(short_options + strlen(short_options), "%c%s", options[i].short_name,
		        options[i].value_name != NULL ? ":" : "");
	}
	*short_name = getopt_long(argc, argv, short_options, long_options, NULL);
	for (size_t i = 0; i < lengthof(options); i++)
		if (options[i].short_name == *short_name)
			return &options[i];
	return NULL;
}

/* Stores `option`, with its value in optarg, in `arguments`. */
static void
set_option(Arguments *arguments, const Option *option)
{
	void *field = (char *) arguments + option->field_offset;

	if (option->value_name == NULL)
	{
		*(bool *) field = true;
		return;
	}
	*(const char **) field = pg_strdup(optarg);

	/* Overwrite a possible password, since other users can read a process's arguments. */
	if (strstr(optarg, "password") != NULL ||
	    (strstr(optarg, "://") != NULL && strchr(optarg, '@') != NULL))
		memset(optarg, 'x', strlen(optarg));
}

/* Parses the options and runs `command`. Returns the exit status. */
static int
run_command_with_options(const Command *command, int argc, char **argv)
{
	static Arguments arguments;
	const Option *option;
	int short_name;

	for (optind = 2; (option = parse_next_option(argc, argv, &short_name)) != NULL;
	     set_option(&arguments, option))
		if (short_name == 'h' || short_name == 'V')
			return short_name == 'h' ? print_help() : print_version();
		else if (option->command != NULL && strcmp(option->command, command->name) != 0)
			return report_usage_error("option is not valid for command", command->name);
	if (short_name == '?')
		return report_usage_error(NULL, NULL);
	if (optind < argc)
		return report_usage_error("unexpected argument", argv[optind]);
	if (arguments.is_source && arguments.is_target)
		return report_usage_error("option \"--source\" cannot be used with", "--target");
	if (command->runs_until_stopped)
	{
		pqsignal(SIGTERM, exit_on_signal);
		pqsignal(SIGINT, exit_on_signal);
	}
	return command->function(&arguments);
}

int
main(int argc, char **argv)
{
	pg_logging_init(argv[0]);
	if (argc < 2)
	{
		pg_log_error("no command given");
		return report_usage_error(NULL, NULL);
	}
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
		return print_help();
	if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0)
		return print_version();
	for (size_t i = 0; i < lengthof(commands); i++)
		if (strcmp(argv[1], commands[i].name) == 0)
			return run_command_with_options(&commands[i], argc, argv);
	return report_usage_error("unknown command", argv[1]);
}
