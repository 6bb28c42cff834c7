#include "container/outfit.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/gateway.h"
#include "client/secrets.h"
#include "container/choice.h"
#include "container/container.h"
#include "container/spec.h"
#include "launch/trust_files.h"
#include "launch/words.h"
#include "policy/routes.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/placeholder.h"
#include "util/text.h"

/* The runtime keeps annotations for as long as the container, and gives them in its state. This one
 * is { "placeholders": { NAME: text }, "variables": { NAME: text or null } }, as a string. */
#define ANNOTATION "postern.environment"

/* In the bundle, during `create`: the files of trust, and a hard link to the engine's config. */
#define SCRATCH ".postern"
#define CONFIG "config.json"

struct bundle {
	const char *path;
	json_t *config;
};

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	(void)info, (void)type, (void)walk;
	return remove(path);
}

static const char *annotation_of(const json_t *holder)
{
	return json_text(json_object_get(holder, "annotations"), ANNOTATION);
}

/* This also mends what a killed process left, unless the engine has written a new config since.
 * The container's mounts keep the files of trust alive. */
static int restore(const char *bundle, struct error *error)
{
	AUTO_FREE char *scratch = xasprintf("%s/" SCRATCH, bundle);
	AUTO_FREE char *original = xasprintf("%s/" CONFIG, scratch);
	AUTO_FREE char *path = xasprintf("%s/" CONFIG, bundle);
	AUTO_JSON json_t *config = NULL;

	if (access(scratch, F_OK) < 0)
		return 0;
	if (!spec_load(path, &config, error) && annotation_of(config) &&
	    rename(original, path) < 0 && errno != ENOENT)
		return fail(error, errno, "cannot put %s back from %s: %m", path, original);
	if (nftw(scratch, remove_entry, 1, FTW_DEPTH | FTW_PHYS) < 0)
		return fail(error, errno, "cannot remove %s: %m", scratch);
	return 0;
}

void outfit_release(struct outfit *outfit)
{
	struct error error;

	if (outfit->lock >= 0 && restore(outfit->bundle, &error))
		complain("warning: %s", error.text);
	release_fd(&outfit->lock);
	free(TAKE(outfit->bundle));
}

static int replace_config(const struct bundle *bundle, struct error *error)
{
	AUTO_FREE char *scratch = xasprintf("%s/" SCRATCH, bundle->path);
	AUTO_FREE char *original = xasprintf("%s/" CONFIG, scratch);
	AUTO_FREE char *path = xasprintf("%s/" CONFIG, bundle->path);
	AUTO_FREE char *text = spec_to_text(bundle->config);
	struct stat info;
	int result = directory_make(scratch, 0700);

	if (!result && (stat(path, &info) < 0 || link(path, original) < 0))
		result = -errno;
	result = result ?: file_replace_as(path, text, strlen(text), info.st_mode & 0666);
	if (result)
		return fail(
			error, -result,
			"cannot rewrite %s: %m; a policy with secrets, request rules or a proxy "
			"needs a bundle that can be written",
			path);
	return 0;
}

static json_t *member(json_t *object, const char *key, json_t *(*make)(void))
{
	if (!json_object_get(object, key) || json_is_null(json_object_get(object, key)))
		json_object_set_new(object, key, make());
	return json_object_get(object, key);
}

/* Mount points in a tmpfs leave nothing in the container's image, which may be read-only too. */
static const char *trust_folder(const json_t *config)
{
	const char *folder = "/run/postern";
	const json_t *mount;
	size_t i;

	json_array_foreach(json_object_get(config, "mounts"), i, mount)
		if (json_says(mount, "destination", "/dev"))
			folder =
				json_says(mount, "type", "tmpfs") ? "/dev/postern" : "/run/postern";
	return folder;
}

static int open_inside(const char *path, const void *context)
{
	const struct bundle *bundle = context;

	return spec_open(bundle->config, bundle->path, path);
}

static int add_trust(const struct bundle *bundle, char *const *environment, json_t *variables,
                     struct error *error)
{
	AUTO(trust_files_release) struct trust_files files = { 0 };
	struct trust_source source = { environment, open_inside, bundle };
	AUTO_FREE char *scratch = xasprintf("%s/" SCRATCH, bundle->path);
	const char *folder = trust_folder(bundle->config);
	AUTO_FREE char *ca = NULL;
	int result = client_get_ca(&ca, error);

	result = result ?: trust_files_make(&files, ca, &source, folder, error);
	result = result ?: trust_files_write(&files, scratch, error);
	for (size_t i = 0; !result && i < files.count; i++)
		json_array_append_new(member(bundle->config, "mounts", json_array),
		                      json_pack("{s:s++, s:s, s:s++, s:[sssss]}", "destination",
		                                folder, "/", files.all[i].name, "type", "bind",
		                                "source", scratch, "/", files.all[i].name,
		                                "options", "bind", "ro", "nosuid", "nodev",
		                                "noexec"));
	return result ?: json_object_update(variables, files.variables);
}

