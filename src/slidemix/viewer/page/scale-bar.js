// A bar of a round length, in µm where the pixel size is known. Leaflet's own knows only metres and feet.

import { make } from "./dom.js";
import { L } from "./plane.js";

const LONGEST_PX = 140;

export const ScaleBar = L.Control.extend({
  options: { position: "bottomleft" },

  onAdd(map) {
    this.map = map.on("zoom", this.draw, this);
    return make("div", { className: "scale-bar" });
  },

  show(unitUm) {
    this.unitUm = unitUm;
    this.draw();
  },

  draw() {
    const perPixel = (this.unitUm ?? 1) / 2 ** this.map.getZoom(), most = LONGEST_PX * perPixel;
    const length = [5, 2, 1].map((digit) => digit * 10 ** Math.floor(Math.log10(most))).find((round) => round <= most);
    const rounded = (value) => Number(value.toPrecision(2));
    const text = !this.unitUm ? `${rounded(length)} px` : length >= 1000 ? `${length / 1000} mm` : `${rounded(length)} µm`;
    const magnification = this.unitUm && make("span", { className: "quiet" }, ` · about ${rounded(10 / perPixel)}×`);
    this.getContainer().replaceChildren(make("div", {}, make("b", {}, text), magnification), make("i", { style: { width: `${length / perPixel}px` } }));
  },
});
