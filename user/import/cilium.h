/* What cilium.c, which chooses among policies, needs of cilium_rule.c. */
#pragma once

#include "import/importer.h"

/* Reads one element of egress, or of egressDeny. */
void cilium_read_rule(struct import *import, const char *where, json_t *rule, bool deny);
