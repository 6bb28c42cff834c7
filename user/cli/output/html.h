/* Writes a report as one HTML file that has no script and loads nothing. */
#pragma once

#include <stdio.h>

#include "util/alloc.h"

/* Takes what report_json() gives. `faults` lists sentences on why a job failed, or is NULL. */
void html_print(const json_t *report, const json_t *faults, FILE *out);
