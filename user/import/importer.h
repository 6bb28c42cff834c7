/* What the readers of the formats share. Each reader has a file, FORMAT.c.
 *
 * An allow rule that cannot be expressed is left out with a warning. A deny rule that cannot be
 * expressed fails the import, since leaving it out would widen the policy.
 */
#pragma once

#include "policy/host.h"

#define PROXY_REASON "a rule for it would open all that it can reach"

struct source {
	const char *text;  /* UTF-8, with lines that end in "\n" */
	json_t *documents; /* NULL unless the text is JSON or YAML */
	json_t *root;      /* the document, if there is just one */
	bool is_json;
};

struct import {
	const struct source *source;
	const char *subject;             /* what --for said, or NULL */
	json_t *allow, *deny, *warnings; /* ordered sets: only the keys count */
	bool failed;                     /* a reader may carry on, as the first failure is kept */
	struct error *error;
};

struct format {
	const char *name, *title;
	const char *signature; /* what identifies the format, for errors */
	bool structured;       /* it is always JSON or YAML */
	bool has_subjects;
	bool (*matches)(const struct source *source);
	void (*read)(struct import *import);
};

extern const struct format format_e2b, format_vercel, format_sandbox_runtime, format_harden_runner,
	format_cilium, format_smokescreen, format_list, format_apt, format_npm, format_conda,
	format_pip;

enum wildcards {
	WILDCARDS_NONE,
	WILDCARDS_LEADING,      /* "*" is any name, and a leading "*." is any depth */
	WILDCARDS_LABELS,       /* the same, and further in, a label of "*" is any one label */
	WILDCARDS_ONE,          /* as WILDCARDS_LEADING, but the one "*" may stand anywhere */
	WILDCARDS_AS_IN_POLICY, /* as in a policy */
};

enum host_kinds {
	NAMES_AND_ADDRESSES,
	NAMES_ONLY,
	ADDRESSES_ONLY,
};

/* What the entries of one list may hold, and what they mean. */
struct dialect {
	bool deny;
	enum wildcards wildcards;
	enum host_kinds kinds;
	bool qualified;            /* a name needs a dot: the tool has no search list */
	bool prefixes;             /* ADDRESS/LENGTH */
	bool ports;                /* HOST:PORT */
	bool public_only;          /* the tool never connects to a private address */
	const char *name_ports;    /* what a rule adds to a name without a port; NULL for nothing */
	const char *address_ports; /* the same for an address */
};

struct hosts {
	struct host *items;
	size_t count;
};

/* source.c: errors give a line, and quote nothing. */
int source_parse(struct source *source, struct error *error);
void source_clear(struct source *source); /* for AUTO() */

/* diagnostics.c. `where` names a field or line of the source. */
PRINTF(2, 3) void import_warn(struct import *import, const char *format, ...);
PRINTF(2, 3) void import_fail(struct import *import, const char *format, ...);
void import_drop(struct import *import, const char *where, bool deny, const char *why);

/* Returns the text if it looks like a host or a field's name, and otherwise "...". So no URL or
 * setting with a credential is ever quoted. */
const char *import_safe_text(const char *text);

/* The first key that is not among `known`, which ends with NULL; or NULL. */
const char *import_other_key(json_t *object, const char *const *known);

/* Fails the import if another key than those looks like a denial, and has a value. */
void import_refuse_denials(struct import *import, json_t *object, const char *const *known);

/* The same, and warns of each remaining key. */
void import_warn_of_others(struct import *import, json_t *object, const char *const *known);

/* The list under `key`; NULL if there is none. Any other value fails the import. */
json_t *import_array(struct import *import, const json_t *object, const char *key);

/* The value of `subjects` that --for names, or else the only one. `noun` says what they are. */
json_t *import_choose(struct import *import, json_t *subjects, const char *noun);

/* rules.c. `ports` is what follows the host in an entry, such as ":53/udp". */
void import_keep(struct import *import, const struct rule *rule);
void import_add(struct import *import, const char *host, const char *ports,
                const struct dialect *dialect);
void import_entry(struct import *import, const char *where, const char *text,
                  const struct dialect *dialect);
void import_entries(struct import *import, const json_t *object, const char *key,
                    const struct dialect *dialect);
void import_everything(struct import *import);
void import_url(struct import *import, const char *where, const char *url);
void import_deny_url(struct import *import, const char *where, const char *url);

/* hosts.c: these add to `hosts`, and drop what they cannot read. A NULL text stands for a value
 * that is not a string. */
bool hosts_read(struct import *import, const char *where, const char *text,
                const struct dialect *dialect, struct hosts *hosts);
bool hosts_read_list(struct import *import, const json_t *object, const char *key,
                     const struct dialect *dialect, struct hosts *hosts);

/* Sorts the hosts, and removes each prefix that lies inside another. */
void hosts_merge(struct hosts *hosts);

/* Adds the prefixes that cover `whole` but none of `holes`, which hosts_merge() has prepared. */
void hosts_subtract(const struct host *whole, const struct hosts *holes, bool deny,
                    struct hosts *rest);
void hosts_clear(struct hosts *hosts); /* for AUTO() */

/* ini.c: returns { SECTION: { KEY: [LINE] } }, with "" for what precedes any section. With
 * `python`, a colon may stand for "=", an indented line continues a value, and keys get lower case
 * and hyphens. Without it, a key that stands alone has the line `true`. */
json_t *ini_parse(const char *text, bool python);
char *import_trim(char *text);

/* Is the text, which may be NULL, one of Python's words for true? */
bool import_says_yes(const char *text);
