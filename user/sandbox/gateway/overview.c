#include "sandbox/gateway/overview.h"

#include <errno.h>
#include <libgen.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>

#include "policy/proxy.h"
#include "policy/routes.h"
#include "sandbox/gateway/secrets.h"
#include "sandbox/gateway/trust.h"
#include "sandbox/targets/coverage.h"
#include "util/mounts.h"
#include "util/process.h"
#include "util/text.h"

#define READS_ANY_FILE (1ULL << CAP_DAC_OVERRIDE | 1ULL << CAP_DAC_READ_SEARCH)

static bool has_text(const json_t *list, const char *text)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (!strcmp(json_string_value(item), text))
			return true;
	return false;
}

static void add_path(json_t *paths, const char *path)
{
	if (path && !has_text(paths, path))
		json_array_append_new(paths, text_json(path));
}

static json_t *files_of(const struct policy *policy)
{
	json_t *paths = json_array();

	for (size_t i = 0; i < policy->secret_count; i++)
		add_path(paths, policy->secrets[i].file);
	add_path(paths, policy->proxy ? policy->proxy->auth_file : NULL);
	return paths;
}

/* Takes over the list. */
static void put_unless_empty(json_t *object, const char *key, json_t *list)
{
	if (json_array_size(list))
		json_object_set(object, key, list);
	json_decref(list);
}

void overview_add_setup(const struct sandbox *sandbox, json_t *summary)
{
	const struct policy *policy = sandbox->rules->policy;

	if (policy->secret_count)
		json_object_set_new(summary, "placeholders", secrets_placeholders(sandbox));
	if (policy_decrypts(policy))
		json_object_set_new(summary, "decrypts", json_true());

	json_t *hidden = files_of(policy);

	add_path(hidden, json_text(sandbox->manager->default_proxy, "auth_file"));
	add_path(hidden, trust_given_key(sandbox->manager));
	put_unless_empty(summary, "hidden", hidden);
}

static json_t *describe_secret(const struct secret *secret)
{
	json_t *hosts = json_array();

	for (size_t i = 0; i < secret->to_count; i++)
		json_array_append_new(hosts, text_json(secret->to[i].text));
	return json_pack("{s:s, s:o, s:s, s:o*, s:s*, s:b, s:o}", "name", secret->name, "to", hosts,
	                 "source", secret->file ? "file" : "variable", "file",
	                 text_json(secret->file), "header", secret->header, "exclusive",
	                 secret->exclusive, "origin", text_json(secret->origin));
}

static json_t *describe_proxy(const struct proxy *proxy)
{
	AUTO_FREE char *url = proxy_url(proxy);

	return json_pack("{s:s, s:o*, s:b, s:o}", "url", url, "auth_file",
	                 text_json(proxy->auth_file), "default", proxy->is_default, "origin",
	                 text_json(proxy->origin));
}

void overview_add_status(const struct sandbox *sandbox, json_t *status)
{
	const struct policy *policy = sandbox->rules->policy;
	json_t *secrets = json_array();

	for (size_t i = 0; i < policy->secret_count; i++)
		json_array_append_new(secrets, describe_secret(&policy->secrets[i]));
	put_unless_empty(status, "decrypted", policy_decrypted_hosts(policy));
	put_unless_empty(status, "secrets", secrets);
	if (policy->proxy)
		json_object_set_new(status, "proxy", describe_proxy(policy->proxy));
}

/* `bit` is S_IROTH or S_IXOTH. An error counts as a yes, so that the warning is given. */
static bool permits(const struct credentials *who, const char *path, mode_t bit)
{
	struct stat info;

	/* An owner can change the mode. */
	if (stat(path, &info) || who->uid == info.st_uid)
		return true;
	if (who->gid == info.st_gid || process_has_group(who->pid, info.st_gid) != 0)
		return info.st_mode & (bit | bit << 3);
	return info.st_mode & bit;
}

static bool can_read(const struct credentials *who, const char *path)
{
	AUTO_FREE char *real = realpath(path, NULL);
	mode_t bit = S_IROTH;

	if (!real || who->capabilities & READS_ANY_FILE)
		return true;
	for (char *at = real; strlen(at) > 1; at = dirname(at), bit = S_IXOTH)
		if (!permits(who, at, bit))
			return false;
	return true;
}

/* A service's own `postern attach` is no part of the workload. */
static int is_workload(pid_t thread, void *caller)
{
	return thread != *(pid_t *)caller || !process_runs_this_program(thread);
}

void overview_warn_of_files(const struct sandbox *sandbox, const struct policy *old, pid_t caller,
                            json_t *warnings)
{
	AUTO_JSON json_t *paths = files_of(sandbox->rules->policy);
	AUTO_JSON json_t *known = old ? files_of(old) : NULL;
	const json_t *path;
	size_t i;

	json_array_foreach(paths, i, path) {
		const char *file = json_string_value(path);

		if (!sandbox->cgroup_count || has_text(known, file))
			continue;
		if (!sandbox_each_thread(sandbox, is_workload, &caller))
			json_array_append_new(
				warnings,
				json_sprintf(
					"%s holds a secret, and cannot be hidden from a cgroup; "
					"run the workload as a user who cannot read it",
					file));
		else if (coverage_has_access(sandbox, caller, file, can_read))
			json_array_append_new(
				warnings,
				json_sprintf("the sandbox could read %s, which holds a secret; let "
			                     "only a user outside it read that file",
			                     file));
	}
}

static bool has_secret(const struct policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->secret_count; i++)
		if (!strcmp(policy->secrets[i].name, name))
			return true;
	return false;
}

void overview_warn_of_reload(const struct sandbox *sandbox, const struct policy *old,
                             json_t *warnings)
{
	const struct policy *policy = sandbox->rules->policy;
	const char *remedy = sandbox->runner.pid
	                             ? "start its 'postern run' again"
	                             : "restart it with the variables that 'postern env' prints";

	/* Whether a guest runs behind a link is not known. */
	if (!policy_decrypts(policy) || !(sandbox->link_count || sandbox_is_populated(sandbox)))
		return;
	if (!policy_decrypts(old))
		json_array_append_new(
			warnings,
			json_sprintf("hosts are decrypted now, but the workload was started "
		                     "without Postern's CA, and may refuse them; %s",
		                     remedy));
	for (size_t i = 0; i < policy->secret_count; i++)
		if (!has_secret(old, policy->secrets[i].name))
			json_array_append_new(warnings,
			                      json_sprintf("the workload was started without the "
			                                   "placeholder of the secret %s; %s",
			                                   policy->secrets[i].name, remedy));
}
