/* Prints ask mode's requests, and the answers to them. */
#pragma once

#include "util/alloc.h"

void print_requests(const json_t *requests);

/* One request, as a sentence. */
void print_request(const json_t *request);

void print_approval(const json_t *change);
void print_refusal(const json_t *report);
