// A finished volume's measurements: the headline figures, the table of all of them, and the grid on the map.

import { $, element, figure, holding, refill, say, sentence, setup, title, trace, write } from "./page.js";
import { Loop, getJson, volumeUrl } from "./requests.js";

const SIDES = { s: "superior", n: "nasal", i: "inferior", t: "temporal" };
const RING = (ring, word) => Object.entries(SIDES).map(([side, name]) => [side + ring, `${word} ${name}`]);
const SECTORS = [["c", "Centre"], ...RING(1, "Inner"), ...RING(2, "Outer")];
const QUADRANTS = { g: "Whole", t: "Temporal", s: "Superior", n: "Nasal", i: "Inferior" };
const FLUIDS = ["Fluid in the retina", "Fluid under the retina", "Fluid under the RPE"];
const RADII_MM = [0.5, 1.5, 3];
const LEAST_PX_PER_MM = 24; // below this, the grid has no room for its numbers
const RETRY_MS = 3000;

const micrometres = (value) => (Number.isFinite(value) ? value.toFixed(0) : "–");
const cubic = (value) => (Number.isFinite(value) ? value.toFixed(2) : "–");

export class Numbers {
  values = null;
  #volume = null;
  #given = null; // the grid's centre, if the operator has chosen it
  #fault = "";
  #onChange;
  #loop = new Loop(() => this.#load(), () => RETRY_MS);

  constructor(cursor, onChange) {
    this.#onChange = onChange;
    $("centre").onclick = () => this.#reset(this.#volume, `${cursor().index},${cursor().ascan}`);
    $("uncentre").onclick = () => this.#reset(this.#volume, null);
  }

  /** [slice, A-scan], or null. */
  get fovea() {
    return Number.isFinite(this.values?.fovea_slice) ? [this.values.fovea_slice, this.values.fovea_ascan] : null;
  }

  show(volume) {
    const finished = volume?.state === "open" ? null : volume;
    if (finished?.uid !== this.#volume?.uid) this.#reset(finished, null);
  }

  #reset(volume, given) {
    [this.#volume, this.#given, this.values, this.#fault] = [volume, given, null, ""];
    if (!volume) $("numbers").hidePopover();
    this.#present();
    this.#loop.wake();
  }

  async #load() {
    const [volume, given] = [this.#volume, this.#given];
    if (!volume || this.values) return Infinity;
    const answer = await getJson(volumeUrl(volume, "measurements", given ? { fovea: given } : {})).catch((error) => error);
    if (volume !== this.#volume || given !== this.#given) return 0;
    if (answer instanceof Error) this.#fault = answer.status ? answer.message : "";
    else [this.values, this.#fault] = [answer, ""];
    this.#present();
    return this.values ? Infinity : answer.status === 400 ? 10 * RETRY_MS : RETRY_MS;
  }

  #present() {
    const { values } = this;
    const isCircle = this.#volume?.pattern === "circle";
    const causes = this.#fault ? [this.#fault] : (values?.causes ?? []);
    const figures = values ? (isCircle ? ringHeadline(values) : gridHeadline(values)) : [];
    refill($("headline"), [figures, causes], () => {
      if (figures.every(([, value]) => value === "–")) return causes.slice(0, 1).map((cause) => element("div", sentence(cause), "quiet"));
      return figures.map(([name, value, unit]) => holding("div", element("dt", name), holding("dd", value, element("small", unit))));
    });
    $("tabulate").disabled = !values;
    $("gridded").disabled = !this.fovea;
    $("centre").hidden = this.#volume?.pattern !== "raster";
    $("uncentre").hidden = !this.#given;
    say($("measured"), this.#volume ? title(this.#volume, 60) : "");
    const [head, ...body] = values ? (isCircle ? ringTable(values) : gridTable(values)) : [[]];
    const row = (cells, tag) => holding("tr", ...cells.map((cell, n) => element(n ? tag : "th", cell)));
    $("table").replaceChildren(row(head, "th"), ...body.map((cells) => row(cells, "td")));
    const centre = this.fovea?.map(Math.round);
    const where = centre && `The grid is centred on slice ${centre[0]}, A-scan ${centre[1]}, ${this.#given ? "as you chose" : "where the fovea was found"}.`;
    $("causes").replaceChildren(...[where, ...causes].filter(Boolean).map((cause) => element("li", sentence(cause))));
    this.#onChange();
  }
}

function gridHeadline(values) {
  const fluid = FLUIDS.reduce((sum, _, n) => sum + (values[`fluid_${n + 1}_mm3`] ?? NaN), 0);
  return [["CST", micrometres(values.retina_c_um), "µm"], ["Volume", cubic(values.retina_mm3), "mm³"], ["Fluid", cubic(fluid), "mm³"]];
}

function ringHeadline(values) {
  return Object.keys(QUADRANTS).map((side) =>
    [side === "g" ? "NFL" : side.toUpperCase(), micrometres(values[`rnfl_${side}_um`]), side === "g" ? "µm" : ""]);
}

function gridTable(values) {
  return [
    ["Thickness, µm", ...SECTORS.map(([, name]) => name), "Volume, mm³"],
    ...Object.entries(setup.layers).map(([layer, name]) =>
      [name, ...SECTORS.map(([sector]) => micrometres(values[`${layer}_${sector}_um`])), cubic(values[`${layer}_mm3`])]),
    ...FLUIDS.map((name, n) => [name, ...SECTORS.map(() => ""), values[`fluid_${n + 1}_mm3`]?.toFixed(3) ?? "–"]),
  ];
}

function ringTable(values) {
  const thickness = (side) => (Number.isFinite(values[`rnfl_${side}_um`]) ? figure(values[`rnfl_${side}_um`]) : "–");
  return [["Thickness, µm", ...Object.values(QUADRANTS)], ["Nerve fibre layer", ...Object.keys(QUADRANTS).map(thickness)]];
}

/** The ETDRS grid, with a layer's sectors. The nasal side is on the left of a left eye's fundus picture. */
export function drawGrid(context, fundus, { fovea, values }, layer, eye) {
  const [x, y] = fundus.toScreen(fovea[1], fovea[0]);
  const radii = RADII_MM.map((radius) => radius * fundus.scale);
  const rings = radii.map((radius) => `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`);
  const spokes = [[1, 1], [1, -1], [-1, 1], [-1, -1]].map(([right, down]) => {
    const at = (radius) => [x + right * radius * Math.SQRT1_2, y + down * radius * Math.SQRT1_2];
    return `M${at(radii[0])}L${at(radii[2])}`;
  });
  trace(context, new Path2D([...rings, ...spokes].join("")), "#fffd");
  if (fundus.scale < LEAST_PX_PER_MM || !(layer in setup.layers)) return;
  const nasal = eye === "OS" ? -1 : 1;
  const ways = { c: [0, 0], s: [0, -1], i: [0, 1], n: [nasal, 0], t: [-nasal, 0] };
  for (const [sector] of SECTORS) {
    const [[right, down], ring] = [ways[sector[0]], Number(sector[1] ?? 1)];
    const reach = (radii[ring - 1] + radii[ring]) / 2;
    write(context, micrometres(values[`${layer}_${sector}_um`]), x + right * reach, y + down * reach, "center", 0.88);
  }
}
