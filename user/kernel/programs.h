/* Loading the BPF programs, and saying why when the kernel refuses them. */
#pragma once

#include "kernel/skeleton.h"

/* Opens the skeleton. The caller sets the maps' pin paths, then calls programs_load(). */
int programs_open(struct postern **skeleton, struct error *error);

/* Returns -ENOEXEC if the verifier refuses a program, and -EPERM for a lack of rights. */
int programs_load(struct postern *skeleton, struct error *error);
