#include "kubernetes/pod_sandbox.h"

#include <errno.h>
#include <openssl/sha.h>
#include <string.h>

#include "client/client.h"
#include "client/sandboxes.h"
#include "kubernetes/object.h"
#include "kubernetes/pod_targets.h"
#include "util/net.h"
#include "util/text.h"

/* Of a pod's own labels, as JSON. The daemon refuses a sandbox with more than 4 KiB in all. */
#define MAX_LABELS_SIZE 3500

json_t *pod_labels(const json_t *pod)
{
	json_t *own = object_at(pod, "metadata.labels"), *labels = json_object(), *value;
	const char *key;
	size_t size = 0;

	json_object_foreach(own, key, value) {
		size += strlen(key) + json_string_length(value) + strlen("\"\":\"\",");
		if (size > MAX_LABELS_SIZE)
			break;
		json_object_set(labels, key, value);
	}
	json_object_update_new(labels, json_pack("{s:s, s:s, s:s}", LABEL_NAMESPACE,
	                                         object_text(pod, "metadata.namespace"), LABEL_POD,
	                                         object_text(pod, "metadata.name"), LABEL_UID,
	                                         object_text(pod, "metadata.uid")));
	return labels;
}

char *pod_sandbox_name(const json_t *pod)
{
	return xasprintf("%s_%.55s_%.8s", object_text(pod, "metadata.namespace"),
	                 object_text(pod, "metadata.name"), object_text(pod, "metadata.uid"));
}

/* This never starts a daemon: that is the supervisor's job. */
static int call(const struct pod_record *record, const char *method, const char *route,
                const json_t *body, json_t **reply, struct error *error)
{
	AUTO_FREE char *name = client_uri_encode(record->sandbox);
	AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s%s", name, route);

	return client_call(&(struct client_request){ method, path, body, false }, reply, error);
}

/* A full disk must not keep a pod from being guarded. */
static void note(const struct pod_record *record)
{
	struct error error;

	if (pod_record_write(record, &error))
		complain("%s", error.text);
}

/* A pod's author writes part of the source, and must not be able to make two collide. */
static char *digest_of(const json_t *source)
{
	AUTO_FREE char *text = json_dumps(source, JSON_COMPACT | JSON_SORT_KEYS);
	unsigned char bytes[SHA256_DIGEST_LENGTH];
	char *digest = xalloc(2 * sizeof(bytes) + 1);

	if (!text || !SHA256((const unsigned char *)text, strlen(text), bytes))
		abort();
	for (size_t i = 0; i < sizeof(bytes); i++)
		snprintf(digest + 2 * i, 3, "%02x", bytes[i]);
	return digest;
}

int pod_sandbox_exists(struct pod_record *record, struct error *error)
{
	AUTO_JSON json_t *summary = NULL;
	int result = call(record, "GET", "", NULL, &summary, error);
	const char *cgroup = NULL;

	if (result || json_says(summary, "state", "orphaned"))
		return result == -ENOENT ? 0 : result;
	for (size_t i = 0; !cgroup && i < json_array_size(object_at(summary, "targets")); i++)
		cgroup = json_text(json_array_get(object_at(summary, "targets"), i), "cgroup");

	/* Without its cgroup it guards no process, and is only in the way of a new one. */
	if (!cgroup || json_says(summary, "state", "ending"))
		return pod_sandbox_end(record, error);
	if (!record->guarded) {
		free(TAKE(record->applied));
		record->lockdown = true;
	}
	record->cgroup = record->cgroup ?: xstrdup(cgroup);
	record->guarded = true;
	record->lockdown &= json_says(summary, "state", "lockdown");
	return 1;
}

static bool is_domain(const char *text)
{
	return *text && strlen(text) <= NAME_MAX_LENGTH;
}

static bool is_address(const char *text)
{
	return address_parse(text, &(struct address){ 0 });
}

/* Kubernetes takes more than the daemon does, such as 192.0.2.053. A pod's author must not be able
 * to make the daemon refuse a pod that is already running. */
static json_t *usable(const json_t *list, bool (*fits)(const char *text))
{
	json_t *kept = json_is_array(list) ? json_array() : NULL, *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (fits(json_string_value(item) ?: ""))
			json_array_append(kept, item);
	return kept;
}

/* The capability's keys are in lower case by convention, but containerd capitalises them. Only
 * under dnsPolicy None does a pod not begin with a resolver of the cluster's choosing. */
