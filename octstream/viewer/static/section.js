// A section across the slices, at the cursor's A-scan. It shares the B-scan's depths and greys.

import { onGestures } from "./gestures.js";
import { drawBoundaries, drawScaleBars } from "./overlays.js";
import { $, colour, element, isPressed, onNextFrame, paint, say, setup, surface } from "./page.js";
import { Rows } from "./rows.js";

export class Section {
  redraw = onNextFrame(() => this.#draw());
  rows = new Rows(() => {
    this.#painted = null;
    this.#draw();
  });
  #stage;
  #index = null;
  #picture = element("canvas");
  #painted = null; // the greys that the picture has

  constructor(stage, onPick) {
    this.#stage = stage;
    stage.onDraw = this.redraw;
    new ResizeObserver(this.redraw).observe($("section"));
    const pick = ([x]) => this.rows.volume && onPick(Math.floor((x / $("section").clientWidth) * this.rows.volume.states.length));
    onGestures($("section"), { tap: pick, drag: pick });
  }

  show(volume, { index, ascan }) {
    $("across").hidden = !volume || !isPressed("sectioned");
    if (index !== this.#index) this.redraw();
    this.#index = index;
    this.rows.show($("across").hidden ? null : volume, { map: "section", ascan }, null, true);
    say($("cut"), `Across the slices, at A-scan ${ascan}`);
  }

  #draw() {
    const { context, width, height } = surface($("section"));
    const [{ volume, all: rows }, { greys }] = [this.rows, this.#stage];
    const depth = rows.find((row) => row)?.values.length;
    if (!depth || volume.uid !== this.#stage.volume?.uid) return;
    if (this.#painted !== (this.#painted = greys.stamp)) {
      const grey = greys.shader();
      paint(this.#picture, rows.length, depth, (pixels) => {
        rows.forEach((row, x) => row?.values.forEach((value, y) => (pixels[y * rows.length + x] = grey(value))));
      });
    }
    const { corner: [, top], size: [, deep], step: [, down] } = this.#stage.place();
    const [along, wide] = [width / volume.states.length, (width / volume.states.length) * this.rows.stride];
    context.imageSmoothingEnabled = wide < 6;
    context.drawImage(this.#picture, 0, top, wide * rows.length, deep);
    if (isPressed("overlay")) {
      drawBoundaries(context, rows.length, (boundary, n) =>
        [(n + 0.5) * wide, top + rows[n]?.boundaries[boundary] * down, rows[n]?.confidence?.[boundary] ?? setup.doubtful]);
    }
    context.fillStyle = colour("accent");
    context.globalAlpha = 0.6;
    context.fillRect(Math.round((this.#index + 0.5) * along), 0, 1, height);
    context.globalAlpha = 1;
    const between = volume.pattern === "raster" ? volume.spacing_um[0] : null;
    drawScaleBars(context, height, [along, down], [between, volume.spacing_um[1]], "slices");
  }
}
