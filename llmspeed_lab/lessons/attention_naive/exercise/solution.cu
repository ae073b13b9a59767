// out = log(softmax(scores)), row by row. Both are rows x cols. One warp takes one row.
__global__ void log_softmax_kernel(const float* scores, float* out, int cols) {
  scores += blockIdx.x * cols;
  out += blockIdx.x * cols;
  const int lane = threadIdx.x;

#ifdef STARTER
  // TODO: exp overflows, and every lane adds up the whole row.
  float sum = 0;
  for (int col = 0; col < cols; ++col) sum += expf(scores[col]);

  for (int col = lane; col < cols; col += 32) out[col] = scores[col] - logf(sum);
#else
  float top = -INFINITY;
  for (int col = lane; col < cols; col += 32) top = fmaxf(top, scores[col]);
  for (int bit = 16; bit > 0; bit /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, bit));

  float sum = 0;
  for (int col = lane; col < cols; col += 32) sum += expf(scores[col] - top);
  for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(~0u, sum, bit);

  for (int col = lane; col < cols; col += 32) out[col] = scores[col] - top - logf(sum);
#endif
}

extern "C" void log_softmax(const float* scores, float* out, int rows, int cols) {
  log_softmax_kernel<<<rows, 32>>>(scores, out, cols);
}
