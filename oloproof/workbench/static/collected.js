// In a workspace: fetch content and media from a collector, and show only what has the sha256 that
// was pushed. Nothing fetched here is sent anywhere, or ever parsed as markup.

import { outcome, refusal, show } from "./media.js";

const MAX_FILE_BYTES = 512 * 1024 * 1024;
const PATIENCE_S = 10;
const cases = new Map();

// `collector` is the address of one case at one collector, and a ticket for it.
async function fetchFrom([address, ticket], path, signal) {
  const headers = { Authorization: `Bearer ${ticket}` };
  try {
    const reply = await fetch(address + path, { headers, signal, credentials: "omit", redirect: "error" });
    if (!reply.ok) throw await refusal(reply);
    return await reply.blob();
  } catch (error) {
    if ("undecodable" in error) throw error;
    const silent = signal?.aborted ? `did not answer within ${PATIENCE_S} seconds.`
      : "did not answer. Is it running, are you on its network, and does this browser trust its certificate?";
    throw new Error(`the collector at ${new URL(address).origin} ${silent}`);
  }
}

async function checked(blob, sha256) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await blob.arrayBuffer()));
  if (Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") === sha256) return blob;
  throw new Error("what the collector sent does not have the sha256 that was pushed.");
}

// Asks all the project's collectors at once, so that one that hangs delays nothing.
async function fetchCase(source) {
  const holders = [];
  const ask = async (collector) => {
    const signal = AbortSignal.timeout(PATIENCE_S * 1000);
    const read = async (part) => {
      const blob = await fetchFrom(collector, `/${part}?sha256=${source[part]}`, signal);
      return JSON.parse(await (await checked(blob, source[part])).text());
    };
    const parts = await Promise.all(["content", "notes"].filter((part) => source[part]).map(read));
    holders.push(collector);
    return Object.assign({}, ...parts);
  };
  try {
    return { holders, slots: await Promise.any(JSON.parse(source.collectors).map(ask)) };
  } catch ({ errors }) {
    throw new Error([...new Set(errors.map((error) => error.message))].join(" Also, "));
  }
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Returns whether the collector's own copy of the run has the input and the output.
function fillSlots(region, slots) {
  const outputs = [...region.querySelectorAll('[data-slot^="output/"]')];
  const whole = "input" in slots && outputs.every((slot) => slot.dataset.slot in slots);
  for (const slot of region.querySelectorAll("[data-slot].absent")) {
    const rows = slots[slot.dataset.slot]?.map(([label, text, className = ""]) =>
      element("div", { className }, element("dt", {}, label), element("dd", { dir: "auto" }, text)));
    if (rows) slot.replaceChildren(element("dl", { className: "fields" }, ...rows));
    else if (whole) slot.textContent &&= "None";
    slot.classList.toggle("absent", !rows);
  }
  return whole;
}

// Marks the part of each collected output that lies between what it shares with the other side's.
function markDifference(before, after) {
  const values = (side) => [...(side.querySelector("[open]") ?? side).querySelectorAll('[data-slot^="output/"] dd')];
  const [old, now] = [values(before), values(after)];
  if (old.length !== now.length || after.querySelector("mark")) return;
  for (const pair of old.map((value, index) => [value, now[index]])) {
    const [first, second] = pair.map((value) => value.textContent.split(/(\s+)/));
    const shortest = Math.min(first.length, second.length);
    let [start, end] = [0, 0];
    while (start < shortest && first[start] === second[start]) start++;
    while (start + end < shortest && first.at(-1 - end) === second.at(-1 - end)) end++;
    for (const [value, words] of [[pair[0], first], [pair[1], second]]) {
      const stop = words.length - end;
      if (start === stop) continue;
      const mark = element("mark", {}, words.slice(start, stop).join(""));
      value.replaceChildren(words.slice(0, start).join(""), mark, words.slice(stop).join(""));
    }
  }
}

// A blob: address has this site's origin, so what could run there when opened gets a data: one.
function addressOf(blob) {
  if (/^(image|audio|video)\/[\w-]+$/.test(blob.type)) return URL.createObjectURL(blob);
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });
}

async function showFile(fetching, figure) {
  const { file, sha256, size } = figure.dataset;
  if (size > MAX_FILE_BYTES) throw new Error("it is over 512 MB, too large to check in a browser.");
  const { holders } = await fetching;
  for (const collector of holders) {
    try {
      const blob = await checked(await fetchFrom(collector, file), sha256);
      figure.querySelector("img, audio, video").src = await addressOf(blob);
      return await show(figure, async () => addressOf(await fetchFrom(collector, `${file}?converted`)));
    } catch (error) {
      if (collector === holders.at(-1)) throw error;
    }
  }
}

function tell(why) {
  const notice = document.getElementById("collector");
  notice.firstElementChild.textContent = `Withheld content is not shown: ${why}`;
  notice.hidden = false;
  return false;
}

// Resolves to whether everything on the page could be shown.
export async function showCollected() {
  const [texts, files] = [[], []];
  for (const region of document.querySelectorAll("[data-collectors]")) {
    const source = region.dataset;
    if (!cases.has(source.case)) cases.set(source.case, fetchCase(source));
    const fetching = cases.get(source.case);
    const needed = "withheld" in source;
    texts.push(fetching.then(
      ({ slots }) => fillSlots(region, slots) || !needed || tell("egress had withheld it from the collector's copy too."),
      (error) => !needed || tell(error.message),
    ));
    // Where the notice gives the reason, each file does not repeat it.
    const found = () => fetching.catch((error) => Promise.reject(needed ? new Error("no collector sent it.") : error));
    for (const figure of region.querySelectorAll("[data-file]")) files.push(outcome(figure, showFile(found(), figure)));
  }
  await Promise.all(texts);
  const secondOfPair = ":is(.before + .after, .blind > :last-child)[data-withheld]";
  for (const second of document.querySelectorAll(secondOfPair)) markDifference(second.previousElementSibling, second);
  return (await Promise.all([...texts, ...files])).every(Boolean);
}
