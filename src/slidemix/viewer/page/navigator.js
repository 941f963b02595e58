// The whole slide in a corner, with a frame about the part in view. Click or drag in it to move there.

import { make } from "./dom.js";
import { L, planeMap, zoomToFit } from "./plane.js";

const LONGEST_PX = 170, SHORTEST_PX = 30;
const STILL = { dragging: false, scrollWheelZoom: false, doubleClickZoom: false, boxZoom: false, touchZoom: false, keyboard: false, zoomControl: false };

export const Navigator = L.Control.extend({
  options: { position: "topright" },

  onAdd(main) {
    const element = make("div", { className: "navigator", ariaLabel: "Navigator" });
    L.DomEvent.disableClickPropagation(element).disableScrollPropagation(element).on(element, "mousemove", L.DomEvent.stopPropagation);
    this.map = planeMap(element, { ...STILL, zoomSnap: 0 });
    this.frame = L.rectangle(main.getBounds(), { color: "#d00", weight: 2, fill: false, interactive: false }).addTo(this.map);
    this.layers = L.layerGroup().addTo(this.map);
    this.map.on("mousedown mousemove", ({ latlng, originalEvent }) => originalEvent.buttons && main.panTo(latlng, { animate: false }));
    main.on("move", () => this.frame.setBounds(main.getBounds()));
    return element;
  },

  show(bounds, thumbnail) {
    const size = [bounds.getEast(), bounds.getNorth()];
    const [width, height] = size.map((side) => `${Math.max(SHORTEST_PX, LONGEST_PX * side / Math.max(...size))}px`);
    Object.assign(this.getContainer().style, { width, height });
    this.map.invalidateSize().setView(bounds.getCenter(), zoomToFit(this.map, ...size), { animate: false });
    this.layers.clearLayers();
    if (thumbnail) this.layers.addLayer(L.imageOverlay(thumbnail, bounds, { pane: "tilePane" }));
  },
});
