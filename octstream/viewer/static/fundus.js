// Where a map lies on its canvas: as on a fundus picture, with the superior retina at the top.

import { clamp, figure } from "./page.js";

const SLIVER = 16; // a map that is longer than this for its width is stretched, and says so

export class Fundus {
  /** Pixels in a mm, or null if the map is not to scale. */
  scale = null;

  constructor(volume, { clientWidth: width, clientHeight: height }) {
    const { states, pattern, spacing_um: [between, , across] } = volume;
    const [slices, ascans] = pattern === "raster" ? volume.headings : [[0, 1], [1, 0]];
    this.sides = [volume.width, states.length];
    this.caption = pattern === "raster" ? "not to scale" : "a row a slice";
    let size = [width, height];
    if (pattern === "raster" && between && across) {
      const field = [(volume.width * across) / 1000, (states.length * between) / 1000];
      if (slices[0]) field.reverse();
      const aspect = clamp(field[0] / field[1], 1 / SLIVER, SLIVER);
      size = [Math.min(width, height * aspect), Math.min(height, width / aspect)];
      if (aspect === field[0] / field[1]) [this.scale, this.caption] = [size[0] / field[0], `${field.map(figure).join(" × ")} mm`];
    }
    this.box = [(width - size[0]) / 2, (height - size[1]) / 2, ...size];
    /** From (A-scan, slice), each as a share of its side, to the canvas. */
    this.matrix = new DOMMatrix().translate(width / 2, height / 2).scale(...size)
      .multiply(new DOMMatrix([...ascans, ...slices, 0, 0])).translate(-0.5, -0.5);
    /** An arrow key's step on the screen, as (A-scans, slices). */
    this.turn = ([x, y]) => [x * ascans[0] + y * ascans[1], x * slices[0] + y * slices[1]];
  }

  toScreen(ascan, index) {
    const { x, y } = this.matrix.transformPoint({ x: (ascan + 0.5) / this.sides[0], y: (index + 0.5) / this.sides[1] });
    return [x, y];
  }

  /** The slice and A-scan nearest a point of the canvas, and whether the point is on the map. */
  under([left, top]) {
    const { x, y } = this.matrix.inverse().transformPoint({ x: left, y: top });
    const [ascan, index] = [x, y].map((share, axis) => clamp(Math.floor(share * this.sides[axis]), 0, this.sides[axis] - 1));
    return { ascan, index, isOnMap: Math.min(x, y) >= 0 && Math.max(x, y) < 1 };
  }
}
