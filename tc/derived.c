/* Each function that users can call also needs its derivative in tc/gradient/derivatives.c. */
#include "tc/derived.h"

#define PI "3.141592653589793"
#define ROOT_PI "1.772453850905516"
#define ROOT_2 "1.4142135623730951"

/* Five levels of Laplace's continued fraction for erfcx, with `rest` under the last. */
#define LEVELS(k1, k2, k3, k4, k5, rest)                                                                     \
  "(a + " #k1 " / (a + " #k2 " / (a + " #k3 " / (a + " #k4 " / (a + " #k5 " / " rest ")))))"
#define ERFCX_FRACTION                                                                                       \
  LEVELS(0.5, 1, 1.5, 2, 2.5,                                                                                \
         LEVELS(3, 3.5, 4, 4.5, 5, LEVELS(5.5, 6, 6.5, 7, 7.5, LEVELS(8, 8.5, 9, 9.5, 10, "(a + 2)"))))

const otc_tc_derived otc_tc_derived_functions[] = {
    {"fabs", 1, false, "abs(a)"},
    {"nearbyint", 1, false, "rint(a)"},
    {"trunc", 1, false, "select(a < 0, ceil(a), floor(a))"},
    {"round", 1, false, "select(abs(a - rint(a)) == 0.5, a + sign(a) * 0.5, rint(a))"},
    {"rsqrt", 1, false, "1 / sqrt(a)"},
    {"exp2", 1, false, "pow(2, a)"},
    {"exp10", 1, false, "pow(10, a)"},
    {"log2", 1, false, "log(a) * 1.4426950408889634"},
    {"log10", 1, false, "log(a) * 0.4342944819032518"},
    {"sigmoid", 1, false, "1 / (1 + exp(-a))"},
    {"detach", 1, false, "a"},
    {"fmod", 2, false, "a % b"},
    {"fmin", 2, false, "select(a < b || isnan(b), a, b)"},
    {"fmax", 2, false, "select(a > b || isnan(b), a, b)"},
    {"fma", 3, false, "a * b + c"},
    {"fdim", 2, false, "select(a <= b, 0, a - b)"},
    {"fdivide", 2, false, "a / b"},
    {"copysign", 2, false, "select(b < 0 || 1 / b < 0, -abs(a), abs(a))"},
    {"cbrt", 1, true, "copysign(pow(abs(a), 0.3333333333333333), a)"},
    {"rcbrt", 1, true, "1 / cbrt(a)"},

    /* Scaled by the larger, so that no square overflows. */
    {"_length", 2, false, "select(isinf(a), a, select(a == 0, a, a * sqrt(1 + b / a * (b / a))))"},
    {"hypot", 2, false,
     "select(isinf(a) || isinf(b), inf, _length(max(abs(a), abs(b)), min(abs(a), abs(b))))"},
    {"norm3d", 3, false, "hypot(hypot(a, b), c)"},
    {"norm4d", 4, false, "hypot(hypot(a, b), hypot(c, d))"},
    {"rhypot", 2, false, "1 / hypot(a, b)"},
    {"rnorm3d", 3, false, "1 / norm3d(a, b, c)"},
    {"rnorm4d", 4, false, "1 / norm4d(a, b, c, d)"},

    {"_angle", 2, false, "atan(select(a == b, sign(a), a / b))"},
    {"atan2", 2, false,
     "copysign(select(copysign(1, b) < 0, " PI " - _angle(abs(a), abs(b)), _angle(abs(a), abs(b))), a)"},
    {"_parity", 1, false, "select(a % 2 == 0, 1, -sign(abs(a)))"},
    {"sinpi", 1, false, "sin(" PI " * (a - rint(a))) * _parity(rint(a))"},
    {"cospi", 1, false, "sin(" PI " * (0.5 - abs(a - rint(a)))) * _parity(rint(a))"},

    /* `a` lies from 0 to 2b. */
    {"_nearest_rest", 2, false, "select(2 * a <= b, a, select(2 * (a - b) < b, a - b, a - b - b))"},
    {"remainder", 2, true,
     "select(isinf(b) && !isinf(a), a, copysign(1, a) * _nearest_rest(abs(a) % (2 * abs(b)), abs(b)))"},
    {"_exponent", 2, false, "select(pow(2, b) > a, b - 1, b)"},
    {"logb", 1, true, "_exponent(abs(a), rint(log2(abs(a))))"},
    {"nextafter", 2, false,
     "select(isnan(a + b) && !(isinf(a) && isinf(b)), nan, select(a == b, b, "
     "select(a == 0, copysign(from_bits(to_bits(abs(a)) + 1), b), "
     "from_bits(select((a < b) == (a > 0), to_bits(a) + 1, to_bits(a) - 1)))))"},

    {"_erfcx_tail", 1, false, "1 / (" ROOT_PI " * " ERFCX_FRACTION ")"},
    {"erfc", 1, true, "select(a > 3, exp(-a * a) * _erfcx_tail(a), 1 - erf(a))"},
    {"erfcx", 1, true, "select(a > 3, _erfcx_tail(a), exp(a * a) * (1 - erf(a)))"},
    {"normcdf", 1, true, "erfc(-a / " ROOT_2 ") / 2"},
    /* Newton's method on log(erfc(a)) = b, which is concave, so it converges from any start above 0. */
    {"_newton", 3, false, "a + (log(c) - a * a - b) * c * " ROOT_PI " / 2"},
    {"_closer", 2, false, "_newton(a, b, erfcx(a))"},
    {"_tail_root", 1, false,
     "select(isinf(a), inf, _closer(_closer(_closer(_closer(sqrt(0.318 - a) - 0.564, a), a), a), a))"},
    {"erfcinv", 1, true, "select(a == 1, 0, copysign(_tail_root(log(min(a, 2 - a))), 1 - a))"},
    {"erfinv", 1, true,
     "select(abs(a) < 1e-3, a * " ROOT_PI " / 2 * (1 + " PI " / 12 * a * a), "
     "copysign(_tail_root(log1p(-abs(a))), a))"},
    {"normcdfinv", 1, true, "-" ROOT_2 " * erfcinv(2 * a)"},

    /* Stirling's series from 8 on, the recurrence below that, and reflection below 0. */
    {"_stirling", 2, false,
     "(a - 0.5) * log(a) - a + 0.9189385332046727 + "
     "(1 - b * (1 - b * (2 - b * (1.5 - b * 2.121212121212121)) / 7) / 30) / (12 * a)"},
    {"_large_lgamma", 1, false, "_stirling(a, 1 / (a * a))"},
    {"_lgamma", 1, false,
     "_large_lgamma(select(a < 8, a + 8, a)) - "
     "log(select(a < 8, a * (a + 1) * (a + 2) * (a + 3) * (a + 4) * (a + 5) * (a + 6) * (a + 7), 1))"},
    {"_reflected", 2, false, "select(a < 0, log(" PI " / abs(sinpi(a))) - b, b)"},
    {"lgamma", 1, true,
     "select(isinf(a), inf, select(a == 1 || a == 2, 0, _reflected(a, _lgamma(select(a < 0, 1 - a, a)))))"},
    {"tgamma", 1, true,
     "select(a < 0, select(a == floor(a), nan, sign(sinpi(a))), copysign(1, a)) * exp(lgamma(a))"},

    /* The derivative of trigamma, in the same way from 10 on. */
    {"_large_tetragamma", 2, false,
     "-b * (1 + 1 / a + b * (0.5 - b * (1 - b * (1 - b * (1.8 - b * (5 - b * 19.742857142857144)))) / 6))"},
    {"_cubes", 1, false, "pow(a, -3) + pow(a + 1, -3) + pow(a + 2, -3) + pow(a + 3, -3) + pow(a + 4, -3)"},
    {"_right_tetragamma", 1, false,
     "_large_tetragamma(a + 10, 1 / ((a + 10) * (a + 10))) - 2 * (_cubes(a) + _cubes(a + 5))"},
    {"_tetragamma", 1, true,
     "_right_tetragamma(select(a < 0, 1 - a, a)) - select(a < 0, 2 * cospi(a) * pow(" PI
     " / sinpi(a), 3), 0)"},
    {0},
};
