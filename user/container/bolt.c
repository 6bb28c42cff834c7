/* The file is a B+ tree of pages in the host's byte order, as in bbolt's internal/common. Debian
 * has no C library for it. */
#include "container/bolt.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/types.h>
#include <stdbool.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/alloc.h"

#define MAGIC 0xED0CDAED
#define FORMAT_VERSION 2
#define BRANCH_PAGE 0x01
#define LEAF_PAGE 0x02
#define BUCKET_ELEMENT 0x01
#define MAX_DEPTH 32
#define LOCK_ATTEMPTS 6000
#define LOCK_PAUSE_US 5000

struct page {
	__u64 id;
	__u16 flags, count;
	__u32 overflow;
};

/* With no root, the bucket's one page follows this. */
struct bucket {
	__u64 root, sequence;
};

struct meta {
	__u32 magic, version, page_size, flags;
	struct bucket root;
	__u64 freelist, page_count, transaction, checksum;
};

/* `position` is that of the key, from the element. A leaf's value follows its key. */
union element {
	struct {
		__u32 position, key_size;
		__u64 page;
	} branch;
	struct {
		__u32 flags, position, key_size, value_size;
	} leaf;
};

struct value {
	__u64 at, size;
	bool is_bucket;
};

int bolt_open(struct bolt *bolt, const char *path)
{
	struct stat info;

	*bolt = (struct bolt){ .fd = open(path, O_RDONLY | O_CLOEXEC) };
	if (bolt->fd < 0)
		return -errno;
	for (int left = LOCK_ATTEMPTS; flock(bolt->fd, LOCK_SH | LOCK_NB) < 0; left--) {
		if (errno != EWOULDBLOCK || !left)
			return -errno;
		usleep(LOCK_PAUSE_US);
	}
	if (fstat(bolt->fd, &info) < 0)
		return -errno;

	void *bytes = mmap(NULL, info.st_size, PROT_READ, MAP_SHARED, bolt->fd, 0);

	if (bytes == MAP_FAILED)
		return -errno;
	bolt->bytes = bytes;
	bolt->size = info.st_size;
	return 0;
}

void bolt_release(struct bolt *bolt)
{
	if (bolt->bytes)
		munmap((void *)bolt->bytes, bolt->size);
	release_fd(&bolt->fd);
}

static bool holds(const struct bolt *bolt, __u64 at, __u64 size)
{
	return at <= bolt->size && size <= bolt->size - at;
}

static bool read_at(const struct bolt *bolt, __u64 at, void *out, size_t size)
{
	if (!holds(bolt, at, size))
		return false;
	memcpy(out, bolt->bytes + at, size);
	return true;
}

static bool read_meta(const struct bolt *bolt, __u64 page_at, struct meta *meta)
{
	__u64 hash = 0xcbf29ce484222325; /* FNV-1a */

	if (!read_at(bolt, page_at + sizeof(struct page), meta, sizeof(*meta)))
		return false;
	for (size_t i = 0; i < offsetof(struct meta, checksum); i++)
		hash = (hash ^ bolt->bytes[page_at + sizeof(struct page) + i]) * 0x100000001b3;
	return meta->magic == MAGIC && meta->version == FORMAT_VERSION && meta->checksum == hash;
}

/* Transactions write the first two pages in turn. A crash may have torn one. */
static bool read_latest_meta(const struct bolt *bolt, struct meta *meta)
{
	bool first = read_meta(bolt, 0, meta);
	struct meta other;

	if (!read_meta(bolt, first ? meta->page_size : (__u64)getpagesize(), &other))
		return first;
	if (!first || other.transaction > meta->transaction)
		*meta = other;
	return true;
}

/* Finds the page's last element whose key is not above `key`. Returns 1 if the keys are equal. */
static int search_page(const struct bolt *bolt, __u64 page_at, const struct page *page,
                       const char *key, __u64 *found_at)
{
	bool leaf = page->flags == LEAF_PAGE;
	size_t length = strlen(key);
	int result = -ENOENT;

	for (size_t i = 0; result <= 0 && i < page->count; i++) {
		__u64 at = page_at + sizeof(*page) + i * sizeof(union element);
		union element element;

		if (!read_at(bolt, at, &element, sizeof(element)))
			return -EBADMSG;

		__u64 key_at = at + (leaf ? element.leaf.position : element.branch.position);
		size_t size = leaf ? element.leaf.key_size : element.branch.key_size;

		if (!holds(bolt, key_at, size))
			return -EBADMSG;

		int order = memcmp(bolt->bytes + key_at, key, MIN(size, length))
		                    ?: (size > length) - (size < length);

		if (order > 0)
			break;
		*found_at = at;
		result = !order;
	}
	return result;
}

static int search_bucket(const struct bolt *bolt, __u64 page_size, __u64 page_at, const char *key,
                         struct value *value)
{
	for (int depth = 0; depth < MAX_DEPTH; depth++) {
		union element element;
		struct page page;
		__u64 at = 0;

		if (!read_at(bolt, page_at, &page, sizeof(page)) ||
		    (page.flags != LEAF_PAGE && page.flags != BRANCH_PAGE))
			return -EBADMSG;

		int equal = search_page(bolt, page_at, &page, key, &at);

		if (equal < 0 || !read_at(bolt, at, &element, sizeof(element)))
			return equal < 0 ? equal : -EBADMSG;
		if (page.flags == BRANCH_PAGE) {
			page_at = element.branch.page * page_size;
			continue;
		}
		*value = (struct value){ at + element.leaf.position + element.leaf.key_size,
			                 element.leaf.value_size,
			                 element.leaf.flags & BUCKET_ELEMENT };
		if (!holds(bolt, value->at, value->size))
			return -EBADMSG;
		return equal ? 0 : -ENOENT;
	}
	return -EBADMSG;
}

int bolt_get(const struct bolt *bolt, const char *const keys[], char **value)
{
	struct value found = { 0 };
	struct meta meta;

	if (!read_latest_meta(bolt, &meta))
		return -EBADMSG;
	for (struct bucket bucket = meta.root;; keys++) {
		__u64 page_at =
			bucket.root ? bucket.root * meta.page_size : found.at + sizeof(bucket);
		int result = search_bucket(bolt, meta.page_size, page_at, *keys, &found);

		if (result || found.is_bucket != (keys[1] != NULL))
			return result ?: -ENOENT;
		if (!keys[1])
			break;
		if (!read_at(bolt, found.at, &bucket, sizeof(bucket)))
			return -EBADMSG;
	}
	*value = xstrndup((const char *)bolt->bytes + found.at, found.size);
	return 0;
}
