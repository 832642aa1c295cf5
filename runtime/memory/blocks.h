/* Device memory for results that outlive a plan's run. It is reused, since a GPU is slow to give and take it.
 * With no device it is the host's. */
#pragma once
#include "runtime/device.h"

/* Device memory with several holders. */
typedef struct otc_block {
  void *memory;
  size_t bytes;
  int holders; /* with none it is free to be taken again */
} otc_block;

static inline otc_feed otc_hold(otc_feed feed) {
  if (feed.block) feed.block->holders++;
  return feed;
}

static inline void otc_release_feed(otc_feed *feed) {
  if (feed->block) feed->block->holders--;
  feed->block = NULL;
}

typedef enum { OTC_TO_DEVICE, OTC_TO_HOST, OTC_WITHIN_DEVICE } otc_direction;

/* Start from {0}. */
typedef struct {
  struct otc_listed_block *first;
  struct otc_listed_block **deepest; /* the link at which a long search last ended, or NULL */
  int64_t round;
} otc_blocks;

otc_status otc_take_block(otc_blocks *blocks, otc_device *device, size_t bytes, otc_block **out);
/* Keeps `*held`, which may be NULL, if it is of a fitting size, and else takes another in its place. */
otc_status otc_renew_block(otc_blocks *blocks, otc_device *device, size_t bytes, otc_block **held);
/* Frees the blocks that have had no holder since it was last called. */
void otc_trim_blocks(otc_blocks *blocks, otc_device *device);
/* Holds for good each block that has had a holder since then. */
void otc_keep_used_blocks(otc_blocks *blocks);
/* Frees one now, unless it has a holder. */
void otc_drop_block(otc_blocks *blocks, otc_device *device, const otc_block *block);
/* Gives the memory of a block to its only holder, who frees it. */
void *otc_detach_block(otc_blocks *blocks, const otc_block *block);
void otc_free_blocks(otc_blocks *blocks, otc_device *device);
otc_status otc_copy_bytes(otc_device *device, otc_direction direction, void *to, const void *from,
                          size_t bytes);
