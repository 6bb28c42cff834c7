#include "sandbox/gateway/secrets.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/gateway/secret_file.h"
#include "util/placeholder.h"
#include "util/text.h"

/* The name under which the proxy's password is held. No variable can have it. */
#define PROXY "=proxy"

#define NOBODY 65534

struct held_secret {
	char *name;
	char placeholder[PLACEHOLDER_SIZE];
	char *value; /* or NULL */
	char *file;  /* or NULL */
	char *fault; /* why the last reading of the file gave no value, or NULL */
	__u64 next_reading;
	bool is_daemons; /* the default proxy's: read with the daemon's rights, and not stored */
};

struct secret_set {
	struct held_secret *all;
	size_t count;
};

static bool is_proxy(const struct held_secret *held)
{
	return !strcmp(held->name, PROXY);
}

/* For messages. The caller frees it. */
static char *title_of(const struct held_secret *held)
{
	return is_proxy(held) ? xstrdup("the proxy's password")
	                      : xasprintf("the secret %s", held->name);
}

static struct held_secret *find(const struct secret_set *set, const char *name)
{
	for (size_t i = 0; set && i < set->count; i++)
		if (!strcmp(set->all[i].name, name))
			return &set->all[i];
	return NULL;
}

static void wipe_text(char **text)
{
	if (*text)
		explicit_bzero(*text, strlen(*text));
	free(TAKE(*text));
}

static void wipe_entry(struct secret_entry *entry)
{
	explicit_bzero(entry, sizeof(*entry));
}

static void set_value(struct held_secret *held, const char *value)
{
	prctl(PR_SET_DUMPABLE, 0); /* a core dump would put it into a file */
	wipe_text(&held->value);
	held->value = xstrdup(value);
}

static void set_free(struct secret_set *set)
{
	if (!set)
		return;
	for (size_t i = 0; i < set->count; i++) {
		wipe_text(&set->all[i].value);
		free(set->all[i].name);
		free(set->all[i].file);
		free(set->all[i].fault);
	}
	free(set->all);
	free(set);
}

/* An item with no value for each of the policy's secrets, in their order, and then one for its
 * proxy's password. NULL if it has neither. */
static struct secret_set *set_new(const struct policy *policy)
{
	const struct proxy *proxy = policy->proxy;
	struct secret_set set = { 0 };

	for (size_t i = 0; i < policy->secret_count; i++) {
		const struct secret *secret = &policy->secrets[i];

		*APPEND(set.all, set.count) =
			(struct held_secret){ .name = xstrdup(secret->name),
			                      .file = secret->file ? xstrdup(secret->file) : NULL };
	}
	if (proxy && proxy->auth_file)
		*APPEND(set.all, set.count) =
			(struct held_secret){ .name = xstrdup(PROXY),
			                      .file = xstrdup(proxy->auth_file),
			                      .is_daemons = proxy->is_default };
	return set.count ? xmemdup(&set, sizeof(set)) : NULL;
}

/* The map */

static struct secret_key key_of(const struct sandbox *sandbox, __u32 version,
                                const struct held_secret *held)
{
	struct secret_key key = { .sandbox = sandbox->subject.id, .version = version };

	snprintf(key.name, sizeof(key.name), "%s", held->name);
	return key;
}

static int store(const struct sandbox *sandbox, const struct held_secret *held)
{
	struct secret_key key = key_of(sandbox, sandbox->secrets_version, held);
	AUTO(wipe_entry) struct secret_entry entry = { 0 };

	memcpy(entry.placeholder, held->placeholder, sizeof(entry.placeholder));
	snprintf(entry.value, sizeof(entry.value), "%s", held->value);
	return held->is_daemons ? 0 : kernel_of(sandbox)->map_put(MAP_SECRETS, &key, &entry);
}

static void delete_entries(const struct sandbox *sandbox, const struct secret_set *set,
                           __u32 version)
{
	for (size_t i = 0; set && i < set->count; i++) {
		struct secret_key key = key_of(sandbox, version, &set->all[i]);

		kernel_of(sandbox)->map_delete(MAP_SECRETS, &key);
	}
}

