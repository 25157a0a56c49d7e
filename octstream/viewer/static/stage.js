// The B-scan: raw to the left of the divider and enhanced to its right, with boundaries and scale bars.

import { Greys } from "./greys.js";
import { $, clamp, element, isPressed, onDrag, onNextFrame, say, surface, turned } from "./page.js";

const BOUNDARIES = {
  ILM: "#ffb22e", "NFL/GCL": "#4da3ff", "IPL/INL": "#2fd6a3", "INL/OPL": "#f5ec5a",
  "OPL/ONL": "#b08cff", "IS/OS": "#ff7440", "OS/RPE": "#f56ab8", Bruch: "#14dcf5",
};
const BAR_PX = 90; // the longest that a scale bar is drawn

export class Stage {
  greys = new Greys();
  #volume = null;
  #slice = null;
  #pictures = { raw: element("canvas"), enhanced: element("canvas") };
  #stale = true;
  #centre = [0.5, 0.5]; // the point of the image in the middle of the stage, as shares of its sides
  #divider = 0.35;
  #pointer = null;
  #wheel = 0;
  redraw = onNextFrame(() => this.#draw());

  constructor() {
    for (const [name, colour] of Object.entries(BOUNDARIES)) {
      $("legend").appendChild(element("li", name)).style.setProperty("--colour", colour);
    }
    const canvas = $("bscan");
    new ResizeObserver(this.redraw).observe(canvas);
    for (const id of ["brightness", "contrast"]) $(id).oninput = () => this.#shade();
    $("zoom").oninput = this.redraw;
    onDrag($("divider"), (event) => {
      this.moveDivider((event.clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth - this.#divider);
    });
    let held;
    onDrag(canvas, (event) => {
      if (event.type === "pointermove") this.pan(held.clientX - event.clientX, held.clientY - event.clientY);
      held = event;
    });
    canvas.addEventListener("pointermove", (event) => this.#point([event.offsetX, event.offsetY]));
    canvas.addEventListener("pointerleave", () => this.#point(null));
    $("stage").addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#wheel += -turned(event) / 330;
      const steps = Math.trunc(this.#wheel * 10) / 10; // the slider's own, which a touchpad takes many events to make
      this.#wheel -= steps;
      const { left, top } = canvas.getBoundingClientRect();
      this.zoom(steps, [event.clientX - left, event.clientY - top]);
    }, { passive: false });
  }

  show(volume, slice) {
    [this.#volume, this.#slice, this.#stale] = [volume, slice, true];
    $("notice").hidden = true;
    this.redraw();
  }

  /** Words in place of a picture. */
  explain(heading, detail) {
    this.#slice = null;
    say($("notice").firstElementChild, heading);
    say($("notice").lastElementChild, detail);
    $("notice").hidden = false;
    this.redraw();
  }

  moveDivider(share) {
    this.#divider = clamp(this.#divider + share, 0, 1);
    this.redraw();
  }

  /** By powers of two, keeping the point `about` still. */
  zoom(steps, about) {
    if (!this.#slice) return;
    const before = this.#place();
    $("zoom").valueAsNumber += steps;
    if (about) {
      const after = this.#place();
      const shift = (axis) => ((about[axis] - before.corner[axis]) / before.size[axis]) * after.size[axis];
      this.pan(...[0, 1].map((axis) => after.corner[axis] + shift(axis) - about[axis]));
    }
    this.redraw();
  }

  pan(...pixels) {
    if (!this.#slice) return;
    const { size } = this.#place();
    this.#centre = this.#centre.map((share, axis) => share + pixels[axis] / size[axis]);
    this.redraw();
  }

  reset() {
    for (const id of ["brightness", "contrast", "zoom"]) $(id).value = 0;
    this.greys.refit("exact");
    this.#shade();
  }

  #shade() {
    Object.assign(this.greys, { brightness: $("brightness").value / 100, contrast: $("contrast").value / 50 });
    this.#stale = true;
    this.redraw();
  }

  /** The image's (width, depth) in µm if both are known, and else in its pixels. */
  #extent() {
    const { width, depth, spacing_um: [, down, across] } = this.#volume;
    return down && across ? [width * across, depth * down] : [width, depth];
  }

  /** Where the whole image lies on the stage, in CSS pixels. It is kept from being panned out of sight. */
  #place() {
    const room = [$("bscan").clientWidth, $("bscan").clientHeight];
    const extent = isPressed("proportion") ? this.#extent() : room;
    const factor = 2 ** $("zoom").value * Math.min(room[0] / extent[0], room[1] / extent[1]);
    const size = extent.map((side) => side * factor);
    this.#centre = this.#centre.map((share, axis) => {
      const half = Math.min(room[axis] / size[axis], 1) / 2;
      return clamp(share, half, 1 - half) || 0.5;
    });
    return { size, corner: size.map((side, axis) => room[axis] / 2 - side * this.#centre[axis]) };
  }

  #draw() {
    const { context, width, height } = surface($("bscan"));
    const { raw, enhanced, boundaries } = this.#slice ?? {};
    const percent = Math.round(100 * this.#divider);
    $("divider").hidden = !enhanced;
    $("divider").style.left = `${100 * this.#divider}%`;
    $("divider").setAttribute("aria-valuenow", percent);
    $("left").hidden = !raw || (enhanced && percent < 5);
    $("right").hidden = !enhanced || percent > 95;
    const why = this.#volume?.state === "open" ? ", not yet enhanced" : ": it could not be enhanced";
    say($("left"), enhanced ? "Raw" : `Raw${why}`);
    say($("right"), boundaries?.values.some(Number.isFinite) ? "Enhanced" : "Enhanced, no layers found");
    say($("magnification"), `${(2 ** $("zoom").value).toFixed(1)}×`);
    say($("proportion"), this.#volume?.spacing_um.slice(1).includes(null) ? "Square px" : "To scale");
    $("legend").classList.toggle("off", !isPressed("overlay") || !raw);
    $("stage").classList.toggle("zoomed", $("zoom").value > 0);
    this.#point(this.#pointer);
    if (!raw) return;

    if (this.#stale) {
      this.greys.draw(this.#pictures.raw, raw);
      if (enhanced) this.greys.draw(this.#pictures.enhanced, enhanced);
      this.#stale = false;
    }
    const { corner, size } = this.#place();
    const step = [size[0] / this.#volume.width, size[1] / this.#volume.depth];
    context.imageSmoothingEnabled = Math.min(...step) < 4; // close up, pixels are shown as they are
    context.imageSmoothingQuality = Math.min(...step) < 0.6 ? "medium" : "low";
    // Enhanced column k·upsample is raw column k, so the middles of those two are made to meet.
    context.drawImage(this.#pictures.raw, corner[0] - (step[0] * (this.#volume.upsample - 1)) / 2, corner[1], ...size);
    if (enhanced) {
      context.save();
      context.beginPath();
      context.rect(width * this.#divider, 0, width, height);
      context.clip();
      context.drawImage(this.#pictures.enhanced, ...corner, ...size);
      if (isPressed("overlay")) drawBoundaries(context, boundaries, corner, step);
      context.restore();
    }
    drawScaleBars(context, height, step, this.#volume.spacing_um);
  }

  #point(pointer) {
    this.#pointer = pointer;
    let text = "";
    if (pointer && this.#slice?.raw) {
      const { corner, size } = this.#place();
      const { width, depth, upsample } = this.#volume;
      const under = (side, axis) => Math.floor(((pointer[axis] - corner[axis]) / size[axis]) * side);
      const [column, row] = [width, depth].map(under);
      const isRaw = !this.#slice.enhanced || pointer[0] < this.#divider * $("bscan").clientWidth;
      const { values, columns } = isRaw ? this.#slice.raw : this.#slice.enhanced;
      const ascan = Math.min(Math.round(column / (isRaw ? upsample : 1)), columns - 1);
      const value = values[row * columns + ascan];
      if (column >= 0 && column < width && row >= 0 && row < depth) {
        text = `A-scan ${ascan} · row ${row} · ${Number.isInteger(value) ? value : value.toPrecision(4)}`;
      }
    }
    say($("probe"), text);
  }
}

function drawBoundaries(context, { values, columns }, corner, step) {
  context.lineWidth = 1.1;
  context.lineJoin = "round";
  Object.values(BOUNDARIES).forEach((colour, boundary) => {
    context.beginPath();
    let isDown = false;
    for (let column = 0; column < columns; column++) {
      const row = values[boundary * columns + column];
      const point = [corner[0] + (column + 0.5) * step[0], corner[1] + row * step[1]];
      if (Number.isFinite(row)) context[isDown ? "lineTo" : "moveTo"](...point);
      isDown = Number.isFinite(row);
    }
    context.strokeStyle = colour;
    context.stroke();
  });
}

/** A round length for an axis on which an image pixel is `step` long: in µm if its spacing is known. */
function scaleBar(step, spacingUm) {
  const most = (BAR_PX / step) * (spacingUm ?? 1);
  const power = 10 ** Math.floor(Math.log10(most));
  const length = Number((power * ([5, 2].find((digit) => digit * power <= most) ?? 1)).toPrecision(1));
  const text = !spacingUm ? `${length} px` : length < 1000 ? `${length} µm` : `${length / 1000} mm`;
  return { pixels: (length / most) * BAR_PX, text };
}

function drawScaleBars(context, height, step, [, down, across]) {
  const [wide, deep] = [scaleBar(step[0], across), scaleBar(step[1], down)];
  const [x, y] = [14.5, Math.round(height) - 14.5];
  const bars = new Path2D(`M${x} ${y - deep.pixels}V${y}h${wide.pixels}`);
  const { fontSize, fontFamily } = getComputedStyle($("left"));
  context.font = `${fontSize} ${fontFamily}`;
  Object.assign(context, { lineCap: "square", lineJoin: "round" });
  for (const [colour, width] of [["#000c", 4], ["#fff", 1]]) {
    Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: width });
    context.stroke(bars);
    const write = width > 1 ? "strokeText" : "fillText";
    context[write](deep.text, x - 2, y - deep.pixels - 7);
    context[write](wide.text, x + wide.pixels + 7, y + 4);
  }
}
