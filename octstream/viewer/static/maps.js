// The en face image and the thickness map, with the cursor, the reading under it, and the grid.

import { Fundus } from "./fundus.js";
import { onArrows, onGestures, within } from "./gestures.js";
import { drawGrid } from "./numbers.js";
import {
  $, clamp, colour, element, figure, isPressed, onNextFrame, onToggle, paint, rgba, say, setup, surface, trace, write,
} from "./page.js";
import { Rows } from "./rows.js";

const SAMPLES = 8000;
const GREYS = Uint32Array.from({ length: 256 }, (_, level) => rgba(level, level, level));
const DOUBTFUL = Uint32Array.from({ length: 256 }, (_, level) => rgba(...Array(3).fill(70 + (level >> 2))));
const CUSTOM = "custom";

export class Maps {
  redraw = onNextFrame(() => this.#draw());
  rows = { thickness: new Rows(() => this.#repaint("thickness")), enface: new Rows(() => this.#repaint("enface")) };
  #pictures = { enface: element("canvas"), thickness: element("canvas") };
  #stale = new Set();
  #blank = {};
  #volume = null;
  #cursor = {};
  #pointer = null;
  #colours = GREYS;
  #numbers;

  constructor(numbers, onPick, onChoice) {
    this.#numbers = numbers;
    for (const id of Object.keys(this.rows)) {
      const canvas = $(id);
      new ResizeObserver(this.redraw).observe(canvas);
      const under = (point) => this.#volume && new Fundus(this.#volume, canvas).under(point);
      onGestures(canvas, {
        tap: (point) => under(point)?.isOnMap && onPick(under(point)),
        drag: (point, _, start) => under(start)?.isOnMap && onPick(under(point)),
      });
      onArrows(canvas, (way) => {
        if (!this.#volume) return;
        const [ascans, slices] = new Fundus(this.#volume, canvas).turn(way);
        this.#pointer = null;
        onPick({ ascan: this.#cursor.ascan + ascans * ascanStep(this.#volume), index: this.#cursor.index + slices });
      });
      canvas.addEventListener("pointermove", (event) => event.pointerType === "touch" || this.#point(under(within(canvas, event))));
      canvas.addEventListener("pointerleave", () => this.#point(null));
    }
    document.querySelector("aside").addEventListener("change", onChoice);
    onToggle($("gridded"), this.redraw);
  }

  setUp() {
    const { layers, slabs, boundaries, colours } = setup;
    offer($("span"), { ...layers, fluid: "Fluid" }, "retina");
    offer($("slab"), { ...slabs, [CUSTOM]: "Between…" }, Object.keys(slabs)[0]);
    offer($("top"), boundaries, Object.keys(boundaries)[0]);
    offer($("bottom"), boundaries, Object.keys(boundaries).at(-1));
    $("ramp").style.background = `linear-gradient(90deg, ${colours.map((rgb) => `rgb(${rgb})`)})`;
    this.#colours = GREYS.map((_, level) => {
      const place = (level / 255) * (colours.length - 1);
      const [below, above] = [colours[Math.floor(place)], colours[Math.ceil(place)]];
      return rgba(...below.map((channel, n) => channel + (above[n] - channel) * (place % 1)));
    });
  }

  show(volume, cursor) {
    const isNew = volume?.uid !== this.#volume?.uid;
    if (JSON.stringify(cursor) !== JSON.stringify(this.#cursor)) this.redraw();
    [this.#volume, this.#cursor] = [volume, cursor];
    $("custom").hidden = $("slab").value !== CUSTOM;
    for (const unit of $("custom").querySelectorAll("span")) say(unit, this.#unit);
    const side = (id) => {
      const offset = $(`${id}-offset`).valueAsNumber;
      return $(id).value + (offset ? `${offset > 0 ? "+" : ""}${offset}${volume?.spacing_um[1] ? "um" : "px"}` : "");
    };
    const slab = $("custom").hidden ? $("slab").value : `${side("top")}:${side("bottom")}`;
    this.rows.enface.show(volume, { map: "enface", slab }, null);
    this.rows.thickness.show(volume, { map: "thickness", layer: $("span").value }, cursor.index);
    if (isNew) this.#point(null);
    if (isNew) this.#draw(); // at once: what is there is another volume's
  }

  get #unit() {
    return this.#volume?.spacing_um[1] ? "µm" : "px";
  }

  #repaint(id) {
    this.#stale.add(id);
    this.redraw();
  }

  #point(place) {
    this.#pointer = place;
    this.#read();
  }

  /** Under the pointer, or else at the cursor. It names the slice and A-scan that were sampled. */
  #read() {
    const [rows, place] = [this.rows.thickness, this.#pointer?.isOnMap ? this.#pointer : this.#cursor];
    if (!this.#volume) return say($("reading"), "");
    const index = rows.get(place.index) ? place.index : place.index - (place.index % rows.stride);
    const [row, step] = [rows.get(index), ascanStep(this.#volume)];
    const column = Math.floor(place.ascan / step);
    const value = row?.values[column];
    const thickness = Number.isFinite(value) ? `${figure(value)} ${this.#unit}${row.doubtful[column] ? ", doubtful," : ""}` : null;
    const ascan = Math.min(column * step + (step >> 1), this.#volume.width - 1);
    say($("reading"), `${thickness ?? (row?.damaged ? "Damaged" : "No value")} at slice ${index}, A-scan ${ascan}`);
  }

  #paint(id) {
    const rows = this.rows[id].all;
    const isGrey = id === "enface";
    const range = isGrey ? rangeOfMostRows(rows) : rangeOfSureValues(rows, $("span").value === "fluid");
    const [table, columns] = [isGrey ? GREYS : this.#colours, rows.find((row) => row)?.values.length ?? 1];
    const [low, high] = range ?? [0, 1];
    paint(this.#pictures[id], columns, rows.length || 1, (pixels) => {
      rows.forEach((row, y) => row?.values.forEach((value, x) => {
        if (!Number.isFinite(value)) return;
        const level = clamp(((value - low) * 255) / (high - low || 1), 0, 255) | 0;
        pixels[y * columns + x] = (row.doubtful?.[x] ? DOUBTFUL : table)[level];
      }));
    });
    const isDone = this.#volume?.state !== "open" && rows.some((row) => row);
    const why = !isGrey && $("span").value === "fluid" ? "Fluid was not looked for." : "No layers were found.";
    this.#blank[id] = this.rows[id].fault || (!range && isDone ? why : "");
    if (isGrey) return;
    say($("thin"), range ? figure(low) : "");
    say($("thick"), range ? `${figure(high)} ${this.#unit}` : "");
    $("ramp").hidden = !range;
  }

  #draw() {
    for (const id of this.#stale) this.#paint(id);
    this.#stale.clear();
    this.#read();
    say($("field"), this.#volume ? new Fundus(this.#volume, $("enface")).caption : "");
    for (const [id, picture] of Object.entries(this.#pictures)) {
      const { context, width, height } = surface($(id));
      $(id).parentElement.dataset.blank = this.#blank[id] ?? "";
      if (!this.#volume?.states.length || !width || !height) continue;
      const fundus = new Fundus(this.#volume, $(id));
      context.save();
      context.fillStyle = "#000";
      context.fillRect(...fundus.box);
      context.beginPath();
      context.rect(...fundus.box);
      context.clip();

      context.save();
      const { a, b, c, d, e, f } = fundus.matrix;
      context.transform(a, b, c, d, e, f);
      context.imageSmoothingEnabled = picture.height > Math.hypot(c, d) / 6;
      context.drawImage(picture, 0, 0, 1, (picture.height * this.rows[id].stride) / this.#volume.states.length);
      context.restore();

      const hasGrid = id === "thickness" && isPressed("gridded") && fundus.scale && this.#numbers.fovea;
      const { index, ascan, isSet } = this.#cursor;
      const ends = [-0.5, this.#volume.width].map((end) => fundus.toScreen(end, index));
      const [x, y] = fundus.toScreen(ascan, index);
      // Over the grid, the slice is marked at the map's edges only: its line would strike the numbers out.
      const along = ends[1].map((value, axis) => Math.sign(value - ends[0][axis]) * 9);
      const line = hasGrid ? `M${ends[0]}l${along}M${ends[1]}l${along.map((value) => -value)}` : `M${ends[0]}L${ends[1]}`;
      const ring = isSet ? `M${x - 4} ${y}a4 4 0 1 0 8 0a4 4 0 1 0 -8 0` : "";
      trace(context, new Path2D(line + ring), id === "enface" ? colour("accent") : "#fff");
      if (hasGrid) drawGrid(context, fundus, this.#numbers, $("span").value, this.#volume.eye);
      if (id === "enface" && this.#volume.pattern === "raster") drawSides(context, fundus.box, this.#volume.eye);
      context.restore();
    }
  }
}

/** A map has one column for this many A-scans. */
export const ascanStep = ({ width }) => Math.ceil(width / setup.map_columns);

function offer(select, labels, usual) {
  const chosen = select.value;
  select.replaceChildren(...Object.entries(labels).map(([value, label]) => new Option(label, value)));
  select.value = chosen in labels ? chosen : usual;
}

function drawSides(context, [left, top, across, down], eye) {
  if (!eye || Math.min(across, down) < 60) return;
  const [onLeft, onRight] = eye === "OS" ? "NT" : "TN";
  write(context, "S", left + across / 2, top + 10);
  write(context, "I", left + across / 2, top + down - 9);
  write(context, onLeft, left + 9, top + down / 2 - 11);
  write(context, onRight, left + across - 9, top + down / 2 - 11);
}

function quantiles(values, ...shares) {
  const sorted = Float32Array.from(values).filter(Number.isFinite).sort();
  return sorted.length ? shares.map((share) => sorted[Math.floor(share * (sorted.length - 1))]) : null;
}

/** Greys that suit most rows, however bright or dark a few are. */
function rangeOfMostRows(rows) {
  const ranges = rows.filter(Boolean).map((row) => (row.range ??= quantiles(row.values, 0.01, 0.99))).filter(Boolean);
  const end = (side, share) => quantiles(ranges.map((range) => range[side]), share)[0];
  if (!ranges.length) return null;
  const [low, high] = [end(0, 0.3), end(1, 0.7)];
  return [low - 0.15 * (high - low), high + 0.15 * (high - low)];
}

/** Colours that neither doubtful boundaries nor a few wild values decide. Fluid is rare, so all of it counts. */
function rangeOfSureValues(rows, isFluid) {
  const known = rows.filter(Boolean);
  const columns = known[0]?.values.length ?? 0;
  const stride = Math.ceil((known.length * columns) / SAMPLES) | 1;
  const [sure, all] = [[], []];
  for (let n = 0; n < known.length * columns; n += stride) {
    const [row, column] = [known[Math.floor(n / columns)], n % columns];
    all.push(row.values[column]);
    if (!row.doubtful[column]) sure.push(row.values[column]);
  }
  const shares = isFluid ? [0, 1] : setup.map_percentiles.map((percent) => percent / 100);
  return quantiles(sure, ...shares) ?? quantiles(all, ...shares);
}
