/* Reads a batch, sends it until the collector has answered, and only then moves the cursor. */
#pragma once

#include "cli/export.h"
#include "export/settings.h"

/* Returns only on an error, or with --no-follow. There, events that were rejected or are missing
 * from the log are an error too, once the rest is sent. */
int exporter_run(const struct export_options *options, const struct export_settings *settings,
                 struct error *error);
