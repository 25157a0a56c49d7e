// The list of volumes, newest first. Only a page of a long archive is in the document at a time.

import { $, clamp, counted, dated, element, fullName, grouped, holding, refill, say, title } from "./page.js";
import { getJson } from "./requests.js";
import { search } from "./search.js";

const PAGE = 100;
const VERDICTS = { good: "Good", review: "Check", repeat: "Repeat" };

export class Shelf {
  volumes = null; // until they have been listed
  #matches = [];
  #isPlain = false;
  #shown = PAGE;
  #selected = null;
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    $("volumes").onclick = ({ target }) => {
      if (!target.closest("li")) return;
      onPick(this.#matches[target.closest("li").dataset.place]);
      scrollTo(0, 0); // where the list lies under the picture
    };
    $("filter").oninput = () => {
      this.#shown = PAGE;
      this.#draw();
    };
    $("filter").onkeydown = (event) => {
      const isChosen = event.key === "ArrowDown" || (event.key === "Enter" && this.#isPlain);
      if (!isChosen || !this.#matches.length || event.isComposing) return;
      event.preventDefault();
      $("volumes").focus();
      onPick(this.#matches[0]);
    };
    $("more").onclick = () => {
      this.#shown += 2 * PAGE;
      this.#draw();
    };
  }

  get size() {
    return this.volumes?.length ?? 0;
  }

  async load() {
    const volumes = await getJson("api/volumes");
    const unreadable = (await getJson("api/unreadable")).map((path) => ({ path, volume: path.split("/").at(-1) }));
    this.volumes = [...volumes, ...unreadable];
    this.#draw();
  }

  select(volume) {
    if (key(volume) === this.#selected) return;
    this.#selected = key(volume);
    this.#mark();
  }

  /** Pick the volume that is `steps` further down the list. */
  step(steps) {
    if (!this.#matches.length) return;
    const now = this.#matches.findIndex((volume) => key(volume) === this.#selected);
    const place = clamp(now + steps, 0, this.#matches.length - 1);
    if (place >= this.#shown) {
      this.#shown = place + PAGE;
      this.#draw();
    }
    this.#onPick(this.#matches[place]);
    $("volumes").children[place].scrollIntoView({ block: "nearest" });
  }

  #draw() {
    if (!this.volumes) return;
    const query = $("filter").value.trim();
    ({ matches: this.#matches, isPlain: this.#isPlain } = query ? search(this.volumes, query) : { matches: this.volumes });
    const page = this.#matches.slice(0, this.#shown);
    refill($("volumes"), page.map((volume) => [key(volume), remark(volume)]), () => page.map(entry));
    $("more").hidden = this.#matches.length <= this.#shown;
    $("none").hidden = this.#matches.length > 0;
    say($("none"), this.size ? "No volume matches." : "None yet.");
    say($("total"), `${query ? `${grouped(this.#matches.length)} of ` : ""}${grouped(this.size)}`);
    this.#mark();
  }

  #mark() {
    $("volumes").removeAttribute("aria-activedescendant");
    for (const item of $("volumes").children) {
      const isSelected = key(this.#matches[item.dataset.place]) === this.#selected;
      item.setAttribute("aria-selected", isSelected);
      if (isSelected) $("volumes").setAttribute("aria-activedescendant", item.id);
    }
  }
}

/** A copy of a store has its identity, and another store can have its path. */
const key = (volume) => volume && `${volume.uid ?? ""} ${volume.path}`;

/** A tone, and a word or two. */
export function remark({ state, verdict, count, missing, failed }) {
  if (!state) return ["repeat", "Cannot be read"];
  if (state === "open") return ["busy", "Open"];
  if (verdict in VERDICTS) return [verdict, VERDICTS[verdict]];
  if (missing || failed) return ["review", missing ? `${grouped(missing)} missing` : `${grouped(failed)} raw only`];
  return ["", counted(count, "slice")];
}

function entry(volume, place) {
  const [tone, words] = remark(volume);
  const mark = element("span", words, tone ? "mark" : "");
  mark.dataset.tone = tone;
  const detail = Object.assign(holding("small", dated(volume.created), mark), { className: "quiet" });
  const item = holding("li", element("bdi", title(volume)), detail);
  item.dataset.place = place;
  return Object.assign(item, { id: `volume-${place}`, title: fullName(volume).slice(0, 1000), role: "option" });
}
