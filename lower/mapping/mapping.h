/* How a comprehension's loops are spread over blocks, threads and vector lanes. It takes no isl, so a cached
 * kernel can be launched from it alone. */
#pragma once
#include "lower/mapping/options.h"
#include "lower/polyhedral/model.h"
#include "tc/ir.h"

typedef enum {
  OTC_POINTWISE, /* no reduction */
  OTC_TRANSPOSE, /* likewise, but large operands disagree on the contiguous index */
  OTC_ROW,       /* memory is contiguous along a reduced index */
  OTC_COLUMN,    /* along another */
  OTC_WINDOW,    /* likewise, with so few terms that they are unrolled */
  /* These have a tiling instead of loops along three axes. */
  OTC_STENCIL,
  OTC_PRODUCT,
  OTC_ATTENTION_TILES,
  /* These go along lines. */
  OTC_SCAN_LINES,
  OTC_SCATTER_LINES,
  OTC_SORT_LINES,
  OTC_SUPPRESS_LINES,
} otc_family;

typedef struct {
  int count, indices[OTC_MAX_DIMS]; /* outermost first */
  int64_t extent;                   /* in elements; 1 if it has no index */
  int64_t iterations;               /* of its loop: the extent, or along X the vectors */
  int64_t per_block;                /* iterations, of a parallel axis; else 0 */
  int threads;                      /* of a block or cluster, along it */
  /* An axis is dynamic if one of its indices has a dynamic extent. `extent` and `iterations` are then those
   * that it is mapped for, which bound it if it is reduced. */
  bool dynamic;
  otc_size actual_iterations;
} otc_axis;

enum {
  OTC_MAX_STAGED = 2,
  OTC_PREFETCHED_COLUMNS = 64,
  OTC_STREAMED_STRIP = 32,
  OTC_UNROLLED_ITERATIONS = 4
};

typedef struct {
  bool batched;     /* each pass takes all of a block's rows, which then end side by side, or share terms */
  bool prefetches;  /* its tensors are beyond the caches, and its passes would leave memory idle in turn */
  bool streams;     /* no cache could keep its results, so whole strips of them go straight to memory */
  bool scalar;      /* it has no simd loops */
  bool has_vectors; /* its loops may be written in explicit vectors, so it needs their prelude */
  int64_t serial_points; /* up to so many would not repay waking a thread */
} otc_cpu_mapping;

typedef struct {
  int vector;        /* the elements of X in one access */
  int cluster;       /* the blocks that share a row */
  bool ragged;       /* vectors are aligned in memory rather than to X, so the first and last are partial */
  bool wide_index;   /* some subscript needs 64 bits */
  bool starts_early; /* before the last kernel has ended, for which it waits itself */
  bool reads_sizes;  /* its last argument points to the number of blocks that have work, and then to its sizes
                      */
} otc_gpu_mapping;

typedef enum { OTC_FOR_CPU, OTC_FOR_GPU } otc_processor;

/* The loops, which both kinds of processor have, and then the choices of one kind. */
typedef struct {
  otc_family family;
  int index_count;
  int64_t extents[OTC_MAX_DIMS]; /* by index; of a dynamic one, the present or typical value */
  uint32_t dynamic;              /* a bit an index */
  otc_axis axes[OTC_AXES];
  int64_t lanes; /* the partial or separate results that a thread holds for each reduction */
  int64_t cells; /* the vectors that a thread holds of each kept row; 0 if none is kept */
  bool rows_fit; /* if not, the comprehension must be written without keeping rows */
  bool checks;   /* it reads indices from data, and its last argument points to a fault word */
  bool unpeeled;
  int64_t unroll; /* of a thread's loops, a row's strips or a column's terms. 0: on a GPU only short loops */
  otc_fusion_strategy inner_fusion;
  int staged_count;
  const otc_tc_expr *staged[OTC_MAX_STAGED]; /* the reads that a transpose kernel makes through a tile */
  /* Of a tiled kernel. P then counts its blocks, R the work in each, and X has the threads. */
  const struct otc_stages *stages;
  const struct otc_tiling *tiling; /* NULL along lines */
  otc_size workspace_bytes;        /* that only the kernel uses */
  otc_processor processor;
  union {
    otc_cpu_mapping cpu;
    otc_gpu_mapping gpu;
  };
} otc_mapping;

