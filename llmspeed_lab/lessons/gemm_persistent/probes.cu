// Asks gemm/persistent's own scheduler for the order of its tiles.
#include "gemm/tile_scheduler.cuh"

// Tiles of one element, so that a corner counts in tiles.
template <int BAND>
__global__ void corners_in_order(int down, int across, int* corners) {
  const auto order = TileOrder<1, 1, BAND>::covering(down, across);
  for (int tile = 0; tile < order.count(); ++tile) {
    corners[2 * tile] = order[tile].row;
    corners[2 * tile + 1] = order[tile].col;
  }
}

extern "C" void order_tiles(int band, int down, int across, int* corners) {
  if (band == 1) corners_in_order<1><<<1, 1>>>(down, across, corners);
  if (band == 2) corners_in_order<2><<<1, 1>>>(down, across, corners);
  if (band == 4) corners_in_order<4><<<1, 1>>>(down, across, corners);
  if (band == 8) corners_in_order<8><<<1, 1>>>(down, across, corners);
  if (band == 16) corners_in_order<16><<<1, 1>>>(down, across, corners);
}
