#include "sandbox/gateway/trust.h"

#include <unistd.h>

#include "util/jail.h"

struct trust {
	char *own_folder;
	bool given;
	struct ca *ca; /* or NULL, until it is needed */
};

int trust_start(struct sandbox_manager *manager, const struct sandbox_environment *environment,
                struct error *error)
{
	struct trust *trust = manager->trust = xalloc(sizeof(*trust));

	trust->own_folder = environment->own_ca ? xstrdup(environment->own_ca)
	                                        : xasprintf("%s/ca", environment->state_folder);
	trust->given = environment->ca;
	if (!trust->given)
		return 0;

	int result = ca_load(environment->ca, time(NULL), &trust->ca, error);

	if (!result && ca_shortcoming(trust->ca))
		complain("warning: strict clients, such as Python 3.13, will refuse the CA in %s: "
		         "%s",
		         environment->ca, ca_shortcoming(trust->ca));
	return result;
}

void trust_close(struct sandbox_manager *manager)
{
	struct trust *trust = TAKE(manager->trust);

	if (!trust)
		return;
	ca_free(trust->ca);
	free(trust->own_folder);
	free(trust);
}

const char *trust_given_key(const struct sandbox_manager *manager)
{
	return manager->trust->given ? ca_key_path(manager->trust->ca) : NULL;
}

int trust_open(struct sandbox_manager *manager, struct error *error)
{
	struct trust *trust = manager->trust;

	if (trust->ca)
		return ca_check_dates(trust->ca, time(NULL), error);

	/* No process has this uid, since a jail adds its pid. So a sandboxed uid 0, which has no
	 * capabilities, can neither read the folder nor change its mode. */
	uid_t owner = geteuid() ?: JAIL_FIRST_UID;

	return ca_load_own(trust->own_folder, owner, time(NULL), &trust->ca, error);
}

char *trust_issue(struct sandbox_manager *manager, const char *name)
{
	struct error ignored;

	return trust_open(manager, &ignored) ? NULL
	                                     : ca_issue(manager->trust->ca, name, time(NULL));
}

int sandbox_manager_ca(struct sandbox_manager *manager, const char **certificates,
                       struct error *error)
{
	int result = trust_open(manager, error);

	if (!result)
		*certificates = ca_certificates(manager->trust->ca);
	return result;
}
