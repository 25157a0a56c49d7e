// From pixels of any type to grey, through a display window that stays put while slices go by.
//
// The server fits a window to a slice when it is asked to. The median of those serves the volume, so that neither
// a blink nor a frame of noise decides it. A slice that would be burnt white gets its own.

import { clamp, paint, rgba } from "./page.js";

const TOLERANCE = 0.15; // of the window's width: one that fits this well is kept
const BURNT = 0.02; // share of pixels above white
const FEWEST_VOTES = 3;
const MOST_VOTES = 9;
const REFIT_MS = 1000;

export class Greys {
  brightness = 0; // −0.5 to 0.5 of the window
  contrast = 0; // −1 to 1
  #window = null;
  #usual = null;
  #votes = new Map(); // by slice
  #fitted = -Infinity;

  get wantsFit() {
    return this.#votes.size < FEWEST_VOTES || this.#window !== this.#usual || performance.now() - this.#fitted > REFIT_MS;
  }

  /** For another volume, which keeps the window only if it suits. With `exact`, it does not. */
  forget(exact = false) {
    this.#votes.clear();
    if (exact) this.#usual = null;
  }

  /** Choose the window for a slice. Returns false if that needs a fit, and none came with it. */
  consider({ window: own, raw, flags, key }) {
    if (!raw) return true;
    if (own?.settled && !flags.some((flag) => ["blink", "no_retina"].includes(flag))) {
      this.#votes.delete(key);
      this.#votes = new Map([...this.#votes.set(key, own)].slice(-MOST_VOTES));
      this.#fitted = performance.now();
    }
    const votes = [...this.#votes.values()].sort((one, other) => one.high - other.high);
    const median = votes[(votes.length - 1) >> 1] ?? own ?? this.#usual;
    if (!this.#usual || !isNear(this.#usual, median)) this.#usual = median;
    const isBurnt = this.#usual && burntShare(raw.values, this.#usual) > BURNT;
    if (isBurnt && own === undefined) return false;
    this.#window = (isBurnt && own) || this.#usual;
    return true;
  }

  /** From a value to its pixel. NaN is black. */
  shader() {
    const { low, high, log } = this.#window ?? { low: 0, high: 255, log: false };
    const [black, white] = log ? [Math.log(low), Math.log(high)] : [low, high];
    const gain = (255 * 4 ** this.contrast) / (white - black);
    const middle = (black + white) / 2 - this.brightness * (white - black);
    return (value) => {
      const level = clamp(((log ? Math.log(value) : value) - middle) * gain + 128, 0, 255) | 0;
      return rgba(level, level, level);
    };
  }

  /** Changes whenever `shader` does. */
  get stamp() {
    return JSON.stringify([this.#window, this.brightness, this.contrast]);
  }

  draw(canvas, { values, rows, columns }) {
    const grey = this.shader();
    paint(canvas, columns, rows, (pixels) => {
      if (values.BYTES_PER_ELEMENT > 2) {
        for (let n = 0; n < pixels.length; n++) pixels[n] = grey(values[n]);
        return;
      }
      const codes = new values.constructor(256 ** values.BYTES_PER_ELEMENT).map((_, code) => code);
      const table = new Uint32Array(codes.length).map((_, code) => grey(codes[code]));
      for (let n = 0; n < pixels.length; n++) pixels[n] = table[values[n] & (table.length - 1)];
    });
  }
}

function isNear(one, other) {
  const scale = other.log ? Math.log : Number;
  const slack = TOLERANCE * (scale(other.high) - scale(other.low));
  return one.log === other.log && ["low", "high"].every((end) => Math.abs(scale(one[end]) - scale(other[end])) < slack);
}

function burntShare(values, { high }) {
  let [burnt, seen] = [0, 0];
  for (let n = 0; n < values.length; n += 13, seen++) burnt += values[n] > high;
  return burnt / seen;
}
