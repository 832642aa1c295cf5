/* float64 sin, cos and tan. A branch for huge arguments would keep a loop scalar, so all arguments get Payne
 * and Hanek's reduction: x * 2 / pi is formed without the leading bits of 2 / pi, which would add only whole
 * turns. */

/* Row k is 2^(32 k) * 2 / pi, less the nearest multiple of 2^54, as a sum of four doubles. */
// clang-format off
static const double otc_two_over_pi[32 * 4] = {
    0x1.45f306dc9c883p-1, -0x1.6b01ec5417056p-55, -0x1.6447e493ad4cep-109, 0x1.e21c820ff28b2p-163,
    0x1.45f306dc9c883p+31, -0x1.6b01ec5417056p-23, -0x1.6447e493ad4cep-77, 0x1.e21c820ff28b2p-131,
    -0x1.9f246c6efab58p+50, -0x1.ec54170565912p-7, 0x1.b6c52b3278872p-65, 0x1.07f9458eaf7afp-122,
    0x1.054a7f09d5f48p+50, -0x1.596447e493ad5p-5, 0x1.93c439041fe51p-60, 0x1.8eaf7aef1586ep-114,
    -0x1.8a82e0acb223fp+52, -0x1.24eb53361de38p-3, 0x1.07f9458eaf7afp-58, -0x1.d4f246dc8e2dfp-115,
    -0x1.6447e493ad4cep+51, 0x1.e21c820ff28b2p-3, -0x1.508510ea79237p-58, 0x1.b8e909374b802p-114,
    -0x1.d6a66c3bc6fbep+52, -0x1.ae9c5421443aap-8, 0x1.b7246e3a424ddp-64, 0x1.700324977504fp-119,
    0x1.c820ff28b1d5fp+49, -0x1.443a9e48db91cp-8, -0x1.6f6c8b47fe6dbp-62, -0x1.115f62e6de302p-116,
    0x1.163abdebbc562p+52, -0x1.236e4716f6c8bp-2, -0x1.1ff9b6d115f63p-56, 0x1.921cfe1deb1cbp-112,
    -0x1.0ea79236e4717p+50, 0x1.26e9700324977p-7, 0x1.413a32439fc3cp-61, -0x1.4e34ed658c117p-116,
    -0x1.b91c5bdb22d20p+52, 0x1.924bba8274648p-6, 0x1.cfe1deb1cb12ap-60, -0x1.63045df7282b4p-114,
    0x1.ba5c00c925dd4p+51, 0x1.3a32439fc3bd6p-5, 0x1.cb129a73ee882p-60, 0x1.afa975da24275p-115,
    0x1.25dd413a3243ap+51, -0x1.e214e34ed658cp-8, -0x1.177dca0ad144cp-64, 0x1.213a671c09ad1p-118,
    0x1.1921cfe1deb1dp+52, -0x1.3b5963045df73p-2, 0x1.f52ebb4484e9ap-56, -0x1.c7eca5d040df6p-111,
    0x1.deb1cb129a73fp+52, -0x1.77dca0ad144bbp-4, -0x1.ec598e3f652e8p-58, -0x1.037d8cdc538d0p-113,
    -0x1.658c1177dca0bp+52, 0x1.75da24274ce38p-3, 0x1.35a2fbf209cc9p-59, -0x1.4e33e566305b2p-115,
    0x1.1afa975da2427p+49, 0x1.338e04d68befdp-5, -0x1.f633714e33e56p-59, -0x1.8c16c6f740e88p-113,
    -0x1.2edec598e3f65p+50, -0x1.741037d8cdc54p-5, 0x1.cc1a99cfa4e42p-59, 0x1.7e2ef7e4a0ec8p-114,
    0x1.c7026b45f7e41p+52, 0x1.cc8eb1cc1a99dp-3, -0x1.6c6f740e8840ep-61, 0x1.41d8ffc4bffefp-115,
    0x1.f7e413991d63ap+52, -0x1.f2b3182d8dee8p-2, -0x1.d1081b5f13802p-58, 0x1.2fffbc0b301fep-113,
    0x1.1d639835339f5p+52, -0x1.8dee81d1081b6p-2, 0x1.d8ffc4bffef03p-59, -0x1.9fc04343b9d29p-114,
    0x1.339f49c845f8cp+52, -0x1.081b5f13801dap-2, -0x1.0fd33f8086877p-67, -0x1.d297d64b824b2p-122,
    0x1.17e2ef7e4a0ecp+50, 0x1.ff897ffde0598p-4, 0x1.fde5e2316b415p-61, -0x1.2e092c98130d8p-116,
    -0x1.b5f13801da001p+50, 0x1.e05980fef2f12p-4, -0x1.d297d64b824b2p-58, -0x1.8130d834f648bp-112,
    -0x1.da00087e99fc0p+50, -0x1.0d0ee74a5f593p-4, 0x1.f6d367ecf27cbp-60, 0x1.36e9e8c7ecd3dp-117,
    0x1.6603fbcbc462dp+50, 0x1.a0a6d1f6d367fp-4, -0x1.86c1a7b24585dp-59, 0x1.fb34f2ff516bbp-115,
    -0x1.0ee74a5f592e1p+52, 0x1.b4d9fb3c9f2c2p-2, 0x1.b74f463f669e6p-56, -0x1.5d28ad8453814p-116,
    0x1.4da3eda6cfd9ep+51, 0x1.3e584dba7a320p-3, -0x1.32c3402ba515bp-57, -0x1.14e050683a131p-114,
    -0x1.30261b069ec91p+51, -0x1.85ce04cb0d00bp-3, 0x1.6ba93dd63f5f3p-59, -0x1.d0985f18c10ebp-117,
    0x1.6136e9e8c7ecdp+51, 0x1.e5fea2d7527bbp-4, -0x1.c0a0d0742617cp-59, -0x1.8c10eb5ada2b3p-113,
    0x1.8fd9a797fa8b6p+50, -0x1.5b08a7028341dp-5, -0x1.30be31821d6b6p-62, 0x1.2ea6bfb5fb120p-116,
    0x1.fea2d7527bac8p+52, -0x1.41a0e84c2f8c6p-4, -0x1.0eb5ada2b2809p-61, -0x1.0277039517bd5p-115,
};
// clang-format on

