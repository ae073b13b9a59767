"""The read-only registers that say where a thread is, such as %laneid."""

_LANE_BIT = "(1u << emu::lane_id())"
_VALUES = {
    "WARP_SZ": "32",
    "%laneid": "emu::lane_id()",
    "%warpid": "emu::thread_rank() / 32",
    "%lanemask_eq": _LANE_BIT,
    "%lanemask_lt": f"{_LANE_BIT} - 1",
    "%lanemask_le": f"2 * {_LANE_BIT} - 1",
    "%lanemask_ge": f"-{_LANE_BIT}",
    "%lanemask_gt": f"-(2 * {_LANE_BIT})",
    "%smid": "emu::block_rank() % emu::MULTIPROCESSORS",
    "%nsmid": "emu::MULTIPROCESSORS",
    "%clock": "::clock64()",
    "%clock64": "::clock64()",
    "%globaltimer": "::clock64()",
    "%cluster_ctarank": "emu::cluster_rank()",
    "%cluster_nctarank": "emu::cluster_blocks()",
}
# Each has an x, a y and a z.
_VECTORS = {
    "%tid": "emu::builtins.thread_idx",
    "%ntid": "emu::builtins.block_dim",
    "%ctaid": "emu::builtins.block_idx",
    "%nctaid": "emu::builtins.grid_dim",
    "%cluster_ctaid": "emu::place_in_cluster()",
    "%cluster_nctaid": "emu::cluster_size()",
    "%clusterid": "emu::in_clusters(emu::builtins.block_idx)",
    "%nclusterid": "emu::in_clusters(emu::builtins.grid_dim)",
}
_VALUES |= {f"{name}.{axis}": f"{cpp}.{axis}" for name, cpp in _VECTORS.items() for axis in "xyz"}


def special_register(name: str) -> str | None:
    """Its value in C++."""
    return _VALUES.get(name)
