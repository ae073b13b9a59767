// out = softmax(x), row by row. Both are rows x cols. One thread takes one row.
__global__ void softmax_kernel(const float* x, float* out, int cols) {
  x += blockIdx.x * cols;
  out += blockIdx.x * cols;
#ifdef STARTER
  const float top = 0;  // TODO: expf overflows for large scores.
#else
  float top = x[0];
  for (int col = 1; col < cols; ++col) top = fmaxf(top, x[col]);
#endif
  float sum = 0;
  for (int col = 0; col < cols; ++col) sum += expf(x[col] - top);
  for (int col = 0; col < cols; ++col) out[col] = expf(x[col] - top) / sum;
}

extern "C" void softmax(const float* x, float* out, int rows, int cols) {
  softmax_kernel<<<rows, 1>>>(x, out, cols);
}
