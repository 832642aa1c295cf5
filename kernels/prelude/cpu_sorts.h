/* Finds the largest keys of a line, in order.
 *
 * Keys above a floor are collected in the order of their positions. When there are twice as many as are
 * wanted, the worse half goes, and the floor rises to just below the rest. So for 50 of 128,000 random keys,
 * some 600 are collected, and nearly all time is a SIMD comparison with the floor. */

typedef struct {
  char *keys;
  int64 *positions;
  int64 count, wanted, room;
  int size; /* of a key: 4 or 8 */
  int has_floor;
  uint64 floor;
} otc_selection;

/* `memory` has 16 bytes for each of `room`. */
OTC_INLINE otc_selection otc_start_selection(char *memory, int64 room, int64 wanted, int size, int skips_0) {
  return (otc_selection){memory + 8 * room, (int64 *)memory, 0, wanted, room, size, skips_0, 0};
}

OTC_INLINE uint64 otc_key_at(const void *keys, int size, int64 at) {
  return size == 4 ? ((const uint32 *)keys)[at] : ((const uint64 *)keys)[at];
}

OTC_INLINE void otc_put_entry(otc_selection *s, int64 at, uint64 key, int64 position) {
  if (s->size == 4)
    ((uint32 *)s->keys)[at] = (uint32)key;
  else
    ((uint64 *)s->keys)[at] = key;
  s->positions[at] = position;
}

OTC_INLINE int32 otc_is_above(const void *keys, int size, int64 at, uint64 floor) {
  return size == 4 ? ((const uint32 *)keys)[at] > (uint32)floor : ((const uint64 *)keys)[at] > floor;
}

OTC_INLINE int64 otc_count_above(const void *keys, int size, int64 count, uint64 floor) {
  uint32 above = 0;
#pragma omp simd reduction(+ : above)
  for (int64 at = 0; at < count; at++) above += otc_is_above(keys, size, at, floor);
  return above;
}

/* Finds a bound that parts the keys that stay from the others, a bit at a time. */
OTC_INLINE void otc_drop_worst(otc_selection *s) {
  uint64 least = 0;
  for (uint64 bit = 1ULL << (8 * s->size - 1); bit; bit /= 2) {
    const int64 staying = otc_count_above(s->keys, s->size, s->count, (least | bit) - 1);
    least |= staying >= s->wanted ? bit : 0;
    if (staying == s->wanted) break;
  }
  int64 ties = s->wanted - otc_count_above(s->keys, s->size, s->count, least), kept = 0;
  for (int64 at = 0; at < s->count; at++) {
    const uint64 key = otc_key_at(s->keys, s->size, at);
    otc_put_entry(s, kept, key, s->positions[at]);
    ties -= key == least;
    kept += (key > least) | ((key == least) & (ties >= 0));
  }
  s->count = kept;
  s->floor = least;
  s->has_floor = 1;
}

/* At most a strip. */
OTC_INLINE void otc_offer_keys(otc_selection *s, const void *keys, int64 first, int64 count, int is_last) {
  enum { GROUP = 16, SLACK = 64 };
  if (s->has_floor && !otc_count_above(keys, s->size, count, s->floor)) return;
  for (int64 start = 0; start < count; start += GROUP) {
    const int64 end = otc_min(start + GROUP, count);
    if (s->has_floor && end - start == GROUP &&
        !otc_count_above((const char *)keys + start * s->size, s->size, GROUP, s->floor))
      continue;
    for (int64 at = start; at < end; at++) {
      otc_put_entry(s, s->count, otc_key_at(keys, s->size, at), first + at);
      s->count += !s->has_floor | otc_is_above(keys, s->size, at, s->floor);
    }
  }
  if (!is_last && s->count > 2 * s->wanted + SLACK - 1) otc_drop_worst(s);
}

/* The sorts move the entries between two halves of the room. */
OTC_INLINE otc_selection otc_other_half(otc_selection s) {
  s.keys += s.count * s.size;
  s.positions += s.count;
  return s;
}

OTC_INLINE void otc_sort_by_counting(otc_selection *s) {
  otc_selection to = otc_other_half(*s);
  for (int64 at = 0; at < s->count; at++) {
    const uint64 key = otc_key_at(s->keys, s->size, at);
    uint32 rank = 0;
#pragma omp simd reduction(+ : rank)
    for (int32 other = 0; other < (int32)s->count; other++)
      rank += otc_is_above(s->keys, s->size, other, key) |
              ((other < (int32)at) & (otc_key_at(s->keys, s->size, other) == key));
    to.positions[rank] = s->positions[at];
  }
  *s = to;
}

OTC_INLINE void otc_sort_by_bytes(otc_selection *s) {
  otc_selection to = otc_other_half(*s);
  for (int shift = 0; shift < 8 * s->size; shift += 8) {
    int64 starts[256] = {0};
    for (int64 at = 0; at < s->count; at++) starts[otc_key_at(s->keys, s->size, at) >> shift & 255]++;
    if (starts[otc_key_at(s->keys, s->size, 0) >> shift & 255] == s->count) continue;
    for (int64 digit = 255, total = 0; digit >= 0; digit--) {
      total += starts[digit];
      starts[digit] = total - starts[digit];
    }
    for (int64 at = 0; at < s->count; at++) {
      const uint64 key = otc_key_at(s->keys, s->size, at);
      otc_put_entry(&to, starts[key >> shift & 255]++, key, s->positions[at]);
    }
    const otc_selection from = *s;
    *s = to;
    to = from;
  }
}

OTC_INLINE void otc_order_selection(otc_selection *s) {
  enum { FEW = 32, SEVERAL = 128 };
  if (s->count > s->wanted && s->count > FEW) otc_drop_worst(s);
  if (s->count <= SEVERAL)
    otc_sort_by_counting(s);
  else
    otc_sort_by_bytes(s);
}

/* Lists the places of up to `most` true flags, and gives their number. */
OTC_INLINE int64 otc_find_true(uint8 *places, const uint8 *flags, int64 count, int64 most) {
  typedef uint64 eight __attribute__((may_alias));
  int64 found = 0;
  for (int64 start = 0; start < count; start += 8) {
    if (start + 8 <= count && !*(const eight *)(flags + start)) continue;
    for (int64 at = start; at < otc_min(start + 8, count); at++) {
      places[found] = (uint8)at;
      found += flags[at];
    }
  }
  return otc_min(found, most);
}

/* Sixteen, laid out for SIMD. An unused one has no area, so it overlaps nothing. */
typedef struct {
  float at[5][16];
} otc_boxes;

/* Adds the box to the `count` that are kept, unless it overlaps one. */
OTC_INLINE int otc_keep_box(otc_boxes *kept, int64 count, otc_rectangle box, float threshold) {
  for (const otc_boxes *some = kept; some < kept + (count + 15) / 16; some++) {
    int32 overlaps = 0;
#pragma GCC unroll 1
    for (int n = 0; n < 16; n++)
      overlaps |= otc_overlap(
          (otc_rectangle){{some->at[0][n], some->at[1][n], some->at[2][n], some->at[3][n], some->at[4][n]}},
          box, threshold);
    if (overlaps) return 0;
  }
  if (count % 16 == 0) kept[count / 16] = (otc_boxes){0};
  for (int field = 0; field < 5; field++) kept[count / 16].at[field][count % 16] = box.at[field];
  return 1;
}
