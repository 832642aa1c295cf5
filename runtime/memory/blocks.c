#include "runtime/memory/blocks.h"

#include <stdlib.h>
#include <string.h>

enum { SMALLEST_BLOCK = 256, SIZES_PER_DOUBLING = 4 };

typedef struct otc_listed_block {
  otc_block block;
  int64_t last_round;
  struct otc_listed_block *next;
} listed_block;

static size_t size_class(size_t bytes) {
  size_t step = SMALLEST_BLOCK;
  while (step * 2 * SIZES_PER_DOUBLING <= bytes) step *= 2;
  return bytes ? (bytes + step - 1) / step * step : step;
}

/* The link to a free block among the next `most`, or NULL. */
static listed_block **search(listed_block **link, size_t bytes, int64_t most) {
  for (; *link && most; link = &(*link)->next, most--)
    if (!(*link)->block.holders && (*link)->block.bytes == bytes) return link;
  return NULL;
}

/* A sequence holds thousands, which gather at the front. So a long search goes on from the last. */
static listed_block **find_free(otc_blocks *blocks, size_t bytes) {
  enum { NEAR = 32 };
  listed_block **link = search(&blocks->first, bytes, NEAR);
  if (link) return link;
  if (blocks->deepest) link = search(blocks->deepest, bytes, NEAR);
  return blocks->deepest = link ? link : search(&blocks->first, bytes, INT64_MAX);
}

otc_status otc_take_block(otc_blocks *blocks, otc_device *device, size_t bytes, otc_block **out) {
  bytes = size_class(bytes);
  listed_block **link = find_free(blocks, bytes), *taken;
  if (link) {
    taken = *link;
    *link = taken->next;
  } else {
    void *memory;
    OTC_TRY(device ? device->ops->alloc(device, bytes, &memory) : otc_host_alloc(bytes, &memory));
    taken = otc_or_abort(malloc(sizeof *taken));
    taken->block = (otc_block){memory, bytes};
  }
  /* To the front, where the short-lived ones gather. */
  taken->next = blocks->first;
  blocks->first = taken;
  taken->last_round = blocks->round;
  taken->block.holders = 1;
  *out = &taken->block;
  return OTC_OK;
}

otc_status otc_renew_block(otc_blocks *blocks, otc_device *device, size_t bytes, otc_block **held) {
  if (*held && (*held)->bytes == size_class(bytes)) return OTC_OK;
  if (*held) (*held)->holders--;
  *held = NULL;
  return otc_take_block(blocks, device, bytes, held);
}

static void free_first(otc_blocks *blocks, listed_block **link, otc_device *device) {
  blocks->deepest = NULL;
  listed_block *freed = *link;
  *link = freed->next;
  if (device)
    device->ops->free(device, freed->block.memory);
  else
    free(freed->block.memory);
  free(freed);
}

void otc_trim_blocks(otc_blocks *blocks, otc_device *device) {
  for (listed_block **link = &blocks->first; *link;) {
    if ((*link)->block.holders) (*link)->last_round = blocks->round + 1;
    if ((*link)->last_round < blocks->round)
      free_first(blocks, link, device);
    else
      link = &(*link)->next;
  }
  blocks->round++;
}

void otc_keep_used_blocks(otc_blocks *blocks) {
  for (listed_block *listed = blocks->first; listed; listed = listed->next)
    listed->block.holders += listed->last_round >= blocks->round;
}

static listed_block **link_to(otc_blocks *blocks, const otc_block *block) {
  listed_block **link = &blocks->first;
  while (&(*link)->block != block) link = &(*link)->next;
  return link;
}

void otc_drop_block(otc_blocks *blocks, otc_device *device, const otc_block *block) {
  if (!block->holders) free_first(blocks, link_to(blocks, block), device);
}

void *otc_detach_block(otc_blocks *blocks, const otc_block *block) {
  listed_block **link = link_to(blocks, block), *detached = *link;
  void *memory = block->memory;
  *link = detached->next;
  blocks->deepest = NULL;
  free(detached);
  return memory;
}

void otc_free_blocks(otc_blocks *blocks, otc_device *device) {
  while (blocks->first) free_first(blocks, &blocks->first, device);
}

otc_status otc_copy_bytes(otc_device *device, otc_direction direction, void *to, const void *from,
                          size_t bytes) {
  if (!bytes) return OTC_OK;
  if (!device) {
    memcpy(to, from, bytes);
    return OTC_OK;
  }
  const otc_device_ops *ops = device->ops;
  return (direction == OTC_TO_DEVICE ? ops->upload
          : direction == OTC_TO_HOST ? ops->download
                                     : ops->copy)(device, to, from, bytes);
}
