// While <main> has data-live, the page is fetched again each second, and the parts that differ are swapped in.
const PAUSE_MS = 1000;
const main = document.querySelector("main");

function adopt(fresh) {
  for (const { id } of main.querySelectorAll("details[open]")) {
    fresh.ownerDocument.getElementById(id)?.setAttribute("open", "");
  }
  const parts = [...fresh.children];
  const ids = new Set(parts.map((part) => part.id));
  [...main.children].filter((old) => !ids.has(old.id)).forEach((old) => old.remove());
  parts.forEach((part, place) => {
    const old = main.children[place];
    if (old?.id !== part.id) main.insertBefore(part, old ?? null);
    else if (!old.isEqualNode(part) && !isInUse(old, fresh)) swap(old, part);
  });
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
}

// A swap would lose a click that is half done, or a selection. Only the last one cannot wait.
function isInUse(part, fresh) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  return fresh.hasAttribute("data-live") && (isSelected || part.matches(":active"));
}

function swap(old, part) {
  const focused = [...old.querySelectorAll("a, summary")].indexOf(document.activeElement);
  const { scrollLeft } = old;
  old.replaceWith(part);
  part.scrollLeft = scrollLeft;
  part.querySelectorAll("a, summary")[focused]?.focus({ preventScroll: true });
}

async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(10 * PAUSE_MS) });
  if (reply.status === 401) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  adopt(new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main"));
}

async function stayLive() {
  while (main.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (!document.hidden) document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
}

for (const form of document.querySelectorAll("form[data-submit-on-change]")) {
  form.addEventListener("change", () => form.submit());
}
stayLive();
