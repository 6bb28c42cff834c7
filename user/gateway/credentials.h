/* The credentials in a request's headers: placeholders to swap, and foreign ones. */
#pragma once

#include "gateway/permit.h"

/* Whether a server might take a credential from the header, whose name is in lower case. */
bool header_holds_credentials(const struct permit *permit, const char *name);

/* Gives the header's value with the secret in the place of its placeholder, or NULL if the header
 * is not just one of the permit's placeholders. The caller frees it. */
char *credential_swap(const struct permit *permit, const char *name, const char *value);
