"""PTX whose results are exact. tests/emulator/cases.py says how it is written."""

import re
from itertools import product


def each(*templates):
    """`<a|b>` stands for one case with a, and one with b."""
    cases = []
    for template in templates:
        parts = re.split(r"<([^<>]*\|[^<>]*)>", template)
        choices = [part.split("|") if i % 2 else [part] for i, part in enumerate(parts)]
        cases += map("".join, product(*choices))
    return cases


def registers(name, count, start=0):
    return "{" + ", ".join(name.format(i) for i in range(start, start + count)) + "}"


def mma(shape, sums, a, b, counts, extra=""):
    """`counts` are those of the registers of the sums, of a and of b."""
    d = registers("$F{}" if sums == "f32" else "$R{}", counts[0])
    c = {"f32": "$f(small(id + {}))", "f16": "$r(f16(id + {}))", "s32": "$r(0x7fffff00 + {})"}[sums]
    words = [f"$r({'whole' if kind[0] in 'su' else kind}(8 * thread + {{}}))" for kind in (a, b)]
    given = registers(words[0], counts[1]), registers(words[1], counts[2], 4)
    opcode = f"mma.sync.aligned.{shape}.row.col{extra}.{sums}.{a}.{b}.{sums}"
    return f"{opcode} {d}, {given[0]}, {given[1]}, {registers(c, counts[0])};"


