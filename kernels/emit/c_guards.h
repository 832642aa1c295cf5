/* Takes guards out of a simd loop where only the run knows their bounds, so that peeling could not. */
#pragma once
#include "kernels/emit/emitter.h"

/* Whether the lanes in which it holds are consecutive, as for the bounds of a pad or a concat. */
bool otc_holds_in_one_stretch(const otc_emitter *e, const otc_tc_expr *condition);
/* Prints code that narrows the variables `from` and `to` to that stretch, which may leave them reversed. The
 * indices are those of the first iteration, which `iterator` holds. */
void otc_narrow_to_guard(otc_emitter *e, const char *iterator, const otc_tc_expr *condition, const char *from,
                         const char *to);

/* Each prints the loop in two versions through the dialect, or is false and prints nothing. The indices along
 * P and R are defined. */

/* Runs the stretch in which a guard holds apart from the rest. */
bool otc_split_at_guard(otc_emitter *e, const otc_nest *loop);
/* Keeps the loop whole, as a row's lanes need, and drops a guard if it holds at both ends. */
bool otc_version_by_guard(otc_emitter *e, const otc_nest *loop);