static int choose_placeholders(const struct policy *policy, json_t *placeholders,
                               struct error *error)
{
	char placeholder[PLACEHOLDER_SIZE];

	for (size_t i = 0; i < policy->secret_count; i++) {
		if (placeholder_choose(placeholder, error))
			return -EIO;
		json_object_set_new(placeholders, policy->secrets[i].name,
		                    json_string(placeholder));
	}
	return 0;
}

/* { value: placeholder }, from two objects by name. */
static json_t *swaps_of(const json_t *values, const json_t *placeholders)
{
	json_t *swaps = json_object();
	const json_t *value;
	const char *name;

	json_object_foreach((json_t *)values, name, value)
		if (json_string_length(value) && json_text(placeholders, name))
			json_object_set(swaps, json_string_value(value),
			                json_object_get(placeholders, name));
	return swaps;
}

/* Swaps the values in the environment, and notes each variable that has changed. */
static void swap_variables(char **environment, const json_t *swaps, json_t *variables)
{
	AUTO(words_release) char **before = words_copy(environment);

	environment_swap(environment, swaps);
	for (size_t i = 0; before[i]; i++) {
		AUTO_FREE char *name = xstrndup(before[i], strcspn(before[i], "="));

		if (strcmp(before[i], environment[i]) != 0)
			json_object_set_new(variables, name,
			                    text_json(environment_get(environment, name)));
	}
}

static int check_values(const struct policy *policy, char *const *environment, struct error *error)
{
	for (size_t i = 0; i < policy->secret_count; i++) {
		const struct secret *secret = &policy->secrets[i];

		if (!secret->file && !environment_get(environment, secret->name))
			return fail(
				error, EINVAL,
				"%s: the secret %s has no value; start the container with -e %s, "
				"or give the secret a `file`",
				secret->origin, secret->name, secret->name);
	}
	return 0;
}

static int change_config(const struct bundle *bundle, const struct policy *policy, json_t *request,
                         struct error *error)
{
	json_t *process = json_object_get(bundle->config, "process");
	AUTO(words_release) char **environment = spec_get_words(process, "env");
	AUTO_JSON json_t *proxies = environment_proxies(environment);
	AUTO_JSON json_t *placeholders = json_object(), *variables = json_object();
	bool drop = json_object_size(proxies) && policy->proxy;
	int result = check_values(policy, environment, error);

	result = result ?: client_put_secrets(request, policy, environment, true, error);
	result = result ?: choose_placeholders(policy, placeholders, error);
	if (result || (!drop && !policy_decrypts(policy)))
		return result;

	AUTO_JSON json_t *values = client_secret_values(request, policy);
	AUTO_JSON json_t *swaps = swaps_of(values, placeholders);

	swap_variables(environment, swaps, variables);
	json_object_update(variables, drop ? proxies : NULL);
	if (policy_decrypts(policy) && (result = add_trust(bundle, environment, variables, error)))
		return result;
	json_object_update(variables, placeholders);
	environment_update(&environment, variables);
	spec_set_words(process, "env", environment);
	spec_swap(json_object_get(process, "args"), swaps);
	spec_swap(json_object_get(bundle->config, "annotations"), swaps);
	spec_swap(json_object_get(bundle->config, "hooks"), swaps);

	AUTO_JSON json_t *note =
		json_pack("{s:O, s:O}", "placeholders", placeholders, "variables", variables);
	AUTO_FREE char *text = spec_to_text(note);

	json_object_set_new(member(bundle->config, "annotations", json_object), ANNOTATION,
	                    json_string(text));
	if (policy->secret_count)
		json_object_set(request, "placeholders", placeholders);
	return replace_config(bundle, error);
}

