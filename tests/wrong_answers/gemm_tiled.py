WRONG = {
    "a missing barrier": [("__syncthreads();", "")],
    "out-of-bounds": [("first + j < n ? x[first + j] : 0", "x[first + j]")],
    "no thread ever writes there": [("j < NEEDED", "j < THREADS")],
    "values are wrong": [("tile[threadIdx.x + j]", "tile[j]")],
    "the budget is": [("tile[threadIdx.x + j]", "i + j < n ? x[i + j] : 0")],
}