void secrets_erase(struct sandbox *sandbox)
{
	delete_entries(sandbox, sandbox->secrets, sandbox->secrets_version);
}

void secrets_forget(struct sandbox *sandbox)
{
	set_free(TAKE(sandbox->secrets));
}

static void sweep_entry(const void *found, void *context)
{
	const struct secret_key *key = found;
	const struct sandbox_manager *manager = context;
	const struct sandbox *sandbox = sandbox_by_id(manager, key->sandbox);

	if (sandbox ? sandbox->secrets_version != key->version
	            : !table_get(&manager->unadopted, &key->sandbox, sizeof(key->sandbox)))
		manager->kernel->map_delete(MAP_SECRETS, key);
}

void secrets_sweep(struct sandbox_manager *manager)
{
	manager->kernel->map_each(MAP_SECRETS, sweep_entry, manager);
}

/* Values */

/* The error is a phrase that follows the value's source, and quotes nothing of the value. */
static int check_value(const struct held_secret *held, const char *value, size_t size,
                       struct error *error)
{
	if (!size)
		return fail(error, EINVAL, "is empty");
	if (size >= SECRET_VALUE_SIZE)
		return fail(error, EINVAL, "is longer than %d bytes", SECRET_VALUE_SIZE - 1);
	if (memchr(value, '\n', size) || memchr(value, '\r', size))
		return fail(error, EINVAL, "has a line break");
	for (size_t i = 0; i < size; i++) {
		unsigned char byte = value[i];

		/* A proxy's password is sent in Base64, so it may be any text. */
		if (byte < ' ' || byte == 0x7f || (byte > 0x7f && !is_proxy(held)))
			return fail(error, EINVAL, "has a character that is not printable ASCII");
	}
	if (is_proxy(held) && !memchr(value, ':', size))
		return fail(error, EINVAL, "is not of the form USER:PASSWORD");
	return 0;
}

/* 1 if the file has a new value, 0 if it has the same, or a negative errno. */
static int read_file(const struct sandbox *sandbox, struct held_secret *held, struct error *error)
{
	AUTO_FREE char *text = NULL;
	size_t size;
	int result = secret_file_read(held->file, held->is_daemons ? NULL : sandbox->read_as, &text,
	                              &size, error);

	held->next_reading = sandbox_now(sandbox) + SECRET_FILE_INTERVAL;
	if (result)
		return result;
	result = check_value(held, text, size, error)
	                 ?: !held->value || strcmp(held->value, text) != 0;
	if (result > 0)
		set_value(held, text);
	explicit_bzero(text, size);
	return result;
}

static json_t *details_of(const struct held_secret *held)
{
	return json_pack("{s:s*, s:o}", "secret", is_proxy(held) ? NULL : held->name, "file",
	                 text_json(held->file));
}

static void refresh(const struct sandbox *sandbox, struct held_secret *held)
{
	if (!held->file || sandbox_now(sandbox) < held->next_reading)
		return;

	bool had_value = held->value;
	AUTO_FREE char *title = title_of(held), *old_fault = TAKE(held->fault);
	struct error error;
	int result = read_file(sandbox, held, &error);

	if (result < 0) {
		held->fault = xasprintf("%s %s, so %s %s; put a value into that file", held->file,
		                        error.text, title,
		                        had_value ? "stays as it was" : "has no value");
		if (!old_fault)
			sandbox_notice(sandbox, "secret-unreadable", details_of(held), "%s",
			               held->fault);
		return;
	}
	/* After a failure, the next daemon still finds the value in the file. */
	if (result)
		store(sandbox, held);
	if (result && had_value)
		sandbox_notice(sandbox, "secret-rotated", details_of(held),
		               "%s has a new value, from %s", title, held->file);
}

void secrets_refresh(struct sandbox *sandbox)
{
	for (size_t i = 0; sandbox->secrets && i < sandbox->secrets->count; i++)
		refresh(sandbox, &sandbox->secrets->all[i]);
}

static struct secret_value get(const struct sandbox *sandbox, const char *name)
{
	struct held_secret *held = find(sandbox->secrets, name);

