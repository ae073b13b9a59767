SIZE = "min(max(p.sizes[expert], 0), p.m - start)"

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
}
