// What the colours mean.

import { $, figures, make, percent, swatch } from "./dom.js";

const MASK = [["Not tissue", "#0050466e"], ["Ink", "#e69f00"]];

const key = (pairs) => figures(pairs.map(([name, colour, value]) => [[swatch(colour), name], value ?? ""]));

function ramp(layer, noun) {
  const { low, high, kind, palette, subject, target, unit } = layer;
  const meaning = kind === "evidence"
    ? `How far a ${noun} pushes the prediction of ${target}, in ${unit}: red is for ${subject}, and blue against it.`
    : `Where the models looked. At 1×, a ${noun} has an even share.`;
  return [
    make("div", { className: "ramp", style: { background: `linear-gradient(to right, ${palette})` } }),
    make("div", { className: "ticks" }, ...[low, (low + high) / 2, high].map((value) => make("span", {}, layer.format(value)))),
    make("p", { className: "quiet" }, meaning),
  ];
}

function shares({ titles, palette, values, regions }) {
  const counts = titles.map(() => 0);
  for (const cluster of values) counts[cluster]++;
  const limit = regions ? [make("p", { className: "quiet" }, `The atlas was made from tiles ${regions}. Any other tile gets its nearest cluster, however unlike it is.`)] : [];
  return [key(titles.map((title, i) => [title, palette[i], percent(counts[i] / values.length)]).filter((_, i) => counts[i])), ...limit];
}

/** `regions` are pairs of a class and its colour. */
export function showLegend(layer, noun, { mask, regions }) {
  const parts = [
    layer && [layer.title, ...(layer.kind === "clusters" ? shares(layer) : ramp(layer, noun))],
    mask && ["Tissue mask", key(MASK)],
    regions && ["Regions", key(regions)],
  ].filter(Boolean);
  $("legend").hidden = !parts.length;
  $("legend").replaceChildren(...parts.flatMap(([title, ...content]) => [make("h2", {}, title), ...content]));
}
