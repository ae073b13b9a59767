"""Expressions whose results are exact. tests/kernels/cases.cuh has their variables."""

from tests.emulator.ptx_cases import each

SIGNED = "(int(r0), int(r1))"
INTEGERS = each(
    "__<popc|ffs|clz|brev>(r0)",
    "__<popcll|ffsll|clzll|brevll>(l0)",
    f"__<mulhi|mul24|rhadd>{SIGNED}",
    "__<umulhi|umul24|uhadd|urhadd>(r0, r1)",
    "__<mul64hi|umul64hi>(l0, l1)",
    "__<sad|usad|byte_perm|dp4a|dp2a_lo|dp2a_hi>(r0, r1, r2)",
    "__<dp4a|dp2a_lo|dp2a_hi>(int(r0), int(r1), int(r2))",
    "__funnelshift_<l|r|lc|rc>(r0, r1, r_count)",
    "__v<add|sub|addss|subss|addus|subus|haddu|cmpeq|cmpne|seteq|setne><2|4>(r0, r1)",
    "__v<avg|absdiff|min|max|sad|cmplt|cmpge|setle|setgt><s|u><2|4>(r0, r1)",
    "__v<neg|abs|negss|absss><2|4>(r0)",
    "__reduce_<add|min|max>_sync(~0u, <int|unsigned>(r2))",
    "__reduce_<and|or|xor>_sync(0xfu << (id & 28), r2)",
    "__match_any_sync(~0u, <r_count|f2|d1>)",
    "__uni_sync(~0u, id > 40)",
)
FLOATS = each(
    "__f<add|sub|mul|div>_<rn|rz|rd|ru>(f0, f1)",
    "__f<rcp|sqrt>_<rn|rd>(f0)",
    "__fmaf_<rn|rz|ru>(f0, f1, f2)",
    "__d<add|mul|div>_<rn|rd>(d0, d1)",
    "__fma_ru(d0, d1, d2)",
    "__float2<int|uint|ll|ull>_<rn|rz|rd|ru>(f0)",
    "__double2<int|uint|ll|float>_<rn|ru>(d0)",
    "__<int|uint|ll|ull>2float_<rn|rz|rd>(l0)",
    "__<ll|ull>2double_<rn|ru>(l0)",
    "[](uint3 a, dim3 b) { return a.x + b.y; }(threadIdx, make_uint3(r0, r1, r2))",
    "<__saturatef|__frsqrt_rn>(f0)",
    "__hiloint2double(__double2loint(d0) & 0xfffff, __double2hiint(d1))",
    "CUDART_<INF_F|PI_F|L2E_F|L2T_F|LG2_F|SQRT_2_OVER_PI_F|3PIO4_F|MAX_NORMAL_F|LNT|SQRT_2OPI|L2T>",
)
HALVES = [
    case
    for x, xx, name in [("x", "xx", "half"), ("y", "yy", "bfloat16")]
    for case in each(
        f"__h<add|sub_sat|mul_rn|max|min|max_nan|eq|ne|lt|geu|neu>({x}0, {x}1)",
        f"__h<add2|mul2_sat|min2|min2_nan|le2|gtu2|blt2|bneu2|ge2_mask>({xx}0, {xx}1)",
        f"__hfma<|_sat|_relu>({x}0, {x}1, {x}2)",
        f"__hfma2({xx}0, {xx}1, {xx}2)",
        f"<__hneg|__habs|__hisinf|__hisnan|hfloor|hceil|hrint|htrunc|->({x}0)",
        f"<__habs2|__hisnan2|h2rint|__lowhigh2highlow|__high2float|__low2{name}2|->({xx}0)",
        f"({x}0 <+|*|==|!=> {x}1)",
        f"({xx}0 <-|==|!=> {xx}1)",
        f"__highs2{name}2({xx}0, {xx}1)",
        f"__float2{name}_<rn|rz|rd|ru>(f0)",
        f"__double2{name}(d0)",
        f"__<int|ull|short>2{name}_<rn|rd>(l0)",
        f"__{name}2<int|uint|ll|ushort>_<rn|rz>({x}0)",
    )
]
FP8 = each(
    "__nv_fp8_<e4m3|e5m2>(<f0|d0 == d0 ? d0 : 0|x0|y0|int(r_count)>)",
    "__nv_cvt_float_to_fp8(f0, __NV_<NOSAT|SATFINITE>, __NV_<E4M3|E5M2>)",
    "__nv_cvt_float2_to_fp8x2(make_float2(f0, f1), __NV_SATFINITE, __NV_E4M3)",
    "half(__nv_cvt_fp8_to_halfraw(thread, __NV_<E4M3|E5M2>))",
    "half2(__nv_cvt_fp8x2_to_halfraw2(r2, __NV_E4M3))",
    "<float|half|nv_bfloat16|int>(__nv_fp8_<e4m3|e5m2>(f0))",
    "__nv_fp8x2_e4m3(xx0).operator float2()",
    "__nv_fp8x4_e5m2(yy0, yy1).operator float4()",
)
ARITHMETIC = [*INTEGERS, *FLOATS, *HALVES, *FP8]


def wmma(shape, types, source, layouts, layout):
    a, b = (f"wmma::{each}_major" for each in layouts.split())
    return f"multiply<{shape}, {types}, {a}, {b}>({source}, shared, wmma::mem_{layout}_major)"


MEMORY = [
    *each(
        "__ld<g|cs|cg|ca|lu|cv>(doubles + thread)",
        "(__st<cs|cg|wb|wt>((uint2*)global + 2 * id, make_uint2(r0, r1)), 0)",
        "__is<Global|Shared>(id % 2 ? global : shared)",
        "*(uint32_t*)__cvta_shared_to_generic(r_row)",
    ),
    *(
        wmma(shape, types, f"tiles[{tile}]", layouts, layout)
        for shape in ("16, 16, 16", "32, 8, 16", "8, 32, 16")
        for types, tile, layouts, layout in [
            ("half, half", 0, "row col", "row"),
            ("nv_bfloat16, float", 1, "col row", "col"),
            ("signed char, int", 3, "row row", "row"),
        ]
    ),
    wmma("16, 16, 16", "unsigned char, int", "tiles[3]", "col col", "col"),
    wmma("16, 16, 8", "wmma::precision::tf32, float", "tiles[2]", "row col", "row"),
    wmma("8, 8, 4", "double, double", "doubles + 16", "row col", "row"),
]