static inline bool otc_is_for_gpu(const otc_mapping *m) { return m->processor == OTC_FOR_GPU; }
/* The elements in one iteration of X. */
static inline int otc_vector_width(const otc_mapping *m) { return otc_is_for_gpu(m) ? m->gpu.vector : 1; }
static inline int otc_cluster_size(const otc_mapping *m) { return otc_is_for_gpu(m) ? m->gpu.cluster : 1; }
static inline int64_t otc_serial_points(const otc_mapping *m) {
  return otc_is_for_gpu(m) ? 0 : m->cpu.serial_points;
}

/* Only options can make it fail. They have passed otc_check_options, and need sizes that are not dynamic. */
otc_status otc_map(const otc_tc *tc, const otc_target *target, const otc_kernel_options *options,
                   otc_mapping *out);
/* What a kernel with stages has whatever its blocks do. */
void otc_start_staged_mapping(const otc_target *target, const otc_tc *tc, otc_mapping *m);
/* Options that give this mapping again. Those that mean nothing for it are 0. */
otc_kernel_options otc_options_of(const otc_mapping *mapping);
/* Stands for all choices that reach the code. With dynamic sizes, they do not follow from the comprehension.
 */
otc_digest otc_mapping_digest(const otc_mapping *mapping);
extern const char *const otc_family_names[];

static inline bool otc_is_dynamic(const otc_mapping *mapping, int index) {
  return index >= 0 && index < OTC_MAX_DIMS && mapping->dynamic >> index & 1;
}
static inline int64_t otc_blocks_along(const otc_mapping *mapping, otc_axis_name axis) {
  const otc_axis *a = &mapping->axes[axis];
  return a->per_block ? otc_ceil_div(otc_size_value(a->actual_iterations), a->per_block) : 1;
}
static inline int64_t otc_block_count(const otc_mapping *m) {
  return otc_blocks_along(m, OTC_P) * otc_blocks_along(m, OTC_R) * otc_blocks_along(m, OTC_X) *
         otc_cluster_size(m);
}
static inline otc_size otc_symbolic_block_count(const otc_mapping *m) {
  otc_size count = otc_cluster_size(m);
  for (const otc_axis *a = m->axes; a < m->axes + OTC_AXES; a++)
    if (a->per_block) count = otc_size_mul(count, otc_size_ceil_div(a->actual_iterations, a->per_block));
  return count;
}
static inline otc_size otc_point_count(const otc_mapping *m) {
  otc_size points = 1;
  for (const otc_axis *a = m->axes; a < m->axes + OTC_AXES; a++)
    points = otc_size_mul(points, a->actual_iterations);
  return points;
}
static inline bool otc_is_serial(const otc_mapping *m) {
  return otc_size_value(otc_point_count(m)) <= otc_serial_points(m);
}
static inline int otc_block_threads(const otc_mapping *m) {
  return m->axes[OTC_P].threads * m->axes[OTC_R].threads * m->axes[OTC_X].threads / otc_cluster_size(m);
}
static inline bool otc_axis_is_reduced(const otc_mapping *mapping, otc_axis_name axis) {
  return axis == OTC_R ? mapping->family != OTC_TRANSPOSE : axis == OTC_X && mapping->family == OTC_ROW;
}
/* Whether each lane has results of its own. */
static inline bool otc_reduces_by_lane(const otc_mapping *mapping) {
  return mapping->family == OTC_COLUMN || mapping->family == OTC_WINDOW;
}
/* CPU: the iterations of one simd loop, where X is cut into strips. */
static inline int64_t otc_strip_length(const otc_mapping *mapping) {
  return mapping->family == OTC_ROW ? mapping->lanes
         : mapping->cpu.streams     ? OTC_STREAMED_STRIP
                                    : OTC_PREFETCHED_COLUMNS;
}
/* Whether a statement runs at every point, rather than once for each row. */
static inline bool otc_is_full(const otc_mapping *mapping, const otc_tc_statement *statement) {
  return statement->ranges.count == mapping->index_count;
}
/* The index that vector lanes run along, or -1. */
static inline int otc_lane_index(const otc_mapping *mapping) {
  return mapping->axes[OTC_X].count ? mapping->axes[OTC_X].indices[mapping->axes[OTC_X].count - 1] : -1;
}
/* Whether an access is at the point's own position, counting along P, R and X. */
bool otc_is_dense_access(otc_polyhedral_model *model, const otc_mapping *mapping, const otc_tc_expr *access);