	if (!held)
		return (struct secret_value){ 0 };
	refresh(sandbox, held);
	return (struct secret_value){ held->placeholder, held->value };
}

struct secret_value secrets_get(struct sandbox *sandbox, const struct secret *secret)
{
	return get(sandbox, secret->name);
}

const char *secrets_proxy_auth(struct sandbox *sandbox)
{
	return get(sandbox, PROXY).value;
}

/* Creating and reloading */

static int take_placeholder(struct held_secret *held, const json_t *given, struct error *error)
{
	if (!given)
		return placeholder_choose(held->placeholder, error);
	if (!placeholder_is_valid(json_string_value(given) ?: ""))
		return fail(
			error, EINVAL,
			"the placeholder of %s must be postern_ and 40 random digits from 0 to f",
			held->name);
	snprintf(held->placeholder, sizeof(held->placeholder), "%s", json_string_value(given));
	return 0;
}

static int take_file(const struct sandbox *sandbox, struct held_secret *held, struct error *error)
{
	AUTO_FREE char *title = title_of(held);

	if (read_file(sandbox, held, error) >= 0)
		return 0;
	return fail(error, EINVAL, "%s %s; it must hold %s, on one line", held->file, error->text,
	            title);
}

/* `earlier` is the secret of that name before the reload, or in the model; or NULL. */
static int take_variable(struct held_secret *held, const json_t *given,
                         const struct held_secret *earlier, bool reload, struct error *error)
{
	const char *name = held->name, *value = json_string_value(given);

	if (given && !value)
		return fail(error, EINVAL, "the value of the secret %s must be a string", name);
	if (given && check_value(held, value, json_string_length(given), error))
		return fail(error, EINVAL,
		            "the value of the secret %s %s; give one line of printable ASCII", name,
		            error->text);
	if (!given && earlier && !earlier->file)
		value = earlier->value;
	if (!value)
		return fail(error, EINVAL,
		            "the secret %s has no value; give it under \"secrets\" in the request, "
		            "or set that variable for 'postern %s'. sudo drops variables, unless "
		            "you write 'sudo --preserve-env=%s'",
		            name, reload ? "reload SANDBOX -p FILE" : "attach", name);
	set_value(held, value);
	return 0;
}

static int fill_item(const struct sandbox *sandbox, struct held_secret *held,
                     const struct secrets_input *input, const struct secret_set *before,
                     struct error *error)
{
	const struct held_secret *own = find(before, held->name);
	const struct held_secret *earlier =
		input->model ? find(input->model->secrets, held->name) : own;

	if (strlen(held->name) >= SECRET_NAME_SIZE)
		return fail(error, EINVAL, "a secret's name may have %d bytes",
		            SECRET_NAME_SIZE - 1);
	if (own)
		memcpy(held->placeholder, own->placeholder, sizeof(held->placeholder));
	else if (take_placeholder(held, json_object_get(input->placeholders, held->name), error))
		return -EINVAL;
	return held->file ? take_file(sandbox, held, error)
	                  : take_variable(held, json_object_get(input->values, held->name), earlier,
	                                  sandbox->rules, error);
}

/* A mistyped name must not pass for a rotation. */
static int check_names(const struct secret_set *set, json_t *values, struct error *error)
{
	const json_t *value;
	const char *name;

	json_object_foreach(values, name, value) {
		const struct held_secret *held = find(set, name);

		if (!held || held->file)
			return fail(error, EINVAL,
			            "the policy has no secret '%.*s' that takes its value from the "
			            "request; leave it out of \"secrets\"",
			            SECRET_NAME_SIZE, name);
	}
	return 0;
}

static int fill(const struct sandbox *sandbox, const struct policy *policy,
                const struct secrets_input *input, const struct secret_set *before,
                struct error *error)
{
	const struct secret_set *set = sandbox->secrets;

	for (size_t i = 0; set && i < set->count; i++) {
		int result = fill_item(sandbox, &set->all[i], input, before, error);

		if (result)
			return fail(error, -result, "%s: %s",
			            i < policy->secret_count ? policy->secrets[i].origin
			                                     : policy->proxy->origin,
			            error->text);
		result = store(sandbox, &set->all[i]);
		if (result)
			return fail(
				error, -result,
				"the kernel has no room for the secrets: %m; end some sandboxes");
	}
	return check_names(set, input->values, error);
}

