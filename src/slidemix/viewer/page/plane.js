// Leaflet on an image: a point is [y, x] in its pixels, and at zoom 0 each takes one pixel of the screen.

import * as L from "../leaflet/leaflet-src.esm.js";

export { L };

const PLANE = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });

export const box = (x, y, width, height) => L.latLngBounds([y, x], [y + height, x + width]);

export const zoomToFit = (map, width, height) => Math.log2(Math.min(map.getSize().x / width, map.getSize().y / height));

export function planeMap(element, options) {
  const map = L.map(element, { crs: PLANE, attributionControl: false, zoomSnap: 0.25, minZoom: -20, maxZoom: 10, ...options });
  map.setView([0, 0], 0);
  new ResizeObserver(() => element.clientWidth && map.invalidateSize({ debounceMoveend: true })).observe(element);
  // Leaflet ignores a new view while it animates a zoom, so `atRest` waits for that to end.
  let zooming;
  map.on("zoomanim", () => { zooming ??= new Promise((done) => map.once("zoomend", done)).then(() => { zooming = undefined; }); });
  map.atRest = async () => zooming;
  return map;
}
