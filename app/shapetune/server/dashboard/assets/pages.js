// Fetches each page with the session, sends its forms, and keeps it up to date while its <main> has data-live.
//
// The session is in localStorage, which belongs to one port, and not in a cookie, which all of a host's ports are sent.
// So a browser's own request for a page has no session, and gets the sign-in form, which this script replaces.
const PAUSE_MS = 1000;
const ROOT = document.documentElement.dataset.root;
const SESSION = `shapetune-session ${ROOT}`;
const SIGN_IN = `${ROOT}sign-in`;

let latest = 0; // the number of the last request for a page, since only its reply is shown
let isBusy = false;
let shownAt = address();
let kept = null; // the <main> of a form that was sent after its session had ended

function address() {
  return location.pathname + location.search;
}

function headers() {
  const session = localStorage.getItem(SESSION);
  return session ? { "Shapetune-Session": session } : {};
}

function parse(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.documentElement.dataset.root) throw new Error("the reply is not one of our pages");
  return page;
}

function notify(text) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.hidden = !text;
}

// Makes `old` like `fresh`, and keeps each node that it can: focus, selections and scrolling belong to nodes.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const parts = [...fresh.childNodes];
  const ids = new Set(parts.map((part) => part.id));
  [...old.children].filter((child) => child.id && !ids.has(child.id)).forEach((child) => child.remove());
  let next = old.firstChild;
  for (const part of parts) {
    let match = next;
    while (match && (match.nodeName !== part.nodeName || match.id !== part.id)) {
      // One with an id is worth looking for, and worth keeping for later.
      match = part.id || !match.id ? match.nextSibling : null;
    }
    if (!match) {
      old.insertBefore(part, next);
      continue;
    }
    while (next !== match) (next = next.nextSibling).previousSibling.remove();
    next = match.nextSibling;
    morph(match, part);
  }
  while (next && old.lastChild !== next) old.lastChild.remove();
  next?.remove();
}

function show(page) {
  document.title = page.title;
  morph(document.body, page.body);
}

// Each control says what the page says, whatever was chosen in it before.
function settle() {
  shownAt = address();
  for (const form of document.forms) HTMLFormElement.prototype.reset.call(form);
  document.documentElement.classList.add("ready");
  document.querySelector("[aria-invalid], [autofocus]")?.focus();
}

async function visit(url, form = null) {
  const number = ++latest;
  const body = form && new URLSearchParams(new FormData(form));
  isBusy = true;
  try {
    const reply = await fetch(url, { method: form ? "POST" : "GET", body, headers: headers(), mode: "same-origin" });
    const page = parse(await reply.text());
    if (number !== latest) return;
    if (form && page.getElementById("failure")) return notify(page.querySelector("main [role=alert]").textContent);
    if (form && reply.status === 401) keep(page);
    const target = new URL(reply.url);
    if ((!form || reply.redirected) && target.pathname + target.search !== address()) {
      const isElsewhere = target.pathname !== location.pathname;
      history.pushState(null, "", target);
      if (isElsewhere) scrollTo(0, 0);
    }
    show(page);
    settle();
    document.getElementById("answer")?.scrollIntoView({ block: "nearest" });
  } catch {
    if (number !== latest) return;
    document.querySelectorAll("form[data-choices]").forEach((choices) => choices.reset());
    notify("The service is not answering.");
  } finally {
    if (number === latest) isBusy = false;
  }
}

function keep(page) {
  kept = { at: address(), main: document.querySelector("main") };
  kept.main.remove();
  page.getElementById("kept").hidden = false;
}

async function signIn(fields) {
  ++latest;
  isBusy = true;
  try {
    const reply = await fetch(SIGN_IN, { method: "POST", body: new URLSearchParams(fields), headers: headers() });
    if (reply.ok) localStorage.setItem(SESSION, (await reply.json()).session);
    else return show(parse(await reply.text())), settle();
  } catch {
    return settle(), notify("The service is not answering.");
  } finally {
    isBusy = false;
  }
  if (location.pathname === SIGN_IN) history.replaceState(null, "", ROOT);
  await visit(address());
  if (kept?.at === address()) document.querySelector("main").replaceWith(kept.main);
  kept = null;
}

// Returns whether this address is the link that `serve` printed.
function followLink() {
  const code = location.pathname === SIGN_IN && new URLSearchParams(location.hash.slice(1)).get("code");
  if (code) {
    history.replaceState(null, "", SIGN_IN);
    signIn({ code });
  }
  return Boolean(code);
}

// It blocks, so that the page is whole by the time that the browser scrolls to an anchor, or to where it was left.
function load() {
  try {
    if (!document.body.hasAttribute("data-signed-in") && localStorage.getItem(SESSION)) {
      const request = new XMLHttpRequest();
      request.open("GET", address(), false);
      for (const header of Object.entries(headers())) request.setRequestHeader(...header);
      request.send();
      show(parse(request.responseText));
    }
  } catch {
    notify("The service is not answering.");
  }
  settle();
}

async function stayLive() {
  if (document.querySelector("main[data-live]") && !document.hidden && !isBusy) {
    const number = latest;
    try {
      const reply = await fetch(address(), { headers: headers(), signal: AbortSignal.timeout(10 * PAUSE_MS) });
      if (reply.status >= 500) throw new Error(reply.statusText);
      const page = parse(await reply.text());
      const notice = document.getElementById("notice");
      if (!notice.hasAttribute("data-stale")) page.getElementById("notice").replaceWith(notice.cloneNode(true));
      if (number === latest) show(page);
    } catch {
      notify("Not live: the service is not answering.");
      document.getElementById("notice").toggleAttribute("data-stale", true);
    }
  }
  setTimeout(stayLive, PAUSE_MS);
}

function choose(form) {
  visit(`${form.getAttribute("action")}?${new URLSearchParams(new FormData(form))}`);
}

addEventListener("change", ({ target }) => target.form?.hasAttribute("data-choices") && choose(target.form));
addEventListener("submit", async (event) => {
  const form = event.target;
  event.preventDefault();
  // While a page is on its way, the form on show may be about something else than the lists beside it.
  if (isBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  if (form.id === "sign-in") return signIn(new FormData(form));
  await visit(form.getAttribute("action"), form);
  if (form.id === "sign-out" && location.pathname === SIGN_IN) localStorage.removeItem(SESSION);
});
addEventListener("popstate", () => followLink() || address() === shownAt || visit(address()));
addEventListener("pageshow", ({ persisted }) => persisted && visit(address()));
if (!followLink()) load();
setTimeout(stayLive, PAUSE_MS);
