/* Answers the relay's questions. It is not trusted: each answer rests on the kernel's verdict for
 * that sandbox, address, port and name, and each socket is connected here. */
#pragma once

#include "gateway/service.h"
#include "sandbox/core/registry.h"

enum sniffing permits_sniffing(const struct sandbox *sandbox, const struct steered *steered);

/* The sandbox is NULL if it has ended. */
void permits_answer(struct sandbox *sandbox, const struct gateway_backend *backend,
                    struct gateway *gateway, const struct gateway_call *asked);
