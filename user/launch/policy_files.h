/* The policy's files under `run`: what their protection costs the command, and keeping what it may
 * have written out of reloads. `files` is always an array of absolute paths. */
#pragma once

#include "launch/launch.h"
#include "util/file_guard.h"

/* Warns if a file lies in a git work tree. */
void policy_files_warn_of_git(const json_t *files);

/* For --watch, adds the files' directories to the launch's read-only ones. A save by rename leaves
 * the new file without a mount of its own, and the editor's draft never had one, so only the
 * directory can protect them. One that the command needs to write stays as it is, with a warning.
 */
void policy_files_add_directories(const json_t *files, const struct launch *launch);

/* Guards the files, and the launch's read-only directories. */
int policy_files_guard(const json_t *files, const struct launch *launch, struct file_guard *guard,
                       struct error *error);

/* Names each file that the command may have written. */
void policy_files_report(const json_t *files, const struct file_guard *guard);
