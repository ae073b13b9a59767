SIZE = "min(max(p.sizes[expert], 0), p.m - start)"
DOT = """__device__ float dot(const Params& p, int row, int w_row) {
  float sum = 0;
  for (int i = 0; i < p.k; ++i) {
    sum += __half2float(p.tokens[row * p.k + i]) * __half2float(p.weights[w_row * p.k + i]);
  }
  return sum;
}"""

WRONG = {
    r"values are wrong. The first is out\[64, 0\]": [("expert * p.n + col", "col")],
    "tiles overlap": [(".end_row = start + size", ".end_row = p.m")],
    "never written": [("ceil_div(size, SIDE)", "size / SIDE")],
    "take 4 tiles, and the budget is 2": [("ceil_div(size, SIDE)", "(size / SIDE + 1)")],
    "-7.*tiles overlap": [(SIZE, "min(p.sizes[expert], p.m - start)")],
    "2147483647.*out-of-bounds": [(SIZE, "min(max(p.sizes[expert], 0), p.m)")],
    "cudaMemcpy may not take them elsewhere": [
        ("Params p = {", "int first; cudaMemcpy(&first, sizes, 4, cudaMemcpyDefault); Params p = {")
    ],
    "its tiles cannot be counted": [
        ("float* out; ", "const half *tokens, *weights; float* out; "),
        (".sizes = sizes,", ".sizes = sizes, .tokens = a, .weights = w,"),
        ("depth < p.k", "depth < 0"),
        ("= sums[i / 4].at[i % 4];", "= dot(p, row, task.w_row + col - task.col);"),
        ("__global__", f"{DOT} __global__"),
    ],
}
