/* Reads a file that holds a secret, with the rights of whoever named it. */
#pragma once

#include "util/error.h"

/* `rights` is {"uid", "gid", "groups"}. With NULL or uid 0, they are the daemon's own. The text has
 * no byte order mark and no white space around it; the caller wipes and frees it. The error is a
 * phrase that follows the file's name. */
int secret_file_read(const char *path, const json_t *rights, char **text, size_t *size,
                     struct error *error);

/* Checks the numbers of rights that have the right shape. */
int secret_file_check_rights(const json_t *rights, struct error *error);
