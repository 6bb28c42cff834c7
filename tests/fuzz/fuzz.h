/* What every libFuzzer target has. A broken property aborts, as a sanitizer's finding does. */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Tells libFuzzer to keep an input out of the corpus. */
#define FUZZ_REJECT (-1)