int secrets_stage(struct sandbox *sandbox, const struct policy *policy,
                  const struct secrets_input *input, struct secrets_undo *undo, struct error *error)
{
	if (input->read_as && secret_file_check_rights(input->read_as, error))
		return -EINVAL;
	*undo = (struct secrets_undo){ sandbox->secrets, sandbox->read_as,
		                       sandbox->secrets_version };
	sandbox->read_as = json_incref(input->read_as ?: (input->model ?: sandbox)->read_as);
	sandbox->secrets = set_new(policy);
	sandbox->secrets_version =
		sandbox->secrets ? tables_next_epoch(&sandbox->manager->tables) : 0;

	int result = fill(sandbox, policy, input, undo->set, error);

	if (result)
		secrets_settle(sandbox, undo, false);
	return result;
}

void secrets_settle(struct sandbox *sandbox, struct secrets_undo *undo, bool committed)
{
	struct secrets_undo unused = *undo;

	if (!committed) {
		unused = (struct secrets_undo){ sandbox->secrets, sandbox->read_as,
			                        sandbox->secrets_version };
		sandbox->secrets = undo->set;
		sandbox->read_as = undo->read_as;
		sandbox->secrets_version = undo->version;
	}
	delete_entries(sandbox, unused.set, unused.version);
	set_free(unused.set);
	json_decref(unused.read_as);
}

/* Adopting */

static int restore(const struct sandbox *sandbox, struct held_secret *held, struct error *error)
{
	struct secret_key key = key_of(sandbox, sandbox->secrets_version, held);
	AUTO(wipe_entry) struct secret_entry entry = { 0 };
	int result = kernel_of(sandbox)->map_get(MAP_SECRETS, &key, &entry);

	if (result == -ENOENT)
		return placeholder_choose(held->placeholder, error);
	if (result)
		return fail(error, -result, "cannot read its secrets: %m");
	memcpy(held->placeholder, entry.placeholder, sizeof(held->placeholder) - 1);
	entry.value[sizeof(entry.value) - 1] = '\0';
	set_value(held, entry.value);
	return 0;
}

/* A record from before there were secrets names no rights. That of a `run` names root, who made the
 * request for the user. */
static json_t *assumed_rights(const struct sandbox *sandbox)
{
	json_int_t uid = json_integer_value(json_object_get(sandbox->attach_event, "uid"));

	return json_pack("{s:I, s:i}", "uid", sandbox->runner.pid ? NOBODY : uid, "gid", NOBODY);
}

int secrets_adopt(struct sandbox *sandbox, const struct policy *policy, struct error *error)
{
	int result = 0;

	sandbox->read_as = sandbox->read_as ?: assumed_rights(sandbox);
	sandbox->secrets = set_new(policy);
	for (size_t i = 0; !result && sandbox->secrets && i < sandbox->secrets->count; i++)
		result = restore(sandbox, &sandbox->secrets->all[i], error);
	return result;
}

/* Showing */

json_t *secrets_placeholders(const struct sandbox *sandbox)
{
	const struct secret_set *set = sandbox->secrets;
	json_t *placeholders = NULL;

	for (size_t i = 0; set && i < set->count && !is_proxy(&set->all[i]); i++) {
		placeholders = placeholders ?: json_object();
		json_object_set_new(placeholders, set->all[i].name,
		                    json_string(set->all[i].placeholder));
	}
	return placeholders;
}

void secrets_add_problems(const struct sandbox *sandbox, json_t *problems)
{
	for (size_t i = 0; sandbox->secrets && i < sandbox->secrets->count; i++) {
		const struct held_secret *held = &sandbox->secrets->all[i];

		if (held->fault)
			json_array_append_new(problems, text_json(held->fault));
		else if (!held->file && !held->value)
			json_array_append_new(
				problems, json_sprintf("the secret %s has lost its value and its "
			                               "placeholder; reload with the value, and "
			                               "restart the workload",
			                               held->name));
	}
}
