/* The `status` role: one process in the cluster says in each policy's status whether it loads. */
#pragma once

#include "util/error.h"

/* Runs until SIGTERM or SIGINT. */
int status_writer_run(struct error *error);
