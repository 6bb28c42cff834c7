/* Whole files and directories. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Reads to the end and adds a terminator. Past `limit` bytes it returns -EFBIG. `size` may be
 * NULL. */
int file_read_fd(int fd, size_t limit, char **content, size_t *size);
int file_read(const char *path, size_t limit, char **content, size_t *size);

/* Reads what an O_PATH descriptor names, if that is a regular file. Opening a FIFO or a device
 * would have effects of its own. */
int file_read_regular(int path_fd, size_t limit, char **content);

int file_write_fd(int fd, const void *content, size_t size);

/* Writes to a file that must exist already, such as a control file of the kernel. */
int file_write_control(const char *path, const char *text);

/* False if either is missing. Links are followed. */
bool file_is_same(const char *one, const char *other);

/* Readers see the old content or the new, even if this process is killed. */
int file_replace(const char *path, const void *content, size_t size);
int file_replace_as(const char *path, const void *content, size_t size, mode_t mode);

/* Makes a directory with `mode`, and its missing parents. */
int directory_make(const char *path, mode_t mode);
