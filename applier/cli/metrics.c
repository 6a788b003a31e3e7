/* Serves the result of freshet.metrics() at /metrics. */
#include "postgres_fe.h"

#include <microhttpd.h>
#include <netdb.h>

#include "applier/cli/metrics.h"
#include "applier/util/connection.h"

#define MAX_CLIENTS 16
#define IDLE_TIMEOUT_SECONDS 10

/* Queues a plain-text response with HTTP `status`. It takes ownership of `text`. */
static enum MHD_Result
send_response(struct MHD_Connection *client, unsigned status, char *text)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE);
	enum MHD_Result result;

	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
	                        "text/plain; version=0.0.4; charset=utf-8");
	result = MHD_queue_response(client, status, response);
	MHD_destroy_response(response);
	return result;
}

/*
 * Responds to one HTTP request, over a new database connection. Requests are handled one at a time,
 * so clients cannot exhaust the server's connections.
 */
static enum MHD_Result
handle_request(void *conninfo, struct MHD_Connection *client, const char *path, const char *method,
               const char *version, const char *upload, size_t *upload_size, void **state)
{
	static _Thread_local RetryState retry_state;
	PGconn *connection;
	char *text;

	if (strcmp(path, "/metrics") != 0)
		return send_response(client, MHD_HTTP_NOT_FOUND, pg_strdup("Try /metrics.\n"));
	connection = open_connection(conninfo, PURPOSE_COMMAND);
	text = connection != NULL
	           ? consume_value(run_query(connection, "SELECT freshet.metrics()", NO_QUERY_PARAMS))
	           : NULL;
	close_connection(&connection);
	if (text != NULL)
	{
		retry_state = (RetryState){0};
		return send_response(client, MHD_HTTP_OK, text);
	}
	register_failure(&retry_state, "metrics: ");
	return send_response(client, MHD_HTTP_SERVICE_UNAVAILABLE,
	                     pg_strdup("See the applier's log.\n"));
}

/* Resolves `address`, given as HOST:PORT or [HOST]:PORT. Returns NULL on failure. */
static struct addrinfo *
resolve_address(const char *address)
{
	const char *colon = strrchr(address, ':');
	bool has_brackets = colon != NULL && colon > address && *address == '[' && colon[-1] == ']';
	long port = colon != NULL ? strtol(colon + 1, NULL, 10) : 0;
	struct addrinfo *addresses = NULL;
	char *host;
	int error;

	if (colon == address || port < 1 || port > PG_UINT16_MAX)
	{
		set_failure("invalid value \"%s\" for --metrics: expected HOST:PORT, "
		            "such as localhost:9188 or 0.0.0.0:9188",
		            address);
		return NULL;
	}
	host = pnstrdup(address + has_brackets, colon - address - (has_brackets ? 2 : 0));
	error =
		getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
	if (error != 0)
		set_failure("could not resolve \"%s\" for --metrics: %s", address, gai_strerror(error));
	free(host);
	return addresses;
}

bool
start_metrics_server(const char *address, const char *conninfo)
{
	struct addrinfo *addresses = resolve_address(address);
	bool is_started = false;

	for (const struct addrinfo *candidate = addresses; candidate != NULL;
	     candidate = candidate->ai_next)
		is_started |=
			MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD |
		                         (candidate->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0),
		                     0, NULL, NULL, handle_request, (void *) conninfo, MHD_OPTION_SOCK_ADDR,
		                     candidate->ai_addr, MHD_OPTION_CONNECTION_LIMIT, MAX_CLIENTS,
		                     MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_SECONDS,
		                     MHD_OPTION_END) != NULL;
	if (addresses == NULL)
		return false;
	if (!is_started)
		set_failure("could not listen on \"%s\" for --metrics: %m", address);
	freeaddrinfo(addresses);
	return is_started;
}