/* Several containers may be made from one bundle at once. */
static int lock_bundle(struct outfit *outfit, struct error *error)
{
	AUTO_CLOSE int lock = open(outfit->bundle, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return fail(error, errno, "cannot lock the bundle %s: %m", outfit->bundle);
	outfit->lock = take_fd(&lock);
	return restore(outfit->bundle, error);
}

/* Only a container with proxy variables is worth asking the daemon for its default. */
static int load_policy(const char *id, const struct bundle *bundle, const json_t *request,
                       struct policy **policy, struct error *error)
{
	AUTO(container_release) struct container container = { 0 };
	AUTO(words_release)
	char **environment = spec_get_words(json_object_get(bundle->config, "process"), "env");
	AUTO_JSON json_t *proxies = environment_proxies(environment);
	AUTO_JSON json_t *chosen = json_deep_copy(request);
	json_t *source = json_object_get(chosen, "policy");
	int result = container_from_bundle(id, bundle->path, bundle->config, &container, error)
	                     ?: container_choose_policy(&container, chosen, error);

	if (!result && json_object_size(proxies))
		json_object_set_new(source, "default_proxy", client_default_proxy());
	return result ?: policy_load(source, policy, error);
}

int outfit_bundle(struct outfit *outfit, const struct runtime *runtime, json_t *request,
                  struct error *error)
{
	*outfit = (struct outfit){ path_absolute(runtime->bundle ?: "."), -1 };

	AUTO_FREE char *path = xasprintf("%s/" CONFIG, outfit->bundle);
	AUTO(policy_release) struct policy *policy = NULL;
	AUTO_JSON json_t *config = NULL;

	/* The runtime reports that in its own words, and nothing attaches without the file. */
	if (access(path, F_OK) < 0 && errno == ENOENT)
		return 0;

	int result = lock_bundle(outfit, error) ?: spec_load(path, &config, error);
	const struct bundle bundle = { outfit->bundle, config };

	result = result ?: load_policy(runtime->id, &bundle, request, &policy, error);
	if (!result && runtime->config && policy_decrypts(policy))
		return fail(error, EINVAL,
		            "a policy with secrets or request rules needs the bundle's own " CONFIG
		            "; leave out --config");
	return result ?: change_config(&bundle, policy, request, error);
}

/* `exec` */

static void change_process(json_t *process, const json_t *note)
{
	json_t *placeholders = json_object_get(note, "placeholders"), *placeholder;
	AUTO(words_release) char **environment = spec_get_words(process, "env");
	AUTO_JSON json_t *values = json_object();
	const char *name;

	json_object_foreach(placeholders, name, placeholder)
		json_object_set_new(values, name, text_json(environment_get(environment, name)));

	AUTO_JSON json_t *swaps = swaps_of(values, placeholders);

	environment_swap(environment, swaps);
	environment_update(&environment, json_object_get(note, "variables"));
	spec_set_words(process, "env", environment);
	spec_swap(json_object_get(process, "args"), swaps);
}

/* The runtime inherits the changed process as a file in memory. */
static int exec_with_process(const struct runtime *runtime, const json_t *note, struct error *error)
{
	AUTO_JSON json_t *process = NULL;
	int result = spec_load(runtime->process, &process, error);

	if (result)
		return result;
	change_process(process, note);

	AUTO_FREE char *text = spec_to_text(process);
	AUTO_CLOSE int fd = memfd_create("process.json", 0);

	result = fd < 0 ? -errno : file_write_fd(fd, text, strlen(text));
	if (result)
		return fail(error, -result, "cannot copy %s: %m", runtime->process);

	/* The path is a word of its own, or the end of one. */
	const char *word = runtime->words[runtime->process_at];
	AUTO(words_release) char **words = words_copy((char *const *)runtime->words);

	free(words[runtime->process_at]);
	words[runtime->process_at] =
		xasprintf("%.*s/proc/self/fd/%d", (int)(runtime->process - word), word, fd);
	return runtime_exec(&(struct runtime){ .words = (const char *const *)words }, error);
}

/* Without a process, runc starts from the bundle's. Of equal variables, the last counts. */
static int exec_with_options(const struct runtime *runtime, const json_t *note, struct error *error)
{
	AUTO(words_release) char **words = NULL;
	const json_t *value;
	const char *name;
	size_t count = 0;

	for (size_t at = 0; at <= runtime->verb_at; at++)
		*APPEND(words, count) = xstrdup(runtime->words[at]);
	json_object_foreach(json_object_get(note, "variables"), name, value)
		*APPEND(words, count) =
			xasprintf("--env=%s=%s", name, json_string_value(value) ?: "");
	for (size_t at = runtime->verb_at + 1; at < runtime->count; at++)
		*APPEND(words, count) = xstrdup(runtime->words[at]);
	*APPEND(words, count) = NULL;
	return runtime_exec(&(struct runtime){ .words = (const char *const *)words }, error);
}

int outfit_exec(const struct runtime *runtime, struct error *error)
{
	AUTO_JSON json_t *state = NULL;
	int result = runtime_state(runtime, &state, error);

	if (result)
		return result;

	AUTO_JSON json_t *note = json_loads(annotation_of(state) ?: "", 0, NULL);

	/* crun starts from its own copy of the config, and would drop that environment for --env.
	 */
	if (!note || (!runtime->process && text_ends_with(runtime->words[0], "crun")))
		return runtime_exec(runtime, error);
	return runtime->process ? exec_with_process(runtime, note, error)
	                        : exec_with_options(runtime, note, error);
}
