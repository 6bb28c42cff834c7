/* A company's proxy: the grammar of its URL, and how it is stored. */
#pragma once

#include "policy/policy.h"

/* Reads http://HOST:PORT. No error quotes the URL, which may hold a password. */
int proxy_parse(const char *url, struct proxy **proxy, struct error *error);

void proxy_release(struct proxy **proxy); /* for AUTO() */

/* The caller frees each of these. */
char *proxy_endpoint(const struct proxy *proxy); /* HOST:PORT, as an entry */
char *proxy_url(const struct proxy *proxy);
char *proxy_format(const struct proxy *proxy); /* the URL with any `auth_file`, as one line */

json_t *proxy_to_json(const struct proxy *proxy);
int proxy_from_json(json_t *json, struct proxy **proxy, struct error *error);
