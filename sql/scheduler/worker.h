/* Runs a job in a worker's backend. */
#ifndef FRESHET_WORKER_H
#define FRESHET_WORKER_H

#include "proto/scheduler.h"

/* Call in a nonatomic SPI connection, since building indexes commits. */
extern void run_job(const Job *job);

#endif
