constexpr int D = 64, HALF = D / 2;

// Thread i turns value i of a head with value i + HALF, by the angle whose cosine is angles[i] and
// whose sine is angles[i + HALF].
__device__ void rotate(const float* head, const float* angles, float* out) {
  const int i = threadIdx.x;
  const float x = head[i], y = head[i + HALF], cos = angles[i], sin = angles[i + HALF];
  out[i] = x * cos - y * sin;
  out[i + HALF] = y * cos + x * sin;
}

// qk holds one token's `heads` queries and then its `kv_heads` keys, of D values each. The rotated
// queries go to q. Each rotated key goes to its `position` in cache, which is kv_heads x n_ctx x D.
#ifdef STARTER
// TODO: one launch for all of this.
__global__ void rotate_kernel(const float* head, const float* angles, float* out) {
  rotate(head, angles, out);
}
#else
__global__ void rope_kernel(const float* qk, const float* angles, float* q, float* cache, int heads,
                            int n_ctx, int position) {
  const int head = blockIdx.x, kv_head = head - heads;
  float* out = head < heads ? q + head * D : cache + (kv_head * n_ctx + position) * D;
  rotate(qk + head * D, angles, out);
}
#endif

extern "C" void rope(const float* qk, const float* angles, float* q, float* cache, int heads,
                     int kv_heads, int n_ctx, int position) {
#ifdef STARTER
  for (int h = 0; h < heads; ++h) rotate_kernel<<<1, HALF>>>(qk + h * D, angles, q + h * D);
  for (int h = 0; h < kv_heads; ++h) {
    rotate_kernel<<<1, HALF>>>(qk + (heads + h) * D, angles, cache + (h * n_ctx + position) * D);
  }
#else
  rope_kernel<<<heads + kv_heads, HALF>>>(qk, angles, q, cache, heads, n_ctx, position);
#endif
}
