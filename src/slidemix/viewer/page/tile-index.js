// Finding a slide's tiles by place. Coordinates count from the corner of its bounds.

const TILES_PER_BUCKET_SIDE = 8;

export class TileIndex {
  constructor({ x, y }, { start, stop, tile, bounds, step }) {
    Object.assign(this, { tile, step, side: TILES_PER_BUCKET_SIDE * Math.max(...tile), buckets: new Map() });
    this.x = x.map((value) => value - bounds[0]);
    this.y = y.map((value) => value - bounds[1]);
    this.size = bounds.slice(2);
    for (let row = start; row < stop; row++) {
      const key = this.key(Math.floor(this.x[row] / this.side), Math.floor(this.y[row] / this.side));
      this.buckets.get(key)?.push(row) ?? this.buckets.set(key, [row]);
    }
  }

  key(column, line) {
    return line * 2 ** 20 + column;
  }

  /** The rows of the tiles that reach into a rectangle. */
  within(left, top, right, bottom) {
    const { x, y, side, size, tile: [width, height] } = this, rows = [];
    for (let line = Math.floor((top - height) / side); line * side <= Math.min(bottom, size[1]); line++) {
      for (let column = Math.floor((left - width) / side); column * side <= Math.min(right, size[0]); column++) {
        for (const row of this.buckets.get(this.key(column, line)) ?? []) {
          if (x[row] <= right && y[row] <= bottom && x[row] + width > left && y[row] + height > top) rows.push(row);
        }
      }
    }
    return rows;
  }

  centre(row) {
    return [this.x[row] + this.tile[0] / 2, this.y[row] + this.tile[1] / 2];
  }

  /** Of the tiles that cover a point, the one whose centre is nearest. */
  at(x, y) {
    const distance = (row) => Math.hypot(this.centre(row)[0] - x, this.centre(row)[1] - y);
    return this.within(x, y, x, y).sort((a, b) => distance(a) - distance(b))[0];
  }
}
