// A line on the B-scan, and its length. Its ends are in the image's pixels, so that it follows zoom and pan.

import { onArrows, onGestures } from "./gestures.js";
import { $, clamp, figure, isPressed, onToggle, say, trace } from "./page.js";

const ENDS = ["from", "to"];

export class Caliper {
  #ends = null;
  #stage;

  constructor(stage) {
    this.#stage = stage;
    onToggle($("caliper"), () => this.clear());
    ENDS.forEach((id, end) => {
      onGestures($(id), { drag: (point) => this.#move(end, stage.toImage(point)) }, $("bscan"));
      onArrows($(id), (way) => this.#move(end, this.#ends[end].map((value, axis) => value + way[axis])));
    });
  }

  get isOn() {
    return isPressed("caliper");
  }

  clear() {
    this.#ends = null;
    this.#stage.redraw();
  }

  lay(...points) {
    this.#ends = [];
    points.forEach((point, end) => this.#move(end, this.#stage.toImage(point)));
  }

  #move(end, [column, row]) {
    const { width, depth } = this.#stage.volume;
    this.#ends[end] = [clamp(column, 0, width), clamp(row, 0, depth)];
    this.#stage.redraw();
  }

  /** Without a `context`, there is no picture. A new caliper lies along `first()`. */
  draw(context, first) {
    const isShown = Boolean(context) && this.isOn;
    for (const id of ENDS) $(id).hidden = !isShown;
    if (!isShown) return say($("length"), "");
    this.#ends ??= first();
    const points = this.#ends.map((end) => this.#stage.toScreen(end));
    points.forEach(([x, y], end) => Object.assign($(ENDS[end]).style, { left: `${x}px`, top: `${y}px` }));
    const crosses = points.map(([x, y]) => `M${x - 5} ${y}h10M${x} ${y - 5}v10`).join("");
    trace(context, new Path2D(`M${points[0]}L${points[1]}${crosses}`), "#ffe97a");
    const label = $("length");
    say(label, this.#length());
    const [x, y] = [0, 1].map((axis) => (points[0][axis] + points[1][axis]) / 2);
    label.style.left = `${clamp(x + 18, 0, $("bscan").clientWidth - label.offsetWidth)}px`;
    label.style.top = `${clamp(y - label.offsetHeight - 4, 0, $("bscan").clientHeight - label.offsetHeight)}px`;
  }

  /** One length only if both axes have one unit: pixels of an unknown shape have no diagonal. */
  #length() {
    const [, down, across] = this.#stage.volume.spacing_um;
    const [wide, deep] = [0, 1].map((axis) => Math.abs(this.#ends[0][axis] - this.#ends[1][axis]));
    if (down && across) return `${Math.round(Math.hypot(wide * across, deep * down))} µm`;
    const part = (pixels, spacing) => (spacing ? `${Math.round(pixels * spacing)} µm` : `${figure(pixels)} px`);
    return `${part(deep, down)} deep${wide < 0.5 ? "" : `, ${part(wide, across)} across`}`;
  }
}
