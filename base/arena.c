#include "base/arena.h"

#include "base/text.h"
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 32 * 1024, FIRST_LIST_ITEMS = 4 };

struct otc_arena_block {
  struct otc_arena_block *previous;
  size_t capacity;
  alignas(max_align_t) char bytes[];
};

/* A block for one large object is zeroed by the system, which is lazy about it. */
static void *take(otc_arena *arena, size_t bytes, bool zeroed) {
  bytes = (bytes + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
  if (!arena->block || bytes > arena->block->capacity - arena->used) {
    size_t capacity = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES, whole = sizeof *arena->block + capacity;
    struct otc_arena_block *block = zeroed && bytes > BLOCK_BYTES ? calloc(1, whole) : malloc(whole);
    if (!block) return NULL;
    block->previous = arena->block;
    block->capacity = capacity;
    *arena = (otc_arena){.block = block, .bytes = arena->bytes + whole};
  }
  void *memory = arena->block->bytes + arena->used;
  arena->used += bytes;
  return zeroed && bytes <= BLOCK_BYTES ? memset(memory, 0, bytes) : memory;
}

void *otc_or_abort(void *memory) {
  if (memory) return memory;
  fputs("onnx-tc: out of memory\n", stderr);
  abort();
}

void *otc_arena_alloc(otc_arena *arena, size_t bytes) { return otc_or_abort(take(arena, bytes, true)); }

otc_status otc_arena_large(otc_arena *arena, const void *data, size_t bytes, void **out) {
  *out = bytes <= PTRDIFF_MAX ? take(arena, bytes, !data) : NULL;
  if (!*out) return otc_no_memory(bytes);
  if (data) memcpy(*out, data, bytes);
  return OTC_OK;
}

void *otc_arena_copy(otc_arena *arena, const void *data, size_t bytes) {
  void *copy = otc_or_abort(take(arena, bytes, false));
  return bytes ? memcpy(copy, data, bytes) : copy;
}

char *otc_arena_printf(otc_arena *arena, const char *format, ...) {
  otc_text text = {0};
  va_list args;
  va_start(args, format);
  otc_text_vprintf(&text, format, args);
  va_end(args);
  char *copy = otc_arena_copy(arena, text.data, text.size + 1);
  otc_text_release(&text);
  return copy;
}

void *otc_arena_grow(otc_arena *arena, void *items, int count, size_t size) {
  if (!items) return otc_arena_alloc(arena, FIRST_LIST_ITEMS * size);
  /* Capacities are powers of two, so the count alone says when one is reached. */
  if (count < FIRST_LIST_ITEMS || (count & (count - 1))) return items;
  return memcpy(otc_arena_alloc(arena, 2 * (size_t)count * size), items, (size_t)count * size);
}

void otc_arena_release(otc_arena *arena) {
  for (struct otc_arena_block *block = arena->block, *previous; block; block = previous) {
    previous = block->previous;
    free(block);
  }
  *arena = (otc_arena){0};
}
