/* The HTTP endpoint for Prometheus. */
#ifndef FRESHET_APPLIER_METRICS_H
#define FRESHET_APPLIER_METRICS_H

/*
 * Serves metrics on `address` (HOST:PORT) in the background, until the process exits. Returns false
 * if it cannot listen on any address of HOST.
 */
extern bool start_metrics_server(const char *address, const char *conninfo);

#endif
