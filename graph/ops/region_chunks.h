/* Divides the samples of regions into chunks of one length, so that a large region slows no small one. */
#pragma once
#include "graph/ops/support.h"

/* Along one axis. Only a region far larger than any image asks for more. */
enum { OTC_MAX_BIN_SAMPLES = 1 << 16 };

/* All four are int64 vectors. Every region has a chunk. */
typedef struct {
  otc_expr region, start; /* by chunk: its region, and the number of its first sample in each bin */
  otc_expr first, last;   /* by region: its chunks */
  otc_size length, most;  /* the samples in a chunk, and the most chunks in a region */
  otc_size total;         /* the samples in all chunks, up to a limit; a symbol, so a guard on it is linear */
} otc_chunks;

/* `counts` are floats: for each region, the rows and the columns of samples in a bin. The host reads them. */
otc_chunks otc_chunk_regions(otc_builder *b, const otc_expr counts[2]);
