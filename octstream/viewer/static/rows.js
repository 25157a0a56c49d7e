// A picture of a volume that has a row for each slice, fetched a few rows at a time and kept.

import { ABSENT, ENHANCED, RAW } from "./page.js";
import { getArrays, volumeUrl } from "./requests.js";

const MAX_ROWS = 512; // a longer volume is shown by every second slice, or fourth, and so on
const ASKED_ROWS = 128;
const LEADING_SLICES = 8; // the newest raw slices are about to be enhanced, and are not worth fetching twice
export const DAMAGED_RETRY_MS = 10000;

export class Rows {
  volume = null;
  fault = ""; // why the server will not make this picture
  #fields = {};
  #index = null;
  #rows = new Map(); // by slice: {version, flags, damaged, and a row of each array}
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** `fields` say which picture. With `overwrite`, the old one stays until its rows are replaced. */
  show(volume, fields, index, overwrite = false) {
    const isOther = JSON.stringify(fields) !== JSON.stringify(this.#fields);
    const isNew = volume?.uid !== this.volume?.uid || (isOther && !overwrite);
    const isResized = volume?.states.length !== this.volume?.states.length;
    if (isNew) [this.#rows, this.fault] = [new Map(), ""];
    [this.volume, this.#fields, this.#index] = [volume, fields, index];
    if (isNew || isResized) this.#onChange();
  }

  get(index) {
    return this.#rows.get(index);
  }

  entries() {
    return [...this.#rows];
  }

  get stride() {
    return 2 ** Math.max(Math.ceil(Math.log2(this.volume.states.length / MAX_ROWS)), 0);
  }

  /** The picture's rows, in order. One that has not come is undefined. */
  get all() {
    return this.#sampled().map((index) => this.#rows.get(index));
  }

  #sampled() {
    if (!this.volume) return [];
    const { stride } = this;
    return Array.from({ length: Math.ceil(this.volume.states.length / stride) }, (_, row) => row * stride);
  }

  /** Fetch some of the rows that are wanting. Returns the bytes that the server read for them, or null for none. */
  async fill() {
    const [volume, rows, fields] = [this.volume, this.#rows, this.#fields];
    if (!volume || this.fault) return null;
    // A late neighbour can change a slice between two looks, so each row is fetched again when the volume is done.
    const rest = ` ${volume.state} ${JSON.stringify(fields)}`;
    const settled = volume.sealed || volume.silent !== 0 ? Infinity : volume.states.lastIndexOf(RAW) - LEADING_SLICES;
    const wanted = [...new Set([this.#index ?? 0, ...this.#sampled()])].filter((index) => {
      const [state = ABSENT, row] = [volume.states[index], rows.get(index)];
      if (row?.damaged && performance.now() - row.time > DAMAGED_RETRY_MS) return true;
      if (state === RAW && row?.version.slice(1) === rest) return false;
      return state !== ABSENT && row?.version !== state + rest && (state === ENHANCED || index < settled);
    });
    if (!wanted.length) return null;
    wanted.sort((one, other) => rows.has(one) - rows.has(other));
    try {
      const answer = await getArrays(volumeUrl(volume, "rows", { ...fields, slices: wanted.slice(0, ASKED_ROWS) }));
      answer.slices.forEach((index, n) => {
        const version = Math.max(answer.states[n], volume.states[index]) + rest;
        const row = { version, flags: answer.flags[n], damaged: answer.damaged.includes(index), time: performance.now() };
        for (const { name, shape: [, columns] } of answer.arrays) {
          row[name] = answer[name].values.subarray(n * columns, (n + 1) * columns);
        }
        rows.set(index, row);
      });
      return answer.read;
    } catch (error) {
      if (error.status !== 400) throw error;
      if (rows === this.#rows) this.fault = error.message;
      return 0;
    } finally {
      this.#onChange();
    }
  }
}
