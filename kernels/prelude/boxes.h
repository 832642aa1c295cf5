/* The two lower corners, the two upper ones and the area. */
typedef struct {
  float at[5];
} otc_rectangle;

OTC_INLINE int32 otc_overlap(otc_rectangle a, otc_rectangle b, float threshold) {
  const float height = otc_min(a.at[2], b.at[2]) - otc_max(a.at[0], b.at[0]),
              width = otc_min(a.at[3], b.at[3]) - otc_max(a.at[1], b.at[1]), shared = height * width;
  return (height > 0) & (width > 0) & (shared / (a.at[4] + b.at[4] - shared) > threshold);
}
