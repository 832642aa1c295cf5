/* Prints the kernels of scans, scatters and sorts. In their source, i and k choose a line and j runs along
 * it.
 */
#pragma once
#include "graph/ir/lines.h"
#include "kernels/emit/emitter.h"
#include "lower/mapping/line_mapping.h"

void otc_emit_c_lines(otc_emitter *e);
void otc_emit_cuda_lines(otc_emitter *e);

/* Names the indices, and defines `outer`, `length`, `inner` and, if the result has its own length, `wanted`.
 */
void otc_start_lines(otc_emitter *e);
/* Defines i and k from the number of a line. */
void otc_define_line(otc_emitter *e, const char *line);
/* The present value of an operand, in a variable. */
const char *otc_line_operand(otc_emitter *e, int operand);
/* Its type in registers. */
const char *otc_line_type(const otc_emitter *e, int operand);
/* fn(term, sum), by a scan's function. */
const char *otc_scan_step(otc_emitter *e, otc_dtype type, const char *term, const char *sum);
/* Stores what follows from a scan's running result. */
void otc_emit_scan_result(otc_emitter *e, const char *running);
/* Applies the update at j. */
void otc_emit_scatter_update(otc_emitter *e);
/* Stores a position or a permuted value at `place` of the result's line. */
void otc_emit_placed(otc_emitter *e, const char *place, const char *value);
/* Defines an otc_rectangle from the operands at `position`. */
void otc_define_box(otc_emitter *e, const char *name, const char *position);
/* Defines `limit` and `threshold`. */
void otc_define_suppression(otc_emitter *e);
