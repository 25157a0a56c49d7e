// The B-scan: raw to the left of the divider and enhanced to its right, under its boundaries and masks.

import { Caliper } from "./caliper.js";
import { onGestures, turned, within } from "./gestures.js";
import { Greys } from "./greys.js";
import { Legend, drawBoundaries, drawScaleBars, paintMask } from "./overlays.js";
import { $, clamp, colour, element, isPressed, onNextFrame, onToggle, say, setup, surface } from "./page.js";

export class Stage {
  greys = new Greys();
  volume = null; // that of the slice which is shown
  onDraw = null;
  redraw = onNextFrame(() => this.#draw());
  #slice = null;
  #flags = [];
  #ascan = null;
  #pictures = { raw: element("canvas"), enhanced: element("canvas") };
  #masks = [];
  #stale = true;
  #centre = [0.5, 0.5]; // the point of the image in the middle of the stage, as shares of its sides
  #divider = 0.35;
  #pointer = null;
  #caliper = new Caliper(this);
  #legend = new Legend(this.redraw);

  constructor(onPickAscan) {
    const canvas = $("bscan");
    new ResizeObserver(this.redraw).observe(canvas);
    for (const id of ["brightness", "contrast"]) $(id).oninput = () => this.#shade();
    for (const id of ["overlay", "proportion"]) onToggle($(id), this.redraw);
    $("zoom").oninput = this.redraw;
    onGestures($("divider"), { drag: ([x]) => this.moveDivider(x / canvas.clientWidth - this.#divider) }, canvas);
    const panBy = (point, previous) => this.pan(previous[0] - point[0], previous[1] - point[1]);
    onGestures(canvas, {
      tap: (point) => {
        this.#point(point);
        if (this.#slice) onPickAscan(Math.floor(this.toImage(point)[0]));
      },
      drag: (point, previous, start) =>
        this.#caliper.isOn && this.#slice ? this.#caliper.lay(start, point) : panBy(point, previous),
      pinch: (factor, middle, previous) => {
        this.zoom(clamp(Math.log2(factor), -1, 1), previous);
        panBy(middle, previous);
      },
    });
    canvas.addEventListener("pointermove", (event) => event.pointerType === "touch" || this.#point(within(canvas, event)));
    canvas.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.#point(null));
    $("stage").addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(-turned(event) / (event.ctrlKey ? 70 : 330), within(canvas, event)); // a touchpad's pinch sets ctrlKey
    }, { passive: false });
  }

  show(volume, slice, flags) {
    if (volume.uid !== this.volume?.uid) this.#caliper.clear();
    [this.volume, this.#slice, this.#flags, this.#stale] = [volume, slice, flags, true];
    this.#masks = slice.masks.map((mask) => ({ ...mask, picture: paintMask(mask.name, slice[mask.array]) }));
    this.#legend.show(volume);
    $("notice").hidden = true;
    this.redraw();
  }

  /** Words in place of a picture, which goes at once: it may be another patient's. */
  explain(heading, detail = "") {
    [this.#slice, this.#flags] = [null, []];
    delete $("stage").dataset.showing;
    say($("notice").firstElementChild, heading);
    say($("notice").lastElementChild, detail);
    $("notice").hidden = false;
    this.#draw();
  }

  /** The cursor's A-scan, or null for none. */
  mark(ascan) {
    if (ascan !== this.#ascan) this.redraw();
    this.#ascan = ascan;
  }

  moveDivider(share) {
    this.#divider = clamp(this.#divider + share, 0, 1);
    this.redraw();
  }

  /** By powers of two, keeping the point `about` still. */
  zoom(steps, about) {
    if (!this.#slice) return;
    const held = about && this.toImage(about);
    $("zoom").valueAsNumber += steps;
    if (about) this.pan(...this.toScreen(held).map((value, axis) => value - about[axis]));
    this.redraw();
  }

  pan(...pixels) {
    if (!this.#slice) return;
    const { size } = this.place();
    this.#centre = this.#centre.map((share, axis) => share + pixels[axis] / size[axis]);
    this.redraw();
  }

  reset() {
    for (const id of ["brightness", "contrast", "zoom"]) $(id).value = 0;
    this.greys.forget(true);
    this.#shade();
  }

  /** Where the whole image lies on the stage, and how long its pixels are there. It is kept from going out of sight. */
  place() {
    const { width, depth, spacing_um: [, down, across] } = this.volume;
    const room = [$("bscan").clientWidth, $("bscan").clientHeight];
    const extent = !isPressed("proportion") ? room : down && across ? [width * across, depth * down] : [width, depth];
    const factor = 2 ** $("zoom").value * Math.min(room[0] / extent[0], room[1] / extent[1]);
    const size = extent.map((side) => side * factor);
    this.#centre = this.#centre.map((share, axis) => {
      const half = Math.min(room[axis] / size[axis], 1) / 2;
      return clamp(share, half, 1 - half) || 0.5;
    });
    const corner = size.map((side, axis) => room[axis] / 2 - side * this.#centre[axis]);
    return { size, corner, step: [size[0] / width, size[1] / depth] };
  }

  toImage(point) {
    const { corner, step } = this.place();
    return point.map((value, axis) => (value - corner[axis]) / step[axis]);
  }

  toScreen(pixel) {
    const { corner, step } = this.place();
    return pixel.map((value, axis) => corner[axis] + value * step[axis]);
  }

  #shade() {
    Object.assign(this.greys, { brightness: $("brightness").value / 100, contrast: $("contrast").value / 50 });
    this.#stale = true;
    this.redraw();
  }

  #label() {
    const { raw, enhanced, boundaries, damaged = [] } = this.#slice ?? {};
    const percent = Math.round(100 * this.#divider);
    $("divider").hidden = !(raw && enhanced);
    $("divider").style.left = `${100 * this.#divider}%`;
    $("divider").setAttribute("aria-valuenow", percent);
    $("left").hidden = !raw || (enhanced && percent < 5);
    $("right").hidden = !enhanced || (raw && percent > 95);
    const why = this.volume?.state === "open" ? ", not yet enhanced" : ": it could not be enhanced";
    say($("left"), enhanced || damaged.length ? "Raw" : `Raw${why}`);
    say($("right"), !boundaries || boundaries.values.some(Number.isFinite) ? "Enhanced" : "Enhanced, no layers found");
    say($("flags"), [
      ...this.#flags.map((flag) => setup.reasons[flag]?.[0] ?? flag),
      ...(this.#slice?.segmenter_failed ? ["The segmenter failed"] : []),
      ...(damaged.length ? [`Damaged on the disk, and not shown: ${damaged.join(", ")}`] : []),
    ].join(" · "));
    say($("magnification"), `${(2 ** $("zoom").value).toFixed(1)}×`);
    say($("proportion"), this.volume?.spacing_um.slice(1).includes(null) ? "Square px" : "To scale");
    $("boundaries").classList.toggle("off", !isPressed("overlay") || !boundaries);
    $("stage").classList.toggle("zoomed", $("zoom").value > 0);
    $("stage").classList.toggle("measuring", this.#caliper.isOn);
    this.#point(this.#pointer);
  }

  #draw() {
    this.#label();
    const { context, width, height } = surface($("bscan"));
    this.onDraw?.();
    if (!this.#slice) return this.#caliper.draw(null);

    const { raw, enhanced, boundaries, confidence } = this.#slice;
    if (this.#stale) {
      if (raw) this.greys.draw(this.#pictures.raw, raw);
      if (enhanced) this.greys.draw(this.#pictures.enhanced, enhanced);
      this.#stale = false;
    }
    const { corner, size, step } = this.place();
    context.imageSmoothingEnabled = Math.min(...step) < 4; // close up, pixels are shown as they are
    context.imageSmoothingQuality = Math.min(...step) < 0.6 ? "medium" : "low";
    // Enhanced column k·upsample is raw column k, so the middles of those two are made to meet.
    const leftOf = ({ width: columns }) => corner[0] - (step[0] * (this.volume.width / columns - 1)) / 2;
    if (raw) context.drawImage(this.#pictures.raw, leftOf(this.#pictures.raw), corner[1], ...size);
    if (enhanced) {
      context.save();
      context.clip(new Path2D(`M${raw ? width * this.#divider : 0} 0H${width}V${height}H${raw ? width * this.#divider : 0}`));
      context.drawImage(this.#pictures.enhanced, ...corner, ...size);
      context.restore();
    }
    for (const { name, top, picture } of this.#masks) {
      if (this.#legend.hidden.has(name)) continue;
      context.drawImage(picture, leftOf(picture), corner[1] + top * step[1], size[0], picture.height * step[1]);
    }
    if (boundaries && isPressed("overlay")) {
      drawBoundaries(context, boundaries.columns, (boundary, column) => {
        const n = boundary * boundaries.columns + column;
        return [corner[0] + (column + 0.5) * step[0], corner[1] + boundaries.values[n] * step[1], confidence?.values[n]];
      });
    }
    if (this.#ascan !== null) {
      context.fillStyle = colour("accent");
      context.globalAlpha = 0.6;
      context.fillRect(Math.round(corner[0] + (this.#ascan + 0.5) * step[0]), 0, 1, height);
      context.globalAlpha = 1;
    }
    drawScaleBars(context, height, step, this.volume.spacing_um.slice(1).reverse());
    this.#caliper.draw(context, () => this.#throughRetina());
  }

  /** From the first boundary to the last, at the cursor or else in the middle of the stage. */
  #throughRetina() {
    const { boundaries } = this.#slice;
    const column = this.#ascan ?? Math.floor(this.#centre[0] * this.volume.width);
    const rows = boundaries ? [0, boundaries.rows - 1].map((n) => boundaries.values[n * boundaries.columns + column]) : [NaN];
    const ends = rows.every(Number.isFinite) ? rows : [0.4, 0.6].map((share) => share * this.volume.depth);
    return ends.map((row) => [column + 0.5, row]);
  }

  #point(pointer) {
    this.#pointer = pointer;
    let text = "";
    if (pointer && this.#slice) {
      const { width, depth, upsample } = this.volume;
      const { raw, enhanced } = this.#slice;
      const [column, row] = this.toImage(pointer).map(Math.floor);
      const isRaw = raw && (!enhanced || pointer[0] < this.#divider * $("bscan").clientWidth);
      const { values, columns } = isRaw ? raw : enhanced;
      const ascan = Math.min(Math.round(column / (isRaw ? upsample : 1)), columns - 1);
      const value = values[row * columns + ascan];
      if (column >= 0 && column < width && row >= 0 && row < depth) {
        text = `A-scan ${ascan} · row ${row} · ${Number.isInteger(value) ? value : value.toPrecision(4)}`;
      }
    }
    say($("probe"), text);
  }
}
