// In a workspace: fetch content and media from the collector, and show only what has the sha256
// that was pushed. Nothing fetched here is sent anywhere, or ever parsed as markup.

const MAX_FILE_BYTES = 512 * 1024 * 1024;
const documents = new Map();

async function fetchChecked(source, path, sha256) {
  const headers = { Authorization: `Bearer ${source.ticket}` };
  const options = { headers, credentials: "omit", redirect: "error" };
  const reply = await fetch(source.collector + source.case + path, options).catch(() => {
    throw new Error(`the collector at ${source.collector} did not answer. Is it running, and are you on its network?`);
  });
  if (!reply.ok) throw new Error(await reply.text());
  const bytes = await reply.arrayBuffer();
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  if (Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") !== sha256) {
    throw new Error("what the collector sent does not have the sha256 that was pushed.");
  }
  return new Blob([bytes], { type: reply.headers.get("Content-Type") });
}

async function fetchSlots(source) {
  const parts = ["content", "notes"].filter((part) => source[part]);
  const read = async (part) => JSON.parse(await (await fetchChecked(source, `/${part}`, source[part])).text());
  return Object.assign({}, ...(await Promise.all(parts.map(read))));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function showContent(region) {
  const source = region.dataset;
  if (!documents.has(source.case)) documents.set(source.case, fetchSlots(source));
  const slots = await documents.get(source.case);
  for (const slot of region.querySelectorAll("[data-slot].absent")) {
    const rows = slots[slot.dataset.slot]?.map(([label, text]) =>
      element("div", {}, element("dt", {}, label), element("dd", { dir: "auto" }, text)));
    slot.replaceChildren(rows ? element("dl", { className: "fields" }, ...rows) : slot.textContent && "None");
    slot.classList.toggle("absent", !rows);
  }
  for (const button of document.querySelectorAll(".labelling :is(.passed, .failed)")) button.disabled = false;
}

async function showFile(source, figure) {
  const { file, sha256, size } = figure.dataset;
  if (size > MAX_FILE_BYTES) throw new Error("it is over 512 MB, too large to check in a browser.");
  const blob = await fetchChecked(source, file, sha256);
  const player = figure.querySelector("img, audio, video");
  player.src = await addressOf(blob);
  player.hidden = false;
  figure.querySelector(".unshown").textContent = "";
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

for (const region of document.querySelectorAll("[data-ticket]")) {
  showContent(region).catch((error) => {
    const notice = document.getElementById("collector");
    notice.textContent = `Withheld content is not shown: ${error.message}`;
    notice.hidden = false;
  });
  for (const figure of region.querySelectorAll("[data-file]")) {
    showFile(region.dataset, figure).catch((error) => explain(figure, error.message));
  }
}
