// The en face projection and the thickness map: a row for each slice, fetched once and kept.

import { getArrays, volumeUrl } from "./daemon.js";
import {
  $, ABSENT, ENHANCED, RAW, clamp, colour, element, identity, onDrag, onNextFrame, opaque, paint, say, surface,
} from "./page.js";

const MAX_ROWS = 512; // a longer volume is shown by every second slice, or fourth, and so on
const ASKED_ROWS = 64;
const LEADING_SLICES = 8; // the newest raw slices are about to be enhanced, and are not worth fetching twice
const SAMPLES = 8000;
const NAMES = { retina: "Retina", gcl_ipl: "GCL+IPL", onl_is: "ONL+IS" };
const GREYS = Uint32Array.from({ length: 256 }, (_, level) => opaque(level, level, level));

export class Maps {
  #volume = null;
  #index = null;
  #rows = new Map(); // by slice: {version, enface, and each span}
  #pictures = { enface: element("canvas"), thickness: element("canvas") };
  #colours = GREYS;
  #stale = true;
  #pointer = null;
  #redraw = onNextFrame(() => this.#draw());

  constructor(onPick) {
    for (const id of Object.keys(this.#pictures)) {
      new ResizeObserver(this.#redraw).observe($(id));
      onDrag($(id), (event) => this.#volume?.states && onPick(this.#under(event).index));
    }
    $("thickness").addEventListener("pointermove", (event) => this.#point(event));
    $("thickness").addEventListener("pointerleave", () => this.#point(null));
    $("span").onchange = () => this.#repaint();
  }

  setUp({ spans, colours }) {
    const chosen = $("span").value || "retina";
    $("span").replaceChildren(...spans.map((span) => new Option(NAMES[span] ?? span.toUpperCase(), span)));
    $("span").value = chosen;
    $("ramp").style.background = `linear-gradient(90deg, ${colours.map((rgb) => `rgb(${rgb})`)})`;
    this.#colours = GREYS.map((_, level) => {
      const place = (level / 255) * (colours.length - 1);
      const [below, above] = [colours[Math.floor(place)], colours[Math.ceil(place)]];
      return opaque(...below.map((channel, n) => channel + (above[n] - channel) * (place % 1)));
    });
  }

  /** Returns whether there may be rows to fetch. */
  show(volume, index) {
    const old = this.#volume;
    const isNew = identity(volume) !== identity(old);
    if (isNew) this.#rows = new Map();
    if (isNew || volume?.states.length !== old?.states.length) this.#repaint();
    if (index !== this.#index) this.#redraw();
    [this.#volume, this.#index] = [volume, index];
    return isNew || volume?.states !== old?.states || volume?.state !== old?.state;
  }

  /** Fetch some of the rows that are wanting. Returns the bytes that the daemon read for them, or null for none. */
  async fill() {
    const [volume, rows] = [this.#volume, this.#rows];
    if (!volume) return null;
    // A late neighbour can change a slice between two looks, so each row is fetched again when the volume is done.
    const version = (state) => `${state} ${volume.state}`;
    const settled = volume.sealed ? Infinity : volume.states.lastIndexOf(RAW) - LEADING_SLICES;
    const wanted = this.#sampled().filter((index) => {
      const state = volume.states[index];
      if (state === RAW && rows.has(index) && volume.state === "open") return false;
      return state !== ABSENT && rows.get(index)?.version !== version(state) && (state === ENHANCED || index < settled);
    });
    if (!wanted.length) return null;
    wanted.sort((one, other) => rows.has(one) - rows.has(other));
    const answer = await getArrays(`${volumeUrl(volume.path)}/rows?slices=${wanted.slice(0, ASKED_ROWS)}`);
    answer.slices.forEach((index, n) => {
      const row = { version: version(Math.max(answer.states[n], volume.states[index])) };
      for (const { name, shape: [, columns] } of answer.arrays) {
        row[name] = answer[name].values.subarray(n * columns, (n + 1) * columns);
      }
      rows.set(index, row);
    });
    this.#repaint();
    return answer.read;
  }

  get #stride() {
    return 2 ** Math.max(Math.ceil(Math.log2(this.#volume.states.length / MAX_ROWS)), 0);
  }

  #sampled() {
    const stride = this.#stride;
    return Array.from({ length: Math.ceil(this.#volume.states.length / stride) }, (_, row) => row * stride);
  }

  #repaint() {
    this.#stale = true;
    this.#redraw();
  }

  /** (width, height) in µm, of a raster whose spacing is known. */
  #field() {
    const { width, states, pattern, spacing_um: [between, , across] } = this.#volume;
    return pattern === "raster" && between && across ? [width * across, states.length * between] : null;
  }

  /** Where the map lies on its canvas: in proportion if that is known, short of becoming a sliver. */
  #place({ clientWidth: width, clientHeight: height }) {
    const field = this.#volume && this.#field();
    const aspect = field ? clamp(field[0] / field[1], 1 / 3, 3) : width / height;
    const [across, down] = [Math.min(width, height * aspect), Math.min(height, width / aspect)];
    return [(width - across) / 2, (height - down) / 2, across, down];
  }

  #under({ target, offsetX, offsetY }) {
    const [left, top, across, down] = this.#place(target);
    const count = this.#volume.states.length;
    return { index: clamp(Math.floor(((offsetY - top) / down) * count), 0, count - 1), share: (offsetX - left) / across };
  }

  get #unit() {
    return this.#volume.spacing_um[1] ? "µm" : "px";
  }

  #point(event) {
    this.#pointer = event && { target: event.target, offsetX: event.offsetX, offsetY: event.offsetY };
    let value;
    if (event && this.#volume) {
      const { index, share } = this.#under(event);
      const row = this.#rows.get(index - (index % this.#stride))?.[$("span").value];
      value = row?.[Math.floor(share * row.length)];
    }
    say($("reading"), Number.isFinite(value) ? `${figure(value)} ${this.#unit}` : "");
  }

  #paint() {
    const rows = this.#volume ? this.#sampled().map((index) => this.#rows.get(index)) : [];
    paintMap(this.#pictures.enface, rows.map((row) => row?.enface), GREYS);
    const range = paintMap(this.#pictures.thickness, rows.map((row) => row?.[$("span").value]), this.#colours);
    say($("thin"), range ? figure(range[0]) : "");
    say($("thick"), range ? `${figure(range[1])} ${this.#unit}` : "");
    $("ramp").hidden = !range;
    let caption = "";
    if (this.#volume) {
      const field = this.#field()?.map((side) => figure(side / 1000));
      const { pattern } = this.#volume;
      caption = field ? `${field.join(" × ")} mm` : pattern === "raster" ? "not to scale" : `${pattern}: a row a slice`;
    }
    say($("field"), caption);
    this.#point(this.#pointer);
  }

  #draw() {
    if (this.#stale) this.#paint();
    this.#stale = false;
    for (const [id, picture] of Object.entries(this.#pictures)) {
      const { context } = surface($(id));
      const count = this.#volume?.states.length;
      const [left, top, across, down] = this.#place($(id));
      context.fillStyle = "#000";
      context.fillRect(left, top, across, down);
      if (!count) continue;
      context.imageSmoothingEnabled = picture.height > down / 6;
      context.drawImage(picture, left, top, across, down);
      if (this.#index === null) continue;
      const y = Math.round(top + ((this.#index + 0.5) / count) * down);
      context.fillStyle = "#0008";
      context.fillRect(left, y - 2, across, 3);
      context.fillStyle = id === "enface" ? colour("accent") : "#fff";
      context.fillRect(left, y - 1, across, 1);
    }
  }
}

const figure = (value) => value.toFixed(value < 100 ? 1 : 0);

/** Paint rows over a range that a few wild values do not decide, and return it. What is not known stays clear. */
function paintMap(canvas, rows, table) {
  const known = rows.filter(Boolean);
  const columns = known[0]?.length ?? 1;
  const stride = Math.ceil((known.length * columns) / SAMPLES) | 1;
  const sample = [];
  for (let n = 0; n < known.length * columns; n += stride) sample.push(known[Math.floor(n / columns)][n % columns]);
  const sorted = Float32Array.from(sample.filter(Number.isFinite)).sort();
  const [low, high] = [0.005, 0.995].map((share) => sorted[Math.floor(share * sorted.length)]);
  const gain = 255 / (high - low || 1);
  paint(canvas, columns, rows.length || 1, (pixels) => {
    rows.forEach((row, y) => row?.forEach((value, x) => {
      if (Number.isFinite(value)) pixels[y * columns + x] = table[clamp((value - low) * gain, 0, 255) | 0];
    }));
  });
  return sorted.length ? [low, high] : null;
}
