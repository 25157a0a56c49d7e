// The list of volumes, newest first. Only a page of a long archive is in the document at a time.

import { getJson } from "./daemon.js";
import { $, clamp, counted, dated, element, grouped, say, title } from "./page.js";

const PAGE = 100;

export class Shelf {
  #volumes = [];
  #matches = [];
  #shown = PAGE;
  #selected = null;
  #listing = "";
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    $("volumes").onclick = ({ target }) => target.closest("li") && onPick(target.closest("li").dataset.path);
    $("filter").oninput = () => {
      this.#shown = PAGE;
      this.#draw();
    };
    $("filter").onkeydown = (event) => {
      if (!["Enter", "ArrowDown"].includes(event.key) || !this.#matches.length) return;
      event.preventDefault();
      $("volumes").focus();
      onPick(this.#matches[0].path);
    };
    $("more").onclick = () => {
      this.#shown += 2 * PAGE;
      this.#draw();
    };
  }

  get size() {
    return this.#volumes.length;
  }

  async load() {
    const volumes = await getJson("api/volumes");
    const listing = JSON.stringify(volumes.map((volume) => [volume.path, volume.created, remark(volume)]));
    if (listing === this.#listing) return;
    [this.#volumes, this.#listing] = [volumes, listing];
    this.#draw();
  }

  select(path) {
    if (path === this.#selected) return;
    this.#selected = path;
    this.#mark();
  }

  /** Pick the volume that is `steps` further down the list. */
  step(steps) {
    if (!this.#matches.length) return;
    const now = this.#matches.findIndex((volume) => volume.path === this.#selected);
    const place = clamp(now + steps, 0, this.#matches.length - 1);
    if (place >= this.#shown) {
      this.#shown = place + PAGE;
      this.#draw();
    }
    this.#onPick(this.#matches[place].path);
    $("volumes").children[place].scrollIntoView({ block: "nearest" });
  }

  #draw() {
    const words = $("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    this.#matches = this.#volumes.filter((volume) => {
      const text = words.length ? `${volume.volume} ${volume.path} ${dated(volume.created)}`.toLowerCase() : "";
      return words.every((word) => text.includes(word));
    });
    $("volumes").replaceChildren(...this.#matches.slice(0, this.#shown).map(entry));
    $("more").hidden = this.#matches.length <= this.#shown;
    $("none").hidden = this.#matches.length > 0;
    say($("none"), this.size ? "No volume matches." : "None yet. Each scan appears here as it begins.");
    say($("total"), `${words.length ? `${grouped(this.#matches.length)} of ` : ""}${grouped(this.#volumes.length)}`);
    this.#mark();
  }

  #mark() {
    $("volumes").removeAttribute("aria-activedescendant");
    for (const item of $("volumes").children) {
      item.setAttribute("aria-selected", item.dataset.path === this.#selected);
      if (item.dataset.path === this.#selected) $("volumes").setAttribute("aria-activedescendant", item.id);
    }
  }
}

function remark({ state, count, missing, failed }) {
  if (state === "open") return "ongoing";
  return missing ? `${grouped(missing)} missing` : failed ? `${grouped(failed)} raw only` : counted(count, "slice");
}

function entry(volume, place) {
  const item = Object.assign(element("li"), { id: `volume-${place}`, title: volume.path, role: "option" });
  const detail = element("small", `${dated(volume.created)} · `, "quiet");
  detail.append(element("span", remark(volume), volume.state === "incomplete" ? "warn" : ""));
  item.append(element("bdi", title(volume)), detail);
  item.dataset.path = volume.path;
  return item;
}