static json_t *engine_of(const struct pod_record *record, const json_t *pod,
                         const struct cluster_dns *dns)
{
	const json_t *given = json_object_get(record->attachment, "dns");
	json_t *search = json_object_get(given, "searches") ?: json_object_get(given, "Searches");
	json_t *servers = json_object_get(given, "servers") ?: json_object_get(given, "Servers");

	if (!json_is_array(search))
		search = object_at(pod, "spec.dnsConfig.searches");
	if (!json_is_array(servers))
		servers = object_at(pod, "spec.dnsConfig.nameservers");
	if (strcmp(object_text(pod, "spec.dnsPolicy"), "None") != 0)
		servers = NULL;
	return json_pack("{s:{s:s, s:s, s:O*}, s:o*, s:o*}", "cluster", "domain", dns->domain,
	                 "namespace", object_text(pod, "metadata.namespace"), "dns", dns->servers,
	                 "search", usable(search, is_domain), "nameservers",
	                 usable(servers, is_address));
}

static void tell_warnings(const struct pod_record *record, const json_t *reply)
{
	const json_t *warning;
	size_t i;

	json_array_foreach(json_object_get(reply, "warnings"), i, warning)
		complain("warning: %s: %s", record->sandbox, json_string_value(warning));
}

int pod_sandbox_create(struct pod_record *record, const json_t *pod, const struct cluster_dns *dns,
                       const json_t *links, const json_t *source, struct error *error)
{
	AUTO_JSON json_t *reply = NULL;
	AUTO_JSON json_t *body =
		json_pack("{s:[{s:s}], s:O, s:b, s:o, s:o}", "targets", "cgroup", record->cgroup,
	                  "policy", source, "fresh", pod_has_processes(record->cgroup) == 0,
	                  "labels", pod_labels(pod), "engine", engine_of(record, pod, dns));

	for (size_t i = 0; i < json_array_size(links); i++)
		json_array_append_new(json_object_get(body, "targets"),
		                      json_pack("{s:O}", "link", json_array_get(links, i)));
	free(TAKE(record->applied));
	record->guarded = true;
	record->lockdown = false;
	note(record);

	int result = call(record, "PUT", "", body, &reply, error);

	if (result)
		return result;
	tell_warnings(record, reply);
	record->applied = digest_of(source);
	note(record);
	return 0;
}

int pod_sandbox_add_links(const struct pod_record *record, const json_t *links, struct error *error)
{
	AUTO_JSON json_t *body = json_pack("{s:O}", "links", links);

	return call(record, "POST", "/scan", body, NULL, error);
}

static int reload(struct pod_record *record, const json_t *source, struct error *error)
{
	AUTO_FREE char *digest = digest_of(source);

	if (record->applied && !strcmp(record->applied, digest))
		return 0;

	AUTO_JSON json_t *body = json_pack("{s:O}", "policy", source), *reply = NULL;

	free(TAKE(record->applied));
	note(record);

	int result = call(record, "POST", "/reload", body, &reply, error);

	if (result)
		return result;
	tell_warnings(record, reply);
	record->applied = TAKE(digest);
	note(record);
	return 0;
}

bool pod_sandbox_is_current(const struct pod_record *record, const json_t *source, bool lockdown)
{
	AUTO_FREE char *digest = digest_of(source);

	return record->applied && !strcmp(record->applied, digest) && record->lockdown == lockdown;
}

/* A lockdown comes before a new policy, and is lifted after it. One that somebody made with the
 * `lockdown` command is not the agent's to lift. */
int pod_sandbox_update(struct pod_record *record, const json_t *source, bool lockdown,
                       struct error *error)
{
	int result = 0;

	if (lockdown && !record->lockdown) {
		record->lockdown = true;
		note(record);
		result = call(record, "POST", "/lockdown", NULL, NULL, error);
	}
	result = result ?: reload(record, source, error);
	if (result || lockdown || !record->lockdown)
		return result;
	result = call(record, "DELETE", "/lockdown", NULL, NULL, error);
	if (result)
		return result;
	record->lockdown = false;
	note(record);
	return 0;
}

int pod_sandbox_end(struct pod_record *record, struct error *error)
{
	int result = call(record, "DELETE", "", NULL, NULL, error);

	if (result && result != -ENOENT)
		return result;
	free(TAKE(record->applied));
	record->guarded = record->lockdown = false;
	note(record);
	return 0;
}
