WRONG = {
    "rows of 576: .* wrong": [("bit = LANES / 2", "bit = LANES / 4")],
    "of 576: .* values are wrong": [("squares / width", "squares / MAX_WIDTH")],
    "eps counts: .* wrong": [
        ("sqrtf(squares / width + eps)", "sqrtf(squares / width + eps / 1.1f)")
    ],
    "loaded 648 sectors": [("weight[col] * kept[i]", "weight[col] * x[col]")],
    "The budget is 432": [("i * LANES + lane", "lane * PER_LANE + i")],
    "it stored": [
        ("squares += kept[i] * kept[i];", "squares += kept[i] * kept[i]; out[lane] = 0;")
    ],
    "values of x, which has": [
        ("weight[col] * kept[i]", "weight[col] * (width % 8 ? x[col] : kept[i])")
    ],
}
