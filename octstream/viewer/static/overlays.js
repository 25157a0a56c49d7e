// What is drawn over a B-scan or a section: boundaries, masks and scale bars. And the legend that explains them.

import { $, element, holding, onToggle, paint, refill, rgba, setup, trace, write } from "./page.js";

const COLOURS = ["#ffb22e", "#4da3ff", "#2fd6a3", "#f5ec5a", "#b08cff", "#ff7440", "#f56ab8", "#14dcf5"];
const FLUIDS = [[70, 160, 255], [255, 205, 60], [255, 110, 190]];
const LABELS = [[255, 99, 99], [120, 230, 120], [200, 150, 255], [255, 170, 70], [90, 225, 225], [235, 235, 120]];
const BAR_PX = 90; // the longest that a scale bar is drawn

const maskColour = (mask, value) =>
  mask === "fluid" ? FLUIDS[(value - 1) % FLUIDS.length] : LABELS[(mask.length + value - 1) % LABELS.length];

/** Solid where a boundary is sure, dotted where it is doubtful. `at(boundary, n)` is [x, y, confidence]. */
export function drawBoundaries(context, count, at) {
  context.save();
  Object.assign(context, { lineJoin: "round" });
  COLOURS.forEach((colour, boundary) => {
    const paths = [new Path2D(), new Path2D()];
    let [last, lastKind] = [null, null];
    for (let n = 0; n < count; n++) {
      const [x, y, confidence] = at(boundary, n);
      const kind = last && Number.isFinite(y) ? Number(confidence < setup.doubtful) : null;
      if (kind !== null) {
        if (kind !== lastKind) paths[kind].moveTo(...last);
        paths[kind].lineTo(x, y);
      }
      [last, lastKind] = [Number.isFinite(y) ? [x, y] : null, kind];
    }
    Object.assign(context, { strokeStyle: colour, lineWidth: 1.2 });
    paths.forEach((path, isDoubtful) => {
      context.setLineDash(isDoubtful ? [2, 4] : []);
      context.stroke(path);
    });
  });
  context.restore();
}

/** A mask as a tint with a stronger rim, so that the tissue shows through. */
export function paintMask(name, { values, rows, columns }) {
  const canvas = element("canvas");
  const [tint, rim] = [70, 220].map((alpha) => Uint32Array.from({ length: 256 }, (_, value) =>
    value && rgba(...maskColour(name, value), alpha)));
  paint(canvas, columns, rows, (pixels) => {
    for (let n = 0; n < pixels.length; n++) {
      const value = values[n];
      if (!value) continue;
      const isInside = values[n - 1] === value && values[n + 1] === value
        && values[n - columns] === value && values[n + columns] === value;
      pixels[n] = (isInside ? tint : rim)[value];
    }
  });
  return canvas;
}

/** A round length for an axis on which an image pixel is `step` long: in µm if its spacing is known. */
function scaleBar(step, spacingUm, unit) {
  const most = (BAR_PX / step) * (spacingUm ?? 1);
  const power = 10 ** Math.floor(Math.log10(most));
  const length = Number((power * ([5, 2].find((digit) => digit * power <= most) ?? 1)).toPrecision(1));
  const text = !spacingUm ? `${length} ${unit}` : length < 1000 ? `${length} µm` : `${length / 1000} mm`;
  return { pixels: (length / most) * BAR_PX, text };
}

export function drawScaleBars(context, height, step, [across, down], unit = "px") {
  const [wide, deep] = [scaleBar(step[0], across, unit), scaleBar(step[1], down, "px")];
  const [x, y] = [14.5, Math.round(height) - 14.5];
  trace(context, new Path2D(`M${x} ${y - deep.pixels}V${y}h${wide.pixels}`), "#fff");
  write(context, deep.text, x - 2, y - deep.pixels - 11, "left");
  write(context, wide.text, x + wide.pixels + 7, y, "left");
}

export class Legend {
  hidden = new Set(); // the masks that are switched off
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  show({ outputs, masks }) {
    const hasDoubt = outputs.includes("confidence");
    refill($("boundaries"), hasDoubt, () => {
      const items = Object.values(setup.boundaries).map((name, boundary) => {
        const item = element("li", name);
        item.style.setProperty("--colour", COLOURS[boundary]);
        return item;
      });
      return hasDoubt ? [...items, element("li", "Doubtful", "doubtful")] : items;
    });
    const names = [...outputs.filter((name) => name === "fluid"), ...masks];
    const lacking = ["confidence", "fluid"].filter((name) => !outputs.includes(name));
    refill($("masks"), [names, lacking], () => [
      ...names.map((name) => this.#switch(name)),
      ...(lacking.length ? [element("span", `An older store, without ${lacking.join(" or ")}`)] : []),
    ]);
  }

  #switch(name) {
    const swatches = (name === "fluid" ? [1, 2, 3] : [1]).map((value) => {
      const swatch = element("i");
      swatch.style.background = `rgb(${maskColour(name, value)})`;
      return swatch;
    });
    const button = holding("button", ...swatches, name === "fluid" ? "Fluid" : name);
    button.title = name === "fluid" ? "Fluid (F): blue in the retina, yellow under it, pink under the RPE" : name;
    if (name === "fluid") button.id = "fluid";
    button.setAttribute("aria-pressed", !this.hidden.has(name));
    onToggle(button, (isOn) => {
      this.hidden[isOn ? "delete" : "add"](name);
      this.#onChange();
    });
    return button;
  }
}
