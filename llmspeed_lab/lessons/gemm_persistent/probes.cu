// Asks gemm/persistent's own scheduler for the order of its tiles.
#include "gemm/tile_scheduler.cuh"

// Tiles of one element, so that a corner counts in tiles.
template <int BAND>
__global__ void corners_in_order(TileOrder<1, 1, BAND> order, int* corners) {
  for (int tile = 0; tile < order.count(); ++tile) {
    corners[2 * tile] = order[tile].row;
    corners[2 * tile + 1] = order[tile].col;
  }
}

template <int BAND>
void order_in_bands(int down, int across, int* corners) {
  corners_in_order<<<1, 1>>>(TileOrder<1, 1, BAND>::covering(down, across), corners);
}

extern "C" void order_tiles(int band, int down, int across, int* corners) {
  if (band == 1) order_in_bands<1>(down, across, corners);
  if (band == 2) order_in_bands<2>(down, across, corners);
  if (band == 4) order_in_bands<4>(down, across, corners);
  if (band == 8) order_in_bands<8>(down, across, corners);
  if (band == 16) order_in_bands<16>(down, across, corners);
}
