#include "launch/identity.h"

#include <ctype.h>
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <pwd.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define GROUPS_SIZE (NGROUPS_MAX * sizeof(gid_t))

#define SECUREBITS                                                                                 \
	(SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP_LOCKED |                    \
	 SECBIT_NO_CAP_AMBIENT_RAISE | SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED)

void identity_of_self(struct identity *identity)
{
	*identity = (struct identity){ getuid(), getgid(), .groups = xalloc(GROUPS_SIZE) };

	int count = getgroups(NGROUPS_MAX, identity->groups);

	identity->group_count = count < 0 ? 0 : count;
}

int identity_of_peer(int socket, struct identity *identity, struct error *error)
{
	struct ucred peer;
	socklen_t size = sizeof(peer), groups_size = GROUPS_SIZE;

	*identity = (struct identity){ .groups = xalloc(GROUPS_SIZE) };
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, identity->groups, &groups_size) < 0)
		return fail(error, errno, "cannot tell who called sudo: %m");
	identity->uid = peer.uid;
	identity->gid = peer.gid;
	identity->group_count = groups_size / sizeof(gid_t);
	return 0;
}

/* (id_t)-1 is refused, since to the kernel it means "do not change". */
static bool parse_id(const char *text, id_t *id)
{
	char *end;
	unsigned long long number = strtoull(text, &end, 10);

	*id = number;
	return isdigit((unsigned char)*text) && !*end && number < UINT_MAX;
}

static int set_group(const char *text, struct identity *identity, struct error *error)
{
	const struct group *group = getgrnam(text);

	if (group)
		identity->gid = group->gr_gid;
	else if (!parse_id(text, &identity->gid))
		return fail(error, EINVAL, "there is no group '%s'", text);
	return 0;
}

int identity_of_user(const char *text, struct identity *identity, struct error *error)
{
	AUTO_FREE char *user = xstrndup(text, strcspn(text, ":"));
	const char *colon = strchr(text, ':');
	const struct passwd *account = getpwnam(user);
	int count = NGROUPS_MAX;

	*identity = (struct identity){ .groups = xalloc(GROUPS_SIZE) };
	if (!account && !parse_id(user, &identity->uid))
		return fail(error, EINVAL, "there is no user '%s'", user);
	identity->gid = identity->uid;
	account = account ?: getpwuid(identity->uid);
	if (account) {
		identity->uid = account->pw_uid;
		identity->gid = account->pw_gid;
		identity->name = xstrdup(account->pw_name);
		identity->home = xstrdup(account->pw_dir);
	}
	if (colon)
		return set_group(colon + 1, identity, error);
	if (account && getgrouplist(identity->name, identity->gid, identity->groups, &count) >= 0)
		identity->group_count = count;
	return 0;
}

void identity_release(struct identity *identity)
{
	free(identity->groups);
	free(identity->name);
	free(identity->home);
	*identity = (struct identity){ 0 };
}

static int set_capabilities(__u32 effective, __u32 permitted, __u32 inheritable)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { effective, permitted,
		                                                           inheritable } };

	return syscall(SYS_capset, &header, sets);
}

/* Under SECBIT_NOROOT only an ambient capability survives exec. This also drops all the others but
 * those that identity_assume() still needs. */
static int make_ambient(int capability)
{
	__u32 needed = CAP_TO_MASK(capability) | CAP_TO_MASK(CAP_SETPCAP) |
	               CAP_TO_MASK(CAP_SETUID) | CAP_TO_MASK(CAP_SETGID);

	return set_capabilities(needed, needed, CAP_TO_MASK(capability))
	               ?: prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0);
}

int identity_assume(const struct identity *identity, bool nested, struct error *error)
{
	__u32 kept = nested && !identity->uid ? CAP_TO_MASK(CAP_SETFCAP) : 0;

	if (kept && make_ambient(CAP_SETFCAP) < 0)
		return fail(error, errno,
		            "cannot keep CAP_SETFCAP, which --nested needs for uid 0: %m");
	for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
		if (prctl(PR_CAPBSET_DROP, capability) < 0)
			return fail(error, errno, "cannot drop capabilities: %m");
	if (prctl(PR_SET_SECUREBITS, SECUREBITS) < 0)
		return fail(error, errno, "cannot lock the securebits: %m");
	if (setgroups(identity->group_count, identity->groups) < 0 ||
	    setresgid(identity->gid, identity->gid, identity->gid) < 0 ||
	    setresuid(identity->uid, identity->uid, identity->uid) < 0)
		return fail(error, errno, "cannot become user %u: %m", identity->uid);
	if (set_capabilities(kept, kept, kept) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return fail(error, errno, "cannot give up privileges: %m");
	return 0;
}
