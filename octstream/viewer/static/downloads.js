// The download menu. The page takes a file whole before the browser saves it, so that a refused one can say why,
// and one that is cut short is never saved.

import { $, dated, element, holding, say, sentence, setup, title } from "./page.js";
import { Failure, volumeUrl } from "./requests.js";

const KEPT_MS = 60000; // for the browser to copy the file from the page

let shown = null;

// An open menu keeps the volume that it was opened on, whatever the scanner does meanwhile.
$("downloads").addEventListener("beforetoggle", ({ newState }) => {
  if (newState !== "open" || !shown) return;
  const volume = shown;
  say($("offered"), `${title(volume, 60)}, ${dated(volume.created)}`);
  $("files").replaceChildren(...Object.entries(setup.downloads).map(([name, label]) => {
    const button = holding("button", label, element("span", name, "quiet"));
    button.onclick = () => {
      $("downloads").hidePopover();
      download(volume, name, `${label} of ${title(volume, 40)}`);
    };
    return button;
  }));
});

export function offerDownloads(volume) {
  shown = volume;
  $("download").disabled = !volume || volume.state === "open";
  $("download").title = volume?.state === "open" ? "Once the volume is finished" : "";
}

async function download(volume, name, what) {
  const [words, button, cancel] = [element("p", `Preparing: ${what}…`), element("button", "Cancel"), new AbortController()];
  const note = $("transfers").appendChild(holding("div", words, button));
  note.dataset.tone = "busy";
  button.onclick = () => {
    cancel.abort();
    note.remove();
  };
  try {
    const response = await fetch(volumeUrl(volume, `download/${name}`), { signal: cancel.signal });
    if (!response.ok) throw new Failure(response.status, (await response.text()).trim());
    let bytes = 0;
    const counter = new TransformStream({
      transform(block, onward) {
        say(words, `${what}: ${Math.round((bytes += block.length) / 1e6)} MB so far`);
        onward.enqueue(block);
      },
    });
    const href = URL.createObjectURL(await new Response(response.body.pipeThrough(counter)).blob());
    const file = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    Object.assign(element("a"), { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
    note.remove();
  } catch (error) {
    note.dataset.tone = "repeat";
    say(words, `Not saved: ${what}. ${error instanceof Failure ? sentence(error.message) : "The download was cut short. Try again."}`);
    say(button, "Close");
  }
}
