// The scores of the tile under the pointer, in a corner so that they hide no tissue.

import { figures, make } from "./dom.js";
import { L } from "./plane.js";

export const Readout = L.Control.extend({
  options: { position: "bottomright" },

  onAdd(map) {
    this.map = map;
    this.frame = L.rectangle(map.getBounds(), { color: "#000", weight: 1, fill: false, interactive: false });
    return make("div", { className: "readout", hidden: true });
  },

  show(square, scores) {
    this.frame.setBounds(square).addTo(this.map);
    this.getContainer().hidden = !scores.length;
    this.getContainer().replaceChildren(figures(scores));
  },

  clear() {
    this.frame.remove();
    this.getContainer().hidden = true;
  },
});
