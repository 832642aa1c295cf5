#pragma once
#include "base/arena.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

/* The message lives in the arena. */
void mutate_message(otc_arena *arena, void *message, unsigned *seed);
