RELEASE = "if (lane < PAIR) ptx::mbarrier_arrive_in_block(lane, shared.empty[turn % SLOTS]);"
OWN_RELEASE = [
    (RELEASE, "if (lane == 0) ptx::mbarrier_arrive(shared.empty[turn % SLOTS]);"),
    ("PAIR * CONSUMER_WARPS", "CONSUMER_WARPS"),
]
NO_MULTICAST = [
    ("const int row = ptx::cluster_rank() * PART_ROWS;", "for (int row : {0, PART_ROWS})"),
    ("tma_multicast", "tma_load"),
    (", 0b11", ""),
]

WRONG = {
    "deadlock.*in phase 0, has 0 of 8 arrivals": [("turn / SLOTS - 1", "turn / SLOTS")],
    "deadlock.*has 4 of 8 arrivals": OWN_RELEASE[:1],
    "TMA load at .* has not been waited for": OWN_RELEASE,
    "race: thread .* reads": [
        (RELEASE, ""),
        ("ptx::wgmma_wait<0>", RELEASE + "ptx::wgmma_wait<0>"),
    ],
    "8,192 sectors, and the budget is 6,144": OWN_RELEASE + NO_MULTICAST,
    # One block, with two consumer warpgroups, reads each operand once with no multicast.
    "not the work of a pair": [
        *NO_MULTICAST,
        OWN_RELEASE[0],
        ("SIDE> a, w;", "SIDE> a[PAIR], w;"),
        ("ptx::tma_load(&slot.a,", "for (int i : {0, 1}) ptx::tma_load(&slot.a[i],"),
        ("p.a, top,", "p.a, top + i * SIDE,"),
        ("slot.a.descriptor", "slot.a[warp / 4].descriptor"),
        ("blockIdx.x / PAIR", "blockIdx.x"),
        ("WARPGROUP_SIZE", "2 * WARPGROUP_SIZE"),
        ("clusters, PAIR,", "clusters, 1,"),
    ],
}
