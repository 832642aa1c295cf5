/* Scans and sorts within a block. All of its THREADS make each call. */

/* Gives the running result up to each thread's value. `earlier` comes before all, and takes them in. */
template <int THREADS, typename T, typename Op> OTC_INLINE T otc_scan_block(T value, T &earlier, Op op) {
  __shared__ T totals[THREADS / 32];
  T total = value;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const T other = (T)__shfl_xor_sync(0xffffffffu, total, step);
    if (threadIdx.x & step) value = op(other, value);
    total = op(total, other);
  }
  if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = total;
  __syncthreads(); /* all are written */
#pragma unroll
  for (unsigned warp = 0; warp < THREADS / 32; warp++) {
    if (warp == threadIdx.x / 32) value = op(earlier, value);
    earlier = op(earlier, totals[warp]);
  }
  __syncthreads(); /* all are read, so the next call may write */
  return value;
}

/* A bitonic sort, with the largest key first and of equal ones the earlier. Every comparison has that
 * direction, so those beyond `count` can be left out. */
template <int THREADS, typename Key> OTC_INLINE void otc_sort_block(Key *keys, uint16 *positions, int count) {
  for (int at = threadIdx.x; at < count; at += THREADS) positions[at] = at;
  __syncthreads();
  for (int run = 1; run < count; run *= 2)
    for (int step = run; step; step /= 2) {
      for (int pair = threadIdx.x;; pair += THREADS) {
        const int first = 2 * pair - (pair & (step - 1)), second = first ^ (step == run ? 2 * run - 1 : step);
        if (first >= count) break;
        if (second >= count) continue;
        const Key a = keys[first], b = keys[second];
        const uint16 p = positions[first], q = positions[second];
        if (a > b || (a == b && p < q)) continue;
        keys[first] = b, keys[second] = a;
        positions[first] = q, positions[second] = p;
      }
      __syncthreads();
    }
}
