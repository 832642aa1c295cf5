/* Zeroed memory with one lifetime, for small objects in checked counts: it aborts when memory runs out. */
#pragma once
#include "base/status.h"

typedef struct {
  struct otc_arena_block *block;
  size_t used;  /* of that block */
  size_t bytes; /* of all blocks */
} otc_arena;

/* For a small allocation, whose failure no caller could handle. */
__attribute__((returns_nonnull)) void *otc_or_abort(void *memory);
__attribute__((returns_nonnull)) void *otc_arena_alloc(otc_arena *arena, size_t bytes);
__attribute__((returns_nonnull)) void *otc_arena_copy(otc_arena *arena, const void *data, size_t bytes);
/* For what may be as large as a tensor: a copy of `data`, or zeros if that is NULL. It never aborts. */
otc_status otc_arena_large(otc_arena *arena, const void *data, size_t bytes, void **out);
char *otc_arena_printf(otc_arena *arena, const char *format, ...) OTC_PRINTF(2, 3);
void otc_arena_release(otc_arena *arena);

#define OTC_NEW(arena, type, count) ((type *)otc_arena_alloc(arena, sizeof(type) * (size_t)(count)))

/* A growing array in an arena. Start from {0}; pushing may move the items. */
#define OTC_LIST(type)                                                                                       \
  struct {                                                                                                   \
    type *at;                                                                                                \
    int count;                                                                                               \
  }
#define OTC_PUSH(arena, list, ...)                                                                           \
  do {                                                                                                       \
    __typeof__(*(list).at) item_ = __VA_ARGS__;                                                              \
    (list).at = otc_arena_grow(arena, (list).at, (list).count, sizeof(__typeof__(item_)));                   \
    (list).at[(list).count++] = item_;                                                                       \
  } while (0)
/* Returns `items`, or a copy, with room for one more. */
__attribute__((returns_nonnull)) void *otc_arena_grow(otc_arena *arena, void *items, int count, size_t size);
/* An empty list has no address, and C allows no arithmetic on that. */
#define OTC_END(list) ((list).count ? (list).at + (list).count : (list).at)
