// out = log(softmax(scores)), row by row. Both are rows x cols. One warp takes one row.
__global__ void log_softmax_kernel(const float* scores, float* out, int cols) {
  scores += blockIdx.x * cols;
  out += blockIdx.x * cols;
  const int lane = threadIdx.x;

  // TODO: exp overflows, and every lane adds up the whole row.
  float sum = 0;
  for (int col = 0; col < cols; ++col) sum += expf(scores[col]);

  for (int col = lane; col < cols; col += 32) out[col] = scores[col] - logf(sum);
}

extern "C" void log_softmax(const float* scores, float* out, int rows, int cols) {
  log_softmax_kernel<<<rows, 32>>>(scores, out, cols);
}
