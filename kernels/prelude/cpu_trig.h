/* float32 sin, cos and tan. */

/* One of four constants, by the size of `a`. */
OTC_INLINE double otc_by_size(float a, double small, double from54, double from84, double from114) {
  double lower = a < 0x1p54f ? small : from54, upper = a < 0x1p114f ? from84 : from114;
  return a < 0x1p84f ? lower : upper;
}

/* sin(a + phase * pi) for any a >= 0 and a phase of 0 or 1/2.
 *
 * a / pi comes from three pieces of 1 / pi, of which the first two have 29 bits and so multiply exactly. For
 * a large `a` the pieces skip the leading bits, which would only add whole turns. */
OTC_INLINE double otc_shifted_sin(float a, double phase) {
  double high = a * otc_by_size(a, 0x1.45f306cp-2, 0x1.9391054p-31, 0x1.3f84eaep-62, 0x1.47d4d37p-91);
  double middle = a * otc_by_size(a, 0x1.c9c882ap-30, 0x1.4fe13abp-60, 0x1.a3ea69bp-90, 0x1.c0db628p-121);
  double low = a * otc_by_size(a, 0x1.4fe13abe8fa9ap-60, 0x1.d1f534ddc0db6p-89, 0x1.7036d8a5664f1p-119,
                               0x1.5993c439041fep-149);
  high -= 2 * otc_rint(0.5 * high);
  double half_turns = otc_rint(high + middle + low + phase);
  double r = (high - (half_turns - phase)) + middle + low;
  double odd = otc_fabs(half_turns - 2 * otc_rint(0.5 * half_turns));
  /* sin(pi r) / r on [-1/2, 1/2], in r^2. */
  double z = r * r;
  double p = otc_fma(0.07755855725623516, z, -0.598241300342138);
  p = otc_fma(p, z, 2.5500696110025305);
  p = otc_fma(p, z, -5.167709679707319);
  p = otc_fma(p, z, 3.1415926368606844);
  return p * r * (1 - 2 * odd);
}

OTC_INLINE float otc_sinf(float x) {
  return (float)otc_shifted_sin(otc_fabsf(x), 0) * __builtin_copysignf(1, x);
}

OTC_INLINE float otc_cosf(float x) { return (float)otc_shifted_sin(otc_fabsf(x), 0.5); }

OTC_INLINE float otc_tanf(float x) { return otc_sinf(x) / otc_cosf(x); }

/* ---- Explicit vectors can skip the work for large angles ---- */

#ifdef OTC_HAS_FMA
#define OTC_LARGEST_NEAR_ANGLE 0x1p16f
#else
#define OTC_LARGEST_NEAR_ANGLE (-1.0f)
#endif

/* sin(a + phase * pi) again, with pi in three floats. */
OTC_INLINE float otc_near_shifted_sin(float a, float phase) {
  const float rounder = 0x1.8p23f;
  float rounded = phase ? otc_fmaf(a, 0.318309886f, phase) + rounder : otc_fmaf(a, 0.318309886f, rounder);
  float n = phase ? rounded - rounder - phase : rounded - rounder;
  float r = otc_fmaf(n, 0x1.ee59dap-49f, otc_fmaf(n, 0x1.777a5cp-24f, otc_fmaf(n, -0x1.921fb6p1f, a)));
  /* (sin(r) - r) / r^3 on [-1.62, 1.62], in r^2. */
  float z = r * r;
  float p = otc_fmaf(2.5966772e-06f, z, -0.0001980559f);
  p = otc_fmaf(p, z, 0.008333013f);
  p = otc_fmaf(p, z, -0.16666658f);
  return otc_real(otc_bits(otc_fmaf(p * z, r, r)) ^ otc_bits(rounded) << 31);
}

OTC_INLINE float otc_near_sinf(float x) {
  return otc_real(otc_bits(otc_near_shifted_sin(otc_fabsf(x), 0)) ^ (otc_bits(x) & 0x80000000));
}

OTC_INLINE float otc_near_cosf(float x) { return otc_near_shifted_sin(otc_fabsf(x), 0.5f); }

/* A lane's result does not depend on the others. */
#define otc_trig_lanes(name, x)                                                                              \
  ({                                                                                                         \
    otc_vector result = OTC_BY_LANE(otc_near_##name##f((x)[lane]));                                          \
    const otc_integers is_far = (otc_vector)((otc_register)(x)&0x7fffffff) > OTC_LARGEST_NEAR_ANGLE;         \
    if (__builtin_expect(otc_any_lane(is_far), 0)) {                                                         \
      const otc_vector far = OTC_BY_LANE(otc_##name##f((x)[lane]));                                          \
      result = otc_select_lanes((otc_register)is_far, far, result);                                          \
    }                                                                                                        \
    result;                                                                                                  \
  })