OTC_INLINE double otc_less_whole_turns(double quarters) {
  return otc_fma(-4, otc_rint(0.25 * quarters), quarters);
}

OTC_INLINE otc_double_double otc_accumulate(otc_double_double sum, double term) {
  otc_double_double next = otc_two_sum(sum.high, term);
  return (otc_double_double){next.high, sum.low + next.low};
}

/* An angle in quarter turns: a whole number of them, and a rest of up to about 1/2. */
typedef struct {
  double quadrant, high, low;
} otc_angle;

/* For a >= 0. No double is within 2^-62 of a multiple of pi / 2, so the rest is kept to about 2^-120. */
OTC_INLINE otc_angle otc_reduce_angle(double a) {
  uint64 bits = otc_to_bits64(otc_pick64(a > 1, a, 1)), row = (bits - otc_to_bits64(1)) >> 57 & 31;
  double scaled = otc_from_bits64(otc_to_bits64(a) - (row << 57));
  int64 at = (int64)(4 * row);
  otc_double_double first = otc_two_product(scaled, otc_two_over_pi[at]);
  otc_double_double second = otc_two_product(scaled, otc_two_over_pi[at + 1]);
  otc_double_double third = otc_two_product(scaled, otc_two_over_pi[at + 2]);
  otc_double_double middle = otc_two_sum(first.low, second.high);
  otc_double_double top = otc_two_sum(otc_less_whole_turns(first.high), middle.high);
  double quadrant = otc_rint(top.high);
  otc_double_double rest = {top.high - quadrant, otc_fma(scaled, otc_two_over_pi[at + 3], third.low)};
  rest = otc_accumulate(otc_accumulate(rest, top.low), middle.low);
  rest = otc_accumulate(otc_accumulate(rest, second.low), third.high);
  rest = otc_fast_two_sum(rest.high, rest.low);
  return (otc_angle){quadrant, rest.high, rest.low};
}

/* The sine of the angle plus `shift` quarter turns. */
OTC_INLINE otc_double_double otc_sin_of_angle(otc_angle angle, double shift) {
  /* (sin(r pi / 2) - r pi / 2) / r^3 and (cos(r pi / 2) - 1) / r^2 on [-1/2, 1/2], in r^2. */
  static const double sine[] = {5.634672864149758e-08,  -3.598649325609093e-06, 0.00016044115259475648,
                                -0.0046817541326158564, 0.0796926262460627,     -0.645964097506245};
  static const double cosine[] = {-6.321890233025267e-09, 4.710615640636179e-07, -2.520203699103533e-05,
                                  0.0009192602742249638,  -0.02086348076331544,  0.2536695079010469,
                                  -1.2337005501361697};
  const double half_pi = 0x1.921fb54442d18p0, half_pi_low = 0x1.1a62633145c07p-54;
  double r = angle.high, z = r * r, tail = angle.low * half_pi;
  otc_double_double radians = otc_two_product(r, half_pi);
  otc_double_double sin = otc_fast_two_sum(
      radians.high, otc_fma(r, otc_fma(OTC_HORNER64(sine, z), z, half_pi_low), radians.low + tail));
  otc_double_double cos = otc_fast_two_sum(1, otc_fma(OTC_HORNER64(cosine, z), z, -sin.high * tail));
  uint64 quadrant = otc_to_bits64(angle.quadrant + (OTC_ROUNDER64 + shift));
  int64 odd = (int64)(quadrant & 1);
  double sign = otc_from_bits64(otc_to_bits64(1) | quadrant >> 1 << 63);
  return (otc_double_double){sign * otc_pick64(odd, cos.high, sin.high),
                             sign * otc_pick64(odd, cos.low, sin.low)};
}

/* Gives an odd function its sign. It is x itself for a tiny x, whose reduction underflows. */
OTC_INLINE double otc_as_odd_function(double x, double of_magnitude) {
  return otc_pick64(otc_fabs(x) < 0x1p-27, x, of_magnitude * __builtin_copysign(1, x));
}

OTC_INLINE double otc_sin(double x) {
  return otc_as_odd_function(x, otc_sin_of_angle(otc_reduce_angle(otc_fabs(x)), 0).high);
}

OTC_INLINE double otc_cos(double x) { return otc_sin_of_angle(otc_reduce_angle(otc_fabs(x)), 1).high; }

OTC_INLINE double otc_tan(double x) {
  otc_angle angle = otc_reduce_angle(otc_fabs(x));
  otc_double_double sin = otc_sin_of_angle(angle, 0), cos = otc_sin_of_angle(angle, 1);
  double quotient = sin.high / cos.high;
  otc_double_double back = otc_two_product(quotient, cos.high);
  double residual = (sin.high - back.high) - back.low;
  return otc_as_odd_function(x, quotient + otc_fma(-quotient, cos.low, sin.low + residual) / cos.high);
}
