/* A policy: rules and settings, loaded from files and flags. This module depends on no other part
 * of Postern but util/, and keeps no global state, so any thread may load and compile. */
#pragma once

#include "policy/rule.h"

#define POLICY_MAX_BYTES (16 << 20) /* of all its files together */
#define POLICY_MAX_ENTRIES 200000
#define POLICY_MAX_DEPTH 16           /* of YAML, and of `use` */
#define POLICY_MAX_WILDCARDS 1000     /* that one name is compared with: see index_cost() */
#define POLICY_SMALL_BYTES (64 << 10) /* a policy of this size compiles in milliseconds */

struct upstream {
	struct address address;
	__u16 port;
};

/* A credential that the gateway puts in the place of a placeholder. The policy has no value. */
struct secret {
	char *name;      /* of the variable that holds the placeholder */
	struct rule *to; /* its hosts, by name or pattern */
	size_t to_count;
	char *file;   /* absolute; NULL if the value is the caller's variable of that name */
	char *header; /* in lower case, or NULL */
	bool exclusive;
	char *origin;
};

/* A company's proxy. */
struct proxy {
	struct host host; /* a name or one address */
	__u16 port;
	char *auth_file; /* absolute, and holds USER:PASSWORD; or NULL */
	bool is_default; /* the daemon's own, whose `auth_file` is read with the daemon's rights */
	char *origin;
};

struct policy {
	struct rule *rules; /* in the order written, without duplicates; grow it with APPEND */
	size_t rule_count;
	bool audit, no_inbound;
	bool ask;       /* an unlisted name waits for a person; never set with `audit` */
	__u64 max_sent; /* FOREVER if there is no budget */
	struct upstream *upstreams;
	size_t upstream_count;
	struct host *trusted; /* dns.trusted_ranges */
	size_t trusted_count;
	struct secret *secrets;
	size_t secret_count;
	struct proxy *proxy; /* or NULL */
	char **files; /* every file that was read: absolute, with symbolic links left as they are */
	size_t file_count;
	__u64 files_digest; /* of those files as they were read; not stored */
};

/* Loads a source, which is what the POLICY flags say, in the form that the API takes:
 *
 *   { "files": [PATH], "documents": [{ "name": NAME, "text": TEXT, "expires": TIME }],
 *     "use": [PRESET or PATH], "allow": [ENTRY], "deny": [ENTRY], "audit": BOOLEAN,
 *     "ask": BOOLEAN, "secrets": ["NAME=HOST"],
 *     "default_proxy": { "url": URL, "auth_file": PATH } }
 *
 * Every key is optional. A document is a policy that was read already, from a pipe say. Only the
 * daemon sets "default_proxy". Any fault in the source or its files returns -EINVAL. */
int policy_load(const json_t *source, struct policy **policy, struct error *error);

/* The same, but with `small` it gives up with -EFBIG past POLICY_SMALL_BYTES. */
int policy_load_if(bool small, const json_t *source, struct policy **policy, struct error *error);

/* Reads the policy's files again, without parsing them. True if they give that `files_digest`, so
 * that loading its source again would give the same policy. With `small`, false if they are not. */
bool policy_files_match(const struct policy *policy, __u64 digest, bool small);

/* Loads the policy that the file at `path` would give if it held that text. */
int policy_load_text(const char *path, const char *text, size_t size, struct policy **policy,
                     struct error *error);

/* "enforce", "audit" or "ask". */
const char *policy_mode(const struct policy *policy);

void policy_free(struct policy *policy);
void policy_release(struct policy **policy); /* for AUTO() */

/* The expanded policy, which loads again without reading any file. Equal policies give equal
 * JSON. */
json_t *policy_to_json(const struct policy *policy);

/* The same as text, without holding a tree of it all. NULL if memory is short. */
char *policy_to_text(const struct policy *policy);

int policy_from_json(const json_t *json, struct policy **policy, struct error *error);

/* Reads ADDRESS, ADDRESS:PORT or [ADDRESS]:PORT. */
bool upstream_parse(const char *text, struct upstream *upstream);
