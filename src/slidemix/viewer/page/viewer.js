const TILE_PX = 512, KEPT_PICTURES = 400, TOP_TILES = 12, TOP_CELLS = 200;
const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const fetchJson = async (address) => (await fetch(address)).json();
const canvas = $("slide"), pen = canvas.getContext("2d");

let caseNumber, current, marked;
let view = { x: 0, y: 0, scale: 1 }; // the level-0 point at the centre, and screen pixels per level-0 pixel
const pictures = new Map();

const scene = () => current.scenes[$("scene").selectedIndex];
const layer = () => current.layers[$("layer").selectedIndex];
const shown = (value) => (layer().low < 0 ? `${value > 0 ? "+" : ""}${value.toPrecision(2)}` : `${value.toFixed(1)}×`);

function colour(value) {
  const { low, high, colours } = layer();
  const share = Math.min(1, Math.max(0, (value - low) / (high - low)));
  return `rgb(${colours[Math.round(share * (colours.length - 1))]})`;
}

function picture(address) {
  if (!pictures.has(address)) {
    if (pictures.size >= KEPT_PICTURES) pictures.delete(pictures.keys().next().value);
    pictures.set(address, make("img", { src: address, onload: redraw }));
  }
  const image = pictures.get(address);
  return image.naturalWidth ? image : null;
}

let drawing = false;
function redraw() {
  if (drawing) return;
  drawing = true;
  requestAnimationFrame(() => { drawing = false; draw(); });
}

function draw() {
  if (!current || !scene().tile) return;
  const density = devicePixelRatio, scale = view.scale * density;
  canvas.width = canvas.clientWidth * density;
  canvas.height = canvas.clientHeight * density;
  const left = view.x - canvas.width / 2 / scale, top = view.y - canvas.height / 2 / scale;
  const right = left + canvas.width / scale, bottom = top + canvas.height / scale;
  // Whole screen pixels, so that neighbours meet with no seam.
  const box = (x, y, width, height) => {
    const x0 = Math.round((x - left) * scale), y0 = Math.round((y - top) * scale);
    return [x0, y0, Math.round((x + width - left) * scale) - x0, Math.round((y + height - top) * scale) - y0];
  };
  const { bounds, tile, start, stop, slide, thumbnail } = scene();
  const address = `${caseNumber}/${$("scene").selectedIndex}`;
  const overview = thumbnail && picture(`thumbnail/${address}`);
  if (overview) pen.drawImage(overview, ...box(...bounds));

  if (slide && overview && bounds[2] * scale > 1.2 * overview.naturalWidth) {
    const zoom = Math.max(0, Math.floor(Math.log2(1.2 / scale))), side = TILE_PX * 2 ** zoom;
    const [x, y, width, height] = bounds;
    for (let row = Math.max(0, Math.floor((top - y) / side)); row * side < Math.min(height, bottom - y); row++) {
      for (let column = Math.max(0, Math.floor((left - x) / side)); column * side < Math.min(width, right - x); column++) {
        const image = picture(`tile/${address}/${zoom}/${column}/${row}`);
        const size = [Math.min(side, width - column * side), Math.min(side, height - row * side)];
        if (image) pen.drawImage(image, ...box(x + column * side, y + row * side, ...size));
      }
    }
  }

  pen.globalAlpha = $("opacity").value;
  const { values } = layer();
  for (let i = start; i < stop; i++) {
    const x = current.x[i], y = current.y[i];
    if (x > right || y > bottom || x + tile[0] < left || y + tile[1] < top) continue;
    pen.fillStyle = colour(values[i]);
    pen.fillRect(...box(x, y, ...tile));
  }
  pen.globalAlpha = 1;
  pen.lineWidth = 2 * density;
  if (marked >= start && marked < stop) pen.strokeRect(...box(current.x[marked], current.y[marked], ...tile));
}

function wholeSlideScale() {
  const [, , width, height] = scene().bounds;
  return 0.96 * Math.min(canvas.clientWidth / width, canvas.clientHeight / height);
}

function fit() {
  if (!scene().tile) return;
  const [x, y, width, height] = scene().bounds;
  view = { x: x + width / 2, y: y + height / 2, scale: wholeSlideScale() };
  redraw();
}

function jumpTo(row, sceneNumber) {
  $("scene").selectedIndex = sceneNumber;
  const { tile } = scene();
  if (!tile) return;
  marked = row;
  view = { x: current.x[row] + tile[0] / 2, y: current.y[row] + tile[1] / 2, scale: canvas.clientHeight / (1.6 * tile[1]) };
  redraw();
}

