/* What a kernel that was compiled for the host and the libcuda double know of each other. C and C++. */
#pragma once

#define OTC_DOUBLE_EXPORT __attribute__((visibility("default")))
/* A kernel's description is exported under its name with this in front. */
#define OTC_DOUBLE_PREFIX "otc_double_kernel_"

enum { OTC_DOUBLE_NUMBER, OTC_DOUBLE_READABLE, OTC_DOUBLE_WRITABLE };

typedef struct {
  void (*run)(void *const *arguments); /* one thread, with host pointers */
  int argument_count;
  const unsigned char *kinds; /* per argument, one of the above; a number has 64 bits */
  int max_threads;
  unsigned cluster_blocks;         /* 0 if it declares no cluster */
  int registers, spill_bytes;      /* by ptxas */
  int wide_loads, wide_stores;     /* instructions in the PTX that move 16 bytes of global memory */
  int traced;                      /* it reports its accesses, in place of having sanitizers */
  char *shared_begin, *shared_end; /* every __shared__ variable of its module */
} otc_double_kernel;

typedef struct {
  unsigned x;
} otc_double_index;

OTC_DOUBLE_EXPORT extern otc_double_index otc_double_thread, otc_double_block;
/* `line` tells one call in the source from another. */
OTC_DOUBLE_EXPORT void otc_double_barrier(int line);
OTC_DOUBLE_EXPORT unsigned long long otc_double_shuffle(int line, unsigned mask, unsigned long long bits,
                                                        int lane_xor);
OTC_DOUBLE_EXPORT void otc_double_cluster_arrive(int line);
OTC_DOUBLE_EXPORT void otc_double_cluster_wait(int line);
OTC_DOUBLE_EXPORT unsigned otc_double_cluster_rank(void);
/* Where a __shared__ variable is in another block of the cluster. */
OTC_DOUBLE_EXPORT void *otc_double_cluster_map(const void *variable, unsigned rank);
/* In a traced kernel, one instruction's part of a vector load or store. */
OTC_DOUBLE_EXPORT void otc_double_move_word(void *to, const void *from, unsigned long bytes);
OTC_DOUBLE_EXPORT void otc_double_misaligned(const void *address, unsigned long alignment);

OTC_DOUBLE_EXPORT void otc_double_wait_for_previous(void);
OTC_DOUBLE_EXPORT char *otc_double_shared_memory(void);
/* 16 bytes, which have been read already. */
OTC_DOUBLE_EXPORT void otc_double_start_copy(void *to, const void *bytes);
OTC_DOUBLE_EXPORT void otc_double_end_copy_group(void);
OTC_DOUBLE_EXPORT void otc_double_wait_for_copies(int pending);
OTC_DOUBLE_EXPORT void otc_double_load_fragments(unsigned to[4], const void *row, int transposed);
OTC_DOUBLE_EXPORT void otc_double_mma(float c[4], const unsigned a[4], unsigned b0, unsigned b1,
                                      int is_bfloat16);
