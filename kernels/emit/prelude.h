/* The hand-written text that kernels start with, embedded from kernels/prelude/ by the build. */
#pragma once

extern const char otc_prelude_common_h[];
extern const char otc_prelude_cpu_h[];
extern const char otc_prelude_cpu_exp_h[];
extern const char otc_prelude_cpu_tiles_h[];
extern const char otc_prelude_cuda_h[];
extern const char otc_prelude_cuda_tiles_h[];
/* From tc/, and only before the kernels that call it. */
extern const char otc_prelude_cpu_polygamma_h[];
extern const char otc_prelude_gamma_numerics_h[];
/* Only before the C kernels that call them. */
extern const char otc_prelude_cpu_integers_h[];
extern const char otc_prelude_cpu_log_h[];
extern const char otc_prelude_cpu_trig_h[];
extern const char otc_prelude_cpu_inverse_trig_h[];
extern const char otc_prelude_cpu_hyperbolic_h[];
extern const char otc_prelude_cpu_float64_h[];
extern const char otc_prelude_cpu_exp64_h[];
extern const char otc_prelude_cpu_log64_h[];
extern const char otc_prelude_cpu_trig64_h[];
extern const char otc_prelude_cpu_fmod_h[];
/* Only before tiled kernels. */
extern const char otc_prelude_blocks_h[];
extern const char otc_prelude_cpu_products_h[];
extern const char otc_prelude_cpu_lanes_h[];
extern const char otc_prelude_cpu_packed_h[];
extern const char otc_prelude_cuda_products_h[];
/* Only before kernels that go along lines. */
extern const char otc_prelude_boxes_h[];
extern const char otc_prelude_cpu_sorts_h[];
extern const char otc_prelude_cuda_lines_h[];