function showLayer() {
  const { low, high, colours, values } = layer();
  $("low").textContent = low < 0 ? `against ${shown(low)}` : "0";
  $("high").textContent = low < 0 ? `${shown(high)} for` : `${shown(high)} an even share`;
  $("scale").style.background = `linear-gradient(to right, ${colours.map((rgb) => `rgb(${rgb})`)})`;
  const ranked = [...values.keys()].sort((a, b) => values[b] - values[a]);
  $("top").replaceChildren(...ranked.slice(0, scene().tile ? TOP_TILES : TOP_CELLS).map((row) => {
    const sceneNumber = current.scenes.findIndex(({ stop }) => row < stop);
    const { slide, cells, start } = current.scenes[sceneNumber];
    const button = make("button", { title: current.source[row], onclick: () => jumpTo(row, sceneNumber) });
    button.style.borderColor = colour(values[row]);
    button.append(slide || cells ? make("img", { src: `instance/${caseNumber}/${row}`, alt: "", loading: "lazy" })
                                 : make("div", { textContent: `row ${row - start}` }), shown(values[row]));
    return button;
  }));
  redraw();
}

function showScene() {
  const placed = Boolean(scene().tile);
  canvas.hidden = $("fit").hidden = $("opacity").parentNode.hidden = !placed;
  $("top").className = placed ? "" : "gallery";
  showLayer();
  fit();
}

async function showCase(number) {
  const loaded = await fetchJson(`case/${number}`);
  [caseNumber, current, marked] = [number, loaded, undefined];
  [...$("cases").children].forEach((button, i) => { button.ariaCurrent = i === number; });
  $("headline").textContent = current.headline;
  $("models").textContent = `The mean of ${current.models.length} models${current.heldOut ? " that did not train on this case" : ""}. `
    + `Experts are those of model ${current.models[0]}.`;
  const layerNumber = Math.max(0, Math.min($("layer").selectedIndex, current.layers.length - 1));
  $("scene").replaceChildren(...current.scenes.map(({ id }) => new Option(id)));
  $("scene").parentNode.hidden = current.scenes.length < 2;
  $("layer").replaceChildren(...current.layers.map(({ title }) => new Option(title)));
  $("layer").selectedIndex = layerNumber;
  showScene();
}

function pointed(event) {
  return {
    x: view.x + (event.offsetX - canvas.clientWidth / 2) / view.scale,
    y: view.y + (event.offsetY - canvas.clientHeight / 2) / view.scale,
  };
}

let grabbed = null;
canvas.onpointerdown = (event) => { grabbed = pointed(event); canvas.setPointerCapture(event.pointerId); };
canvas.onpointerup = canvas.onpointercancel = () => { grabbed = null; };
canvas.onpointermove = (event) => {
  if (!current) return;
  const { x, y } = pointed(event);
  if (grabbed) {
    view.x += grabbed.x - x;
    view.y += grabbed.y - y;
    return redraw();
  }
  const { start, stop, tile } = scene();
  const row = current.x.findIndex((left, i) => i >= start && i < stop && x >= left && x < left + tile[0]
    && y >= current.y[i] && y < current.y[i] + tile[1]);
  $("readout").textContent = row < 0 ? "" : `this tile: ${shown(layer().values[row])}`;
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const before = pointed(event), smallest = wholeSlideScale() / 2;
  view.scale = Math.min(Math.max(8, 8 * smallest), Math.max(smallest, view.scale * 1.0025 ** -event.deltaY));
  const after = pointed(event);
  view.x += before.x - after.x;
  view.y += before.y - after.y;
  redraw();
}, { passive: false });

new ResizeObserver(redraw).observe(canvas);
$("fit").onclick = fit;
$("scene").onchange = showScene;
$("layer").onchange = showLayer;
$("opacity").oninput = redraw;
$("search").oninput = () => {
  for (const button of $("cases").children) {
    button.hidden = !button.textContent.toLowerCase().includes($("search").value.toLowerCase());
  }
};

$("cases").replaceChildren(...(await fetchJson("cases")).map(({ id, prediction: { label, predicted } }, number) => {
  const button = make("button", { textContent: id, onclick: () => showCase(number) });
  if (typeof predicted === "string") {
    const wrong = label && label !== predicted;
    button.append(make("small", { textContent: wrong ? `${predicted}, but labelled ${label}` : predicted, className: wrong ? "wrong" : "" }));
  }
  return button;
}));
await showCase(0);
