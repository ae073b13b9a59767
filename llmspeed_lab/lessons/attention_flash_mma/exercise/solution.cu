#include "attention/softmax.cuh"  // max_over_lanes<LANES>, sum_over_lanes<LANES>
#include "common/fragment.cuh"    // Sums, multiply_add, as_fragment_a

// One warp takes one head, in which all four matrices are 16 x 16. q is already scaled, and vt is v
// transposed. Only the first `keys` keys are real: the others are padding.
__global__ void attend_kernel(const __half* q, const __half* k, const __half* vt, float* out,
                              int keys) {
  const int row = threadIdx.x / 4, col = threadIdx.x % 4 * 2;  // this lane's pair in an 8x8 block
  const auto place = [=](int r, int c) { return blockIdx.x * 256 + (row + r) * 16 + col + c; };
  const auto pair = [=](const __half* x, int r, int c) {
    return *reinterpret_cast<const uint32_t*>(x + place(r, c));
  };
  const FragmentA q_tile = {{pair(q, 0, 0), pair(q, 8, 0), pair(q, 0, 8), pair(q, 8, 8)}};
  const FragmentB k_tile = {{pair(k, 0, 0), pair(k, 0, 8), pair(k, 8, 0), pair(k, 8, 8)}};
  const FragmentB v_tile = {{pair(vt, 0, 0), pair(vt, 0, 8), pair(vt, 8, 0), pair(vt, 8, 8)}};

  Sums scores[2] = {};  // keys 0 to 7, and 8 to 15
  multiply_add(scores[0], scores[1], q_tile, k_tile);

#ifdef STARTER
  // TODO: hide the padding, and turn each row of scores into its softmax, in place.
#else
  for (int lower = 0; lower < 2; ++lower) {
    const auto score = [&](int j) -> float& { return scores[j / 2].at[2 * lower + j % 2]; };
    float top = -INFINITY, sum = 0;
    for (int j = 0; j < 4; ++j) {
      if (j / 2 * 8 + col + j % 2 >= keys) score(j) = -INFINITY;
      top = fmaxf(top, score(j));
    }
    top = max_over_lanes<4>(top);
    for (int j = 0; j < 4; ++j) {
      score(j) = expf(score(j) - top);
      sum += score(j);
    }
    sum = sum_over_lanes<4>(sum);
    for (int j = 0; j < 4; ++j) score(j) /= sum;
  }
#endif

  Sums result[2] = {};
  multiply_add(result[0], result[1], as_fragment_a(scores[0], scores[1]), v_tile);
  for (int right = 0; right < 2; ++right) {
    for (int i = 0; i < 4; ++i) out[place(i / 2 * 8, right * 8 + i % 2)] = result[right].at[i];
  }
}

extern "C" void attend(const __half* q, const __half* k, const __half* vt, float* out, int heads,
                       int keys) {
  attend_kernel<<<heads, 32>>>(q, k, vt, out, keys);
}