def wgmma(types, a, b, rest):
    sums = registers("$F{}" if "f32" in types else "$R{}", 4 if ".f16.f16.f16" in types else 8)
    return (
        f"setp.ne.b32 p, $r(int(blockIdx.x)), 1; wgmma.fence.sync.aligned; "
        f"wgmma.mma_async.sync.aligned.m64n16{types} {sums}, {a}, {b}, p{rest}; "
        f"wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    )


def tile(number, swizzle, leading, stride, start=0):
    return f"$l(describe(tiles[{number}] + {start}, {swizzle}, {leading}, {stride}))"


X = [f"$h(as<uint16_t>(x{i}))" for i in range(3)]
Y = [f"$h(as<uint16_t>(y{i}))" for i in range(3)]
XX = [f"$r(as<uint32_t>(xx{i}))" for i in range(3)]
YY = [f"$r(as<uint32_t>(yy{i}))" for i in range(3)]
H = [f"$h(uint16_t(r{i}))" for i in range(3)]
WORD = "selp.u32 $R, 1, 0, p;"
BOTH = "selp.u32 $R0, 1, 0, p; selp.u32 $R1, 1, 0, q;"
ALL = "0xffffffff"

INTEGERS = each(
    "<add|sub|min|max|mul.lo|mul.hi>.<s32|u32> $R, $r0, $r1;",
    "<add|min|mul.lo|mul.hi>.<s64|u64> $L, $l0, $l1;",
    f"<sub|max|mul.hi>.<s16|u16> $H, {H[0]}, {H[1]};",
    "<add|sub>.sat.s32 $R, $r0, $r1;",
    "<div|rem>.<s32|u32> $R, $r0, $r(r_count + 1);",
    "<neg.s32|abs.s32|not.b32|cnot.b32|popc.b32|clz.b32|brev.b32|bfind.u32> $R, $r0;",
    "<popc.b64|clz.b64|bfind.u64> $R, $l0;",
    "mul.wide.<s32|u32> $L, $r0, $r1;",
    "mad.wide.<s32|u32> $L, $r0, $r1, $l2;",
    "<mad.lo.s32|mad.hi.s32|mad.hi.u32|prmt.b32> $R, $r0, $r1, $r2;",
    "dp4a.<s32|u32>.<s32|u32> $R, $r0, $r1, $r2;",
    "<and|or|xor>.b32 $R, $r0, $r1;",
    "<shl.b32|shr.u32|shr.s32> $R, $r0, $r_count;",
    "<shl.b64|shr.s64> $L, $l0, $r_count;",
    "shf.<l|r>.<wrap|clamp>.b32 $R, $r0, $r1, $r_count;",
    "lop3.b32 $R, $r0, $r1, $r2, <0x96|0x1b|$n(0xf0 & 0xcc ^ 0xaa)|(0xf0 & ~0xcc)>;",
    "bfe.<u32|s32> $R, $r0, $r_short, $r_count;",
    "bfe.s64 $L, $l0, $r_count, $r_short;",
    "bfi.b32 $R, $r0, $r1, $r_short, $r_count;",
    "add.s32 $R, $r0, <-5|017|0b101|WARP_SZ|3U>;",
)
FLOATS = each(
    "<add|sub|mul|div>.<rn|rz|rm|rp>.f32 $F, $f0, $f1;",
    "<add.ftz|mul.sat|min|max|max.NaN|copysign>.f32 $F, $f0, $f1;",
    "fma.<rn|rz|rm|rp|rn.ftz.sat>.f32 $F, $f0, $f1, $f2;",
    "<abs|neg|rcp.rn|rcp.rz|sqrt.rn|sqrt.rp>.f32 $F, $f0;",
    "<add.rm|mul.rn|div.rz|min>.f64 $D, $d0, $d1;",
    "fma.<rn|rp>.f64 $D, $d0, $d1, $d2;",
    "mul.f32 $F, $f0, <0f3FB8AA3B|1.5|-2e3>;",
    f"<add|sub.ftz|mul.sat|max|min.NaN>.f16 $H, {X[0]}, {X[1]};",
    f"<sub|mul|min>.f16x2 $R, {XX[0]}, {XX[1]};",
    f"fma.rn<|.relu>.f16x2 $R, {XX[0]}, {XX[1]}, {XX[2]};",
    f"<add|max>.bf16x2 $R, {YY[0]}, {YY[1]};",
    f"fma.rn.bf16 $H, {Y[0]}, {Y[1]}, {Y[2]};",
)
CONVERSIONS = each(
    "cvt.<rni|rzi|rmi|rpi>.<s32|u32>.f32 $R, $f0;",
    "cvt.rni.sat.<s8|u8|s16>.f32 $R, $f0;",
    "cvt.rzi.<s64|u64>.f32 $L, $f0;",
    "cvt.rmi.<s32|u32>.f64 $R, $d0;",
    f"cvt.rni.s32.f16 $R, {X[0]};",
    "cvt.<rni|rmi|sat|ftz>.f32.f32 $F, $f0;",
    "cvt.<rn|rz|rm|rp>.f32.<s64|u64> $F, $l0;",
    "cvt.<rn|rp>.<f32.s32|f32.u8|f32.s8> $F, $r0;",
    "cvt.<rn|rm>.f64.<s64|u64> $D, $l0;",
    "cvt.<rn|rz|rm|rp>.f32.f64 $F, $d0;",
    "cvt.f64.f32 $D, $f0;",
    "cvt.<rn|rz|rm|rp|rn.relu|rn.satfinite>.<f16|bf16>.f32 $H, $f0;",
    "cvt.rn.f16.s32 $H, $r0;",
    f"cvt.f32.f16 $F, {X[0]};",
    f"cvt.f32.bf16 $F, {Y[0]};",
    "cvt.<rn|rz.relu>.<f16x2|bf16x2>.f32 $R, $f0, $f1;",
    "cvt.<rna|rn|rz>.tf32.f32 t0, $f(f0 == f0 ? f0 : 0); and.b32 $R, t0, 0xffffe000;",
    "cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f32 $H, $f0, $f1;",
    f"cvt.rn.satfinite.<e4m3x2|e5m2x2>.f16x2 $H, {XX[0]};",
    "cvt.rn.f16x2.<e4m3x2|e5m2x2> $R, $h(uint16_t(thread * 0x301));",
    "cvt<|.sat>.<u32.s64|s32.u64> $R, $l0;",
    "cvt.<s64.s32|u64.s32|s64.u32|u64.u8> $L, $r0;",
    "cvt<|.sat>.<s8|u16>.s32 $R, $r0;",
)
MOVES = each(
    f"setp.<eq|ne|lt|ge>.s32 p, $r0, $r1; {WORD}",
    f"setp.<lo|hs|gt>.u64 p, $l0, $l1; {WORD}",
    f"setp.<eq|ne|le|neu|gtu|num|nan|eq.ftz>.f32 p, $f0, $f1; {WORD}",
    f"setp.lt.f16 p, {X[0]}, {X[1]}; {WORD}",
    f"setp.gt.u32 q, $r2, 99; setp.lt.<and|or|xor>.s32 p|q, $r0, $r1, !q; {BOTH}",
    f"setp.gt.u32 q, $r2, 99; not.pred p, q; xor.pred q, q, p; {BOTH}",
    "setp.lt.s32 p, $r0, 0; @p mov.b32 $R0, $r1; @!p mov.b32 $R1, 0x1234;",
    "setp.lt.s32 p, $r0, 0; selp.f32 $F, $f0, 0f3F800000, p;",
    "mov.b64 $L, {$r0, $r1};",
    "mov.b64 {$R0, $R1}, $l0;",
    "mov.b32 {_, $H}, $r0;",
    f"mov.b32 $R, {{{H[0]}, {H[1]}}};",
    "mov.b32 $R, <$f(1.5f)|0f40490FDB>;",
    "mov.u32 $R, %<laneid|lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge>;",
    "mov.u32 $R, %<tid.x|tid.y|ntid.x|ctaid.x|nctaid.x|nctaid.z>;",
    "mov.b32 t0, $r_short; AGAIN: add.u32 $R, $R, t0; sub.u32 t0, t0, 3; setp.gt.s32 p, t0, 0; "
    "@p bra AGAIN; { .reg .b32 t0; mov.b32 t0, 7; add.u32 $R, $R, t0; } add.u32 $R, $R, t0;",
)
WARPS = each(
    f"shfl.sync.<down|bfly|idx>.b32 $R0|p, $r2, $r_count, <31|0x181f|0x1005>, {ALL}; {WORD}",
    f"shfl.sync.up.b32 $R0|p, $r2, $r_count, <0|0x1800>, {ALL}; {WORD}",
    f"setp.lt.u32 q, $r_id, 70; vote.sync.<all|any|uni>.pred p, !q, {ALL}; {WORD}",
    f"setp.lt.s32 q, $r2, 0; vote.sync.ballot.b32 $R, q, {ALL};",
    f"match.any.sync.b32 $R, $r_count, {ALL};",
    f"match.all.sync.b64 $R0|p, $l(uint64_t(id / 48) << 40), {ALL}; {WORD}",
    f"redux.sync.<add.s32|min.s32|min.u32|max.s32|max.u32|or.b32|xor.b32> $R, $r2, {ALL};",
    "redux.sync.and.b32 $R, $r2, $r(3u << (id & 30));",
    f"elect.sync $R0|p, {ALL}; {WORD}",
    "movmatrix.sync.aligned.m8n8.trans.b16 $R, $r2;",
)
MMA = [
    *(mma("m16n8k8", sums, "f16", "f16", (n, 2, 1)) for sums, n in [("f32", 4), ("f16", 2)]),
    *(mma("m16n8k16", sums, "f16", "f16", (n, 4, 2)) for sums, n in [("f32", 4), ("f16", 2)]),
    mma("m16n8k8", "f32", "bf16", "bf16", (4, 2, 1)),
    mma("m16n8k16", "f32", "bf16", "bf16", (4, 4, 2)),
    mma("m16n8k4", "f32", "tf32", "tf32", (4, 2, 1)),
    mma("m16n8k8", "f32", "tf32", "tf32", (4, 4, 2)),
    mma("m16n8k32", "f32", "e4m3", "e5m2", (4, 4, 2)),
    mma("m16n8k16", "f16", "e4m3", "e4m3", (2, 2, 1)),
    mma("m8n8k16", "s32", "u8", "s8", (2, 1, 1)),
    mma("m16n8k16", "s32", "s8", "s8", (4, 2, 1), ".satfinite"),
    mma("m16n8k32", "s32", "s8", "u8", (4, 4, 2)),
    mma("m8n8k32", "s32", "s4", "s4", (2, 1, 1)),
    mma("m16n8k64", "s32", "u4", "s4", (4, 4, 2)),
    "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {$F0, $F1, $F2, $F3}, "
    "{$r(f16(id)), $r(f16(~id))}, {$r(f16(thread))}, "
    "{0f00000000, 0f3F800000, 0fBF000000, 0f40000000};",
]
ARITHMETIC = [*INTEGERS, *FLOATS, *CONVERSIONS, *MOVES, *WARPS, *MMA]

GLOBAL = "$l(global + 4 * id)"
FOUR = registers("$R{}", 4)
POLICY = ".reg .b64 hint; createpolicy.fractional.L2::evict_first.b64 hint, 1.0;"
ACCESSES = each(
    f"ld<|.global|.global.cg|.volatile.global|.acquire.gpu.global>.u32 $R, [{GLOBAL} + 4];",
    f"ld.global.L1::no_allocate.L2::256B.v4.b32 {FOUR}, [{GLOBAL}];",
    f"{POLICY} ld.global.L2::cache_hint.v2.u64 {{$L0, $L1}}, [{GLOBAL}], hint;",
    "ld.global.nc.v2.f64 {$D0, $D1}, [$l(doubles + id * 2)];",
    "ld.shared.<s8|u8|s16|b16> $R, [$r(r_slot + 8)+-2];",
    "ld.shared::cta.v2.f32 {$F0, $F1}, [$r_slot + $n(4) * 2];",
    f"st<|.global.cs|.relaxed.gpu.global|.release.sys>.v2.b32 [{GLOBAL}], {{$r0, 7}};",
    "st<|.volatile>.shared.<u8|u16|b32> [$r_slot + 4], $r0;",
    "cvta.to.shared.u64 $L, $l(shared + 4 * id); cvt.u32.u64 t0, $L; ld.shared.u32 $R, [t0]; "
    "cvta.shared.u64 $L, $L; st.u32 [$L + 8], $r0; mov.b64 $L, 0;",
    f"isspacep.shared p, $l(shared); isspacep.global q, $l(id % 2 ? global : shared); {BOTH}",
    f"atom.global.<add.u32|min.s32|max.u32|inc.u32|dec.u32|xor.b32|exch.b32> $R, [{GLOBAL}], $r0;",
    "atom.shared.cas.b32 $R, [$r_slot], $r(shared[4 * id] + id % 2), $r0;",
    "red.shared.add.u32 [$r_shared], $r0;",
    f"red.release.gpu.global.add.noftz.<f16x2|bf16x2> [{GLOBAL}], $r(f16(id));",
    f"red.global.add.v2.f32 [{GLOBAL}], {{$f(small(id)), $f(1.0f)}};",
    "atom.shared.add.f32 $F, [$r_slot], $f(small(id));",
    f"prefetch.global.L2 [{GLOBAL}]; cp.async.bulk.prefetch.L2.global [{GLOBAL}], 16; membar.gl;",
    *(
        f"ldmatrix.sync.aligned.x{n}<|.trans>.m8n8.shared.b16 {registers('$R{}', n)}, [$r_row];"
        for n in (1, 2, 4)
    ),
    *(
        f"stmatrix.sync.aligned.m8n8.x{n}<|.trans>.shared.b16 [$r_row], "
        f"{registers('$r(r2 + {})', n)};"
        for n in (1, 2, 4)
    ),
    f"cp.async.ca.shared.global [$r_slot], [{GLOBAL}], <4|8|16|16, $r(id % 17)>; "
    "cp.async.wait_all;",
    f"{POLICY} setp.lt.s32 p, $r2, 0; cp.async.cg.shared.global.L2::cache_hint [$r_slot], "
    f"[{GLOBAL}], 16<|, p>, hint; cp.async.commit_group; cp.async.wait_group 0;",
)
FIRST = "setp.eq.u32 q, $r_id, 0;"
INIT = f"{FIRST} @q mbarrier.init.shared.b64 [$r_barrier], {{}}; fence.proxy.async; bar.sync 0;"
END = "bar.sync 0; @q mbarrier.inval.shared.b64 [$r_barrier];"
NEIGHBOUR = "ld.shared.u32 $R, [$r(r_shared + 16 * (127 - id))];"
MEET = "barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned;"
BARRIERS = each(
    f"st.shared.u32 [$r_slot], $r2; <bar.sync 0|barrier.sync.aligned 3|bar.sync 1, 128>; "
    f"{NEIGHBOUR}",
    "setp.lt.s32 p, $r2, 0; bar.red.popc.u32 $R, 0, p;",
    f"setp.ne.u32 q, $r(thread), 9; barrier.red.<and|or>.pred p, 0, q; {WORD}",
    f"{INIT.format(128)} st.shared.u32 [$r_slot], $r2; "
    "mbarrier.arrive.shared.b64 $L, [$r_barrier]; "
    f"AGAIN: mbarrier.<test|try>_wait.shared.b64 p, [$r_barrier], $L; @!p bra AGAIN; {NEIGHBOUR} "
    f"mov.b64 $L, 0; {END}",
    f"{INIT.format(3)} mbarrier.test_wait.parity.shared.b64 p, [$r_barrier], $r(id % 2); "
    f"{WORD} {END}",
    f"{INIT.format(3)} @q mbarrier.expect_tx.shared.b64 [$r_barrier], 1040; "
    "@q cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$r_shared + 48], "
    "[$l(doubles)], 1040, [$r_barrier]; @q mbarrier.arrive.shared.b64 _, [$r_barrier], 3; "
    f"AGAIN: mbarrier.try_wait.parity.shared.b64 p, [$r_barrier], 0; @!p bra AGAIN; {END}",
    f"{INIT.format(128)} cp.async.ca.shared.global [$r_slot], [{GLOBAL}], 8; "
    "cp.async.mbarrier.arrive.noinc.shared.b64 [$r_barrier]; AGAIN: "
    f"mbarrier.try_wait.parity.shared.b64 p, [$r_barrier], 0; @!p bra AGAIN; {NEIGHBOUR} {END}",
    f"{FIRST} @q cp.async.bulk.global.shared::cta.bulk_group [$l(global + 4)], [$r_shared + 32], "
    "512; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
    "mov.u32 $R, %<cluster_ctarank|cluster_nctarank|clusterid.x|nclusterid.x|cluster_ctaid.x>;",
    f"{MEET} mapa.shared::cluster.u32 t0, $r_slot, $r(1 - int(blockIdx.x % 2)); "
    f"ld.shared::cluster.u32 $R, [t0]; st.shared::cluster.u32 [t0 + 4], $r2; {MEET}",
)
# The swizzle's code, and the bytes to the next panel and to the next 8 rows.
ALONG_K = [(0, 128, 256), (3, 16, 256), (2, 16, 512), (1, 16, 1024)]
ACROSS_K = [(0, 128, 256), (3, 512, 256), (2, 1024, 512), (1, 2048, 1024)]
PLAIN = ALONG_K[-1]
WGMMA = [
    *(wgmma("k16.f32.f16.f16", tile(0, *x), tile(0, *x, 256), ", 1, 1, 0, 0") for x in ALONG_K),
    *(wgmma("k16.f32.f16.f16", tile(0, *x), tile(0, *x, 256), ", 1, 1, 1, 1") for x in ACROSS_K),
    "".join(f"mov.b32 $R{i}, $r(f16(id + {i})); " for i in range(4))
    + wgmma("k16.f16.f16.f16", tile(0, *PLAIN), tile(0, *PLAIN, 8), ", 1, 1, 0, 0"),
    wgmma("k16.f32.bf16.bf16", registers("$r(bf16(id + {}))", 4), tile(1, *PLAIN), ", -1, 1, 0"),
    wgmma("k8.f32.tf32.tf32", tile(2, *PLAIN), tile(2, *PLAIN, 8), ", 1, -1"),
    wgmma("k32.f32.e4m3.e4m3", registers("$r(e4m3(id + {}))", 4), tile(3, *PLAIN), ", 1, 1"),
    wgmma("k32.s32.s8.s8", tile(3, *ALONG_K[2]), tile(0, *PLAIN), ""),
]
MEMORY = [*ACCESSES, *BARRIERS, *WGMMA]
