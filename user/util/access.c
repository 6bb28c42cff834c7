#include "util/access.h"

#include <endian.h>
#include <errno.h>
#include <linux/capability.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "util/alloc.h"

struct acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[XATTR_SIZE_MAX / sizeof(struct posix_acl_xattr_entry)];
};

static int is_member(const struct credentials *who, gid_t group)
{
	return who->gid == group ? 1 : process_has_group(who->pid, group);
}

/* Users come before groups in an ACL. With one, the mode's bits for the group are its mask. */
static int judge(const struct credentials *who, const struct stat *info,
                 const struct posix_acl_xattr_entry *entries, size_t count, unsigned wanted)
{
	bool in_a_group = false;

	for (size_t i = 0; i < count; i++) {
		unsigned tag = le16toh(entries[i].e_tag), id = le32toh(entries[i].e_id);
		bool grants = le16toh(entries[i].e_perm) & info->st_mode >> 3 & wanted;

		if (tag == ACL_USER && id == who->uid)
			return grants;
		if (tag != ACL_GROUP && tag != ACL_GROUP_OBJ)
			continue;

		int member = is_member(who, tag == ACL_GROUP ? id : info->st_gid);

		if (member < 0 || (member && grants))
			return member;
		in_a_group |= member;
	}
	return !in_a_group && info->st_mode & wanted;
}

int access_is_granted(const struct credentials *who, const char *path, int wanted)
{
	struct stat info;

	if (stat(path, &info))
		return -errno;
	if (who->uid == info.st_uid || who->capabilities & 1ULL << CAP_DAC_OVERRIDE)
		return 1;

	AUTO_FREE struct acl *acl = xrealloc(NULL, sizeof(*acl));
	ssize_t size = getxattr(path, "system.posix_acl_access", acl, XATTR_SIZE_MAX);
	struct posix_acl_xattr_entry group = { htole16(ACL_GROUP_OBJ), htole16(wanted), 0 };

	if (size < 0 && errno != ENODATA && errno != EOPNOTSUPP)
		return -errno;
	if (size <= (ssize_t)sizeof(acl->header))
		return judge(who, &info, &group, 1, wanted);
	return judge(who, &info, acl->entries, (size - sizeof(acl->header)) / sizeof(group),
	             wanted);
}
