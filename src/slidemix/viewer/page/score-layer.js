// A layer's colours, painted where the tiles lie.

import { L } from "./plane.js";

const SIDE_PX = 512;
const FRAMED_FROM_PX = 200, FRAME_PX = 10; // seen this close, a tile is framed, so that its tissue can be read

export const ScoreLayer = L.GridLayer.extend({
  options: { tileSize: SIDE_PX, minZoom: -20, maxZoom: 10, className: "scores", pane: "scores", updateWhenZooming: false },

  initialize(index, layer, options) {
    Object.assign(this, { index, layer });
    L.setOptions(this, options);
  },

  createTile({ x, y, z }) {
    const canvas = Object.assign(document.createElement("canvas"), { width: SIDE_PX, height: SIDE_PX });
    const { index, layer } = this, scale = 2 ** z, side = SIDE_PX / scale, left = x * side, top = y * side;
    const rows = index.within(left, top, left + side, top + side), pen = canvas.getContext("2d");
    // Where tiles overlap, each ends up with the square about its centre.
    const overlaps = index.step < 0.95 * index.tile[0];
    const isFramed = (overlaps ? index.step : index.tile[0]) * scale >= FRAMED_FROM_PX && z > Math.round(this.options.wholeZoom);
    for (const share of overlaps ? [1, index.step / index.tile[0]] : [1]) {
      const [across, down] = index.tile.map((length) => length * share / 2);
      for (const row of rows) {
        const [cx, cy] = index.centre(row), x0 = Math.round((cx - across - left) * scale), y0 = Math.round((cy - down - top) * scale);
        const square = [x0, y0, Math.max(1, Math.round((cx + across - left) * scale) - x0), Math.max(1, Math.round((cy + down - top) * scale) - y0)];
        if (overlaps) pen.clearRect(...square);
        pen.fillStyle = layer.colour(row);
        pen.fillRect(...square);
        if (isFramed) pen.clearRect(x0 + FRAME_PX, y0 + FRAME_PX, square[2] - 2 * FRAME_PX, square[3] - 2 * FRAME_PX);
      }
    }
    return canvas;
  },
});
